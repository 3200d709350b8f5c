"""Training of one Idiap network for one array."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from earwise.datasets.source_corpus import SourceCorpus
from earwise.errors import InputError
from earwise.localization.idiap.config import IdiapConfig
from earwise.training.common.distributed import SINGLE_CPU, DistributedContext
from earwise.training.common.task import ExampleDataset
from earwise.training.common.trainer import Trainer, describe_corpus
from earwise.training.idiap.model import load_networks, save_networks
from earwise.training.idiap.networks import build_networks
from earwise.training.idiap.tasks import BeamClassifierTask, SpatialSpectrumTask, StageOneTask
from earwise.utils.model_file import open_model

_STAGE_ONE_FRACTION = 4 / 14  # the authors' ratio of epochs
_FINE_TUNING_RATE_SCALE = 0.1


def train_idiap(
    corpus: SourceCorpus,
    config: IdiapConfig,
    updates: int,
    output_path: Path,
    *,
    end_to_end: bool = False,
    seed: int = 0,
    locator: Path | None = None,
    initial_model: Path | None = None,
    context: DistributedContext = SINGLE_CPU,
) -> None:
    """Train, or resume from the last checkpoint. The two stages share `updates`; a classifier gets as many.

    The two-step baseline can take its trained residual network from the model file `locator`. With
    `initial_model`, stage 1 is omitted, and the network starts from that model's weights, width and input.
    """
    training: dict[str, Any] = {"updates": updates, "end_to_end": end_to_end, "seed": seed}
    initial_weights: dict[str, torch.Tensor] = {}
    if initial_model:
        config, initial_weights = _load_initial_weights(initial_model, config)
        training["initial_model"], end_to_end = open_model(initial_model, "localizer").sha256, True
    trainer = Trainer(output_path, config.to_settings() | training | describe_corpus(corpus), context)
    torch.manual_seed(seed)
    networks = build_networks(config)
    networks.load_state_dict(initial_weights, strict=False)
    stages: list[tuple[SpatialSpectrumTask, int]] = []
    if locator:
        networks["locator"] = load_networks(locator)[1]["locator"]
    else:
        stage_one_updates = round(updates * _STAGE_ONE_FRACTION) if config.has_two_stages and not end_to_end else 0
        stages += [(StageOneTask(config, networks["locator"]), stage_one_updates)] if stage_one_updates else []
        stages.append((SpatialSpectrumTask(config, networks["locator"]), updates - stage_one_updates))
    if "classifier" in networks:
        stages.append((BeamClassifierTask(config, networks["classifier"]), updates))
    for task, update_count in stages:
        if initial_model and not isinstance(task, BeamClassifierTask):
            task.learning_rate *= _FINE_TUNING_RATE_SCALE
        scene_seed = 2 * seed + isinstance(task, StageOneTask)  # stage 2 gets scenes that stage 1 did not see
        trainer.fit_task(task, ExampleDataset(task, corpus, config.array, scene_seed), update_count, seed)
    trainer.finish_run(lambda: save_networks(config, networks, output_path, training=training))


def _load_initial_weights(path: Path, config: IdiapConfig) -> tuple[IdiapConfig, dict[str, torch.Tensor]]:
    """Return `config` with the model's width and input, and those of its weights that the new network has."""
    initial_config, initial_networks = load_networks(path)
    config = replace(config, width=initial_config.width, raw_stft=initial_config.raw_stft)
    shapes = {name: weight.shape for name, weight in build_networks(config).state_dict().items()}
    weights = initial_networks.state_dict()
    # A residual network fits every other one, except for the last layer if their contexts differ.
    first_name = next(iter(weights))
    if shapes.get(first_name) != weights[first_name].shape:
        raise InputError(
            f"{path} is the network {initial_config.network!r} for {initial_config.array.mic_count} microphones, whose "
            f"weights do not fit {config.network!r} for {config.array.mic_count}; use the same network family and array"
        )
    return config, {name: weight for name, weight in weights.items() if shapes.get(name) == weight.shape}
