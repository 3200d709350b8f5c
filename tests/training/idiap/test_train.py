import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import default_convert

from earwise import Localizer
from earwise.arrays.loading import load_array
from earwise.cli.main import main
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.angles import compute_angular_distance_deg
from earwise.errors import InputError
from earwise.experiments import localization
from earwise.localization.idiap.config import IdiapConfig
from earwise.training.common import trainer
from earwise.training.common.checkpoints import get_checkpoint_path
from earwise.training.idiap.model import load_networks, save_networks
from earwise.training.idiap.networks import build_networks
from earwise.training.idiap.tasks import SpatialSpectrumTask, StageOneTask
from earwise.training.idiap.train import train_idiap

PEPPER = load_array("pepper")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(SpatialSpectrumTask, "replay_count", 2)
    monkeypatch.setattr(SpatialSpectrumTask, "replay_interval", 1)
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def test_short_training_learns_source_azimuth(small_corpus, render_plane_wave, tmp_path, monkeypatch):
    monkeypatch.setattr(SpatialSpectrumTask, "replay_count", 16)
    monkeypatch.setattr(SpatialSpectrumTask, "learning_rate", 0.03)
    train_idiap(small_corpus, IdiapConfig("mlp-gcc", PEPPER, 0.1), 50, tmp_path / "model.onnx")
    sound = np.random.default_rng(0).normal(0, 0.05, 24_000)
    errors_deg = []
    for azimuth_deg in range(10, 360, 45):
        localizer = Localizer(PEPPER, 48_000, model=tmp_path / "model.onnx", curves=True)
        spectrum = localizer.process(render_plane_wave(PEPPER, azimuth_deg, sound))[3].likelihood
        errors_deg.append(compute_angular_distance_deg(spectrum.argmax(), azimuth_deg))
    assert np.median(errors_deg) < 20


@pytest.mark.parametrize(
    ("name", "second_stage"), [("tsnn-gccfb", "stage_two."), ("multitask-context", "stage_two_heads.")]
)
def test_stage_one_task_trains_all_but_stage_two(small_corpus, name, second_stage):
    config, rng = IdiapConfig(name, PEPPER, 0.03), np.random.default_rng(0)
    network = build_networks(config)["locator"]
    task = StageOneTask(config, network)
    sum(
        task.compute_losses(
            [default_convert(task.sample_example(rng, small_corpus, PEPPER)) for _ in range(2)], rng
        ).values()
    ).backward()
    for key, weight in network.named_parameters():
        assert (weight.grad is None) == key.startswith(second_stage)


def test_training_interrupted_in_stage_two_resumes_to_identical_model(small_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "TASK_CHECKPOINT_INTERVAL_S", 0)
    config, uninterrupted_path, resumed_path = (
        IdiapConfig("resnet", PEPPER, 0.03),
        tmp_path / "whole.onnx",
        tmp_path / "resumed.onnx",
    )
    train_idiap(small_corpus, config, 3, uninterrupted_path)
    save = trainer.save_checkpoint

    def save_then_interrupt(path, run_config, state):
        save(path, run_config, state)
        if state.get("curves", {}).get("done") == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "save_checkpoint", save_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_idiap(small_corpus, config, 3, resumed_path)
    train_idiap(small_corpus, config, 3, resumed_path)
    assert resumed_path.read_bytes() == uninterrupted_path.read_bytes()
    assert not get_checkpoint_path(resumed_path).exists()


