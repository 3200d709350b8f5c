"""Speaker encoder input: a superdirective beam's spectrum, with the relative power of diffuse sound and interferers."""

from typing import NamedTuple

import numpy as np

from earwise.dsp.kernels import kernel, subkernel
from earwise.dsp.steering import compute_diffuse_coherence, compute_wavenumbers
from earwise.dsp.stft import BIN_COUNT, FRAME_SAMPLES, FREQUENCIES_HZ, HOPS_PER_FRAME, StreamingStft

# One row per STFT hop for each of: beam power, diffuse-to-beam ratio, strongest interferer-to-beam ratio.
ROW_COUNT = 3 * HOPS_PER_FRAME
BAND_COUNT = 128
# Single bins up to 2 kHz resolve the harmonics; bands are two bins wide up to 4 kHz, and then four.
BAND_EDGES = np.concatenate([np.arange(64), np.arange(64, 128, 2), np.arange(128, 257, 4)])
_BINS_HZ = FREQUENCIES_HZ[1:]
_BIN_COUNT = len(_BINS_HZ)
_WAVENUMBERS = compute_wavenumbers(_BINS_HZ).astype(np.float32)
# Flattens the speech spectrum, so that one floor suits all bands, and removes a DC offset.
_EMPHASIS = ((_BINS_HZ > 40) * _BINS_HZ**2 / (_BINS_HZ**2 + 1500**2) * np.sqrt(1500 / _BINS_HZ)).astype(np.float32)
_DIAGONAL_LOADING = 0.02  # limits the directivity to what microphones matched within 1 to 2 dB allow
_BEAM_FLOOR, _DIFFUSE_FLOOR, _INTERFERER_FLOOR = np.float32(1e-3), np.float32(1e-2), np.float32(5e-2)
# These center the logarithms on zero, with about unit variance.
_BEAM_GAIN, _RATIO_GAIN, _LOG_SCALE = np.float32(10), np.float32(3), 0.4
_EPSILON = np.float32(1e-24)


class SpeakerFeatures(NamedTuple):
    powers: np.ndarray  # (..., ROW_COUNT, BAND_COUNT) log power ratios
    beams: np.ndarray  # (..., HOPS_PER_FRAME, BIN_COUNT) complex spectra of the beamformer output

    def select_rows(self, index: np.ndarray | list[int] | tuple) -> "SpeakerFeatures":
        return SpeakerFeatures(self.powers[index], self.beams[index])


class SpeakerFeatureExtractor:
    """Computes the features for training, enrollment and identification. A mono clip is an array of one microphone."""

    def __init__(self, positions_m: np.ndarray) -> None:
        self._positions_m = positions_m
        spacings_m = np.linalg.norm(positions_m[:, None] - positions_m, axis=2)
        coherence = compute_diffuse_coherence(spacings_m, _BINS_HZ).transpose(2, 0, 1)
        # After diffuse sound is spatially whitened, the matched filter is the superdirective beamformer.
        whitening = np.linalg.inv(np.linalg.cholesky(coherence + _DIAGONAL_LOADING * np.eye(len(positions_m))))
        self._whitening = np.ascontiguousarray(whitening.transpose(1, 2, 0), np.float32)

    def extract_features(
        self, spectra: np.ndarray, frame_indices: np.ndarray, directions: np.ndarray
    ) -> SpeakerFeatures:
        """Return one row for each of n sources, given their sorted `frame_indices` and unit vectors."""
        phases = (directions[:, None] * self._positions_m).sum(axis=2).astype(np.float32)[..., None] * _WAVENUMBERS
        steering = np.stack([np.cos(phases), np.sin(phases)], axis=2)
        powers = np.empty((len(frame_indices), ROW_COUNT, BAND_COUNT), np.float32)
        beams = np.zeros((len(frame_indices), HOPS_PER_FRAME, BIN_COUNT), np.complex64)
        interleaved = np.ascontiguousarray(spectra, np.complex64).view(np.float32)
        _compute_power_ratios(interleaved, frame_indices, steering, self._whitening, powers, beams)
        return SpeakerFeatures(np.multiply(np.log(powers, out=powers), _LOG_SCALE, out=powers), beams)


_MONO_EXTRACTOR = SpeakerFeatureExtractor(np.zeros((1, 3)))


def extract_mono_features(audio: np.ndarray) -> SpeakerFeatures:
    """Return one row for each complete frame of (samples,) audio."""
    frame_count = len(audio) // FRAME_SAMPLES
    spectra = StreamingStft(1).push(audio[: frame_count * FRAME_SAMPLES, None].astype(np.float32))
    return _MONO_EXTRACTOR.extract_features(spectra, np.arange(frame_count), np.zeros((frame_count, 3)))


