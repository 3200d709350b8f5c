"""Policies for the evaluation of `earwise:Follow-v0` and `v1`: the follower and four baselines."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from earwise.dsp.stft import SAMPLE_RATE_HZ
from earwise.navigation.following.behavior import FollowBehavior, PerceptionStep
from earwise.navigation.following.command import Command
from earwise.navigation.following.follower import HEURISTIC_POLICY, Follower
from earwise.navigation.following.simulation.env import BaseFollowVectorEnv
from earwise.navigation.following.simulation.oracle import compute_oracle_action

type EnvPolicy = Callable[[dict[str, np.ndarray]], np.ndarray]  # from one environment's observation to its action
BASELINES = ("random", "loudest", HEURISTIC_POLICY, "oracle")
_ARRIVAL_ACTION = Command(arrived=True).action
_RANDOM_ARRIVAL_PROBABILITY = 0.02  # in each step
_LOUDEST_LOG_RATIO = 8.0  # enough for the loudest speaker to be confirmed as the target


def create_policy(policy: str | Path | None, envs: BaseFollowVectorEnv, voice: np.ndarray, seed: int) -> EnvPolicy:
    """Return the baseline or model `policy` for the current episode of the first environment of `envs`."""
    if policy == "random":
        rng = np.random.default_rng([seed, 1])
        actions = iter(rng.uniform([0, -1, 0], [1, 1, 0], (rng.geometric(_RANDOM_ARRIVAL_PROBABILITY), 3)))
        return lambda _: next(actions, _ARRIVAL_ACTION)
    if policy == "oracle":
        return lambda _: compute_oracle_action(envs.world)
    follower_class, policy = (_LoudestSourceFollower, HEURISTIC_POLICY) if policy == "loudest" else (Follower, policy)
    return partial(step_follower, envs, follower_class(envs.array, SAMPLE_RATE_HZ, voice=voice, policy=policy))


def step_follower(envs: BaseFollowVectorEnv, follower: Follower, observation: dict[str, np.ndarray]) -> np.ndarray:
    speed_mps, turn_dps = observation["velocity"]
    return follower.step(observation["audio"], speed_mps, turn_dps, envs.extract_scan(observation)).action


class _LoudestSourceFollower(Follower):
    """The heuristic controller without speaker identification: a step's power is credited to its dominant source."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.behavior = _LoudestSourceBehavior(1, lambda a, b: np.zeros((len(a), len(b))), None, self.behavior.limits)
        self.behavior.set_reference(np.ones(1))

    def _process_step(self, perception: PerceptionStep, audio: np.ndarray) -> None:
        powers = np.zeros((len(perception.detections), 1), np.float32)
        powers[np.unique(perception.detections["frame"], return_index=True)[1]] = audio.var()
        super()._process_step(perception._replace(embeddings=powers), audio)


class _LoudestSourceBehavior(FollowBehavior):
    def _score_speakers(self, sums: np.ndarray, reference: np.ndarray) -> np.ndarray:
        powers = sums[:, 0] * (self.particle_filter.speakers["score"][0] > 0) + 1e-12
        return _LOUDEST_LOG_RATIO * (1 + np.log(powers / powers.max()))

    def _score_detections(self, recent_embeddings: np.ndarray, reference: np.ndarray) -> np.ndarray:
        return np.full(len(recent_embeddings), _LOUDEST_LOG_RATIO)
