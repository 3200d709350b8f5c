"""Datasets: a directory of recordings NAME.wav (or FLAC, ...), each with its labels in NAME.csv."""

import csv
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.audio.suffixes import AUDIO_SUFFIXES, exclude_duplicate_containers
from earwise.datasets import dcase, locata, sslr
from earwise.errors import InputError
from earwise.utils.atomic_files import atomic_path
from earwise.utils.csv_reader import TableRow, read_table, read_text
from earwise.utils.format_version import check_format_version
from earwise.utils.output_kinds import OutputKind

FORMAT_VERSION = 1
INFO_NAME = "dataset.json"
ARRAY_NAME = "array.json"
COLUMNS = ("start_s", "end_s", "source", "azimuth_deg", "kind")
MAX_LABEL_BYTES = 20_000_000  # about 500,000 rows
_MAX_INFO_BYTES = 1_000_000
_COLUMN_ALIASES = {"start": "start_s", "end": "end_s", "azimuth": "azimuth_deg", "elevation": "elevation_deg"}
_TIME_TOLERANCE_S = 0.05  # for rounded or manually entered times
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")

type Kind = Literal["speech", "other"]
_KINDS: dict[str, Kind] = {"speech": "speech", "other": "other"}


@dataclass(frozen=True, slots=True)
class Label:
    """A time interval in which one source is active."""

    start_s: float
    end_s: float
    source: str
    azimuth_deg: float | None  # None for a weak label, which states only that the source is active
    kind: Kind
    elevation_deg: float | None = None


@dataclass(frozen=True)
class Recording:
    audio_path: Path
    label_path: Path | None  # None for an unlabeled recording
    name: str  # the audio's path within the dataset, without its suffix
    speech_classes: Collection[int] | None = None  # for DCASE labels, whose classes differ from year to year

    def read_labels(self) -> list[Label] | None:
        return None if self.label_path is None else read_labels(self.label_path, self.speech_classes or ())

    def has_kinds(self) -> bool:
        """Return whether the labels distinguish speech from other sounds."""
        if self.speech_classes is not None or self.label_path is None or self.label_path.suffix.lower() != ".csv":
            return True
        return not any(map(dcase.is_dcase_row, _read_label_rows(self.label_path)))

    def read_coverage(self) -> Callable[[float], bool]:
        """Return a predicate for whether a time in seconds is labeled. A CSV file covers the whole recording."""
        return lambda _: True

    def check_duration(self, labels: Sequence[Label], duration_s: float) -> None:
        """Reject labels that end after the audio, which indicates the wrong recording or time unit."""
        if (last_end_s := max((label.end_s for label in labels), default=0.0)) > duration_s + _TIME_TOLERANCE_S:
            raise InputError(
                f"{self.label_path} has a label that ends at {last_end_s:g} s, but {self.audio_path.name} lasts "
                f"{duration_s:.2f} s; expected times in seconds from the start of that recording"
            )


@dataclass(frozen=True)
class SslrRecording(Recording):
    """Each labeled frame represents the hop interval around its center."""

    def read_labels(self) -> list[Label] | None:
        if self.label_path is None:
            return None
        labels: list[Label] = []
        last_indices: dict[str, int] = {}  # index in `labels`, by source
        for frame_index, sources in sslr.read_frames(self.label_path).items():
            start_s, end_s = (frame_index + 0.5) * sslr.HOP_S, (frame_index + 1.5) * sslr.HOP_S
            for name, azimuth_deg, is_speech in sources:
                label = Label(start_s, end_s, name, azimuth_deg, "speech" if is_speech else "other")
                previous = labels[last_indices[name]] if name in last_indices else label
                if (previous.end_s, previous.azimuth_deg, previous.kind) == (start_s, azimuth_deg, label.kind):
                    labels[last_indices[name]] = replace(previous, end_s=end_s)
                else:
                    last_indices[name] = len(labels)
                    labels.append(label)
        return labels

    def read_coverage(self) -> Callable[[float], bool]:
        frames = sslr.read_frames(self.label_path) if self.label_path else {}
        return lambda time_s: round(time_s / sslr.HOP_S) - 1 in frames


