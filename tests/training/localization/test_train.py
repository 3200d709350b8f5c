import numpy as np
import pytest
import torch

from earwise import InputError, Localizer
from earwise.acoustics.random_arrays import sample_array
from earwise.acoustics.scenes import SceneConfig, sample_scene
from earwise.arrays.active_channels import ActiveChannels
from earwise.arrays.loading import load_array
from earwise.cli.main import main
from earwise.datasets.source_corpus import SourceCorpus
from earwise.dsp.stft import StreamingStft
from earwise.localization.neural_estimator import SHIPPED_MODEL, NeuralEstimator
from earwise.localization.srp_features import SrpFeatureExtractor
from earwise.training.common import trainer
from earwise.training.common.checkpoints import get_checkpoint_path
from earwise.training.localization.export import export_localizer, load_direction_network, load_speech_network
from earwise.training.localization.network import DirectionNetwork, NetworkConfig
from earwise.training.localization.task import DirectionTask
from earwise.training.localization.train import TrainingConfig, train_localizer
from earwise.training.speech_detection.network import SpeechNetwork
from earwise.training.speech_detection.task import SpeechTask

ARRAY = load_array("respeaker-usb")


@pytest.fixture(scope="module")
def corpus():
    return SourceCorpus.open()


@pytest.fixture(autouse=True)
def short_replay(monkeypatch):
    for task in (DirectionTask, SpeechTask):
        monkeypatch.setattr(task, "replay_interval", 1)


def sample_single_source_scene(corpus, seed):
    return sample_scene(np.random.default_rng(seed), ARRAY, corpus, SceneConfig(sources=(1, 1)))


def test_random_arrays_cover_supported_geometries():
    rng = np.random.default_rng(0)
    arrays = [sample_array(rng) for _ in range(1000)]
    assert {array.shape for array in arrays} == {"line", "plane", "solid"}
    assert {2, 16} <= {array.mic_count for array in arrays}
    assert min(array.aperture_m for array in arrays) < 0.04 and max(array.aperture_m for array in arrays) > 0.4


def test_exported_model_matches_pytorch_network(corpus, tmp_path):
    network = DirectionNetwork(NetworkConfig())
    export_localizer(network, SpeechNetwork(), 0.35, tmp_path / "model.onnx", {"mics": None})
    spectra = StreamingStft(4).push(sample_single_source_scene(corpus, 0).audio)
    *features, geometry_features = map(torch.from_numpy, SrpFeatureExtractor(ARRAY).extract_features(spectra))
    heads, _ = network(*features, geometry_features[None], network.create_hidden_states(1))
    estimator, channels = NeuralEstimator(ARRAY, tmp_path / "model.onnx"), ActiveChannels.select_all(ARRAY)
    parts = [estimator.estimate(part, channels, 0).likelihood for part in np.split(spectra, [1, 20])]
    assert np.concatenate(parts) == pytest.approx(heads.presence.sigmoid().detach().numpy(), abs=1e-4)


def test_short_training_learns_source_azimuth_and_rejects_another_array(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(DirectionTask, "learning_rate", 0.03)
    train_localizer(corpus, ARRAY, TrainingConfig(40, 1), tmp_path / "model.onnx")
    for seed in range(3):
        scene = sample_single_source_scene(corpus, seed)
        frames = Localizer(ARRAY, model=tmp_path / "model.onnx", curves=True).process(scene.audio)
        (source,) = scene.sources
        centered = [
            np.roll(frame.likelihood, 180 - round(source.azimuth_deg[8 * index])) for index, frame in enumerate(frames)
        ]
        assert np.mean(centered, axis=0).argmax() == pytest.approx(180, abs=12)
    with pytest.raises(InputError, match="another array"):
        Localizer("pepper", model=tmp_path / "model.onnx")


@pytest.mark.parametrize("interrupted_task", ["directions", "speech"])
def test_interrupted_training_resumes_to_identical_model(corpus, tmp_path, monkeypatch, interrupted_task):
    monkeypatch.setattr(trainer, "TASK_CHECKPOINT_INTERVAL_S", 0)
    config, uninterrupted_path, resumed_path = TrainingConfig(3, 3), tmp_path / "whole.onnx", tmp_path / "resumed.onnx"
    train_localizer(corpus, None, config, uninterrupted_path)
    save = trainer.save_checkpoint

    def save_then_interrupt(path, run_config, state):
        save(path, run_config, state)
        if state.get(interrupted_task, {}).get("done") == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer, "save_checkpoint", save_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_localizer(corpus, None, config, resumed_path)
    assert not resumed_path.exists()
    train_localizer(corpus, None, config, resumed_path)
    assert resumed_path.read_bytes() == uninterrupted_path.read_bytes()
    assert not get_checkpoint_path(resumed_path).exists()


def test_fine_tuning_starts_from_both_networks_of_the_initial_model(tmp_path):
    output_path = tmp_path / "tuned.onnx"
    arguments = ["--initial-model", str(SHIPPED_MODEL), "--updates", "1", "--out", str(output_path)]
    assert main(["train", "localizer", *arguments]) == 0
    for load_network in (load_direction_network, load_speech_network):
        initial, tuned = (
            torch.nn.utils.parameters_to_vector(load_network(path).parameters())
            for path in (SHIPPED_MODEL, output_path)
        )
        assert 0 < (tuned - initial).abs().max() < 1e-3


def test_train_command_writes_model_for_mounted_array(tmp_path):
    output_path = tmp_path / "mine.onnx"
    assert (
        main(["train", "localizer", "--array", "pepper", "--yaw", "30", "--updates", "1", "--out", str(output_path)])
        == 0
    )
    localizer = Localizer(load_array("pepper").apply_mounting(30), model=output_path)
    assert len(localizer.process(np.random.default_rng(0).random((2560, 4)))) == 2
