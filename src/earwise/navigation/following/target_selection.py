"""Deciding whether the target is present, and which tracked speaker it is."""

import math
from dataclasses import dataclass

import numpy as np

from earwise.navigation.following.particle_filter import MAX_SPEAKERS

_MAX_LOG_ODDS = 100.0  # prevents overflow


@dataclass(frozen=True)
class TargetSelectionConfig:
    """Evidence is the log-likelihood ratio of a speaker's voice, less penalties for a weak or non-speech source."""

    # The encoder is calibrated on single turns. These recalibrate it, from one frame (short) to many turns (long).
    short_scale: float = 0.77
    long_scale: float = 1.07
    short_offset: float = 0.69
    long_offset: float = -1.22
    midpoint_frames: float = 40.0
    confirmation_evidence: float = 3.3  # a stranger among three reaches it within 30 s in about 3 % of rooms
    # These are below `confirmation_evidence` by the given margins.
    release_margin: float = 1.6  # a confirmed speaker stays confirmed down to this
    retention_margin: float = 2.4  # down to this, a speaker is remembered through a long silence
    absence_margin: float = 2.8  # the evidence of the hypothesis that no tracked speaker is the target
    designation_margin: float = 3.0  # above it: the prior of the speaker in the direction of a target utterance
    existence_score: float = 2.5  # a speaker with this score is as likely real as spurious
    speech_probability: float = 0.85  # a lower one is penalized
    # A reflection has the target's voice, but a lower score than the direct sound, and no body in the scan.
    direct_score: float = 10.0
    unanchored_factor: float = 0.2
    hysteresis: float = 1.0
    # Of two confirmed speakers, the one that has long been silent is probably an outdated position of the other.
    staleness_delay_s: float = 2.0
    staleness_per_s: float = 0.8
    max_staleness: float = 4.0


class TargetSelector:
    """The selections of a batch of robots.

    Attributes:
        slots: (num_envs,) of the most probable speaker, or -1 if there is no speaker.
        has_target: (num_envs,) whether the evidence suffices to approach that speaker.
        probabilities: (num_envs, MAX_SPEAKERS) that each speaker is the target. They sum to less than 1.
        voice_log_ratios: (num_envs, MAX_SPEAKERS) after calibration.
    """

    def __init__(self, num_envs: int, config: TargetSelectionConfig = TargetSelectionConfig()) -> None:
        self.config = config
        self.slots, self.has_target = np.full(num_envs, -1), np.zeros(num_envs, bool)
        self.probabilities, self.voice_log_ratios = np.zeros((2, num_envs, MAX_SPEAKERS))
        self._is_confirmed = np.zeros((num_envs, MAX_SPEAKERS), bool)

    def reset(self, env_mask: np.ndarray) -> None:
        self.slots[env_mask] = -1
        self.has_target[env_mask] = self._is_confirmed[env_mask] = False

    def compute_existence_probabilities(self, scores: np.ndarray) -> np.ndarray:
        return scores**2 / (scores**2 + self.config.existence_score**2)

    def calibrate_log_ratios(self, log_ratios: np.ndarray, frame_counts: np.ndarray) -> np.ndarray:
        config = self.config
        fractions = frame_counts / (frame_counts + config.midpoint_frames)
        short = config.short_scale * log_ratios + config.short_offset
        return short + fractions * (config.long_scale * log_ratios + config.long_offset - short)

    def compute_log_priors(self, speakers: np.ndarray) -> np.ndarray:
        plausibility = self.compute_existence_probabilities(speakers["peak_score"])
        plausibility *= np.minimum(speakers["speech"] / self.config.speech_probability, 1) ** 2
        designated = self.config.confirmation_evidence + self.config.designation_margin
        return np.where(speakers["is_designated"], designated, np.log(plausibility + 1e-9))

    def update(
        self, speakers: np.ndarray, voice_log_ratios: np.ndarray, anchored_weights: np.ndarray | None = None
    ) -> None:
        """Select among `speakers`, and set their field `is_retained`. All arguments are (num_envs, MAX_SPEAKERS).

        `anchored_weights` is the probability that each speaker is a person in the laser scan, if there is one.
        """
        config, is_active, env_indices = self.config, speakers["score"] > 0, np.arange(len(speakers))
        self.voice_log_ratios = self.calibrate_log_ratios(voice_log_ratios, speakers["frame_count"])
        evidence = np.where(is_active, self.voice_log_ratios + self.compute_log_priors(speakers), -np.inf)
        evidence -= config.confirmation_evidence
        self._is_confirmed = evidence > -config.release_margin * (self._is_confirmed & ~speakers["is_new"])
        speakers["is_retained"] = evidence > -config.retention_margin

        silent_s = speakers["silent_s"]
        staleness_s = silent_s - silent_s.min(axis=1, keepdims=True, where=self._is_confirmed, initial=np.inf)
        evidence -= (config.staleness_per_s * (staleness_s - config.staleness_delay_s)).clip(0, config.max_staleness)
        odds = np.exp(np.minimum(evidence + config.absence_margin, _MAX_LOG_ODDS))
        factors = np.clip(speakers["peak_score"] / config.direct_score, config.unanchored_factor, 1)
        if anchored_weights is not None:
            factors *= config.unanchored_factor + (1 - config.unanchored_factor) * anchored_weights
        odds *= factors / factors[env_indices, (odds * factors).argmax(axis=1), None]  # affects only the ranking
        self.probabilities = odds / (odds.sum(axis=1, keepdims=True) + 1)
        odds[env_indices, self.slots] *= np.where(self.slots >= 0, math.exp(config.hysteresis), 1)
        self.slots = np.where(is_active.any(axis=1), odds.argmax(axis=1), -1)
        self.has_target = self._is_confirmed[env_indices, self.slots]
