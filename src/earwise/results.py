"""Result types of the pipeline."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

SPEECH_THRESHOLD = 0.5  # a source with a higher speech probability is reported as speech


@dataclass(frozen=True, slots=True)
class Source:
    track: int  # track id from 1; stable across pauses and motion
    azimuth_deg: float  # 0 to 360, counter-clockwise from straight ahead
    elevation_deg: float | None  # None if the array or the method cannot estimate it
    confidence: float  # 0 to 1
    speech: float | None  # speech probability; None if the method does not classify speech
    ambiguous: bool = False  # the direction has an unresolved mirror ambiguity
    # These require `voiceprints` or `talkers`, and are None for non-speech sources.
    talker: int | None = None  # speaker id from 1; stable across tracks; None until assigned
    voice: str | None = None  # enrolled name; None for an unknown or not yet identified speaker
    heard: np.ndarray | None = field(default=None, compare=False, repr=False)  # additive speaker embedding


@dataclass(frozen=True, slots=True)
class Frame:
    time_s: float  # relative to the start of the audio
    sources: tuple[Source, ...]  # in descending order of confidence
    # With `curves=True`: (360,) values from 0 to 1, where index i is azimuth i degrees.
    likelihood: np.ndarray | None = field(default=None, compare=False, repr=False)
    speech: np.ndarray | None = field(default=None, compare=False, repr=False)
    identities: tuple[str, ...] = field(default=(), repr=False)  # which of "talker" and "voice" were requested
    heading_deg: float = field(default=0.0, repr=False)  # the robot's heading, which the azimuths include


@dataclass(frozen=True, slots=True)
class Utterance:
    """One track's separated audio between two pauses."""

    track: int
    start_s: float  # of `audio`, which includes a margin on both sides
    end_s: float
    azimuth_deg: float  # near the end, and including `heading_deg`
    speech: float | None  # the mean speech probability; None if the method does not classify speech
    voice: str | None  # enrolled name
    audio: np.ndarray = field(compare=False, repr=False)  # (samples,) float32 at 16 kHz
    talker: int | None = None
    heading_deg: float = 0.0  # the robot's heading at the last detection
    text: str | None = None  # set by a `Transcriber`

    @property
    def is_speech(self) -> bool:
        return self.speech is None or self.speech > SPEECH_THRESHOLD


class Peak(NamedTuple):
    confidence: float
    azimuth_deg: float
    elevation_deg: float | None


class TrackedPeak(NamedTuple):
    """One source in one frame, in array coordinates."""

    frame_index: int  # index into the current batch of spectra
    time_s: float
    track: int
    azimuth_deg: float
    elevation_deg: float
    confidence: float = 1.0
