"""Online speaker identification and diarization from the embeddings accumulated along each track."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from earwise.arrays.geometry import MicArray
from earwise.dsp.angles import compute_azimuth_delta_deg, compute_direction_vectors
from earwise.dsp.stft import FRAME_PERIOD_S, FRAME_SAMPLES
from earwise.results import TrackedPeak
from earwise.speaker_id.features import SpeakerFeatureExtractor, extract_mono_features
from earwise.speaker_id.voiceprints import Voiceprints


@dataclass(frozen=True)
class SpeakerIdConfig:
    min_speech_probability: float = 0.3
    max_pause_s: float = 0.6  # after a longer pause, another person may be speaking from a similar direction
    track_timeout_s: float = 20.0
    embedding_time_constant_s: float = 6.0  # lets a track recover if it switches to another person without a pause
    # The prior that the previous speaker from this direction speaks again.
    same_direction_deg: float = 4.0
    same_direction_log_odds: float = 2.5
    # Posterior log odds against an unknown speaker: to assign a name, to retain it, and to apply the direction prior.
    assign_name_log_odds: float = 3.3
    retain_name_log_odds: float = -0.5
    min_name_log_odds: float = -1.6
    # A name's prior odds are 1 / (enrolled + this), because a small gallery cannot reveal a shared channel.
    extra_prior_speakers: int = 4
    # A segment joins an existing cluster on a strong match, or on a weak one once it is long enough to start its own.
    strong_match_log_odds: float = 6.0
    weak_match_log_odds: float = 4.0
    new_cluster_frames: int = 16
    max_clusters: int = 100  # the least recently active is evicted


class Identity(NamedTuple):
    """The last fields of a `Source`."""

    talker: int | None = None  # the cluster id
    voice: str | None = None  # the enrolled name
    heard: np.ndarray | None = None  # the frame's embedding


NO_IDENTITY = Identity()


@dataclass(slots=True)
class _Segment:
    """A part of one track without a long pause."""

    embedding: np.ndarray
    time_s: float
    azimuth_deg: float
    previous_identity: Identity  # of the track's previous segment, if that came from the same direction
    identity: Identity = NO_IDENTITY
    frame_count: int = 0


class OnlineSpeakerIdentifier:
    def __init__(self, voiceprints: Voiceprints, config: SpeakerIdConfig | None = None) -> None:
        self._voiceprints, self._encoder, self._config = voiceprints, voiceprints.encoder, config or SpeakerIdConfig()
        self._array: MicArray | None = None
        self._segments: dict[int, _Segment] = {}  # the latest of each track
        self._encoder_states: dict[int, tuple[float, Any]] = {}  # by track, with the time of its last frame
        self._clusters: dict[int, np.ndarray] = {}  # summed embeddings, the most recently active last
        self._posteriors: dict[int, np.ndarray] = {}  # per cluster: each enrolled person, then an unknown speaker
        self._last_cluster_id = 0
        extract_mono_features(np.zeros(FRAME_SAMPLES))  # loads the kernel before the first speech

    def set_voiceprints(self, voiceprints: Voiceprints) -> None:
        """Replace the enrolled speakers, which must have the same encoder. The clusters are kept."""
        self._voiceprints, self._posteriors = voiceprints, {}
        for cluster_id, embedding in self._clusters.items() if voiceprints.names else ():
            odds = self._compute_voiceprint_odds(embedding)
            self._posteriors[cluster_id] = odds / odds.sum()

    def identify_speakers(
        self,
        spectra: np.ndarray,
        array: MicArray,
        peaks: list[TrackedPeak],
        speech: Sequence[float | None],
        heading_deg: float,
    ) -> list[Identity]:
        """Return the identity of each of the chronological `peaks`, given their `speech` probabilities."""
        indices = [index for index, value in enumerate(speech) if (value or 0) > self._config.min_speech_probability]
        if not indices:
            return [NO_IDENTITY] * len(peaks)
        if array is not self._array:
            self._array, self._extractor = array, SpeakerFeatureExtractor(array.centered_positions_m)
        frame_indices, _, _, azimuth_deg, elevation_deg, _ = np.array(peaks).T
        directions = compute_direction_vectors(azimuth_deg, elevation_deg)
        features = self._extractor.extract_features(spectra, frame_indices.astype(np.int64), directions)
        states = [self._get_encoder_state(peaks[index]) for index in indices]
        embeddings = dict(zip(indices, self._encoder.embed_frames(features.select_rows(indices), states), strict=True))
        return self.assign_identities(peaks, embeddings, heading_deg)

    def assign_identities(
        self, peaks: list[TrackedPeak], embeddings: dict[int, np.ndarray], heading_deg: float
    ) -> list[Identity]:
        """Return the identity of each peak, given the embeddings of those that are speech, by index."""
        identities = [NO_IDENTITY] * len(peaks)
        for _, group in groupby(embeddings, lambda index: peaks[index].frame_index):
            segments = {index: self._update_segment(peaks[index], heading_deg, embeddings[index]) for index in group}
            # Simultaneous sources get different names and different clusters.
            for (index, segment), name in zip(segments.items(), self._assign_names([*segments.values()]), strict=True):
                used_ids = {other.identity.talker for other in segments.values()}
                cluster_id = self._update_cluster(segment, embeddings[index], used_ids)
                identities[index] = segment.identity = Identity(cluster_id, name, embeddings[index])
        return identities

    def _get_encoder_state(self, peak: TrackedPeak) -> Any:
        """Return the state of the peak's segment, which is new after a pause."""
        states = self._encoder_states = {
            track: (time_s, state)
            for track, (time_s, state) in self._encoder_states.items()
            if peak.time_s - time_s <= self._config.max_pause_s
        }
        state = states[peak.track][1] if peak.track in states else self._encoder.create_state()
        states[peak.track] = peak.time_s, state
        return state

    def _update_segment(self, peak: TrackedPeak, heading_deg: float, embedding: np.ndarray) -> _Segment:
        config, time_s, azimuth_deg = self._config, peak.time_s, peak.azimuth_deg + heading_deg
        segment = self._segments.get(peak.track)
        if segment is None or time_s - segment.time_s > config.max_pause_s:
            previous = NO_IDENTITY
            if (
                segment
                and abs(compute_azimuth_delta_deg(segment.azimuth_deg, azimuth_deg)) <= config.same_direction_deg
            ):
                is_identified = segment.identity.talker or segment.identity.voice
                previous = segment.identity if is_identified else segment.previous_identity
            self._segments = {
                track: other
                for track, other in self._segments.items()
                if time_s - other.time_s <= config.track_timeout_s
            }
            segment = self._segments[peak.track] = _Segment(np.zeros_like(embedding), time_s, azimuth_deg, previous)
        decay_factor = math.exp(-FRAME_PERIOD_S / config.embedding_time_constant_s)
        segment.embedding = decay_factor * segment.embedding + embedding
        segment.time_s, segment.azimuth_deg, segment.frame_count = time_s, azimuth_deg, segment.frame_count + 1
        return segment

    def _assign_names(self, segments: list[_Segment]) -> list[str | None]:
        config, names = self._config, self._voiceprints.names
        assigned: list[str | None] = [None] * len(segments)
        candidates = []
        for index, segment in enumerate(segments if names else ()):
            log_odds = self._compute_name_log_odds(segment.embedding)
            for person_index in np.flatnonzero(log_odds > config.min_name_log_odds):
                name = names[person_index]
                is_previous, is_current = name == segment.previous_identity.voice, name == segment.identity.voice
                score = log_odds[person_index] + config.same_direction_log_odds * is_previous
                if score > (config.retain_name_log_odds if is_current else config.assign_name_log_odds):
                    candidates.append((score, index, name))
        for _, index, name in sorted(candidates, reverse=True):
            if assigned[index] is None and name not in assigned:
                assigned[index] = name
        return assigned

    def _compute_voiceprint_odds(self, embedding: np.ndarray) -> np.ndarray:
        """Return the unnormalized posterior of each enrolled person, then of an unknown speaker."""
        log_odds = self._voiceprints.log_odds(embedding)
        return np.append(np.exp(log_odds, dtype=float) / (len(log_odds) + self._config.extra_prior_speakers), 1)

    def _compute_name_log_odds(self, embedding: np.ndarray) -> np.ndarray:
        """Combine the voiceprints with the posteriors of the clusters that `embedding` resembles."""
        odds = self._compute_voiceprint_odds(embedding)
        if self._clusters:
            # The clusters were heard on this device, so normalizing among them removes what its channel has in common.
            clusters = np.array([*self._clusters.values()])
            log_odds = self._encoder.scorer.compute_log_odds(embedding, clusters, is_gallery=True)
            cluster_odds = np.exp(log_odds) / (len(odds) + len(clusters) + self._config.extra_prior_speakers)
            odds += cluster_odds @ np.array([self._posteriors[cluster_id] for cluster_id in self._clusters])
        return np.log(odds[:-1] / odds[-1])

    def _update_cluster(self, segment: _Segment, increment: np.ndarray, used_ids: set[int | None]) -> int | None:
        """Add `increment` to the segment's cluster and return its id. A segment never changes its cluster."""
        if (cluster_id := segment.identity.talker) is None:
            if (cluster_id := self._match_cluster(segment, used_ids)) is None:
                if segment.frame_count < self._config.new_cluster_frames:
                    return None
                cluster_id = self._last_cluster_id = self._last_cluster_id + 1
            increment = segment.embedding
        self._clusters[cluster_id] = self._clusters.pop(cluster_id, 0) + increment
        if self._voiceprints.names:
            odds = self._compute_voiceprint_odds(self._clusters[cluster_id])
            self._posteriors[cluster_id] = odds / odds.sum()
        if len(self._clusters) > self._config.max_clusters:
            del self._clusters[evicted_id := next(iter(self._clusters))]
            self._posteriors.pop(evicted_id, None)
        return cluster_id

    def _match_cluster(self, segment: _Segment, used_ids: set[int | None]) -> int | None:
        config, free_ids = self._config, [cluster_id for cluster_id in self._clusters if cluster_id not in used_ids]
        if not free_ids:
            return None
        references = np.array([self._clusters[cluster_id] for cluster_id in free_ids])
        log_odds = self._encoder.compute_log_odds(segment.embedding, references)
        is_previous = np.equal(free_ids, segment.previous_identity.talker or 0)
        log_odds += config.same_direction_log_odds * (log_odds > 0) * is_previous
        is_short = segment.frame_count < config.new_cluster_frames
        threshold = (config.strong_match_log_odds if is_short else config.weak_match_log_odds) + math.log(len(free_ids))
        return free_ids[log_odds.argmax()] if log_odds.max() > threshold else None
