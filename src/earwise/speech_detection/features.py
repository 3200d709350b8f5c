"""Per-source features: the mixture's spectrogram, and how well each band matches the source's direction."""

import math
from enum import IntEnum

import numpy as np

from earwise.arrays.calibration import compute_device_responses
from earwise.arrays.geometry import MicArray
from earwise.dsp.angles import compute_direction_vectors
from earwise.dsp.kernels import kernel, subkernel
from earwise.dsp.steering import SPEED_OF_SOUND_MPS, compute_diffuse_coherence, compute_steering_vectors
from earwise.dsp.stft import BAND_BIN_COUNT, BAND_FIRST_BIN, BAND_FREQUENCIES_HZ, FREQUENCIES_HZ, HOPS_PER_FRAME


class SpeechFeature(IntEnum):
    """The first row of each group of features. The first three groups have one row per hop."""

    LEVEL = 0  # relative to the envelope
    RESIDUAL_TO_DIFFUSE = HOPS_PER_FRAME
    RESIDUAL_TO_INTERFERER = 2 * HOPS_PER_FRAME  # relative to the best-matching other source
    ENVELOPE = 3 * HOPS_PER_FRAME


FEATURE_ROW_COUNT = SpeechFeature.ENVELOPE + 1
FEATURE_BAND_COUNT = 104
_SINGLE_BIN_BAND_COUNT = 70  # single bins resolve speech harmonics up to 2.3 kHz; bands of five bins follow
_AVERAGE_RATE = np.float32(0.05)  # per frame
_MIN_RESIDUAL = np.float32(0.002)
_EPSILON = np.float32(1e-24)
_BIN_HZ = float(FREQUENCIES_HZ[1])


