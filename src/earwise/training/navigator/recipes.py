"""The two navigator training recipes, each a configuration of the shared PPO."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from earwise.navigation.speakers.env import SpeakersVectorEnv
from earwise.navigation.speakers.observation_adapter import RawAudioAdapter
from earwise.navigation.speakers.policy_features import FEATURE_COUNT, TrackFeatureAdapter
from earwise.navigation.speakers.speech_bank import MAX_SAMPLES, VoiceBank
from earwise.training.common.distributed import SINGLE_CPU, DistributedContext
from earwise.training.common.gradient_step import load_optimizer_state
from earwise.training.common.ppo import Agent, Ppo, PpoConfig
from earwise.training.common.trainer import derive_env_seed
from earwise.training.navigator.config import NavigatorConfig
from earwise.training.navigator.expert_policy import compute_expert_outputs
from earwise.training.navigator.subspace_linear import SpectralBasis, SubspaceLinear
from earwise.training.navigator.target_classifier import TargetClassifier

_PAPER_HIDDEN_WIDTHS = (256, 256)
_BASIS_FIT_STEPS = 8
_FAST_PPO = PpoConfig(
    buffer_steps=8192,
    minibatch_size=512,
    learning_rate=3e-4,
    anneal=True,
    gamma=0.998,
    gae_lambda=0.9,
    entropy_weight=0.0,
)


@dataclass(frozen=True)
class FastRecipeConfig:
    hidden_widths: tuple[int, ...] = (128, 128)
    initial_std: float = 0.13
    reward_only_initial_std: float = 0.4
    reward_only_learning_rate: float = 1.5e-3
    min_unaugmented_speech_s: float = 30  # if any voice has less, all voices get pitch augmentation
    augmented_speech_s: float = 60
    max_pitch_shift: float = 0.12
    max_classifier_steps: int = 400_000
    max_imitation_steps: int = 1_000_000
    imitation_weight: float = 2.0


_FAST = FastRecipeConfig()


class NavigatorRecipe:
    """Base implementation of the trainer's `Recipe` protocol, with the networks and settings to export."""

    ppo: Ppo
    max_threads = 16

    def __init__(
        self, config: NavigatorConfig, voice_bank: VoiceBank, context: DistributedContext = SINGLE_CPU
    ) -> None:
        self.config, self.context = config, context
        self.envs = SpeakersVectorEnv(PpoConfig.num_envs, voices=voice_bank, **vars(config.room))

    @property
    def steps(self) -> int:
        return self.ppo.steps

    def run(self) -> Iterator[dict[str, float]]:
        return self.ppo.run(self.config.total_steps, self._derive_seed())

    def get_networks(self) -> dict[str, nn.Sequential]:
        return {"actor": self.ppo.agent.actor}

    def get_model_settings(self) -> dict[str, Any]:
        return {"deviation": self.ppo.agent.log_deviation.exp().tolist(), "pitch_augmented": False}

    def state_dict(self) -> dict[str, Any]:
        return self.ppo.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.ppo.load_state_dict(state)

    def _derive_seed(self) -> int:
        return derive_env_seed(self.config.seed, self.steps, self.context)


class PaperRecipe(NavigatorRecipe):
    """The published agent: an MLP with two hidden layers on raw samples.

    The samples are divided by `voice_rms`. Unscaled, the Swish layers start almost linear, and cannot measure power.
    """

    def __init__(
        self, config: NavigatorConfig, voice_bank: VoiceBank, context: DistributedContext = SINGLE_CPU
    ) -> None:
        super().__init__(config, voice_bank, context)
        agent = Agent(2 * config.room.window_samples, _PAPER_HIDDEN_WIDTHS)
        self._adapter = _ScaledAudioAdapter(1 / config.room.voice_rms)
        self.envs.reset(seed=config.seed)
        actions = np.random.default_rng(config.seed).uniform(-1, 1, (_BASIS_FIT_STEPS, self.envs.num_envs, 2))
        observations = np.concatenate([self.envs.step(action)[0] for action in actions])
        if context.device.type == "cpu" and (basis := SpectralBasis.fit(observations)):
            self._adapter.basis = basis
            for network in (agent.actor, agent.critic):
                network[0] = SubspaceLinear(network[0], basis)  # type: ignore[arg-type]
        self.ppo = Ppo(agent, self._adapter, self.envs, PpoConfig(), None, context)

    def get_networks(self) -> dict[str, nn.Sequential]:
        # The exported actor takes raw samples, so its first layer includes the gain and is not a `SubspaceLinear`.
        first_layer, *other_layers = self.ppo.agent.actor
        linear = nn.Linear(1, 1, device="meta")
        linear.weight = nn.Parameter(self._adapter.gain * first_layer.get_parameter("weight"))
        linear.bias = first_layer.get_parameter("bias")
        return {"actor": nn.Sequential(linear, *other_layers)}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"input_gain": self._adapter.gain}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._adapter.gain = state.get("input_gain", 1.0)  # the first release did not scale the input


