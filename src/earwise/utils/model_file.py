"""Loading of model files: ONNX graphs whose metadata stores the kind, format version, checksum and settings."""

import hashlib
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime

from earwise.errors import InputError
from earwise.utils.format_version import check_format_version
from earwise.utils.telemetry import disable_telemetry

FORMAT_VERSION = 1
METADATA_KEY = "earwise"
BLANK_CHECKSUM = "crc32:--------"  # placeholder in the header while the checksum is computed


class _PicklableSession(onnxruntime.InferenceSession):
    def __init__(self, graph: bytes, options: onnxruntime.SessionOptions) -> None:
        super().__init__(graph, options, providers=["CPUExecutionProvider"])
        self._graph = graph

    def __reduce__(self) -> tuple[Any, ...]:
        return open_session, (self._graph, "a pickled model")

    def __deepcopy__(self, memo: dict[int, Any]) -> "_PicklableSession":
        return self  # it has no state


@dataclass(frozen=True)
class Model:
    session: onnxruntime.InferenceSession
    settings: dict[str, Any]
    sha256: str  # of the whole file, in hexadecimal


def compute_checksum(data: bytes) -> str:
    return f"crc32:{zlib.crc32(data):08x}"


def open_model(path: str | Path, kind: str) -> Model:
    """Load a model of `kind` (a key of `MODEL_KINDS`) for single-threaded inference."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"there is no model file at {path}; `earwise train {kind}` makes one")
    data = path.read_bytes()
    if data.startswith(b"PK\x03\x04"):
        raise InputError(
            f"{path} is a zip archive; expected an ONNX model from `earwise train {kind}`. Loading a Stable-Baselines3 "
            "model can run code, so load it in Python and pass it to earwise.evaluate_navigator or evaluate_follower"
        )
    session = open_session(data, path)
    try:
        header = json.loads(session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        version, actual_kind, settings = int(header["format_version"]), header["kind"], header["settings"]
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} has no Earwise settings in its metadata; expected a model from `earwise train`"
        ) from error
    check_format_version(path, "model", version, FORMAT_VERSION)
    if actual_kind != kind:
        raise InputError(f"{path} is a {actual_kind} model; expected one from `earwise train {kind}`")
    checksum = str(header.get("checksum"))
    if checksum != compute_checksum(data.replace(checksum.encode(), BLANK_CHECKSUM.encode())):
        raise InputError(f"{path} is damaged: its checksum is missing or does not match; copy or train it again")
    return Model(session, settings, hashlib.sha256(data).hexdigest())


def open_session(graph: bytes, path: str | Path) -> onnxruntime.InferenceSession:
    """Create a session from bytes, so that the file at `path` cannot reference external weight files."""
    disable_telemetry()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return _PicklableSession(graph, options)
    except Exception as error:  # ONNX Runtime's errors share no other base class
        raise InputError(f"{path} is damaged or is not an ONNX model; copy or train it again") from error
