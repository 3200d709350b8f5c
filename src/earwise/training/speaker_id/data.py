"""Training segments for the speaker encoder: tracks in simulated rooms, and mono enrollment clips.

A speaker who appears twice in one room lets the network learn the room. So no rendering is reused, and to amortize the
room simulation, many speakers have short segments at the same few positions of each room.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from earwise.acoustics.augmentation import apply_random_eq, sample_colored_noise, sample_excerpt
from earwise.acoustics.device_model import sample_device
from earwise.acoustics.random_arrays import sample_array
from earwise.acoustics.random_rooms import RandomRooms
from earwise.acoustics.scenes import sample_augmented_excerpt, sample_background
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.angles import compute_direction_vectors
from earwise.dsp.convolution import convolve
from earwise.dsp.stft import FRAME_SAMPLES, StreamingStft
from earwise.speaker_id.features import BAND_COUNT, ROW_COUNT, SpeakerFeatureExtractor, extract_mono_features

# Speed perturbation: each speed of a speaker is a separate class, which multiplies the speakers of a small corpus.
SPEEDS = (1.0, 0.91, 1.1, 0.83, 1.2)
NON_SPEECH = -1
_RESPONSE_SAMPLES = 6400
_CROWD_SEPARATION_DEG = 10


class Segments(NamedTuple):
    features: np.ndarray  # (segments, frames, rows, bands)
    labels: np.ndarray  # (segments,) speed index * speaker count + speaker index, or NON_SPEECH


@dataclass(frozen=True)
class SpeakerExampleGenerator:
    corpus: SourceCorpus
    frame_count: int  # per segment, after a first frame that is dropped because it overlaps the previous segment
    speeds: tuple[float, ...] = SPEEDS
    position_count: int = 3
    active_probability: float = 0.45  # of each position in each time slot
    # In a crowd, the localizer misses the quieter talkers, so the features do not show them as interferers.
    crowd_probability: float = 0.25
    undetected_position_count: int = 3
    max_mic_count: int = 6  # more are slow to simulate, and only make the task easier
    min_relative_power: float = 0.003  # quieter frames are pauses
    eq_probability: float = 0.35  # random equalization keeps the encoder from identifying the recording microphone
    max_weighted_speech_s: float = 40  # speakers are sampled in proportion to their speech, up to this duration

    def sample_room_segments(self, rng: np.random.Generator, slot_count: int) -> Segments:
        """Return the speech segments of one room, beamformed with direction errors like the localizer's."""
        while (array := sample_array(rng)).mic_count > self.max_mic_count:
            pass
        device = sample_device(rng, array, rng.choice([0.02, 0.02, 0.3]))
        undetected_count = self.undetected_position_count * (rng.random() < self.crowd_probability)
        rooms = RandomRooms(array, distance_m=(0.8, 4.0), elevation_deg=(-10, 35), moving_probability=0)
        rooms = replace(rooms, separation_deg=_CROWD_SEPARATION_DEG) if undetected_count else rooms
        impulse = np.eye(1, _RESPONSE_SAMPLES, dtype=np.float32)[0]
        sources = rooms.render_sources(rng, device, [impulse] * (self.position_count + undetected_count))
        noise = device.apply_frequency_response(sample_background(rng, device, self.corpus, self._sample_count))
        audio = np.tile(noise, slot_count) * np.repeat(_sample_gains(rng, -30, -6, slot_count), self._sample_count)
        is_active = rng.random((slot_count, len(sources))) < self.active_probability
        labels = np.full(is_active.shape, NON_SPEECH)
        for position, source in enumerate(sources):
            dry = np.zeros((slot_count, self._sample_count), np.float32)
            for slot in np.flatnonzero(is_active[:, position]):
                labels[slot, position], dry[slot] = self._sample_dry_segment(rng, non_speech_probability=0.1)
            response = device.apply_frequency_response(source.image)
            gains = _sample_gains(rng, *((-3, 3) if position < self.position_count else (-6, 0)), slot_count)
            dry *= gains[:, None] / np.sqrt(np.square(response).sum(axis=1).mean())
            audio += convolve(dry.ravel(), response)

        is_active[:, self.position_count :] = False
        is_detected = np.repeat(is_active, self.frame_count + 1, axis=0)
        is_detected[:: self.frame_count + 1] = False
        azimuth_deg = [source.azimuth_deg[0] for source in sources] + rng.normal(0, 2.5, is_detected.shape)
        elevation_deg = [source.elevation_deg[0] for source in sources] + rng.normal(0, 6, is_detected.shape)
        directions = compute_direction_vectors(azimuth_deg, elevation_deg * (array.shape != "line"))[is_detected]
        frame_indices, positions = np.nonzero(is_detected)
        spectra = StreamingStft(array.mic_count).push(audio.T)
        features = SpeakerFeatureExtractor(array.centered_positions_m).extract_features(
            spectra, frame_indices, directions
        )
        by_segment = np.lexsort((positions, frame_indices // (self.frame_count + 1))).reshape(-1, self.frame_count)
        is_speech = labels[is_active] != NON_SPEECH
        return Segments(features.powers[by_segment[is_speech]], labels[is_active][is_speech])

    def sample_mono_segments(self, rng: np.random.Generator, count: int, non_speech_probability: float) -> Segments:
        """Return single-microphone segments: mostly clean, some with noise or reverberation."""
        labels, audio = np.empty(count, int), np.empty((count, self._sample_count), np.float32)
        noise = sample_colored_noise(rng, self._sample_count)
        for index in range(count):
            labels[index], audio[index] = self._sample_dry_segment(rng, non_speech_probability)
            if rng.random() < 0.2:
                audio[index] = _add_reverberation(rng, audio[index])
        audio += noise / noise.std() * (_sample_gains(rng, -40, -5, count) * (rng.random(count) < 0.4))[:, None]
        return Segments(self._extract_mono_segments(audio), labels)

    def extract_clean_features(self, rng: np.random.Generator, labels: range) -> np.ndarray:
        """Return the (labels, frames, rows, bands) features of one single-microphone segment of each class."""
        return self._extract_mono_segments(
            np.array([self.sample_speech(rng, label, self._sample_count) for label in labels])
        )

    def sample_speech(self, rng: np.random.Generator, label: int, sample_count: int) -> np.ndarray:
        """Return unit-power audio of one class, without pauses."""
        speed_index, speaker_index = divmod(label, len(self._speakers))
        speed, clips = self.speeds[speed_index], self._speakers[speaker_index]
        frame_count = 2 * (sample_count // FRAME_SAMPLES) + 8
        frames = sample_excerpt(rng, clips, frame_count * FRAME_SAMPLES, speed).reshape(frame_count, -1)
        powers = np.einsum("ts,ts->t", frames, frames)
        dry = np.resize(frames[powers >= self.min_relative_power * powers.max()], sample_count)
        if rng.random() < self.eq_probability:
            dry = apply_random_eq(rng, dry, rng.uniform(1, 4))
        return dry / (dry.std() + 1e-9)

    def _extract_mono_segments(self, audio: np.ndarray) -> np.ndarray:
        return extract_mono_features(audio.ravel()).powers.reshape(len(audio), -1, ROW_COUNT, BAND_COUNT)[:, 1:]

    @cached_property
    def _speakers(self) -> list[Sequence[np.ndarray]]:
        return list(self.corpus.voices.values())

    @cached_property
    def _speaker_probabilities(self) -> np.ndarray:
        weights = np.minimum(self.corpus.voice_durations_s, self.max_weighted_speech_s)
        return weights / weights.sum()

    @property
    def _sample_count(self) -> int:
        return (self.frame_count + 1) * FRAME_SAMPLES

    def _sample_dry_segment(self, rng: np.random.Generator, non_speech_probability: float) -> tuple[int, np.ndarray]:
        """Return a label, and unit-power audio without pauses."""
        if rng.random() < non_speech_probability:
            classes = list(self.corpus.sounds.values())
            dry = sample_augmented_excerpt(rng, classes[rng.integers(len(classes))], "other", self._sample_count)
            return NON_SPEECH, dry / (dry.std() + 1e-9)
        speaker_index = rng.choice(len(self._speakers), p=self._speaker_probabilities)
        label = int(rng.integers(len(self.speeds)) * len(self._speakers) + speaker_index)
        return label, self.sample_speech(rng, label, self._sample_count)


def _sample_gains(rng: np.random.Generator, min_db: float, max_db: float, count: int) -> np.ndarray:
    return (10 ** (rng.uniform(min_db, max_db, count) / 20)).astype(np.float32)


def _add_reverberation(rng: np.random.Generator, dry: np.ndarray) -> np.ndarray:
    tail = rng.standard_normal(_RESPONSE_SAMPLES) * np.exp(-np.arange(_RESPONSE_SAMPLES) / rng.uniform(400, 1600))
    wet = dry + convolve(dry, tail[None] / np.linalg.norm(tail))[0] * _sample_gains(rng, -10, 6, 1)
    return wet / (wet.std() + 1e-9)