@dataclass
class _ScaledAudioAdapter(RawAudioAdapter):
    gain: float
    basis: SpectralBasis | None = None

    def compute_features(self, observations: np.ndarray, episode_starts: np.ndarray) -> np.ndarray:
        return self.gain * (self.basis.project(torch.from_numpy(observations)).numpy() if self.basis else observations)


class FastRecipe(NavigatorRecipe):
    """Train a target voice classifier, imitate the expert policy on track features, then fine-tune on reward."""

    max_threads = 1  # its networks are too small to gain from threads

    def __init__(
        self, config: NavigatorConfig, voice_bank: VoiceBank, context: DistributedContext = SINGLE_CPU
    ) -> None:
        min_voice_samples = np.diff(voice_bank.clip_edges[voice_bank.voice_edges]).min().item()
        self.pitch_augmented = min_voice_samples < _FAST.min_unaugmented_speech_s * voice_bank.rate_hz
        super().__init__(
            config, _augment_pitch(voice_bank, config.seed) if self.pitch_augmented else voice_bank, context
        )
        self.classifier = TargetClassifier(config.room, context)
        self.classifier_steps = min(_FAST.max_classifier_steps, config.total_steps * 2 // 5)
        adapter = TrackFeatureAdapter(self.envs.num_envs, config.room, self.classifier)
        if config.reward_only:
            agent = Agent(FEATURE_COUNT, _FAST.hidden_widths, _FAST.reward_only_initial_std)
            ppo_config, expert = replace(_FAST_PPO, learning_rate=_FAST.reward_only_learning_rate), None
        else:
            imitation_steps = min(_FAST.max_imitation_steps, (config.total_steps - self.classifier_steps) * 3 // 4)
            agent = Agent(FEATURE_COUNT, _FAST.hidden_widths, _FAST.initial_std)
            ppo_config = replace(_FAST_PPO, imitation_steps=imitation_steps, imitation_weight=_FAST.imitation_weight)
            expert = partial(compute_expert_outputs, self.envs.world, adapter)
        self.ppo = Ppo(agent, adapter, self.envs, ppo_config, expert, context)

    @property
    def steps(self) -> int:
        return self.classifier.steps + self.ppo.steps

    def run(self) -> Iterator[dict[str, float]]:
        yield from self.classifier.run(self.envs, self.classifier_steps, self._derive_seed())
        yield from self.ppo.run(self.config.total_steps - self.classifier_steps, self._derive_seed())

    def get_networks(self) -> dict[str, nn.Sequential]:
        return super().get_networks() | {"voice": self.classifier.network}

    def get_model_settings(self) -> dict[str, Any]:
        return {"deviation": [0.0, 0.0], "pitch_augmented": self.pitch_augmented}

    def state_dict(self) -> dict[str, Any]:
        classifier = self.classifier
        return super().state_dict() | {
            "voice": [classifier.network.state_dict(), classifier.optimizer.state_dict(), classifier.steps]
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        weights, optimizer_state, self.classifier.steps = state["voice"]
        load_optimizer_state(self.classifier.optimizer, optimizer_state)
        self.classifier.network.load_state_dict(weights)


def _augment_pitch(voice_bank: VoiceBank, seed: int) -> VoiceBank:
    clips = {}
    target_samples = min(_FAST.augmented_speech_s * voice_bank.rate_hz, MAX_SAMPLES / 2 / len(voice_bank.names))
    for name in voice_bank.names:
        originals = voice_bank.get_clips(name)
        clips[name] = originals * math.ceil(target_samples / sum(map(len, originals)))
    return VoiceBank.from_clips(clips, voice_bank.rate_hz).apply_pitch_shift(0, _FAST.max_pitch_shift, seed)


RECIPE_CLASSES: dict[str, type[NavigatorRecipe]] = {"fast": FastRecipe, "paper": PaperRecipe}
