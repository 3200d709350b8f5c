import logging
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from earwise.assets import ASSETS
from earwise.cli.main import main
from earwise.datasets.source_corpus import SourceCorpus
from earwise.speaker_id.encoder import DEFAULT_MODEL_PATH, open_default_encoder
from earwise.speaker_id.scoring import normalize_vectors
from earwise.speaker_id.voiceprints import Voiceprints
from earwise.training.common import trainer
from earwise.training.common.checkpoints import save_checkpoint
from earwise.training.common.optimizers import MuonWithAdam
from earwise.training.common.task import NEW_SCENES_PER_UPDATE
from earwise.training.speaker_id import task as task_module
from earwise.training.speaker_id import train
from earwise.training.speaker_id.data import SpeakerExampleGenerator
from earwise.training.speaker_id.network import EMBEDDING_SIZE, ConvolutionalNetwork, run_on_segments
from earwise.training.speaker_id.score_calibration import fit_logistic_regression, fit_whitening
from earwise.training.speaker_id.tdnn import TdnnNetwork
from earwise.training.speaker_id.teacher import align_embeddings


@pytest.fixture
def small_examples(monkeypatch):
    monkeypatch.setattr(task_module, "_ROOM_FRAME_COUNT", 72)
    monkeypatch.setattr(task_module, "_MONO_FRAME_COUNT", 120)
    monkeypatch.setattr(task_module.SpeakerTask, "replay_count", 1)


@pytest.mark.parametrize(
    ("task_class", "create_network"),
    [(task_module.SpeakerTask, ConvolutionalNetwork), (task_module.TdnnTask, partial(TdnnNetwork, EMBEDDING_SIZE))],
)
def test_speaker_task_loss_decreases(small_examples, task_class, create_network):
    corpus, rng = SourceCorpus.open(), np.random.default_rng(0)
    torch.manual_seed(0)
    task = task_class(len(corpus.voices), create_network())
    examples = [default_convert(task.sample_example(rng, corpus, None)) for _ in range(NEW_SCENES_PER_UPDATE)]
    optimizer, losses = MuonWithAdam(task), []
    for _ in range(10):
        task.zero_grad()
        terms = task.compute_losses(examples, rng)
        torch.stack(list(terms.values())).sum().backward()
        optimizer.step(0.001)
        losses.append(terms[f"from {task.frame_count} frames"].item())
    assert losses[-1] < 0.6 * losses[0]


def test_existing_voiceprint_file_works_with_newly_trained_encoder(small_examples, example_directory, capsys):
    assert main(["enroll", "ana", "ana.wav", "--into", "people"]) == 0
    assert main(["train", "voices", "--updates", "1", "--out", "new.onnx"]) == 0
    shipped, new = Voiceprints.load("people"), Voiceprints.load("people", "new.onnx")
    assert new.names == ("ana",)
    assert new.encoder.checksum != shipped.encoder.checksum
    assert new.embeddings.shape == (1, EMBEDDING_SIZE)
    locate_command = ["locate", "take.wav", "--array", "respeaker-usb", "--voiceprints", "people", "--format", "jsonl"]
    assert main([*locate_command, "--voice-model", "new.onnx"]) == 0
    assert '"voice": ' in capsys.readouterr().out


def test_fine_tuning_starts_from_the_initial_model(small_examples, tmp_path):
    command = ["train", "voices", "--initial-model", str(DEFAULT_MODEL_PATH), "--updates", "1"]
    assert main([*command, "--out", str(tmp_path / "new.onnx")]) == 0
    clips = {"ada": sorted((ASSETS / "voices/ada").iterdir())[:2]}
    shipped, new = (Voiceprints.from_clips(clips, model).embeddings for model in (None, tmp_path / "new.onnx"))
    assert 0.99 < np.vdot(*normalize_vectors(np.array([shipped, new]))) < 1


@pytest.mark.parametrize("has_teacher", [False, True])
def test_initial_class_centers_classify_their_speakers(has_teacher):
    corpus, rng = SourceCorpus.open(), np.random.default_rng(0)
    task = task_module.TdnnTask(len(corpus.voices), train.load_network(DEFAULT_MODEL_PATH).tdnn)
    task.initialize_centers(rng, corpus, open_default_encoder() if has_teacher else None)
    features = SpeakerExampleGenerator(corpus, 30).extract_clean_features(rng, range(len(corpus.voices)))
    embeddings = run_on_segments(task.network, torch.from_numpy(features))[0].sum(dim=1)
    labels = (embeddings @ task.speakers.view(-1, embeddings.shape[1]).T).argmax(dim=1)
    assert np.mean(labels.numpy() == np.arange(len(labels))) > 0.6