@dataclass(frozen=True)
class LocataRecording(Recording):
    def read_labels(self) -> list[Label] | None:
        if self.label_path is None:
            return None
        segments = locata.iter_segments(self.audio_path)
        return [Label(*segment[:4], "speech", segment.elevation_deg) for segment in segments]

    def read_coverage(self) -> Callable[[float], bool]:
        times_s, is_valid = locata.read_validity(self.audio_path)
        return lambda time_s: bool(np.interp(time_s, times_s, is_valid, right=0) == 1)


def open_dataset(
    directory: str | Path, *, locata_array: str | None = None, speech_classes: Collection[int] | None = None
) -> list[Recording]:
    """List the recordings of a dataset in Earwise's, SSLR's, DCASE's or LOCATA's layout. No audio or label is read."""
    directory = Path(directory)
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory; expected a dataset of NAME.wav and NAME.csv files")
    _check_dataset_version(directory / INFO_NAME)
    if audio_paths := locata.find_recordings(directory, locata_array):
        return [
            LocataRecording(
                path, next(iter(locata.list_source_paths(path)), None), str(path.relative_to(directory).with_suffix(""))
            )
            for path in audio_paths
        ]
    recording_class: type[Recording]
    if sslr.is_sslr(directory):
        recording_class, files = SslrRecording, _list_files(directory / sslr.AUDIO_DIRECTORY)
        label_paths = {
            path.name.removesuffix(sslr.LABEL_SUFFIX): path for path in _list_files(directory / sslr.LABEL_DIRECTORY)
        }
    else:
        recording_class, files = Recording, _list_files(directory)
        label_files = _list_files(dcase.find_label_directory(directory) or directory)
        label_paths = {path.stem: path for path in label_files if path.suffix.lower() == ".csv"}
    recordings: dict[str, Recording] = {}
    for path in exclude_duplicate_containers(files):
        if path.suffix.lower() not in AUDIO_SUFFIXES:
            continue
        if path.stem in recordings:
            raise InputError(f"{recordings[path.stem].audio_path} and {path.name} share a name; rename or remove one")
        recordings[path.stem] = recording_class(path, label_paths.get(path.stem), path.stem, speech_classes)
    if not recordings and (subsets := [path for path in sorted(directory.iterdir()) if sslr.is_sslr(path)]):
        raise InputError(f"{directory} contains SSLR subsets; specify one of them, such as {subsets[0]}")
    if not recordings:
        raise InputError(f"{directory} contains no audio; expected a dataset of NAME.wav and NAME.csv files")
    return list(recordings.values())


def open_dataset_with_array(
    directory: Path, array: Any, speech_classes: Collection[int] | None = None
) -> tuple[list[Recording], Any]:
    """Return the recordings, and an argument for `load_array`. `array` may also be None or a LOCATA array's name."""
    locata_array = array if isinstance(array, str) and array in locata.ARRAY_NAMES else None
    recordings = open_dataset(directory, locata_array=locata_array, speech_classes=speech_classes)
    return recordings, _find_array(directory, recordings) if array is None or locata_array else array


def _find_array(directory: Path, recordings: Sequence[Recording]) -> str | Path | MicArray:
    if isinstance(recordings[0], SslrRecording):
        return sslr.ARRAY_PRESET
    if (path := directory / ARRAY_NAME).is_file():
        return path
    if isinstance(recordings[0], LocataRecording):
        return locata.read_array(recordings[0].audio_path)
    if dcase.find_label_directory(directory):
        return dcase.ARRAY
    raise InputError(f"{directory} has no {ARRAY_NAME}; specify the array that recorded it with --array")


def write_info(directory: str | Path, **provenance: Any) -> None:
    """Write dataset.json with the format version and the `provenance` of the dataset."""
    with atomic_path(Path(directory) / INFO_NAME, OutputKind.DATASET_INFO) as partial_path:
        partial_path.write_text(
            json.dumps({"format_version": FORMAT_VERSION, **provenance}, indent=2) + "\n", encoding="utf-8"
        )


