"""The training tasks of the Idiap networks, on simulated scenes."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwise.acoustics.random_rooms import RandomRooms
from earwise.acoustics.scenes import SceneConfig, build_scene_labels, sample_scene
from earwise.arrays.geometry import MicArray
from earwise.datasets.dataset import Label
from earwise.datasets.frame_labels import compute_frame_labels
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.stft import FRAME_SAMPLES, SAMPLE_RATE_HZ
from earwise.localization.idiap.config import IdiapConfig
from earwise.localization.idiap.framing import extract_windows
from earwise.training.common.task import NEW_SCENES_PER_UPDATE, TrainingTask
from earwise.training.idiap.framewise_resnet import wrap_framewise
from earwise.training.idiap.targets import compute_spectrum_losses, compute_targets

_SCENES = SceneConfig(sources=(0, 3), speech_probability=0.6, defect_probability=0.05, augment_sources=True)
_CPU_FRAMES_PER_REPLAY, _GPU_FRAMES_PER_REPLAY = 2, 8  # a GPU waits for the simulation, so it reuses frames


def create_renderer(array: MicArray) -> RandomRooms:
    """Return random rooms. A linear array confounds elevation with azimuth, so its sources stay near horizontal."""
    return RandomRooms(array) if array.mirror_axis_deg is None else RandomRooms(array, elevation_deg=(-10, 15))


class SpatialSpectrumTask(TrainingTask):
    """Trains the whole network on the final spatial spectra.

    An example is the inputs and targets of some frames of a scene, so that the loader's workers compute the features.
    """

    name, learning_rate, replay_count, replay_interval = "curves", 0.005, 16, 2

    def __init__(self, config: IdiapConfig, network: nn.Module) -> None:
        super().__init__()
        self.network: Any = wrap_framewise(network).train()
        self.sample_example = partial(self.sample_frames, config, self.replay_count * _CPU_FRAMES_PER_REPLAY)  # type: ignore[method-assign]

    @staticmethod
    def sample_frames(
        config: IdiapConfig, frame_count: int, rng: np.random.Generator, corpus: SourceCorpus, _: MicArray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        frames = _sample_labeled_windows(config, rng, corpus, min_sources=0)[:frame_count]
        inputs = np.array([config.compute_inputs(window) for window, _ in frames], np.float16)
        return inputs, np.array([compute_targets(labels, config.array) for _, labels in frames])

    def compute_losses(self, examples: list, rng: np.random.Generator) -> dict[str, Tensor]:
        frame_count = _CPU_FRAMES_PER_REPLAY if examples[0][0].is_cpu else _GPU_FRAMES_PER_REPLAY
        inputs, targets = [], []
        for index, (scene_inputs, scene_targets) in enumerate(examples):
            if size := len(scene_inputs):
                start = min(index // NEW_SCENES_PER_UPDATE * _CPU_FRAMES_PER_REPLAY % size, max(size - frame_count, 0))
                inputs.append(scene_inputs[start : start + frame_count].float())
                targets.append(scene_targets[start : start + frame_count])
        batch = torch.cat(inputs)
        batch = batch.contiguous(memory_format=torch.channels_last) if batch.ndim == 4 else batch
        return self._compute_batch_losses(batch, torch.cat(targets))

    def _compute_batch_losses(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return compute_spectrum_losses(self.network(inputs), targets)


class StageOneTask(SpatialSpectrumTask):
    """Trains stage 1 only, with the frame's spectra as the target of each time-frequency bin."""

    name, learning_rate = "stage 1", 0.02

    def _compute_batch_losses(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        spectra = self.network.run_stage_one(inputs)
        if isinstance(spectra, Tensor):
            return compute_spectrum_losses(spectra, targets)
        frames = [
            compute_spectrum_losses(one[None], target[None]) for one, target in zip(spectra, targets, strict=True)
        ]
        return {name: torch.stack([frame[name] for frame in frames]).mean() for name in frames[0]}


class BeamClassifierTask(SpatialSpectrumTask):
    """Trains the classifier of the two-step baseline on beams steered to the true directions."""

    name = "beams"

    @staticmethod
    def sample_frames(
        config: IdiapConfig, frame_count: int, rng: np.random.Generator, corpus: SourceCorpus, _: MicArray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        frames = _sample_labeled_windows(config, rng, corpus, min_sources=1)[:frame_count]
        sources = [(window, labels[rng.integers(len(labels))]) for window, labels in frames]
        beams = [config.compute_beams(window, np.array([label.azimuth_deg]))[0] for window, label in sources]
        return np.array(beams, np.float16), np.array([label.kind == "speech" for _, label in sources], np.int64)

    def _compute_batch_losses(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"speech": functional.cross_entropy(self.network(inputs), targets)}


def _sample_labeled_windows(
    config: IdiapConfig, rng: np.random.Generator, corpus: SourceCorpus, min_sources: int
) -> list[tuple[np.ndarray, list[Label]]]:
    """Return the frames of one scene that have at least `min_sources` labels, in random order."""
    scene_config = replace(_SCENES, sources=(min_sources, _SCENES.sources[1]))
    scene = sample_scene(rng, config.array, corpus, scene_config, create_renderer(config.array))
    frame_labels = compute_frame_labels(build_scene_labels(scene), len(scene.audio) // FRAME_SAMPLES)
    windows = extract_windows(config, scene.audio, SAMPLE_RATE_HZ)
    frames = [
        (window, labels)
        for window, labels in zip(windows, frame_labels, strict=True)
        if labels is not None and len(labels) >= min_sources
    ]
    return [frames[index] for index in rng.permutation(len(frames))]
