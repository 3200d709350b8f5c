import numpy as np
import onnx
import pytest
import torch

from earwise.assets import ASSETS
from earwise.audio.files import read_mono
from earwise.speaker_id.beam_network import POOLING_DECAY, compute_pooling_weights
from earwise.speaker_id.encoder import BeamEncoder, open_default_encoder
from earwise.speaker_id.features import BAND_COUNT, ROW_COUNT, extract_mono_features
from earwise.training.common.onnx_export import export_graph, write_model

POWERS = np.random.default_rng(0).normal(size=(2, 9, ROW_COUNT, BAND_COUNT)).astype(np.float32)


@pytest.mark.parametrize("batch_size", [1, 3, 18])
def test_interleaved_segments_equal_separate_ones_for_any_batch_size(batch_size):
    network = open_default_encoder().network
    histories = [network.create_history(), network.create_history()] * POWERS.shape[1]
    interleaved = POWERS.swapaxes(0, 1).reshape(-1, ROW_COUNT, BAND_COUNT)
    batches = [slice(start, start + batch_size) for start in range(0, len(interleaved), batch_size)]
    actual = np.concatenate([network.embed_frames(interleaved[batch], histories[batch]) for batch in batches])
    for index, segment in enumerate(POWERS):
        np.testing.assert_allclose(actual[index::2], network.embed_segment(segment), atol=1e-5)


def test_frame_affects_no_earlier_embedding():
    network, changed = open_default_encoder().network, POWERS[0].copy()
    changed[2] = POWERS[1, 2]
    differences = np.abs(network.embed_segment(changed) - network.embed_segment(POWERS[0])).max(axis=1)
    assert np.flatnonzero(differences > 1e-6).tolist() == list(range(2, len(changed)))


def test_pooling_weights_decay_along_each_segment_and_its_history():
    previous_indices = np.array([[3], [4], [0]])  # rows 0 and 2 follow history row 0, and row 1 follows history row 1
    expected = [
        [1, 0, 0, POOLING_DECAY, 0],
        [0, 1, 0, 0, POOLING_DECAY],
        [POOLING_DECAY, 0, 1, POOLING_DECAY**2, 0],
    ]
    np.testing.assert_allclose(compute_pooling_weights(previous_indices, 2), expected, rtol=1e-6)


def test_long_segment_has_bounded_frame_embeddings():
    network, rng = open_default_encoder().network, np.random.default_rng(0)
    speech = read_mono(min((ASSETS / "voices/ada").iterdir()), 16_000)
    powers, history = extract_mono_features(speech).powers, network.create_history()
    sums = [network.embed_frames(rng.permutation(powers), [history] * len(powers)).sum(axis=0) for _ in range(20)]
    assert np.linalg.norm(sums[-1]) == pytest.approx(np.linalg.norm(sums[5]), rel=0.3)


class StatelessNetwork(torch.nn.Module):
    def forward(self, features):
        return features[:, 0, :4], features[:, 0, 0]


def test_version_1_model_without_context_embeds_and_scores(tmp_path):
    names = "views", "heard", "speech"
    graph = export_graph(
        StatelessNetwork(), {"views": torch.from_numpy(POWERS[0])}, [*names[1:]], {name: {0: "steps"} for name in names}
    )
    settings = {"design": "beams-2", "cohort": [[0] * 4, np.eye(4).tolist()], "calibration": [0, 0, 1, 1]}
    write_model(onnx.load_from_string(graph), tmp_path / "model.onnx", "voices", settings)
    encoder, speech = BeamEncoder(tmp_path / "model.onnx"), np.random.default_rng(0).normal(0, 999, 12_800)
    features = extract_mono_features(speech)
    frames = encoder.embed_frames(features, [encoder.create_state()] * len(features.powers))
    np.testing.assert_array_equal(frames, features.powers[:, 0, :4])
    embedding = encoder.embed_speech(speech)
    assert np.sign(encoder.compute_log_odds(embedding, np.array([embedding, -embedding]))).tolist() == [1, -1]