def read_labels(path: str | Path, speech_classes: Collection[int] = ()) -> list[Label]:
    """Return the labels by start time, with azimuths in [0, 360). A file with only a header means silence."""
    rows = _read_label_rows(path)
    if rows and dcase.is_dcase_row(rows[0]):
        return [_convert_dcase_event(event, speech_classes) for event in sorted(map(dcase.parse_event, rows))]
    parsed_rows = sorted(((_parse_label(row), row) for row in rows), key=lambda pair: (pair[0].start_s, pair[0].source))
    last_by_source: dict[str, tuple[Label, TableRow]] = {}
    for label, row in parsed_rows:
        previous, previous_row = last_by_source.get(label.source, (label, row))
        if label.start_s < previous.end_s - _TIME_TOLERANCE_S and label.azimuth_deg != previous.azimuth_deg:
            raise InputError(
                f"{row.location}: the source {label.source!r} has a different azimuth at the same time on line "
                f"{previous_row.line_number}; give each source a unique name"
            )
        if label.end_s >= previous.end_s:
            last_by_source[label.source] = label, row
    return [label for label, _ in parsed_rows]


def write_labels(path: str | Path, labels: Iterable[Label]) -> None:
    """The elevation_deg column is written only if a label has one."""
    labels = sorted(labels, key=lambda label: label.start_s)
    header = COLUMNS + ("elevation_deg",) * any(label.elevation_deg is not None for label in labels)
    with (
        atomic_path(path, OutputKind.LABELS) as partial_path,
        partial_path.open("w", newline="", encoding="utf-8", errors="replace") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header)
        for label in labels:
            # The apostrophe prevents a spreadsheet from evaluating the name as a formula.
            name = "'" * label.source.startswith(_FORMULA_PREFIXES) + label.source
            azimuth, elevation = (
                "" if angle_deg is None else f"{angle_deg:.1f}"
                for angle_deg in (label.azimuth_deg, label.elevation_deg)
            )
            cells = f"{label.start_s:.2f}", f"{label.end_s:.2f}", name, azimuth, label.kind, elevation
            writer.writerow(cells[: len(header)])


def _list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if not path.name.startswith(".") and path.is_file())


def _read_label_rows(path: str | Path) -> list[TableRow]:
    return read_table(path, COLUMNS, max_bytes=MAX_LABEL_BYTES, aliases=_COLUMN_ALIASES, headerless=True)


def _convert_dcase_event(event: dcase.Event, speech_classes: Collection[int]) -> Label:
    start_s, end_s = (round((event.frame_index + offset) * dcase.FRAME_PERIOD_S, 1) for offset in (0, 1))
    name, is_speech = f"{event.class_index}/{event.source_index}", event.class_index in speech_classes
    return Label(start_s, end_s, name, event.azimuth_deg, "speech" if is_speech else "other", event.elevation_deg)


def _parse_label(row: TableRow) -> Label:
    start_s, end_s = row.get_number("start_s"), row.get_number("end_s")
    if not 0 <= start_s <= end_s:
        raise InputError(
            f"{row.location}: found a label from {start_s:g} to {end_s:g} s; expected 0 <= start_s <= end_s"
        )
    if (kind := _KINDS.get(row.get_text("kind").lower())) is None:
        raise InputError(f"{row.location}, kind: found {row.get_text('kind')[:40]!r}; expected speech or other")
    azimuth_deg = _parse_angle_deg(row, "azimuth_deg", 360)
    azimuth_deg = None if azimuth_deg is None else azimuth_deg % 360
    name = row.get_text("source").removeprefix("'")
    return Label(start_s, end_s, name, azimuth_deg, kind, _parse_angle_deg(row, "elevation_deg", 90))


def _parse_angle_deg(row: TableRow, column: str, max_abs_deg: int) -> float | None:
    angle_deg = row.get_optional_number(column)
    if angle_deg is not None and abs(angle_deg) > max_abs_deg:
        raise InputError(
            f"{row.location}, {column}: found {angle_deg:g}; expected degrees from -{max_abs_deg} to {max_abs_deg}"
        )
    return angle_deg


def _check_dataset_version(path: Path) -> None:
    if not path.is_file():
        return
    text = read_text(path, _MAX_INFO_BYTES)
    try:
        version = int(json.loads(text).get("format_version", FORMAT_VERSION))
    except (AttributeError, OverflowError, RecursionError, TypeError, ValueError):
        raise InputError(f'{path} is damaged; expected {{"format_version": {FORMAT_VERSION}}}, or remove it') from None
    check_format_version(path, "dataset", version, FORMAT_VERSION)
