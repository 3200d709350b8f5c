"""Text formatters for frames. docs/output-formats.md specifies each format."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from earwise.dsp.angles import wrap_angle_deg
from earwise.dsp.stft import FRAME_PERIOD_S
from earwise.reports.segments import SegmentCollector, TrackSegment, get_column_names
from earwise.results import SPEECH_THRESHOLD, Frame, Source, Utterance

_CSV_HEADER = "time_s,track,azimuth_deg,elevation_deg,confidence,speech,ambiguous,talker,voice\n"


class Formatter:
    """The output is `format_header`, then `format_frames` for each batch of frames, then `format_footer`.

    With `file_label`, the output names its recording, and several outputs can be concatenated after `combined_header`.
    """

    suffix: str
    combined_header: str | None = None  # None if the format has no file name field

    def __init__(self, file_label: str | None = None) -> None:
        self._file_label = file_label

    def format_header(self) -> str:
        return ""

    def format_frames(self, frames: Sequence[Frame]) -> str:
        raise NotImplementedError

    def add_transcript(self, utterance: Utterance) -> None:
        """Include a transcribed utterance in later output, if the format has a field for it."""

    def format_footer(self) -> str:
        return ""


def json_line(frame: Frame, file_label: str | None = None) -> str:
    """Return one frame as a JSON object, without a trailing newline."""
    file_field = "" if file_label is None else f'"file": {json.dumps(file_label)}, '
    sources = ", ".join([_format_json_source(source, frame.identities) for source in frame.sources])
    line = f'{{{file_field}"time_s": {frame.time_s:.2f}, "sources": [{sources}]'
    if frame.likelihood is not None:
        line += f', "likelihood": {_format_json_curve(frame.likelihood)}'
    if frame.speech is not None:
        line += f', "speech": {_format_json_curve(frame.speech)}'
    return line + "}"


def build_utterance_record(utterance: Utterance) -> dict[str, Any]:
    """Return the JSON fields of an utterance."""
    return {
        "track": utterance.track,
        "start_s": round(utterance.start_s, 4),
        "end_s": round(utterance.end_s, 4),
        "azimuth_deg": utterance.azimuth_deg,
        "speech": None if utterance.speech is None else round(utterance.speech, 2),
        **({"talker": utterance.talker} if utterance.talker else {}),
        "voice": utterance.voice,
        "text": utterance.text,
    }


def describe_utterance(utterance: Utterance) -> str:
    """Return who said what and from where, as one line with no control characters."""
    speaker = utterance.voice or (f"talker {utterance.talker}" if utterance.talker else f"track {utterance.track}")
    line = f"{utterance.start_s:.1f}-{utterance.end_s:.1f} s, {speaker} at {utterance.azimuth_deg:.0f} deg"
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", f"{line}: {utterance.text}" if utterance.text else line)


def compute_direction_xyz(source: Source) -> tuple[float, float, float]:
    """Return the unit vector toward `source`. An unknown elevation counts as 0."""
    azimuth, elevation = math.radians(source.azimuth_deg), math.radians(source.elevation_deg or 0.0)
    return math.cos(azimuth) * math.cos(elevation), math.sin(azimuth) * math.cos(elevation), math.sin(elevation)


def quaternion_xyzw(source: Source) -> tuple[float, float, float, float]:
    """Return the rotation that points the x axis at `source`, as an RViz arrow expects."""
    yaw, pitch = math.radians(source.azimuth_deg) / 2, -math.radians(source.elevation_deg or 0.0) / 2
    sin_yaw, cos_yaw, sin_pitch, cos_pitch = math.sin(yaw), math.cos(yaw), math.sin(pitch), math.cos(pitch)
    return -sin_yaw * sin_pitch, cos_yaw * sin_pitch, sin_yaw * cos_pitch, cos_yaw * cos_pitch


def _format_azimuth(source: Source) -> str:
    text = f"{source.azimuth_deg:.1f}"
    return "0.0" if text == "360.0" else text


def _format_json_source(source: Source, identity_keys: tuple[str, ...]) -> str:
    elevation = "null" if source.elevation_deg is None else f"{source.elevation_deg:.1f}"
    speech = "" if source.speech is None else f', "speech": {source.speech:.2f}'
    ambiguous = ', "ambiguous": true' if source.ambiguous else ""
    identity = "".join([f', "{key}": {json.dumps(getattr(source, key))}' for key in identity_keys])
    return (
        f'{{"track": {source.track}, "azimuth_deg": {_format_azimuth(source)}, "elevation_deg": {elevation}, '
        f'"confidence": {source.confidence:.2f}{speech}{ambiguous}{identity}}}'
    )


def _format_json_curve(curve: np.ndarray) -> str:
    rounded = (curve * 1000 + 0.5).astype(np.intp).clip(0, 1000) / 1000
    return f"[{','.join(['%.3f'] * len(curve))}]" % tuple(rounded.tolist())


def _quote_csv_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


class JsonLinesFormatter(Formatter):
    """One line per frame. Transcripts are in the "utterances" field of the next line."""

    suffix, combined_header = ".jsonl", ""

    def __init__(self, file_label: str | None = None) -> None:
        super().__init__(file_label)
        self._records: list[dict[str, Any]] = []
        self._next_time_s = 0.0

    def add_transcript(self, utterance: Utterance) -> None:
        self._records.append(build_utterance_record(utterance))

    def format_frames(self, frames: Sequence[Frame]) -> str:
        if not frames:
            return ""
        lines = [json_line(frame, self._file_label) for frame in frames]
        if self._records:
            lines[-1] = f'{lines[-1].removesuffix("}")}, "utterances": {json.dumps(self._records)}}}'
            self._records = []
        self._next_time_s = frames[-1].time_s + FRAME_PERIOD_S
        return "\n".join(lines) + "\n"

    def format_footer(self) -> str:
        return self.format_frames([Frame(self._next_time_s, ())]) if self._records else ""


class CsvFormatter(Formatter):
    suffix, combined_header = ".csv", "file," + _CSV_HEADER

    def format_header(self) -> str:
        return "" if self._file_label else _CSV_HEADER

    def format_frames(self, frames: Sequence[Frame]) -> str:
        prefix = ""
        if label := self._file_label:
            # With ./ prepended, a name such as =A1.wav is the same file, and not a spreadsheet formula.
            prefix = _quote_csv_cell(label if label[0].isalnum() or label[0] in "./" else f"./{label}") + ","
        return "".join([prefix + self._format_row(frame, source) for frame in frames for source in frame.sources])

    @staticmethod
    def _format_row(frame: Frame, source: Source) -> str:
        elevation = "" if source.elevation_deg is None else f"{source.elevation_deg:.1f}"
        speech = "" if source.speech is None else f"{source.speech:.2f}"
        voice = _quote_csv_cell(source.voice) if source.voice else ""
        return (
            f"{frame.time_s:.2f},{source.track},{_format_azimuth(source)},{elevation},{source.confidence:.2f},"
            f"{speech},{source.ambiguous:d},{source.talker or ''},{voice}\n"
        )


class TableFormatter(Formatter):
    """One row per track segment. Column widths are fixed, because rows are streamed."""

    suffix, combined_header = ".txt", ""
    _ROW_TEMPLATE = "{:>5}  {:>8}  {:>8}  {:>11}  {:>13}  {:<6}  {:>10}  {}\n"

    def __init__(self, file_label: str | None = None) -> None:
        super().__init__(file_label)
        self._collector = SegmentCollector()
        self._has_rows = self._has_speakers = False
        self._transcript: list[tuple[float, str]] = []

    def add_transcript(self, utterance: Utterance) -> None:
        self._transcript.append((utterance.start_s, describe_utterance(utterance)))

    def format_header(self) -> str:
        return f"{self._file_label}\n" if self._file_label else ""

    def format_frames(self, frames: Sequence[Frame]) -> str:
        self._has_speakers |= any(frame.identities for frame in frames[:1])
        return self._format_rows(self._collector.add_frames(frames))

    def format_footer(self) -> str:
        rows = self._format_rows(self._collector.flush())
        if self._transcript:
            rows += "\n" + "".join(f"{line}\n" for _, line in sorted(self._transcript))
        return (rows if self._has_rows else "No sources were heard.\n") + ("\n" if self._file_label else "")

    def _format_rows(self, segments: list[TrackSegment]) -> str:
        rows = [segment.format_cells(self._has_speakers) for segment in segments]
        if rows and not self._has_rows:
            self._has_rows = True
            rows.insert(0, get_column_names(self._has_speakers))
        template = "{:<12}  " * self._has_speakers + self._ROW_TEMPLATE
        return "".join(template.format(*row) for row in rows)


class DcaseFormatter(Formatter):
    """DCASE task 3 polar columns: frame of 100 ms, class, source, azimuth, elevation. Class 0 is speech, 1 other.

    The 2024 baseline's scorer reads them with `evaluate_distance=False`; the 2023 scorer needs Cartesian columns.
    """

    suffix = ".csv"
    _PERIOD_S = 0.1

    def format_frames(self, frames: Sequence[Frame]) -> str:
        rows = []
        for frame in frames:
            index = int(frame.time_s / self._PERIOD_S + 1e-6)
            # Each DCASE frame takes the 80 ms frame nearest to its center.
            if abs(frame.time_s - (index + 0.5) * self._PERIOD_S) > FRAME_PERIOD_S / 2:
                continue
            for source in frame.sources:
                class_index = int(source.speech is not None and source.speech <= SPEECH_THRESHOLD)
                rows.append(f"{index},{class_index},{source.track},{self._format_position(source)}\n")
        return "".join(rows)

    def _format_position(self, source: Source) -> str:
        azimuth_deg = round(wrap_angle_deg(round(source.azimuth_deg)))
        return f"{azimuth_deg},{round(source.elevation_deg or 0)}"


class DcaseCartesianFormatter(DcaseFormatter):
    """The prediction columns of the DCASE 2023 and 2024 baselines: frame, class, source, x, y, z, distance."""

    def _format_position(self, source: Source) -> str:
        # Distance is not estimated, but both scorers recognize Cartesian rows by their seven columns.
        x, y, z = compute_direction_xyz(source)
        return f"{x:z.4f},{y:z.4f},{z:z.4f},0"


class _OdasSlot(NamedTuple):
    last_active_s: float
    source: Source


class OdasFormatter(Formatter):
    """ODAS tracked-source messages. The whitespace matches ODAS exactly, because its clients split on it."""

    suffix = ".json"
    _HOP_S = 0.008
    _SLOT_COUNT = 4
    _SLOT_TIMEOUT_S = 1.2  # an inactive track keeps its slot this long, with zero activity

    def __init__(self, file_label: str | None = None) -> None:
        super().__init__(file_label)
        self._slots: list[_OdasSlot | None] = [None] * self._SLOT_COUNT

    def format_frames(self, frames: Sequence[Frame]) -> str:
        return "".join(map(self._format_message, frames))

    def format_hops(self, frame: Frame) -> str:
        """Return one message for each 8 ms hop of `frame`, all with the same sources."""
        return self._format_message(frame, round(FRAME_PERIOD_S / self._HOP_S))

    def _format_message(self, frame: Frame, repeat_count: int = 1) -> str:
        self._assign_slots(frame)
        entries = ",\n".join(self._format_slot(slot, frame.time_s) for slot in self._slots)
        first_hop = round(frame.time_s / self._HOP_S) + 1
        hops = range(first_hop, first_hop + repeat_count)
        return "".join(f'{{\n    "timeStamp": {hop},\n    "src": [\n{entries}\n    ]\n}}\n' for hop in hops)

    def _assign_slots(self, frame: Frame) -> None:
        """Update the assigned tracks, then give each new track the least recently active slot."""
        unassigned = {source.track: source for source in frame.sources}
        for index, slot in enumerate(self._slots):
            if slot and slot.source.track in unassigned:
                self._slots[index] = _OdasSlot(frame.time_s, unassigned.pop(slot.source.track))
            elif slot and frame.time_s - slot.last_active_s > self._SLOT_TIMEOUT_S:
                self._slots[index] = None
        last_active_s = [slot.last_active_s if slot else -1.0 for slot in self._slots]
        available = sorted((time_s, index) for index, time_s in enumerate(last_active_s) if time_s < frame.time_s)
        for (_, index), source in zip(available, unassigned.values(), strict=False):
            self._slots[index] = _OdasSlot(frame.time_s, source)

    @staticmethod
    def _format_slot(slot: _OdasSlot | None, time_s: float) -> str:
        track, tag = (slot.source.track, "dynamic") if slot else (0, "")
        x, y, z = compute_direction_xyz(slot.source) if slot else (0.0, 0.0, 0.0)
        activity = slot.source.confidence if slot and slot.last_active_s == time_s else 0.0
        direction = f'"x": {x:.3f}, "y": {y:.3f}, "z": {z:.3f}'
        return f'        {{ "id": {track}, "tag": "{tag}", {direction}, "activity": {activity:.3f} }}'


FORMATS: dict[str, type[Formatter]] = {
    "table": TableFormatter,
    "jsonl": JsonLinesFormatter,
    "csv": CsvFormatter,
    "odas": OdasFormatter,
    "dcase": DcaseFormatter,
    "dcase-cartesian": DcaseCartesianFormatter,
}
