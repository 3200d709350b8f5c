"""Loading or compiling kernels when an object is constructed, because doing so on first use would stall live audio."""

import copy
from collections.abc import Callable, Hashable

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.dsp.angles import compute_direction_vectors
from earwise.dsp.steering import compute_steering_vectors

_AZIMUTH_DEG, _SOURCE_RMS, _SENSOR_NOISE_RMS = 37, 1e-2, 1e-4
_completed_keys: set[Hashable] = set()


def warm_up_copy[Stage](stage: Stage, key: Hashable, run_stage: Callable[[Stage], object]) -> None:
    """Call `run_stage` on a copy of `stage`, once per process and `key`, which must determine the kernels used."""
    if key not in _completed_keys:
        run_stage(copy.deepcopy(stage))
        _completed_keys.add(key)


def create_warmup_audio(array: MicArray, rate_hz: int) -> np.ndarray:
    """Return 0.5 s of plane-wave noise as (samples, mics), since some kernels run only when there is a source."""
    rng, sample_count = np.random.default_rng(0), rate_hz // 2
    frequencies_hz, direction = np.fft.rfftfreq(sample_count, 1 / rate_hz), compute_direction_vectors(_AZIMUTH_DEG, 0)
    steering = compute_steering_vectors(array.centered_positions_m, direction, frequencies_hz)
    image = np.fft.irfft(np.fft.rfft(rng.normal(0, _SOURCE_RMS, sample_count)) * steering).T
    return image + rng.normal(0, _SENSOR_NOISE_RMS, image.shape)
