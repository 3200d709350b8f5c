import gymnasium
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from earwise import InputError, Navigator
from earwise.navigation.speakers.config import RoomConfig
from earwise.navigation.speakers.evaluation import compute_navigator_metrics, run_episodes
from earwise.navigation.speakers.observation_adapter import RawAudioAdapter
from earwise.training.common import trainer
from earwise.training.common.checkpoints import load_checkpoint, save_checkpoint
from earwise.training.common.onnx_export import export_dense_networks, write_model
from earwise.training.common.ppo import Agent, Ppo, PpoConfig, estimate_advantages
from earwise.training.navigator.config import NavigatorConfig
from earwise.training.navigator.recipes import PaperRecipe
from earwise.training.navigator.subspace_linear import SpectralBasis, SubspaceLinear
from earwise.training.navigator.train import is_trained, train_navigator


@pytest.fixture(autouse=True)
def use_single_thread():
    """Thread barriers are slow on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def test_advantages_bootstrap_truncation_but_not_termination():
    rewards, values = np.array([[1.0, 1], [2, 2], [0, 0]]), np.array([[0.0, 0], [0, 0], [10, 10], [7, 7]])
    done = np.array([[False, False], [True, True], [False, False]])
    advantages = estimate_advantages(rewards, values, done & [True, False], done, gamma=0.5, gae_lambda=0.5)
    assert advantages[:2].tolist() == [[1.5, 2.75], [2, 7]]


def test_ppo_learns_to_reach_target_from_ground_truth_offset(tone_voices):
    envs = gymnasium.make_vec("earwise:Speakers-v0", num_envs=64, voices=tone_voices, num_speakers=1, window_samples=8)

    class GroundTruthAdapter(RawAudioAdapter):
        def compute_features(self, observations, episode_starts):
            return (envs.world.speakers_m[:, 0] - envs.world.agents_m).astype(np.float32) / 3

    settings = PpoConfig(buffer_steps=4096, minibatch_size=256, learning_rate=3e-3)
    updates = list(Ppo(Agent(2, [32]), GroundTruthAdapter(), envs, settings).run(60_000, seed=0))
    assert updates[0]["success"] < 0.4
    assert updates[-1]["success"] > 0.9


def test_ppo_result_is_independent_of_thread_count(test_voices):
    agents = []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        envs = gymnasium.make_vec("earwise:Speakers-v0", num_envs=8, voices=test_voices, window_samples=16)
        agents.append(Agent(32, [8]))
        list(Ppo(agents[-1], RawAudioAdapter(), envs, PpoConfig(buffer_steps=128, minibatch_size=32)).run(300, seed=0))
        assert torch.get_num_threads() == threads
    torch.testing.assert_close(agents[0].state_dict(), agents[1].state_dict())


def test_subspace_linear_matches_full_layer_outputs_and_gradients(test_voices):
    envs = gymnasium.make_vec("earwise:Speakers-v0", num_envs=512, voices=test_voices)
    basis = SpectralBasis.fit(envs.reset(seed=0)[0])
    assert basis.low_count < 400
    observations, output_gradient = torch.from_numpy(envs.reset(seed=1000)[0]), torch.randn(512, 16)
    full_layer = torch.nn.Linear(2048, 16, bias=False)
    subspace_layer = SubspaceLinear(full_layer, basis)
    results = []
    for outputs in (full_layer(observations), subspace_layer(basis.project(observations))):
        results.append((outputs, *torch.autograd.grad((outputs * output_gradient).sum(), full_layer.weight)))
    for expected, actual in zip(*results, strict=True):
        assert (actual - expected).norm() < 1e-3 * expected.norm()


def test_basis_fit_returns_none_for_full_band_audio():
    assert SpectralBasis.fit(np.random.default_rng(0).standard_normal((256, 2048), np.float32)) is None


def test_exported_paper_agent_samples_around_the_trained_mean(tmp_path, test_voices):
    config = NavigatorConfig(recipe="paper", steps=1500)
    recipe = PaperRecipe(config, test_voices)
    list(recipe.run())
    settings = config.to_run_config(config.select_training_files()) | recipe.get_model_settings()
    observations, _ = recipe.envs.reset(seed=0)
    with torch.no_grad():
        means = recipe.ppo.agent.actor(
            torch.from_numpy(recipe.ppo.adapter.compute_features(observations, None))
        ).numpy()
    actions = []
    for changes in ({"deviation": [0, 0]}, {}):
        write_model(export_dense_networks(recipe.get_networks()), tmp_path / "a.onnx", "navigator", settings | changes)
        actions.append(Navigator.load(tmp_path / "a.onnx").act(observations, np.ones(256, bool)))
    np.testing.assert_allclose(actions[0], means / 3, atol=1e-5)
    assert np.std(actions[1] - actions[0]) == pytest.approx(1 / 3, abs=0.04)


def test_paper_recipe_scales_its_input_unless_resuming_a_version_1_checkpoint(test_voices):
    recipe = PaperRecipe(NavigatorConfig(recipe="paper", room=RoomConfig(voice_rms=0.01)), test_voices)
    observations, state = recipe.envs.reset(seed=0)[0], recipe.state_dict()
    scaled = recipe.ppo.adapter.compute_features(observations, None)
    assert 0.5 < scaled.std() < 3
    del state["input_gain"]
    recipe.load_state_dict(state)
    np.testing.assert_allclose(recipe.ppo.adapter.compute_features(observations, None), 0.01 * scaled, atol=1e-6)


def test_fast_recipe_learns_across_an_interruption(tmp_path, test_voices, monkeypatch):
    config, model_path = NavigatorConfig(room=RoomConfig(layout="quadrants"), steps=120_000), tmp_path / "agent.onnx"

    def save_then_interrupt(path, settings, state):
        save_checkpoint(path, settings, state)
        if state["steps"]:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "RECIPE_CHECKPOINT_INTERVAL_S", 0)
        patch.setattr(trainer, "save_checkpoint", save_then_interrupt)
        train_navigator(config, model_path)
    assert not model_path.exists()
    with pytest.raises(InputError, match="seed 0, not 1"):
        train_navigator(NavigatorConfig(room=config.room, steps=config.steps, seed=1), model_path)

    train_navigator(config, model_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["agent.onnx", "agent.onnx.logs"]
    assert is_trained(config, model_path)
    before, after = (EventAccumulator(str(log)).Reload() for log in sorted((tmp_path / "agent.onnx.logs").iterdir()))
    assert "voice_accuracy" not in after.Tags()["scalars"]
    assert after.Scalars("value_loss")[0].step > before.Scalars("value_loss")[-1].step
    assert (
        compute_navigator_metrics(
            run_episodes(Navigator.load(model_path).act, test_voices, config.room, 64), config.room
        )["success"]
        > 0.8
    )


def test_load_checkpoint_rejects_executable_pickle(tmp_path):
    class PicklePayload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    save_checkpoint(tmp_path / "checkpoint", {}, {"payload": PicklePayload()})
    with pytest.raises(InputError, match="damaged"):
        load_checkpoint(tmp_path / "checkpoint", {})
    assert not (tmp_path / "ran").exists()
