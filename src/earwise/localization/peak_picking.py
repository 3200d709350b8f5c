"""Peak picking in a spatial spectrum."""

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.dsp.angles import compute_azimuth_delta_deg
from earwise.localization.neural_estimator import SpatialSpectrum
from earwise.results import Peak

MIN_PEAK_SEPARATION_DEG = 8.0  # radius of non-maximum suppression


def find_peaks(spectrum: SpatialSpectrum, array: MicArray, threshold: float) -> list[list[Peak]]:
    """Return each frame's peaks of at least `threshold`, highest first. Mirror images are folded."""
    # A frame has few values above the threshold, so Python's scalars are faster than NumPy's calls.
    peaks_by_frame = []
    for index, likelihood in enumerate(spectrum.likelihood):
        values, peaks = likelihood.tolist(), list[Peak]()
        degrees = [
            degree
            for degree in (likelihood >= threshold).nonzero()[0].tolist()
            if values[degree - 1] <= values[degree] > values[(degree + 1) % 360]
        ]
        for degree in sorted(degrees, key=values.__getitem__, reverse=True):
            azimuth_deg = _refine_azimuth(spectrum, array, index, degree)
            if all(
                abs(compute_azimuth_delta_deg(azimuth_deg, higher.azimuth_deg)) > MIN_PEAK_SEPARATION_DEG
                for higher in peaks
            ):
                elevation_deg = _interpolate_curve(spectrum.elevation_deg, index, degree)
                peaks.append(Peak(values[degree], azimuth_deg, elevation_deg))
        peaks_by_frame.append(peaks)
    return peaks_by_frame


def _refine_azimuth(spectrum: SpatialSpectrum, array: MicArray, frame_index: int, degree: int) -> float:
    """Return the folded azimuth of the peak at `degree`, with the estimated offset."""
    azimuth_deg = degree + (_interpolate_curve(spectrum.offset_deg, frame_index, degree) or 0)
    if spectrum.offset_deg is not None and array.mirror_axis_deg is not None:
        # The mirror image lies differently on the steering grid, so averaging the two lowers the grid's error.
        mirror_degree = round(2 * array.mirror_axis_deg - degree)
        likelihood = spectrum.likelihood[frame_index]
        if likelihood[mirror_degree % 360] > likelihood[degree] / 2:  # on a head, the image may be absent
            offset_deg = _interpolate_curve(spectrum.offset_deg, frame_index, mirror_degree % 360) or 0
            azimuth_deg = (azimuth_deg + 2 * array.mirror_axis_deg - mirror_degree - offset_deg) / 2
    return float(array.fold_azimuth_deg(azimuth_deg))


def _interpolate_curve(curves: np.ndarray | None, frame_index: int, degree: int) -> float | None:
    """Linearly interpolate one frame of (frames, azimuths) `curves`."""
    if curves is None:
        return None
    azimuth_count = curves.shape[1]
    lower, remainder = divmod(degree * azimuth_count, 360)
    weight = remainder / 360
    return (1 - weight) * curves.item(frame_index, lower) + weight * curves.item(
        frame_index, (lower + 1) % azimuth_count
    )
