"""Training, calibration and export of the speaker encoder."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from earwise.datasets.source_corpus import SourceCorpus
from earwise.errors import InputError
from earwise.speaker_id.beam_network import (
    CONTEXT_FRAMES,
    INPUT_NAMES,
    OUTPUT_NAMES,
    BeamNetwork,
    compute_context_indices,
    compute_pooling_weights,
)
from earwise.speaker_id.encoder import ARCHITECTURE_ID, BeamEncoder
from earwise.speaker_id.external_encoder import open_encoder
from earwise.speaker_id.features import BAND_COUNT, ROW_COUNT
from earwise.speaker_id.scoring import Cohort
from earwise.training.common.distributed import SINGLE_CPU, DistributedContext
from earwise.training.common.onnx_export import export_graph, read_initializers, write_model
from earwise.training.common.task import ExampleDataset
from earwise.training.common.trainer import Trainer, describe_corpus
from earwise.training.speaker_id.network import EMBEDDING_SIZE, EncoderNetwork, run_on_segments
from earwise.training.speaker_id.score_calibration import embed_cohort, fit_calibration, fit_cohort, fit_whitening
from earwise.training.speaker_id.task import SpeakerTask, TdnnTask
from earwise.utils.model_file import open_model, open_session

MIN_SPEAKERS = 4
_FINE_TUNING_RATE_SCALE = 0.6
_CONTEXT_WEIGHT_NAMES = ("summary.weight", "context.weight")  # in the order of the network's parameters


def train_speaker_encoder(
    corpus: SourceCorpus,
    update_count: int,
    output_path: Path,
    seed: int = 0,
    context: DistributedContext = SINGLE_CPU,
    initial_model: Path | None = None,
    teacher_model: Path | None = None,
) -> None:
    """Train from random weights or from `initial_model`, and write a model. The same call resumes from a checkpoint.

    Of a model with a TDNN, only that is trained. With `teacher_model`, the class centers are fixed at its embeddings.
    """
    training_corpus, held_out_corpus = split_speakers(corpus)
    settings: dict[str, Any] = {"updates": update_count, "seed": seed}
    if initial_model:
        settings["initial_model"] = BeamEncoder(initial_model).checksum
    teacher = open_encoder(teacher_model) if teacher_model else None
    if teacher:
        settings["teacher"] = teacher.checksum
    trainer = Trainer(output_path, settings | describe_corpus(corpus), context.enable_cpu_autocast())
    torch.manual_seed(seed)
    network = load_network(initial_model) if initial_model else EncoderNetwork()
    speaker_count = len(training_corpus.voices)
    task = TdnnTask(speaker_count, network.tdnn) if network.tdnn else SpeakerTask(speaker_count, network.convolutional)
    task.speakers.requires_grad_(not teacher)
    if initial_model:
        task.learning_rate *= _FINE_TUNING_RATE_SCALE
    if state := trainer.state.get(task.name):
        _add_context_layers(state, task)
    elif initial_model or teacher:
        task.initialize_centers(np.random.default_rng([seed, 3]), training_corpus, teacher)
    trainer.fit_task(task, ExampleDataset(task, training_corpus, None, seed), update_count)
    trainer.finish_run(lambda: export_encoder(network, training_corpus, held_out_corpus, output_path, settings))


def load_network(path: Path) -> EncoderNetwork:
    """Load the network of a model file. One from the first release gets layers that change no output."""
    weights = read_initializers(path.read_bytes())
    network = EncoderNetwork(has_tdnn=any(name.startswith("tdnn.") for name in weights))
    if "whitening" in weights:
        network.load_state_dict(weights)
    else:
        network.convolutional.load_state_dict(network.convolutional.state_dict() | weights)
    return network


def _add_context_layers(state: dict[str, Any], task: SpeakerTask) -> None:
    """Migrate a checkpoint from the first release, whose network had no context layers."""
    for name in _CONTEXT_WEIGHT_NAMES:
        if (key := f"network.{name}") in task.state_dict() and key not in state["lesson"]:
            state["lesson"][key] = task.state_dict()[key]
            state["optimizer"]["momenta"].append(torch.zeros_like(state["lesson"][key]))


def split_speakers(corpus: SourceCorpus) -> tuple[SourceCorpus, SourceCorpus]:
    """Return the training speakers and the held-out ones: every tenth, and at least two."""
    names = sorted(corpus.voices)
    if len(names) < MIN_SPEAKERS:
        raise InputError(f"there are {len(names)} speakers; expected at least {MIN_SPEAKERS}, preferably hundreds")
    held_out = {name: corpus.voices[name] for name in names[:: min(10, len(names) // 2)]}
    training = {name: corpus.voices[name] for name in names if name not in held_out}
    return SourceCorpus(training, corpus.sounds), SourceCorpus(held_out, corpus.sounds)


def recalibrate_encoder(model_path: Path, corpora: list[SourceCorpus], output_path: Path, seed: int = 0) -> None:
    """Write the model at `model_path` with a score calibration fitted on `corpora`, which it was not trained on."""
    if (speaker_count := min(len(corpus.voices) for corpus in corpora)) < MIN_SPEAKERS:
        raise InputError(f"a corpus has {speaker_count} speakers; expected at least {MIN_SPEAKERS}, preferably dozens")
    model = open_model(model_path, "voices")
    cohort = Cohort(*map(np.array, model.settings["cohort"]))
    calibration = fit_calibration(BeamNetwork(model.session).embed_segment, cohort, corpora, seed)
    settings = model.settings | {"design": ARCHITECTURE_ID, "calibration": calibration}
    write_model(onnx.load(model_path, load_external_data=False), output_path, "voices", settings)


def export_encoder(
    network: EncoderNetwork,
    training: SourceCorpus,
    held_out: SourceCorpus,
    path: Path,
    settings: dict[str, Any],
) -> None:
    cohort = _fit_whitening_and_cohort(network.eval(), training)
    history, indices = torch.zeros(CONTEXT_FRAMES, network.summary_size), compute_context_indices(1, 2)
    examples = torch.zeros(2, ROW_COUNT, BAND_COUNT), history, indices, compute_pooling_weights(indices, len(history))
    inputs = dict(zip(INPUT_NAMES, map(torch.as_tensor, examples), strict=True))
    axes = {name: {0: "steps"} for name in (*INPUT_NAMES, *OUTPUT_NAMES)}
    axes |= {"history": {0: "past_steps"}, "pooling_weights": {0: "steps", 1: "all_steps"}}
    graph = export_graph(network, inputs, list(OUTPUT_NAMES), axes)
    embed_segment = BeamNetwork(open_session(graph, path)).embed_segment
    calibration = fit_calibration(embed_segment, cohort, [held_out], settings["seed"])
    moments = [moment.astype(float).round(6).tolist() for moment in cohort]
    metadata = {"design": ARCHITECTURE_ID, "cohort": moments, "calibration": calibration, "training": settings}
    write_model(onnx.load_from_string(graph), path, "voices", metadata)


@torch.no_grad()
def _fit_whitening_and_cohort(network: EncoderNetwork, corpus: SourceCorpus) -> Cohort:
    """The whitening is kept if `corpus` has too few speakers to estimate it."""
    size = len(network.whitening)
    whitening, network.whitening = network.whitening, torch.eye(size)
    embeddings = embed_cohort(lambda powers: run_on_segments(network, torch.tensor(powers)[None])[0][0].numpy(), corpus)
    if len(embeddings) >= size:
        whitening = torch.from_numpy(fit_whitening(embeddings, size // EMBEDDING_SIZE)).float()
    network.whitening = whitening
    return fit_cohort(embeddings @ whitening.numpy())
