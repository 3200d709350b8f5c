"""Dry speech and non-speech clips from which scenes are simulated."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from earwise.assets import ASSETS
from earwise.datasets.clip_storage import ClipsByName, DiskClips, LazyClips
from earwise.datasets.corpus import CorpusIndex
from earwise.dsp.stft import SAMPLE_RATE_HZ

__all__ = ["ClipsByName", "SourceCorpus"]

# Each limit applies to voices and to sounds separately. One hour takes 230 MB.
_TRAINING_HOURS_IN_MEMORY = 8.0
_INTERACTIVE_HOURS_IN_MEMORY = 1.0


@dataclass(frozen=True)
class SourceCorpus:
    """Mono 16 kHz clips by speaker and by sound class. Clips of a large corpus are decoded on access."""

    voices: ClipsByName
    sounds: ClipsByName

    @cached_property
    def voice_durations_s(self) -> np.ndarray:
        return np.array(
            [
                clips.duration_s if isinstance(clips, DiskClips) else sum(map(len, clips)) / SAMPLE_RATE_HZ
                for clips in self.voices.values()
            ]
        )

    @classmethod
    def load(
        cls, voices: list[CorpusIndex], sounds: list[CorpusIndex], hours_in_memory: float = _TRAINING_HOURS_IN_MEMORY
    ) -> "SourceCorpus":
        """Decode all clips in advance if they fit, because training samples each clip many times."""
        return cls(_load_merged_clips(voices, hours_in_memory), _load_merged_clips(sounds, hours_in_memory))

    @classmethod
    def open(cls, voices: str | Path | None = None, sounds: str | Path | None = None) -> "SourceCorpus":
        """Open two directories, by default the built-in ones, with a low memory limit for a short start-up time."""
        indexes = [CorpusIndex.open(voices or ASSETS / "voices")], [CorpusIndex.open(sounds or ASSETS / "sounds")]
        return cls.load(*indexes, _INTERACTIVE_HOURS_IN_MEMORY)


def _load_merged_clips(indexes: list[CorpusIndex], hours_in_memory: float) -> ClipsByName:
    files: dict[str, list[Path]] = {}
    for index in indexes:
        for name, paths in index.files.items():
            index.check_has_files(name)
            files.setdefault(name, []).extend(paths)
    if all(index.directory.parent == ASSETS for index in indexes):  # built-in files need no advance validation
        return {name: LazyClips(paths, SAMPLE_RATE_HZ) for name, paths in files.items()}
    return CorpusIndex(Path(), files).load_all_clips(SAMPLE_RATE_HZ, 3600 * hours_in_memory * SAMPLE_RATE_HZ)
