"""ONNX export, and model files with the header that `earwise.utils.model_file` reads."""

import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from earwise.utils.atomic_files import atomic_path
from earwise.utils.model_file import BLANK_CHECKSUM, FORMAT_VERSION, METADATA_KEY, compute_checksum
from earwise.utils.output_kinds import MODEL_KINDS

OPSET = 17


def write_model(onnx_model: onnx.ModelProto, path: str | Path, kind: str, settings: Mapping[str, Any]) -> None:
    """Store the JSON-serializable `settings` in the model's metadata, and write the file atomically."""
    header = json.dumps(
        {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings, "checksum": BLANK_CHECKSUM}
    )
    metadata = {entry.key: entry.value for entry in onnx_model.metadata_props}
    helper.set_model_props(onnx_model, metadata | {METADATA_KEY: header})
    data = onnx_model.SerializeToString()
    with atomic_path(path, MODEL_KINDS[kind]) as temporary_path:
        temporary_path.write_bytes(data.replace(BLANK_CHECKSUM.encode(), compute_checksum(data).encode()))


def export_dense_networks(networks: Mapping[str, nn.Sequential]) -> onnx.ModelProto:
    """Return one graph of independent multilayer perceptrons, each from the input `NAME_input` to the output `NAME`."""
    inputs = {
        f"{name}_input": torch.zeros(2, next(network.parameters()).shape[1]) for name, network in networks.items()
    }
    batch_axes = {name + suffix: {0: f"{name}_batch"} for name in networks for suffix in ("", "_input")}
    return onnx.load_from_string(export_graph(_ParallelNetworks(networks), inputs, list(networks), batch_axes))


class _ParallelNetworks(nn.ModuleDict):
    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(network(values) for network, values in zip(self.values(), inputs, strict=True))


def read_initializers(graph: bytes, prefix: str = "") -> dict[str, Tensor]:
    """Return the initializers of a serialized ONNX model whose names start with `prefix`, as a state dict."""
    return {
        item.name.removeprefix(prefix): torch.tensor(numpy_helper.to_array(item))
        for item in onnx.load_from_string(graph).graph.initializer
        if item.name.startswith(prefix)
    }


def export_graph(
    network: nn.Module, inputs: dict[str, Tensor], outputs: list[str], free_axes: dict[str, dict[int, str]]
) -> bytes:
    """Trace `network` on the example `inputs`. `free_axes` names the dynamic axes of inputs and outputs."""
    graph = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracing exporter warns about itself, and about every fixed size
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes=free_axes,
            opset_version=OPSET,
            do_constant_folding=False,
            dynamo=False,
        )
    return graph.getvalue()
