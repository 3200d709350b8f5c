import pytest

from earwise.results import TrackedPeak
from earwise.speech_detection.hangover import SpeechHangover


def hold_probabilities(probabilities, frame_indices=(0, 1, 2), tracks=(1, 1, 1), confidence=0.9):
    peaks = [
        TrackedPeak(0, 0.08 * index, track, 0, 0, confidence)
        for index, track in zip(frame_indices, tracks, strict=True)
    ]
    return list(map(SpeechHangover().hold_probability, peaks, probabilities))


def test_confident_speech_decays_slowly():
    assert hold_probabilities([0.9, 0.1, 0.1]) == pytest.approx([0.9, 0.81, 0.729])


@pytest.mark.parametrize(
    ("first_probability", "options"),
    [(0.7, {}), (0.9, {"confidence": 0.5}), (0.9, {"frame_indices": (0, 2, 3)}), (0.9, {"tracks": (1, 2, 2)})],
    ids=["uncertain speech", "weak source", "after a pause", "another track"],
)
def test_probability_is_unchanged_without_hangover(first_probability, options):
    assert hold_probabilities([first_probability, 0.1, 0.1], **options) == [first_probability, 0.1, 0.1]