@kernel
def _compute_power_ratios(
    interleaved: np.ndarray,
    frame_indices: np.ndarray,
    steering: np.ndarray,
    whitening: np.ndarray,
    output: np.ndarray,
    beams: np.ndarray,
) -> None:
    mic_count = interleaved.shape[2]
    spectrum = np.empty((mic_count, 2, _BIN_COUNT), np.float32)  # real and imaginary parts
    whitened_steering = np.empty_like(spectrum)
    whitened = np.empty((HOPS_PER_FRAME, mic_count, 2, _BIN_COUNT), np.float32)
    start = 0
    while start < len(frame_indices):
        stop = np.searchsorted(frame_indices, frame_indices[start], "right")
        for hop in range(HOPS_PER_FRAME):
            for mic in range(mic_count):
                row = interleaved[frame_indices[start], hop, mic]
                for index in range(_BIN_COUNT):
                    spectrum[mic, 0, index], spectrum[mic, 1, index] = row[2 * index + 2], row[2 * index + 3]
            _apply_whitening(whitening, spectrum, whitened[hop])
        powers = np.empty((stop - start, 2, HOPS_PER_FRAME, BAND_COUNT), np.float32)
        for source in range(stop - start):
            _apply_whitening(whitening, steering[start + source], whitened_steering)
            _compute_band_powers(whitened, whitened_steering, powers[source], beams[start + source])
        for source in range(stop - start):
            _normalize_powers(powers, source, output[start + source])
        start = stop


@subkernel
def _apply_whitening(whitening: np.ndarray, spectrum: np.ndarray, output: np.ndarray) -> None:
    output[:] = 0
    for mic in range(len(spectrum)):
        for other_mic in range(mic + 1):
            for component in range(2):
                for index in range(_BIN_COUNT):
                    output[mic, component, index] += (
                        whitening[mic, other_mic, index] * spectrum[other_mic, component, index]
                    )


@subkernel
def _compute_band_powers(whitened: np.ndarray, steering: np.ndarray, powers: np.ndarray, beams: np.ndarray) -> None:
    """Write `beams` and (2, hops, bands) `powers`: the total, and the diffuse part as estimated from the residual."""
    mic_count = len(steering)
    sums, bin_powers = np.empty((4, _BIN_COUNT), np.float32), np.empty((2, _BIN_COUNT), np.float32)
    beam_real, beam_imag, total_power, steering_power = sums[0], sums[1], sums[2], sums[3]
    for hop in range(HOPS_PER_FRAME):
        sums[:] = 0
        for mic in range(mic_count):
            for index in range(_BIN_COUNT):
                real, imag = whitened[hop, mic, 0, index], whitened[hop, mic, 1, index]
                cos, sin = steering[mic, 0, index], steering[mic, 1, index]
                beam_real[index] += real * cos + imag * sin
                beam_imag[index] += imag * cos - real * sin
                total_power[index] += real * real + imag * imag
                steering_power[index] += cos * cos + sin * sin
        for index in range(_BIN_COUNT):
            scale = np.float32(1) / steering_power[index]
            beam = (beam_real[index] ** 2 + beam_imag[index] ** 2) * scale * scale
            beams[hop, index + 1] = complex(beam_real[index] * scale, beam_imag[index] * scale)
            diffuse = max(total_power[index] * scale - beam, np.float32(0)) / np.float32(max(mic_count - 1, 1))
            bin_powers[0, index], bin_powers[1, index] = beam * _EMPHASIS[index], diffuse * _EMPHASIS[index]
        for component in range(2):
            for band in range(BAND_COUNT):
                total = _EPSILON
                for index in range(BAND_EDGES[band], BAND_EDGES[band + 1]):
                    total += bin_powers[component, index]
                powers[component, hop, band] = total


@subkernel
def _normalize_powers(powers: np.ndarray, source: int, output: np.ndarray) -> None:
    mean_power = powers[source, 0].sum() / np.float32(HOPS_PER_FRAME * BAND_COUNT)
    floor = mean_power * _BEAM_FLOOR
    for hop in range(HOPS_PER_FRAME):
        beam, interferer = powers[source, 0, hop], output[2 * HOPS_PER_FRAME + hop]
        interferer[:] = 0
        for other_source in range(len(powers)):
            if other_source != source:
                for band in range(BAND_COUNT):
                    interferer[band] = max(interferer[band], powers[other_source, 0, hop, band])
        for band in range(BAND_COUNT):
            scale = np.float32(1) / (beam[band] + floor)
            output[hop, band] = _BEAM_GAIN * (beam[band] + floor) / mean_power
            output[HOPS_PER_FRAME + hop, band] = _RATIO_GAIN * (powers[source, 1, hop, band] * scale + _DIFFUSE_FLOOR)
            interferer[band] = _RATIO_GAIN * (interferer[band] * scale + _INTERFERER_FLOOR)