def test_version_1_checkpoint_resumes(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    noise, output_path = [np.random.default_rng(0).normal(0, 0.1, 32_000).astype(np.float32)], tmp_path / "model.onnx"
    shutil.copy(Path(__file__).parents[2] / "fixtures/format_v1/resnet.checkpoint", get_checkpoint_path(output_path))
    corpus = SourceCorpus({"ana": noise}, {"fan": noise})
    train_idiap(corpus, IdiapConfig("resnet", PEPPER, 0.03), 2, output_path, end_to_end=True)
    assert "resuming after update 1 of 2" in caplog.text
    state = load_networks(output_path)[1].state_dict()
    assert {int(count) for name, count in state.items() if name.endswith("tracked")} == {2}


def test_train_command_writes_requested_network(corpus_options, tmp_path):
    arguments = "train localizer --array respeaker-usb --network two-step --width 0.03 --updates 2 --end-to-end"
    assert main([*arguments.split(), *corpus_options[:2], "--out", str(tmp_path / "model.onnx")]) == 0
    config, networks = load_networks(tmp_path / "model.onnx")
    assert (config.network, config.width) == ("two-step", 0.03)
    assert {int(count) for name, count in networks.state_dict().items() if name.endswith("tracked")} == {2}


@pytest.mark.parametrize("network", ["multitask", "multitask-context"])
def test_initial_model_provides_weights_width_and_input(small_corpus, tmp_path, monkeypatch, network):
    monkeypatch.setattr(SpatialSpectrumTask, "learning_rate", 0)
    initial_config = IdiapConfig("resnet", PEPPER, 0.03, raw_stft=True, released=True)
    save_networks(initial_config, initial := build_networks(initial_config), tmp_path / "initial.onnx")
    config = IdiapConfig(network, PEPPER)
    train_idiap(small_corpus, config, 1, tmp_path / "model.onnx", initial_model=tmp_path / "initial.onnx")
    config, networks = load_networks(tmp_path / "model.onnx")
    assert (config.network, config.width, config.raw_stft, config.released) == (network, 0.03, True, False)
    for name in ("locator.trunk.0.weight", "locator.stage_two_heads.0.0.weight"):
        torch.testing.assert_close(networks.get_parameter(name), initial.get_parameter(name))


def test_initial_model_of_another_family_is_rejected(small_corpus, tmp_path):
    initial_config = IdiapConfig("mlp-gcc", PEPPER, 0.03)
    save_networks(initial_config, build_networks(initial_config), path := tmp_path / "initial.onnx")
    with pytest.raises(InputError, match="do not fit 'multitask'"):
        train_idiap(small_corpus, IdiapConfig("multitask", PEPPER), 1, tmp_path / "model.onnx", initial_model=path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--network resnet", "--array"),
        ("--width 0.5", "--network"),
        ("--network resnet --array pepper --width 0.5 --initial-model released.onnx", "omit --width"),
        ("--network resnet --array pepper --speech-updates 5", "--speech-updates"),
    ],
)
def test_train_command_rejects_incompatible_options(tmp_path, capsys, arguments, message):
    assert main(["train", "localizer", *arguments.split(), "--out", str(tmp_path / "model.onnx")]) == 2
    assert message in capsys.readouterr().err


def test_localization_experiment_writes_results_and_reuses_trained_models(
    corpus_options, tmp_path, capsys, monkeypatch
):
    arguments = [
        "reproduce",
        "localization",
        "--width",
        "0.03",
        "--updates",
        "1",
        "--scenes",
        "1",
        "--out",
        str(tmp_path),
    ]
    arguments += corpus_options
    assert main(arguments) == 0
    table = capsys.readouterr().out
    assert all(row.title in table for row in localization.VARIANTS.values())
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    scores = json.loads((tmp_path / "results.json").read_text())["scores"]
    assert scores["two-step"]["known_count"] == scores["resnet"]["known_count"]
    assert [name for name in scores if scores[name]["direction_given"]] == list(scores)[-3:]

    assert main([*arguments, "--seed", "1"]) == 2
    assert "other settings" in capsys.readouterr().err
    monkeypatch.setattr(localization, "train_idiap", None)
    monkeypatch.setattr(localization, "_evaluate_model", lambda _dataset, _array, model: (None, scores["resnet"]))
    monkeypatch.setattr(localization, "_plot_results", lambda *_: None)
    assert main(arguments) == 0
