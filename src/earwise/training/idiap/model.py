"""Model files of the Idiap networks. Each holds a graph optimized for inference, and all unfused weights."""

import base64
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import nn

from earwise.errors import InputError
from earwise.localization.idiap.config import ARCHITECTURE_ID, IdiapConfig
from earwise.training.common.onnx_export import export_graph, read_initializers, write_model
from earwise.training.idiap.framewise_resnet import wrap_framewise
from earwise.training.idiap.networks import BEAM_SHAPE, build_networks
from earwise.utils.model_file import open_model

THRESHOLD = 0.5  # the authors' default
_UNFUSED_PREFIX = "unfused/"


def save_networks(config: IdiapConfig, networks: nn.ModuleDict, path: str | Path, /, **settings: Any) -> None:
    locator = wrap_framewise(networks.cpu().eval()["locator"]).eval()
    model = onnx.load_from_string(
        export_graph(locator, {"inputs": torch.zeros(1, *config.input_shape)}, ["curves"], {})
    )
    model.graph.initializer.extend(
        numpy_helper.from_array(weight.numpy(), _UNFUSED_PREFIX + name)
        for name, weight in networks.state_dict().items()
    )
    if "classifier" in networks:
        classifier = nn.Sequential(networks["classifier"], nn.Softmax(1)).eval()
        graph = export_graph(classifier, {"beam": torch.zeros(1, *BEAM_SHAPE)}, ["kinds"], {})
        settings["classifier"] = base64.b64encode(graph).decode()
    write_model(model, path, "localizer", {"threshold": THRESHOLD} | config.to_settings() | settings)


def load_networks(path: str | Path) -> tuple[IdiapConfig, nn.ModuleDict]:
    """Return the config and the PyTorch networks that `save_networks` wrote, in evaluation mode."""
    settings = open_model(path, "localizer").settings
    if settings.get("design") != ARCHITECTURE_ID:
        raise InputError(f"{path} has the network {settings.get('design')!r}; expected {ARCHITECTURE_ID!r}")
    config = IdiapConfig.from_settings(settings)
    networks = build_networks(config)
    networks.load_state_dict(read_initializers(Path(path).read_bytes(), _UNFUSED_PREFIX))
    return config, networks.eval()