class SpeechFeatureExtractor:
    """Streaming feature extraction for each source in each frame, shared by training and inference."""

    def __init__(self, array: MicArray, steering_table: np.ndarray | None = None) -> None:
        """`steering_table` is that of an `ArrayCalibration`."""
        self._positions_s = array.centered_positions_m.T / SPEED_OF_SOUND_MPS
        # The phase offsets of the device from free-field steering, for each degree of azimuth.
        self._offset_phasors = np.empty((0, array.mic_count, BAND_BIN_COUNT), np.complex64)
        if steering_table is not None:
            degrees = np.arange(360.0)
            directions = compute_direction_vectors(degrees, 0)
            free_field = compute_steering_vectors(array.centered_positions_m, directions, BAND_FREQUENCIES_HZ)
            device_rad = np.angle(compute_device_responses(array, steering_table, degrees)).astype(float)
            self._offset_phasors = (free_field * np.exp(-1j * device_rad)).astype(np.complex64)
        self._average = np.zeros(FEATURE_BAND_COUNT, np.float32)
        coherence = compute_diffuse_coherence(array.spacings_m.ravel(), BAND_FREQUENCIES_HZ)
        self._diffuse_residual = np.empty(FEATURE_BAND_COUNT, np.float32)
        _average_bands((1 - np.mean(coherence**2, axis=0)).astype(np.float32), self._diffuse_residual)
        self._buffers = (
            np.empty((array.mic_count + 1, HOPS_PER_FRAME, 2, BAND_BIN_COUNT), np.float32),
            np.empty((HOPS_PER_FRAME + 3, BAND_BIN_COUNT), np.float32),
            np.empty((HOPS_PER_FRAME + 1, FEATURE_BAND_COUNT), np.float32),
        )

    def extract_features(self, spectra: np.ndarray, frame_indices: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return (n, rows, bands) features for sources at ascending (n,) `frame_indices` and (n, 3) unit vectors."""
        features = np.empty((len(frame_indices), FEATURE_ROW_COUNT, FEATURE_BAND_COUNT), np.float32)
        interleaved = np.ascontiguousarray(spectra, np.complex64).view(np.float32)
        tdoas_s = (directions[:, :, None] * self._positions_s).sum(axis=1)
        offset_phasors = self._offset_phasors
        if len(offset_phasors):
            offset_phasors = offset_phasors[
                np.rint(np.degrees(np.arctan2(directions[:, 1], directions[:, 0]))).astype(int)
            ]
        inputs = interleaved, frame_indices, tdoas_s, offset_phasors, self._diffuse_residual
        _compute_features(*inputs, self._average, *self._buffers, features)
        return np.multiply(np.log(features, out=features), 0.5, out=features)


@kernel
def _compute_features(
    interleaved: np.ndarray,
    frame_indices: np.ndarray,
    tdoas_s: np.ndarray,
    offset_phasors: np.ndarray,
    diffuse_residual: np.ndarray,
    average: np.ndarray,
    phases: np.ndarray,
    bin_rows: np.ndarray,
    band_rows: np.ndarray,
    features: np.ndarray,
) -> None:
    """`phases` has each microphone's phasors and their steered sum. The rows have each hop's power, then scratch."""
    envelope, stop = band_rows[HOPS_PER_FRAME], np.int64(0)
    for frame in range(len(interleaved)):
        _split_phase_and_power(interleaved[frame], phases, bin_rows, band_rows)
        level, start = _update_envelope(band_rows, average, envelope), stop
        while stop < len(frame_indices) and frame_indices[stop] == frame:
            offsets = offset_phasors[stop : stop + 1]
            _compute_residuals(phases, bin_rows, band_rows, tdoas_s[stop], offsets, features[stop])
            stop += 1
        _compare_sources(features[start:stop], band_rows, envelope, diffuse_residual, level)


@subkernel
def _split_phase_and_power(interleaved: np.ndarray, phases: np.ndarray, power: np.ndarray, bands: np.ndarray) -> None:
    for hop in range(len(interleaved)):
        for mic in range(interleaved.shape[1]):
            for index in range(power.shape[1]):
                real = interleaved[hop, mic, 2 * (index + BAND_FIRST_BIN)]
                imag = interleaved[hop, mic, 2 * (index + BAND_FIRST_BIN) + 1]
                squared = real * real + imag * imag
                scale = np.float32(1) / np.sqrt(squared + _EPSILON)
                phases[mic, hop, 0, index], phases[mic, hop, 1, index] = real * scale, imag * scale
                power[hop, index] = (power[hop, index] if mic else _EPSILON) + squared
        _average_bands(power[hop], bands[hop])


@subkernel
def _average_bands(bin_values: np.ndarray, bands: np.ndarray) -> None:
    for band in range(len(bands)):
        total = bin_values[band]
        if band >= _SINGLE_BIN_BAND_COUNT:
            total = np.float32(0)
            for offset in range(5):
                total += np.float32(0.2) * bin_values[5 * band - 4 * _SINGLE_BIN_BAND_COUNT + offset]
        bands[band] = total


@subkernel
def _update_envelope(bands: np.ndarray, average: np.ndarray, envelope: np.ndarray) -> np.float32:
    """Update `average`, smooth it over harmonics to estimate the room and device response, and return its mean."""
    band_count = len(average)
    average_sum = frame_sum = envelope_sum = np.float32(0)
    for band in range(band_count):
        envelope[band] = 0
        for hop in range(HOPS_PER_FRAME):
            envelope[band] += bands[hop, band] * np.float32(1 / HOPS_PER_FRAME)
        average_sum, frame_sum = average_sum + average[band], frame_sum + envelope[band]
    rate = _AVERAGE_RATE if average_sum > 1e-9 * HOPS_PER_FRAME * frame_sum else np.float32(1)
    for band in range(band_count):
        average[band] += rate * (envelope[band] - average[band])
    for band in range(band_count):
        total = np.float32(1e-7) * (average_sum + rate * (frame_sum - average_sum))
        for offset in range(-3, 4):
            total += average[min(max(band + offset, 0), band_count - 1)] * np.float32((4 - abs(offset)) / 16)
        envelope[band], envelope_sum = total, envelope_sum + total
    return envelope_sum / np.float32(band_count)


@subkernel
def _compute_residuals(
    phases: np.ndarray,
    power: np.ndarray,
    bands: np.ndarray,
    tdoas_s: np.ndarray,
    offset_phasors: np.ndarray,
    features: np.ndarray,
) -> None:
    """Write the fraction of the power that the steered plane wave does not explain to `RESIDUAL_TO_DIFFUSE`."""
    mic_count, bins = len(tdoas_s), range(power.shape[1])
    cos, sin, bin_residual = power[HOPS_PER_FRAME], power[HOPS_PER_FRAME + 1], power[HOPS_PER_FRAME + 2]
    total = phases[mic_count]
    for mic in range(mic_count):
        step_rad = -2 * math.pi * _BIN_HZ * tdoas_s[mic]
        bin_rotation = complex(math.cos(step_rad), math.sin(step_rad))
        phasor = complex(math.cos(BAND_FIRST_BIN * step_rad), math.sin(BAND_FIRST_BIN * step_rad))
        for index in bins:
            steering = phasor * offset_phasors[0, mic, index] if len(offset_phasors) else phasor
            cos[index], sin[index], phasor = steering.real, steering.imag, phasor * bin_rotation
        for hop in range(phases.shape[1]):
            for index in bins:
                real, imag, zero = phases[mic, hop, 0, index], phases[mic, hop, 1, index], np.float32(0)
                total[hop, 0, index] = (total[hop, 0, index] if mic else zero) + real * cos[index] - imag * sin[index]
                total[hop, 1, index] = (total[hop, 1, index] if mic else zero) + real * sin[index] + imag * cos[index]
    for hop in range(phases.shape[1]):
        for index in bins:
            real, imag = total[hop, 0, index], total[hop, 1, index]
            steered_power = (real * real + imag * imag) / np.float32(mic_count * mic_count)
            bin_residual[index] = power[hop, index] * max(np.float32(1) - steered_power, np.float32(0))
        residual = features[SpeechFeature.RESIDUAL_TO_DIFFUSE.value + hop]
        _average_bands(bin_residual, residual)
        for band in range(len(residual)):
            residual[band] = residual[band] / bands[hop, band] + _MIN_RESIDUAL


@subkernel
def _compare_sources(
    features: np.ndarray, bands: np.ndarray, envelope: np.ndarray, diffuse_residual: np.ndarray, level: np.float32
) -> None:
    """Complete the (sources, rows, bands) features of one frame, which hold the residuals."""
    for hop in range(len(bands) - 1):
        residual_row = SpeechFeature.RESIDUAL_TO_DIFFUSE.value + hop
        for source in range(len(features)):
            ratios = features[source, SpeechFeature.RESIDUAL_TO_INTERFERER.value + hop]
            for band in range(len(ratios)):
                ratios[band] = 0.1
            for other in range(len(features)):
                for band in range(len(ratios) if other != source else 0):
                    ratio = features[source, residual_row, band] / features[other, residual_row, band]
                    ratios[band] = max(ratios[band], ratio)
        for source in range(len(features)):
            rows = features[source]
            for band in range(len(envelope)):
                rows[residual_row, band] /= diffuse_residual[band] + _MIN_RESIDUAL
                rows[SpeechFeature.LEVEL.value + hop, band] = bands[hop, band] / envelope[band] + np.float32(1e-3)
                rows[SpeechFeature.ENVELOPE.value, band] = np.sqrt(envelope[band] / level)
