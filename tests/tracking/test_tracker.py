import numpy as np
import pytest

from earwise.results import Peak, Source
from earwise.tracking.config import TrackerConfig
from earwise.tracking.identity_verifier import IdentityVerifier
from earwise.tracking.tracker import Tracker


def track_peaks(frames):
    """Return the track ids per frame, for lists of (azimuth_deg, confidence)."""
    tracker = Tracker(threshold=0.5)
    peaks = ([Peak(confidence, azimuth_deg, None) for azimuth_deg, confidence in frame] for frame in frames)
    return [[track for track, _ in tracker.update(frame, 0.08 * index)] for index, frame in enumerate(peaks)]


def simulate_crossing(rng, speed_dps):
    """Return noisy peaks of two sources that cross at 4 s, and give one peak while within 12 degrees."""
    frames = []
    for offset_deg in speed_dps * 0.08 * np.arange(-50, 50):
        azimuths_deg = [0] if abs(offset_deg) < 6 else [offset_deg, -offset_deg]
        frames.append([((azimuth_deg + rng.normal(0, 2)) % 360, 0.9) for azimuth_deg in azimuths_deg])
    return frames


def test_weak_peak_sustains_an_active_track_but_starts_none():
    assert track_peaks([[(10, 0.45)], [(10, 0.6)], [(11, 0.45)], [], [(11, 0.45)]]) == [[], [1], [1], [], []]


def test_track_continues_across_zero_degrees():
    assert track_peaks([[(azimuth_deg % 360, 0.9)] for azimuth_deg in range(350, 370, 2)]) == [[1]] * 10


@pytest.mark.parametrize("resume_index", [40, 55])
def test_moving_source_keeps_its_id_whether_it_stops_or_continues_in_a_pause(resume_index):
    moving = [[(2.4 * index, 0.9)] for index in range(60)]
    assert track_peaks(moving[:40] + [[]] * 15 + [moving[resume_index]] * 5)[-1] == [1]


def test_source_that_reverses_keeps_its_id():
    assert track_peaks([[(3.0 * abs(index), 0.9)] for index in range(-40, 40)]) == [[1]] * 80


def test_close_sources_keep_their_ids_when_their_order_changes():
    assert track_peaks([[(10, 0.9), (22, 0.8)]] * 5 + [[(21, 0.9), (11, 0.8)]])[-1] == [2, 1]


def test_assignment_minimizes_the_total_cost():
    assert track_peaks([[(10, 0.9), (22, 0.9)]] * 20 + [[(19, 0.9), (31, 0.9)]])[-1] == [1, 2]


def test_weak_peak_does_not_displace_a_source_from_its_track():
    history = [[(10, 0.9), (22, 0.9)]] * 20 + [[(10, 0.9)]] * 5
    assert track_peaks([*history, [(12, 0.9), (2, 0.45)]])[-1] == [1]


def test_stationary_neighbor_is_not_reported_while_silent():
    assert track_peaks([[(10, 0.9), (21, 0.9)]] * 30 + [[(10, 0.9)]] * 30)[30:] == [[1]] * 30


def test_track_expires_after_the_timeout():
    active = [[(10, 0.9)]] * 40
    assert track_peaks(active + [[]] * 200 + active)[-1] == [1]
    assert track_peaks(active + [[]] * 300 + active)[-1] == [2]


@pytest.mark.parametrize("speed_dps", [6, 10, 25])
def test_crossing_sources_keep_their_ids(speed_dps):
    for seed in range(20):
        ids = track_peaks(simulate_crossing(np.random.default_rng(seed), speed_dps))
        assert ids[0] == ids[-1] == [1, 2]
        assert sorted(ids[50]) == [1, 2]


def test_moving_source_that_fell_silent_is_not_reported_when_a_later_source_crosses_its_path():
    first = [[(1.6 * index, 0.9)] for index in range(40)]
    second = [[(140 - 1.6 * index, 0.9)] for index in range(40)]
    assert track_peaks(first + [[]] * 2 + second)[42:] == [[2]] * 40


@pytest.mark.parametrize(("turn_back", "expected_ids"), [(False, [1, 2]), (True, [2, 1])])
def test_verifier_exchanges_ids_only_if_the_voices_were_exchanged(turn_back, expected_ids):
    verifier = IdentityVerifier(lambda embedding, references: np.sign(references) @ embedding, TrackerConfig())
    for index in range(-50, 100):
        voices = np.eye(2)[::-1] if turn_back and index > 0 else np.eye(2)
        sources = [Source(n + 1, (-1) ** n * index % 360, None, 0.9, 1.0, heard=voices[n]) for n in range(2)]
        ids = [source.track for source in verifier.correct_tracks(sources, 0.08 * (index + 50))]
        if index < 0:
            assert ids == [1, 2]
    assert ids == expected_ids
