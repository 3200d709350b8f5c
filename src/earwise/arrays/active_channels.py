"""The microphones that remain after faulty ones are excluded."""

from typing import NamedTuple

import numpy as np

from earwise.arrays.geometry import MicArray


class ActiveChannels(NamedTuple):
    """The microphones in use. An instance is replaced only when the mask changes."""

    mask: np.ndarray  # (mics,) bool
    array: MicArray  # the geometry of the active microphones

    @classmethod
    def select_all(cls, array: MicArray) -> "ActiveChannels":
        return cls(np.ones(array.mic_count, bool), array)

    def select_spectra(self, spectra: np.ndarray) -> np.ndarray:
        """Return the active microphones' part of (frames, hops, mics, bins) `spectra`."""
        return spectra if self.array.mic_count == len(self.mask) else spectra[:, :, self.mask]
