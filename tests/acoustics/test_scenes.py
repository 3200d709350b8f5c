from dataclasses import replace

import numpy as np
import pytest

from earwise import InputError, MicArray
from earwise.acoustics.arrivals import Microphones
from earwise.acoustics.device_model import DeviceModel, sample_device
from earwise.acoustics.random_rooms import RandomRooms
from earwise.acoustics.scenes import SceneConfig, sample_scene
from earwise.arrays.loading import load_array
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.activity import ACTIVITY_FRAME_SAMPLES, detect_activity
from earwise.dsp.angles import compute_direction_vectors

ARRAY = MicArray(np.array([[0.1, 0, 0], [0, 0.1, 0], [-0.1, -0.1, 0], [0, 0, 0.15]]))
NOISE = [np.random.default_rng(0).standard_normal(30_000).astype(np.float32)]
CORPUS = SourceCorpus({"ana": NOISE, "bo": NOISE}, {"fan": NOISE})


def create_scene(seed, renderer=None, **options):
    return sample_scene(np.random.default_rng(seed), ARRAY, CORPUS, SceneConfig(**options), renderer)


def estimate_lag_samples(first, second):
    cross = np.fft.rfft(first) * np.fft.rfft(second).conj()
    correlation = np.fft.irfft(cross / (np.abs(cross) + 1e-20), 8 * len(first))
    return ((correlation.argmax() + len(correlation) // 2) % len(correlation) - len(correlation) // 2) / 8


@pytest.mark.parametrize("seed", range(6))
def test_scene_labels_match_the_tdoas(seed):
    renderer = RandomRooms(ARRAY, rt60_s=(0.1, 0.1), distance_m=(1.5, 3), moving_probability=seed % 2)
    (source,) = create_scene(seed, renderer, sources=(1, 1)).sources
    frame = np.flatnonzero(np.convolve(source.active, np.ones(10), "valid") == 10)[-1]
    window = (
        source.image[frame * ACTIVITY_FRAME_SAMPLES : (frame + 10) * ACTIVITY_FRAME_SAMPLES]
        * np.hanning(10 * ACTIVITY_FRAME_SAMPLES)[:, None]
    )
    direction = compute_direction_vectors(source.azimuth_deg[frame + 5], source.elevation_deg[frame + 5])
    advances = ARRAY.positions_m @ direction * 16_000 / 343
    assert [estimate_lag_samples(window[:, 0], mic) for mic in window.T] == pytest.approx(
        advances - advances[0], abs=0.6
    )


def test_scene_is_sum_of_sources_and_background_at_requested_snr():
    mixture = create_scene(1, sources=(3, 3), snr_db=(12, 12), level_spread_db=0)
    assert mixture.audio == pytest.approx(
        mixture.background + sum(source.image for source in mixture.sources), abs=1e-5
    )
    for source in mixture.sources:
        ratio = np.mean(source.image[source.active.repeat(ACTIVITY_FRAME_SAMPLES)] ** 2) / np.mean(
            mixture.background**2
        )
        assert 10 * np.log10(ratio) == pytest.approx(12, abs=1.5)


def test_scene_is_determined_by_its_seed():
    first, repeated, other = (
        create_scene(seed, defect_probability=0.5, augment_sources=True).audio for seed in (4, 4, 5)
    )
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_source_names_are_unique_with_more_speakers_than_voices():
    names = [source.name for source in create_scene(0, sources=(5, 5), speech_probability=1, duration_s=10).sources]
    assert len(set(names)) == len(names) == 5


def test_too_many_sources_raise_input_error():
    with pytest.raises(InputError, match="fewer sources"):
        create_scene(0, sources=(20, 20), duration_s=0.5)


def test_detect_activity_bridges_only_short_pauses():
    gate = np.repeat([0, 1, 0, 1, 0, 1, 0], [20, 30, 10, 30, 40, 30, 20])
    expected = np.repeat([False, True, False, True, False], [20, 70, 40, 30, 20])
    assert np.array_equal(
        detect_activity(NOISE[0][: 180 * ACTIVITY_FRAME_SAMPLES] * gate.repeat(ACTIVITY_FRAME_SAMPLES)), expected
    )


def test_defective_device_changes_position_gain_and_phase_without_delay():
    device = sample_device(np.random.default_rng(0), ARRAY, defect_probability=1)
    assert 0 < np.abs(device.microphones.positions_m[:, :2] - ARRAY.centered_positions_m[:, :2]).max() < 0.04
    audio = np.tile(NOISE[0], (4, 1))
    filtered = device.apply_frequency_response(audio)
    assert all(abs(estimate_lag_samples(row, audio[0])) < 1 for row in filtered)
    assert np.std(filtered[0] - filtered[1]) > 0.02
    assert DeviceModel(Microphones(ARRAY.centered_positions_m)).apply_frequency_response(audio) is audio


def test_strong_reflection_follows_the_direct_path_at_a_comparable_level():
    array, impulse = load_array("respeaker-usb"), np.eye(1, 4000, dtype=np.float32)[0]
    rooms = RandomRooms(array, rt60_s=(0.05, 0.05), moving_probability=0)
    for seed in range(5):
        device = replace(sample_device(np.random.default_rng(seed), array, 0), reflectors=())
        plain, reflected = (
            replace(rooms, strong_reflection_probability=probability)
            .render_sources(np.random.default_rng(seed), device, [impulse])[0]
            .image[0]
            for probability in (0, 1)
        )
        reflection = reflected - plain
        assert 40 < np.abs(reflection).argmax() - np.abs(plain).argmax() < 480  # 1 to 10 m
        assert 0.01 < np.square(reflection).sum() / np.square(plain).sum() < 3
