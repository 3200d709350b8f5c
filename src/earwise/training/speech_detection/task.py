"""The training task of the speech network, on the detections of the direction network."""

from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from earwise.arrays.geometry import MicArray
from earwise.datasets.source_corpus import SourceCorpus
from earwise.localization.srp_features import SrpFeatureExtractor
from earwise.results import Peak
from earwise.training.common.stored_names import register_stored_names
from earwise.training.common.task import TrainingTask
from earwise.training.localization.data import FRAME_COUNT, SceneDistribution, sample_training_scene
from earwise.training.localization.inference import detect_peaks
from earwise.training.localization.network import DirectionNetwork
from earwise.training.speech_detection.network import HIDDEN_SIZE, SpeechNetwork
from earwise.training.speech_detection.tracks import TrackExample, build_track_examples

SPEECH_SCENES = SceneDistribution(
    (0.0, 0.25, 0.45, 0.24, 0.06),
    speech_probabilities=(0.4, 0.5, 0.7),
    moving_probability=0.03,
    fan_probability=0.2,
    word_probability=0.4,
)
_STATE_POOL_SIZE = 32


@dataclass(frozen=True)
class SpeechTaskConfig:
    peak_threshold: float = 0.28
    random_start_probability: float = 0.3
    state_carry_probability: float = 0.45
    class_change_probability: float = 0.12  # of a carried state from the other class; at most the previous field


_CONFIG = SpeechTaskConfig()


class SpeechTask(TrainingTask):
    name, learning_rate, replay_count, replay_interval = "speech", 0.002, 4, 60
    state_pool: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.network = SpeechNetwork()
        # The final states of recent tracks, by class.
        self.register_buffer("state_pool", torch.zeros(2, _STATE_POOL_SIZE, HIDDEN_SIZE))
        register_stored_names(self, state_pool="memories")

    def set_direction_network(self, network: DirectionNetwork) -> None:
        """Sample the examples from the detections of `network`. Without this call they have the true directions."""
        self.sample_example = partial(SpeechTask.sample_example, network=deepcopy(network))  # type: ignore[method-assign]

    @staticmethod
    def sample_example(
        rng: np.random.Generator, corpus: SourceCorpus, array: MicArray | None, network: DirectionNetwork | None = None
    ) -> list[TrackExample]:
        scene = sample_training_scene(rng, corpus, array, SPEECH_SCENES)
        peaks: list[list[Peak]] = [[]] * FRAME_COUNT
        if network is not None:
            features = SrpFeatureExtractor(scene.array).extract_features(scene.spectra)
            peaks = detect_peaks(network, features, scene.array, _CONFIG.peak_threshold)
        return build_track_examples(rng, scene, peaks)

    def compute_losses(self, examples: list, rng: np.random.Generator) -> dict[str, Tensor]:
        tracks = [track for example in examples for track in example]
        # A random start trains early decisions, and varies each replay of a scene.
        starts = [
            rng.integers(len(targets)) // 2 * (rng.random() < _CONFIG.random_start_probability) for _, targets in tracks
        ]
        features, targets = (
            [sequence[start:].float() for sequence, start in zip(field, starts, strict=True)]
            for field in zip(*tracks, strict=True)
        )
        lengths = [len(sequence) for sequence in features]
        row_indices = self.to_tensor(pad_sequence(list(torch.arange(sum(lengths)).split(lengths))))
        first_class, last_class = (torch.stack([sequence[end] for sequence in targets]) > 0 for end in (0, -1))
        # Some tracks start from another's final state, so that the GRU stays stable for hours and follows a change of
        # class in one direction, such as a word after a breath.
        uniforms, slots = self.to_tensor(rng.random(len(tracks))), rng.integers(_STATE_POOL_SIZE, size=len(tracks))
        state = self.state_pool[(first_class ^ (uniforms < _CONFIG.class_change_probability)).long(), slots]
        state = state * (uniforms < _CONFIG.state_carry_probability)[:, None]
        logits, states = self.network(torch.cat(features), row_indices, state[None])
        final_states = states.detach()[np.array(lengths) - 1, np.arange(len(tracks))].float()
        self.state_pool[last_class.long(), slots] = final_states
        padded_targets = pad_sequence(targets, padding_value=np.nan)
        is_valid, padded_targets = padded_targets.isfinite(), padded_targets.nan_to_num()
        weights = is_valid.float()
        loss = functional.binary_cross_entropy_with_logits(logits.float(), padded_targets, weights, reduction="sum")
        return {"speech": loss / is_valid.sum().clamp(min=1)}
