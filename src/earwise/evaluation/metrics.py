"""The localization metrics of He, Motlicek and Odobez. docs/datasets.md defines each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.datasets.dataset import Label
from earwise.dsp.angles import compute_azimuth_delta_deg
from earwise.localization.neural_estimator import SpatialSpectrum
from earwise.localization.peak_picking import find_peaks
from earwise.results import SPEECH_THRESHOLD, Frame, Source

TOLERANCE_DEG = 5.0
NO_TRACK = -1  # the track id of a prediction that has none
THRESHOLDS = np.arange(1, 100) / 100
_MATCH_RADIUS_DEG = 10.0  # matches within this error count toward the class, elevation and front/back metrics
_MIN_PEAK_HEIGHT = 1e-5

type Metrics = dict[str, Any]
type _ScoredPeaks = Sequence[tuple[float, float]]  # (score, azimuth_deg)


def match_greedily(true_deg: Sequence[float], predicted_deg: Sequence[float]) -> Iterator[tuple[float, int, int]]:
    """Yield one-to-one matches as (error_deg, true index, predicted index), in order of increasing error."""
    pairs = sorted(
        (abs(compute_azimuth_delta_deg(true, predicted)), true_index, predicted_index)
        for true_index, true in enumerate(true_deg)
        for predicted_index, predicted in enumerate(predicted_deg)
    )
    matched_true, matched_predicted = set(), set()
    for error_deg, true_index, predicted_index in pairs:
        if true_index not in matched_true and predicted_index not in matched_predicted:
            matched_true.add(true_index)
            matched_predicted.add(predicted_index)
            yield error_deg, true_index, predicted_index


@dataclass
class DetectionAccumulator:
    """Precision and recall for an unknown source count: of the reported sources, and of raw peaks at each threshold."""

    tolerance_deg: float
    label_count: int = 0
    prediction_count: int = 0
    correct_count: int = 0
    _sweep_predicted: np.ndarray = field(default_factory=lambda: np.zeros(len(THRESHOLDS)))
    _sweep_correct: np.ndarray = field(default_factory=lambda: np.zeros(len(THRESHOLDS)))

    def add_frame(self, true_deg: Sequence[float], predicted_deg: Sequence[float], peaks: _ScoredPeaks) -> None:
        self.label_count += len(true_deg)
        self.prediction_count += len(predicted_deg)
        self.correct_count += self._count_correct(true_deg, predicted_deg)
        selected_deg, correct_count = [], 0
        for score, azimuth_deg in sorted(peaks, reverse=True):
            if score < THRESHOLDS[0]:
                break
            selected_deg.append(azimuth_deg)
            exceeded = slice(np.searchsorted(THRESHOLDS, score, "right"))
            increment = self._count_correct(true_deg, selected_deg) - correct_count
            correct_count += increment
            self._sweep_predicted[exceeded] += 1
            self._sweep_correct[exceeded] += increment

    def compute_precision_recall(self) -> tuple[np.ndarray, np.ndarray]:
        """Return (recall, precision) at each of THRESHOLDS that selects at least one peak."""
        mask = self._sweep_predicted > 0
        correct = self._sweep_correct[mask]
        return correct / max(self.label_count, 1), correct / self._sweep_predicted[mask]

    def compute_metrics(self) -> Metrics | None:
        if not self.label_count:
            return None
        sweep_f1 = 2 * self._sweep_correct / (self.label_count + self._sweep_predicted)
        return {
            "precision": _compute_ratio(self.correct_count, self.prediction_count),
            "recall": _compute_ratio(self.correct_count, self.label_count),
            "f1": _compute_ratio(2 * self.correct_count, self.label_count + self.prediction_count),
            "best_f1": round(float(sweep_f1.max()), 4),
            "best_threshold": float(THRESHOLDS[sweep_f1.argmax()]),
        }

    def _count_correct(self, true_deg: Sequence[float], predicted_deg: Sequence[float]) -> int:
        return sum(error_deg <= self.tolerance_deg for error_deg, _, _ in match_greedily(true_deg, predicted_deg))


class IdentitySwitchCounter:
    """Counts how often a labelled source is matched with another track than before, as in the CLEAR MOT metrics."""

    def __init__(self) -> None:
        self.switch_count = 0
        self.has_tracks = True
        self._tracks: dict[str, int] = {}  # the last track of each labelled source
        self._time_s = 0.0

    def add_frame(self, frame: Frame, names: list[str], true_deg: list[float], predicted_deg: list[float]) -> None:
        if frame.time_s <= self._time_s:  # the next recording
            self._tracks.clear()
        self._time_s = frame.time_s
        self.has_tracks &= all(source.track != NO_TRACK for source in frame.sources)
        labels = dict(zip(names, true_deg, strict=True))
        sources = {source.track: deg for source, deg in zip(frame.sources, predicted_deg, strict=True)}
        # A match persists while it is valid, so close sources do not alternate.
        for name, track in self._tracks.items():
            if (
                name in labels
                and track in sources
                and abs(compute_azimuth_delta_deg(labels[name], sources[track])) <= _MATCH_RADIUS_DEG
            ):
                del labels[name], sources[track]
        for error_deg, label_index, source_index in match_greedily([*labels.values()], [*sources.values()]):
            if error_deg <= _MATCH_RADIUS_DEG:
                name, track = [*labels][label_index], [*sources][source_index]
                self.switch_count += self._tracks.get(name, track) != track
                self._tracks[name] = track


class MetricsAccumulator:
    """Pools frames over recordings. Azimuths are folded if the array has a front/back ambiguity."""

    def __init__(self, array: MicArray, tolerance_deg: float = TOLERANCE_DEG) -> None:
        self.localization = DetectionAccumulator(tolerance_deg)
        self.speech_localization = DetectionAccumulator(tolerance_deg)
        self._identity_switches = IdentitySwitchCounter()
        self._array, self._tolerance_deg = array, tolerance_deg
        self._ambiguous_array = replace(array, resolves_front_back=False)
        self._counts: Counter[str] = Counter()
        self._errors_deg: dict[int, list[float]] = {}  # by true source count
        self._elevations_deg: list[tuple[float, float]] = []  # (true, predicted)

    def add_frames(self, frames: Sequence[Frame], frame_labels: Sequence[Sequence[Label] | None]) -> None:
        """Add consecutive frames. A frame whose entry in `frame_labels` is None is excluded."""
        included = [(frame, labels) for frame, labels in zip(frames, frame_labels, strict=True) if labels is not None]
        self._counts["excluded"] += len(frames) - len(included)
        if not included:
            return
        for (frame, labels), peaks in zip(included, self._find_peaks([frame for frame, _ in included]), strict=True):
            self._counts.update(frames=1, count_correct=len(labels) == len(frame.sources))
            if not labels:
                self._counts.update(silent=1, false_alarms=bool(frame.sources))
            azimuths_deg = [label.azimuth_deg for label in labels if label.azimuth_deg is not None]
            if len(azimuths_deg) == len(labels):
                true_deg = self._array.fold_azimuth_deg(np.array(azimuths_deg)).tolist()
                self._add_directions(frame, labels, true_deg, peaks)

    def compute_metrics(self) -> Metrics:
        """Return all metrics, with None for those that the labels or the method do not support."""
        counts = self._counts
        by_count = {str(count): self._summarize_errors(errors) for count, errors in sorted(self._errors_deg.items())}
        pooled_deg = [error_deg for errors in self._errors_deg.values() for error_deg in errors]
        return {
            "frames": counts["frames"],
            "frames_left_out": counts["excluded"],
            "tolerance_deg": self._tolerance_deg,
            "known_count": self._summarize_errors(pooled_deg) | {"by_count": by_count} if pooled_deg else None,
            "unknown_count": self.localization.compute_metrics(),
            "count_accuracy": _compute_ratio(counts["count_correct"], counts["frames"]),
            "false_alarms": _compute_ratio(counts["false_alarms"], counts["silent"]),
            "front_back": _compute_ratio(counts["front_back_correct"], counts["front_back"]),
            "speech_accuracy": _compute_ratio(counts["class_correct"], counts["classified"]),
            "speech_accuracy_of_found": _compute_ratio(counts["matched_class_correct"], counts["matched_classified"]),
            "speech_localization": self.speech_localization.compute_metrics(),
            "elevation": self._summarize_elevations(),
            "identity_switches": self._identity_switches.switch_count
            if self.localization.label_count and self._identity_switches.has_tracks
            else None,
        }

    def _find_peaks(self, frames: Sequence[Frame]) -> list[_ScoredPeaks]:
        """Return each frame's likelihood peaks, or its sources if it has no curves."""
        curves = [frame.likelihood for frame in frames if frame.likelihood is not None]
        peaks = iter(find_peaks(SpatialSpectrum(np.array(curves)), self._array, _MIN_PEAK_HEIGHT) if curves else ())
        return [
            [(source.confidence, float(self._array.fold_azimuth_deg(source.azimuth_deg))) for source in frame.sources]
            if frame.likelihood is None
            else [(peak.confidence, peak.azimuth_deg) for peak in next(peaks)]
            for frame in frames
        ]

    def _add_directions(
        self, frame: Frame, labels: Sequence[Label], true_deg: list[float], peaks: _ScoredPeaks
    ) -> None:
        sources = frame.sources
        predicted_deg = self._array.fold_azimuth_deg(np.array([source.azimuth_deg for source in sources])).tolist()
        self.localization.add_frame(true_deg, predicted_deg, peaks)
        self._identity_switches.add_frame(frame, [label.source for label in labels], true_deg, predicted_deg)
        if self._array.resolves_front_back:
            self._add_front_back(true_deg, predicted_deg)
        if labels:
            top_deg = [azimuth_deg for _, azimuth_deg in peaks[: len(labels)]] or [0.0]
            top_deg += top_deg[:1] * (len(labels) - len(top_deg))
            errors_deg = self._errors_deg.setdefault(len(labels), [])
            errors_deg += [error_deg for error_deg, _, _ in match_greedily(true_deg, top_deg)]
        for error_deg, label_index, source_index in match_greedily(true_deg, predicted_deg):
            if error_deg <= _MATCH_RADIUS_DEG:
                self._add_match(labels[label_index], sources[source_index])
        if (speech := frame.speech) is None:
            return
        for label, azimuth_deg in zip(labels, true_deg, strict=True):
            is_speech = bool(speech[round(azimuth_deg) % 360] > SPEECH_THRESHOLD)
            self._counts.update(classified=1, class_correct=is_speech == (label.kind == "speech"))
        self.speech_localization.add_frame(
            [deg for deg, label in zip(true_deg, labels, strict=True) if label.kind == "speech"],
            [
                deg
                for deg, source in zip(predicted_deg, sources, strict=True)
                if (source.speech or 0) > SPEECH_THRESHOLD
            ],
            [(score * float(speech[round(deg) % 360]), deg) for score, deg in peaks],
        )

    def _add_front_back(self, true_deg: list[float], predicted_deg: list[float]) -> None:
        """Count a frame as correct if every pair that matches after folding also matches unfolded."""
        folded_deg = (
            self._ambiguous_array.fold_azimuth_deg(np.array(deg)).tolist() for deg in (true_deg, predicted_deg)
        )
        unfolded_errors_deg = [
            abs(compute_azimuth_delta_deg(true_deg[true_index], predicted_deg[predicted_index]))
            for error_deg, true_index, predicted_index in match_greedily(*folded_deg)
            if error_deg <= _MATCH_RADIUS_DEG
        ]
        if unfolded_errors_deg:
            self._counts.update(front_back=1, front_back_correct=max(unfolded_errors_deg) <= _MATCH_RADIUS_DEG)

    def _add_match(self, label: Label, source: Source) -> None:
        if source.speech is not None:
            is_correct = (source.speech > SPEECH_THRESHOLD) == (label.kind == "speech")
            self._counts.update(matched_classified=1, matched_class_correct=is_correct)
        if label.elevation_deg is not None and source.elevation_deg is not None:
            self._elevations_deg.append((label.elevation_deg, source.elevation_deg))

    def _summarize_errors(self, errors_deg: list[float]) -> Metrics:
        accuracy = _compute_ratio(sum(error_deg <= self._tolerance_deg for error_deg in errors_deg), len(errors_deg))
        return {"mae_deg": round(float(np.mean(errors_deg)), 2), "accuracy": accuracy}

    def _summarize_elevations(self) -> Metrics | None:
        if not self._elevations_deg:
            return None
        true_deg, predicted_deg = np.array(self._elevations_deg).T
        if self._array.is_horizontal:  # the sign of the elevation is not observable
            true_deg = np.abs(true_deg)
        constants_deg = np.arange(-90, 91)
        constant_errors_deg = [np.median(np.abs(constant_deg - true_deg)) for constant_deg in constants_deg]
        return {
            "median_error_deg": round(float(np.median(np.abs(predicted_deg - true_deg))), 2),
            "constant_guess_deg": float(constants_deg[np.argmin(constant_errors_deg)]),
            "constant_guess_error_deg": round(float(np.min(constant_errors_deg)), 2),
        }


def _compute_ratio(numerator: int, denominator: int) -> float | None:
    return round(numerator / denominator, 4) if denominator else None
