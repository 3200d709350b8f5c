"""Streaming detection of the frequency bins that hold a steady tone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from earwise.dsp.kernels import kernel
from earwise.dsp.stft import BAND_BIN_COUNT, BAND_FIRST_BIN, BAND_FREQUENCIES_HZ
from earwise.localization.onset_features import OnsetFeature

MAIN_LOBE_BINS = 2  # on each side of a peak, for the Hann window
_FLANK_START, _FLANK_STOP = MAIN_LOBE_BINS + 1, MAIN_LOBE_BINS + 4


@dataclass(frozen=True)
class TonalBinConfig:
    min_frequency_hz: float = 280.0  # excludes mains hum, which a small array cannot localize
    min_prominence: float = 25.0  # 14 dB over the louder flank
    min_hop_coherence: float = 0.5  # in the units of `OnsetFeature.HOP_COHERENCE`; excludes masked ego noise
    min_relative_power: float = 0.1  # of the tone's recent maximum; excludes its reverberant tail
    max_power_decay: float = 0.97  # per frame, of that maximum
    # A tone whose phase variance over the channels is below `floor + scale / prominence` is electrical interference.
    common_mode_variance_floor: float = 0.001
    common_mode_variance_scale: float = 0.3
    common_mode_update_rate: float = 0.15  # per frame


DEFAULT_CONFIG = TonalBinConfig()


class TonalBins(NamedTuple):
    """Each field is (frames, bins), and 0 in the bins without a tone."""

    durations: np.ndarray  # the count of consecutive tonal frames
    prominences: np.ndarray  # power ratios
    is_common_mode: np.ndarray  # 1 if all channels have the same phase, within the noise


class TonalBinFinder:
    def __init__(self, config: TonalBinConfig = DEFAULT_CONFIG) -> None:
        self._first_bin = max(int(np.searchsorted(BAND_FREQUENCIES_HZ, config.min_frequency_hz)), _FLANK_STOP)
        self._parameters = (
            (config.min_prominence, config.min_hop_coherence, config.min_relative_power, config.max_power_decay),
            (config.common_mode_variance_floor, config.common_mode_variance_scale, config.common_mode_update_rate),
        )
        # The duration, maximum power and relative phase variance, in the current and in the previous frame.
        self._states = np.zeros((2, 3, BAND_BIN_COUNT), np.float32)

    def find_tonal_bins(self, spectra: np.ndarray, phases: np.ndarray, bin_features: np.ndarray) -> TonalBins:
        """Take (frames, hops, mics, bins) `spectra` and the results of `extract_onsets` for them."""
        output = np.zeros((len(TonalBins._fields), len(spectra), BAND_BIN_COUNT), np.float32)
        interleaved = np.ascontiguousarray(spectra, np.complex64).view(np.float32)
        _find_tonal_bins(interleaved, phases, bin_features, self._first_bin, *self._parameters, self._states, output)
        return TonalBins(*output)


@kernel
def _find_tonal_bins(
    interleaved: np.ndarray,
    phases: np.ndarray,
    bin_features: np.ndarray,
    first_bin: int,
    thresholds: tuple[float, float, float, float],
    common_mode_parameters: tuple[float, float, float],
    states: np.ndarray,
    output: np.ndarray,
) -> None:
    min_prominence, min_hop_coherence, min_relative_power, max_power_decay = thresholds
    variance_floor, variance_scale, update_rate = common_mode_parameters
    state, previous, bin_count, mic_count = states[0], states[1], states.shape[2], interleaved.shape[2]
    squares, power = np.empty(2 * bin_count, np.float32), np.empty(bin_count, np.float32)
    for frame in range(len(interleaved)):
        for row in range(interleaved.shape[1] * mic_count):
            band = interleaved[frame, row // mic_count, row % mic_count, 2 * BAND_FIRST_BIN :]
            for index in range(len(squares)):
                squares[index] = (squares[index] if row else np.float32(0)) + band[index] * band[index]
        for index in range(bin_count):
            power[index] = squares[2 * index] + squares[2 * index + 1]
        for row in range(len(state)):
            for index in range(bin_count):
                previous[row, index], state[row, index] = state[row, index], 0
        for index in range(first_bin, bin_count - _FLANK_STOP):
            if bin_features[frame, OnsetFeature.HOP_COHERENCE.value, index] < min_hop_coherence:
                continue
            if power[index] <= power[index - 1] or power[index] < power[index + 1]:
                continue
            lower = upper = np.float32(1e-30)
            for distance in range(_FLANK_START, _FLANK_STOP):
                lower, upper = lower + power[index - distance], upper + power[index + distance]
            prominence = power[index] * (_FLANK_STOP - _FLANK_START) / max(lower, upper)
            if prominence < min_prominence:
                continue
            # A tone between two bins peaks in either, and a siren moves slowly.
            source = index - 1
            for neighbor in (index, index + 1):
                source = neighbor if previous[0, neighbor] > previous[0, source] else source
            state[0, index] = previous[0, source] + 1
            state[1, index] = max(power[index], max_power_decay * previous[1, source])
            real = imag = 0.0
            for mic in range(mic_count):
                real, imag = real + phases[frame, mic, 0, index], imag + phases[frame, mic, 1, index]
            variance = 1 - (real * real + imag * imag) / (mic_count * mic_count)
            relative_variance = variance / (variance_floor + variance_scale / prominence)
            rate = max(update_rate, 1 / state[0, index])
            state[2, index] = (1 - rate) * previous[2, source] + rate * relative_variance
            if power[index] >= min_relative_power * state[1, index]:
                output[2, frame, index] = state[2, index] < 1
                output[0, frame, index], output[1, frame, index] = state[0, index], prominence
