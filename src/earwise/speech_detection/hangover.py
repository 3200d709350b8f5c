"""Hangover of the speech decision, because a word's reverberant decay resembles that of other sounds."""

from dataclasses import dataclass

from earwise.dsp.stft import FRAME_PERIOD_S
from earwise.results import TrackedPeak


@dataclass(frozen=True)
class HangoverConfig:
    trigger_probability: float = 0.75
    decay_per_frame: float = 0.9
    min_confidence: float = 0.7  # a weaker source, which may be a reflection, has no hangover


class SpeechHangover:
    def __init__(self, config: HangoverConfig = HangoverConfig()) -> None:
        self._config = config
        self._held_by_track: dict[int, tuple[float, float]] = {}  # (time_s, probability)

    def hold_probability(self, peak: TrackedPeak, probability: float) -> float:
        """Return at least the decayed maximum of the track's consecutive frames. Peaks must be chronological."""
        config, expiry_s = self._config, peak.time_s - 1.5 * FRAME_PERIOD_S
        self._held_by_track = {track: entry for track, entry in self._held_by_track.items() if entry[0] > expiry_s}
        _, held = self._held_by_track.get(peak.track, (0, 0.0))
        held *= config.decay_per_frame * (peak.confidence > config.min_confidence)
        trigger = probability * (probability > config.trigger_probability)
        self._held_by_track[peak.track] = peak.time_s, max(held, trigger)
        return max(held, probability)