def test_teacher_fixes_the_class_centers(small_examples, tmp_path, monkeypatch):
    states = []
    monkeypatch.setattr(trainer, "TASK_CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(trainer, "save_checkpoint", lambda *call: states.append(deepcopy(call[2]["voices"]["lesson"])))
    monkeypatch.setattr(train, "export_encoder", lambda *_: None)
    command = ["train", "voices", "--teacher", str(DEFAULT_MODEL_PATH), "--updates", "2"]
    assert main([*command, "--out", str(tmp_path / "new.onnx")]) == 0
    assert torch.equal(states[0]["speakers"], states[1]["speakers"])
    assert not torch.equal(states[0]["network.harmonics.weight"], states[1]["network.harmonics.weight"])


def test_align_embeddings_recovers_a_rotation_into_fewer_dimensions():
    rng = np.random.default_rng(0)
    centers = normalize_vectors(rng.normal(size=(50, 4)))
    embeddings = centers @ np.linalg.qr(rng.normal(size=(9, 4)))[0].T
    np.testing.assert_allclose(align_embeddings(embeddings, centers), centers, atol=1e-6)


def test_version_1_checkpoint_without_context_layers_resumes(small_examples, tmp_path, monkeypatch, caplog):
    def save_version_1_then_interrupt(path, run_config, state):
        del state["voices"]["optimizer"]["momenta"][-2:]
        for name in ("summary", "context"):
            del state["voices"]["lesson"][f"network.{name}.weight"]
        save_checkpoint(path, run_config, state)
        raise KeyboardInterrupt

    caplog.set_level(logging.INFO)
    monkeypatch.setattr(train, "export_encoder", lambda network, *_: networks.append(network))
    corpus, networks = SourceCorpus.open(), []
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "TASK_CHECKPOINT_INTERVAL_S", 0)
        patch.setattr(trainer, "save_checkpoint", save_version_1_then_interrupt)
        train.train_speaker_encoder(corpus, 2, tmp_path / "model.onnx")
    train.train_speaker_encoder(corpus, 2, tmp_path / "model.onnx")
    assert "resuming after update 1 of 2" in caplog.text
    assert networks[0].convolutional.context.weight.any()


def test_corpus_with_too_few_speakers_is_rejected(example_directory, capsys):
    assert main(["train", "voices", "--voices", "voices", "--out", "new.onnx"]) == 2
    assert "there are 3 speakers" in capsys.readouterr().err


def test_recalibration_keeps_the_network_and_separates_speakers(tmp_path):
    command = ["train", "voices", "--calibrate", str(DEFAULT_MODEL_PATH), "--out", str(tmp_path / "new.onnx")]
    assert main(command) == 0
    clips = {name: sorted((ASSETS / "voices" / name).iterdir())[:2] for name in ("ada", "ben")}
    shipped, new = (Voiceprints.from_clips(clips, model) for model in (None, tmp_path / "new.onnx"))
    np.testing.assert_array_equal(new.embeddings, shipped.embeddings)
    assert not np.allclose(new.encoder.scorer.weights, shipped.encoder.scorer.weights)
    np.testing.assert_array_equal(new.log_odds(new.embeddings) > 0, np.eye(2))


def test_whitening_balances_the_parts_and_lowers_impostor_scores():
    embeddings = np.random.default_rng(0).normal(size=(400, 64))
    embeddings[:, 0] += 6
    embeddings[:, 32:] *= 50
    whitened = embeddings @ fit_whitening(embeddings, part_count=2)
    assert whitened[:, 1:32].std() / whitened[:, 32:].std() == pytest.approx(0.8, abs=0.2)
    balanced = normalize_vectors(embeddings / np.repeat([1, 50], 32))
    assert np.square(normalize_vectors(whitened).mean(axis=0)).sum() < 0.4 * np.square(balanced.mean(axis=0)).sum()


def test_logistic_regression_recovers_the_log_likelihood_ratio():
    rng = np.random.default_rng(0)
    is_target = rng.random(20_000) < 0.3
    scores = rng.normal(2 * is_target)
    weights = fit_logistic_regression(np.stack([np.ones_like(scores), scores], axis=1), is_target, target_prior=0.05)
    assert weights == pytest.approx([-2, 2], abs=0.1)
