"""Export of the direction and speech networks to the model file that `NeuralEstimator` runs."""

import base64
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from earwise.arrays.steering_grid import AZIMUTH_COUNT
from earwise.dsp.stft import BAND_BIN_COUNT
from earwise.localization.neural_estimator import ARCHITECTURE_ID
from earwise.localization.srp_features import BIN_FEATURE_COUNT, GEOMETRY_FEATURE_COUNT, ONNX_INPUT_NAMES
from earwise.speech_detection.features import FEATURE_BAND_COUNT, FEATURE_ROW_COUNT
from earwise.training.common.onnx_export import export_graph, read_initializers, write_model
from earwise.training.localization.network import STORED_STATE_NAMES, DirectionNetwork, HiddenStates, NetworkConfig
from earwise.training.speech_detection.network import HIDDEN_SIZE, SpeechNetwork
from earwise.utils.model_file import open_model

_OUTPUT_NAMES = ("likelihood", "offset_deg", "elevation_deg")
_INITIALIZER_PREFIX = "network."


class _SingleStreamNetwork(nn.Module):
    """The direction network for a batch of one, with probabilities in place of logits."""

    def __init__(self, network: DirectionNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, peak_map: Tensor, horizontal_map: Tensor, bin_features: Tensor, geometry: Tensor, *states: Tensor
    ) -> tuple[Tensor, ...]:
        heads, next_states = self.network(peak_map, horizontal_map, bin_features, geometry[None], HiddenStates(*states))
        return heads.presence.sigmoid(), heads.offset_deg, heads.elevation_deg, *next_states


def export_localizer(
    direction_network: DirectionNetwork,
    speech_network: SpeechNetwork,
    threshold: float,
    path: str | Path,
    settings: dict[str, Any],
) -> None:
    """Write the model file. No layers are fused, so fine-tuning can start from its weights."""
    map_shape, geometry_shape = (2, BAND_BIN_COUNT, AZIMUTH_COUNT), (AZIMUTH_COUNT, GEOMETRY_FEATURE_COUNT)
    shapes = [map_shape, map_shape, (2, BIN_FEATURE_COUNT, BAND_BIN_COUNT), geometry_shape]
    examples = [*map(torch.zeros, shapes), *direction_network.create_hidden_states(1)]
    direction_graph = export_graph(
        _SingleStreamNetwork(direction_network),
        dict(zip([*ONNX_INPUT_NAMES, *STORED_STATE_NAMES], examples, strict=True)),
        [*_OUTPUT_NAMES, *(f"next_{name}" for name in STORED_STATE_NAMES)],
        {name: {0: "steps"} for name in (*ONNX_INPUT_NAMES[:-1], *_OUTPUT_NAMES)},
    )
    axes = {0: "length", 1: "tracks"}
    speech_graph = export_graph(
        speech_network,
        {
            "views": torch.zeros(2, FEATURE_ROW_COUNT, FEATURE_BAND_COUNT),
            "order": torch.zeros(2, 2, dtype=torch.int64),
            "memory": torch.zeros(1, 2, HIDDEN_SIZE),
        },
        ["logits", "memories"],
        {"views": {0: "views"}, "order": axes, "memory": {1: "tracks"}, "logits": axes, "memories": axes},
    )
    # Tracking runs between the two networks, so they cannot be one graph.
    model_settings = {
        "design": ARCHITECTURE_ID,
        "threshold": threshold,
        "speech_network": base64.b64encode(speech_graph).decode(),
    }
    write_model(onnx.load_from_string(direction_graph), path, "localizer", model_settings | settings)


def load_direction_network(path: str | Path) -> DirectionNetwork:
    """Load the network from a file that `export_localizer` wrote."""
    network = DirectionNetwork(NetworkConfig())
    network.load_state_dict(read_initializers(Path(path).read_bytes(), _INITIALIZER_PREFIX))
    return network


def load_speech_network(path: str | Path) -> SpeechNetwork:
    """Load the network from a file that `export_localizer` wrote."""
    graph = base64.b64decode(open_model(path, "localizer").settings["speech_network"])
    network = SpeechNetwork()
    network.load_state_dict(read_initializers(graph))
    return network


def replace_direction_network(
    original_path: str | Path, network: DirectionNetwork, path: str | Path, settings: dict[str, Any]
) -> None:
    """Copy the model `original_path` to `path`, replacing its weights by those of `network`, and its settings."""
    model = onnx.load_from_string(Path(original_path).read_bytes())
    weights = network.state_dict(prefix=_INITIALIZER_PREFIX)
    for weight in model.graph.initializer:
        if weight.name in weights:
            weight.CopyFrom(numpy_helper.from_array(weights[weight.name].cpu().numpy(), weight.name))
    write_model(model, path, "localizer", settings)
