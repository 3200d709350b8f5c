"""Localization of a steady tone, such as an alarm, which the direction network reports only at its onset.

A tone occupies about three bins, and in a room its standing wave distorts their phases. The detector therefore keeps
the direction of the onset for as long as the tone's phases stay the same.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.arrays.steering_grid import AZIMUTH_COUNT, AZIMUTHS_DEG, compute_path_differences_m
from earwise.dsp.angles import compute_angular_distance_deg
from earwise.dsp.steering import compute_phasors
from earwise.dsp.stft import BAND_FREQUENCIES_HZ
from earwise.localization.onset_features import compute_rise, exclude_from_peak_level
from earwise.localization.srp_features import SrpFeatures
from earwise.localization.tonal_bins import MAIN_LOBE_BINS, TonalBinFinder, TonalBins

_DEGREES = np.arange(360)


@dataclass(frozen=True)
class ToneConfig:
    min_frames: int = 4  # longer than most vowels
    min_frames_beside_sources: int = 12  # until then it may be a partial of a source that the network reports
    timeout_frames: int = 40  # a pulse within this time of the last one is reported immediately
    switch_prominence_ratio: float = 2.0  # another tone replaces the current one if it is this much more prominent
    # Onset
    onset_frames: int = 3  # up to the first tonal frame
    onset_radius_bins: int = 3
    min_onset_rise: float = 8.0
    pulse_update_rate: float = 0.4
    # Motion
    settling_frames: int = 6  # the standing wave builds up in this time
    min_stationary_similarity: float = 0.97
    min_motion_frames: int = 3
    motion_update_rate: float = 0.5
    # Output
    same_source_deg: float = 25.0
    same_source_power_ratio: float = 0.9  # at a network peak, relative to the tone's maximum steered power
    confidence_range: tuple[float, float] = (0.4, 0.8)  # for a steered power from 0 to 1
    peak_width_deg: float = 8.0


DEFAULT_CONFIG = ToneConfig()


@dataclass
class _Tone:
    bin_index: int
    steered_power: np.ndarray  # (azimuths,)
    phasors: np.ndarray  # (mics,) when `steered_power` was last updated
    has_onset: bool
    last_frame: int = 0
    active_frames: int = 0
    motion_frames: int = 0


class ToneDetector:
    """Adds the most prominent steady tone to the network's likelihood, unless the network reports it."""

    def __init__(
        self, array: MicArray, steering_table: np.ndarray | None, threshold: float, config: ToneConfig = DEFAULT_CONFIG
    ) -> None:
        self._config, self._threshold, self._steering_table = config, threshold, steering_table
        self._is_line = array.mirror_axis_deg is not None
        self._paths_m, _ = compute_path_differences_m(array)
        self._finder = TonalBinFinder()
        self._history: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=config.min_frames + config.onset_frames - 1)
        self._steering_by_bin: dict[int, np.ndarray] = {}
        self._tone: _Tone | None = None
        self._frame_count = 0

    def rotate_state(self, azimuth_steps: int) -> None:
        if self._tone:
            self._tone.steered_power = np.roll(self._tone.steered_power, azimuth_steps)

    def find_tonal_bins(self, spectra: np.ndarray, phases: np.ndarray, features: SrpFeatures) -> TonalBins:
        """Also remove electrical interference from `features`, before the network reads them."""
        bins = self._finder.find_tonal_bins(spectra, phases, features.bin_features)
        if not np.count_nonzero(bins.is_common_mode):
            return bins
        # A tone that is present from the first frame counts at once, since the network's state outlasts its cause.
        min_durations = np.minimum(np.arange(len(spectra)) + (self._frame_count + 1), self._config.min_frames)
        is_interference = bins.is_common_mode * bins.durations >= min_durations[:, None]
        for frame in np.flatnonzero(is_interference.any(axis=1)):
            is_excluded = np.convolve(is_interference[frame], np.ones(2 * MAIN_LOBE_BINS + 1), "same") > 0
            features.srp_peak_map[frame, is_excluded] = features.srp_horizontal_map[frame, is_excluded] = 0
            # Otherwise the background noise has the relative level of a faint source.
            exclude_from_peak_level(features.bin_features[frame], is_excluded)
        return bins

    def add_tones(
        self,
        bins: TonalBins,
        phases: np.ndarray,
        bin_features: np.ndarray,
        likelihood: np.ndarray,
        offset_deg: np.ndarray,
    ) -> None:
        """Update the network's `likelihood` and `offset_deg` in place."""
        for frame, max_duration in enumerate(bins.durations.max(axis=1).tolist()):
            self._history.append((phases[frame], bin_features[frame]))
            self._frame_count += 1
            if self._tone and self._frame_count - self._tone.last_frame > self._config.timeout_frames:
                self._tone = None
            if max_duration < (1 if self._tone else self._config.min_frames):
                continue
            if tone := self._update_tone(TonalBins(*(field[frame] for field in bins))):
                self._add_peak(tone, likelihood[frame], offset_deg[frame])

    def _update_tone(self, bins: TonalBins) -> _Tone | None:
        """Return the tone that is active in this frame, if any."""
        config, tone = self._config, self._tone
        is_candidate = (bins.durations >= config.min_frames) & (bins.is_common_mode == 0)
        if self._is_line:  # a source at the broadside has equal phases too, so a tone with an onset is kept
            for index in np.flatnonzero(bins.is_common_mode * bins.durations == config.min_frames).tolist():
                is_candidate[index] = self._compute_onset_power(index) is not None
        scores = bins.prominences * is_candidate
        if tone:
            neighbors = slice(tone.bin_index - 1, tone.bin_index + 2)
            scores[neighbors] = config.switch_prominence_ratio * bins.prominences[neighbors]
            if bins.is_common_mode[neighbors].any() and not (self._is_line and tone.has_onset):
                scores[neighbors] = 0
        index = int(scores.argmax())
        if not scores[index]:
            return None
        duration, phasors = int(bins.durations[index]), _get_phasors(self._history[-1][0], index)
        if tone and abs(index - tone.bin_index) <= 1:
            self._continue_tone(tone, index, duration, phasors)
        else:
            onset_power = self._compute_onset_power(index) if duration == config.min_frames else None
            power = self._compute_steered_power(index, phasors) if onset_power is None else onset_power
            tone = self._tone = _Tone(index, power, phasors, has_onset=onset_power is not None)
        tone.bin_index, tone.last_frame = index, self._frame_count
        tone.active_frames = max(tone.active_frames + 1, duration)
        return tone

    def _continue_tone(self, tone: _Tone, bin_index: int, duration: int, phasors: np.ndarray) -> None:
        config = self._config
        if duration == 1 and (onset_power := self._compute_onset_power(bin_index)) is not None:
            rate = config.pulse_update_rate if tone.has_onset else 1.0
            tone.steered_power += rate * (onset_power - tone.steered_power)
            tone.has_onset = True
        if duration <= config.settling_frames:
            tone.phasors, tone.motion_frames = phasors, 0
            return
        similarity = abs(np.vdot(tone.phasors, phasors) / len(phasors)) ** 2
        tone.motion_frames = tone.motion_frames + 1 if similarity < config.min_stationary_similarity else 0
        has_moved = tone.motion_frames >= config.min_motion_frames
        if has_moved:
            tone.phasors, tone.has_onset = phasors, False
        if not tone.has_onset:
            power = self._compute_steered_power(bin_index, phasors)
            tone.steered_power += config.motion_update_rate * (power - tone.steered_power)

    def _compute_onset_power(self, bin_index: int) -> np.ndarray | None:
        """Return the steered power of the recent frame in which the tone rose most, or None if it did not rise."""
        config = self._config
        phases, bin_features = max(self._history, key=lambda frame: compute_rise(frame[1])[bin_index])
        rise = compute_rise(bin_features)
        if rise[bin_index] < config.min_onset_rise:
            return None
        indices = range(bin_index - config.onset_radius_bins, bin_index + config.onset_radius_bins + 1)
        powers = [self._compute_steered_power(index, _get_phasors(phases, index)) for index in indices]
        return np.average(powers, axis=0, weights=np.log1p(rise[indices] / config.min_onset_rise))

    def _compute_steered_power(self, bin_index: int, phasors: np.ndarray) -> np.ndarray:
        """Return each azimuth's maximum over the elevation rings, from 0 to 1."""
        if bin_index not in self._steering_by_bin:
            steering = compute_phasors(self._paths_m, BAND_FREQUENCIES_HZ[bin_index])
            if self._steering_table is not None:
                steering = steering * np.exp(1j * np.angle(self._steering_table[:, None, :, bin_index]))
            self._steering_by_bin[bin_index] = steering.conj().reshape(len(phasors), -1).astype(np.complex64)
        magnitudes = np.abs(phasors @ self._steering_by_bin[bin_index]).reshape(-1, AZIMUTH_COUNT).max(axis=0)
        return (magnitudes / len(phasors)) ** 2

    def _add_peak(self, tone: _Tone, likelihood: np.ndarray, offset_deg: np.ndarray) -> None:
        config, power = self._config, tone.steered_power
        best = int(power.argmax())
        left, center, right = power[best - 1], power[best], power[(best + 1) % AZIMUTH_COUNT]
        azimuth_deg = (best + 0.5 * (right - left) / (2 * center - left - right + 1e-9)) * 360 / AZIMUTH_COUNT
        distances_deg = compute_angular_distance_deg(_DEGREES, azimuth_deg)
        if len(detected_deg := np.flatnonzero(likelihood >= self._threshold)):
            if distances_deg[detected_deg].min() <= config.same_source_deg:
                return
            if tone.active_frames < config.min_frames_beside_sources:
                return
            if power[detected_deg * AZIMUTH_COUNT // 360].max() >= config.same_source_power_ratio * center:
                return
        confidence = np.interp(center, (0, 1), config.confidence_range)
        likelihood[distances_deg <= config.same_source_deg] = 0
        np.maximum(likelihood, confidence * np.exp(-((distances_deg / config.peak_width_deg) ** 2)), out=likelihood)
        offset_deg[compute_angular_distance_deg(AZIMUTHS_DEG, azimuth_deg) <= config.peak_width_deg] = 0


def _get_phasors(phases: np.ndarray, bin_index: int) -> np.ndarray:
    return phases[:, 0, bin_index] + 1j * phases[:, 1, bin_index]
