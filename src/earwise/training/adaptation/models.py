"""The two model architectures behind the interface that fine-tuning uses."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from earwise.arrays.calibration import ArrayCalibration, WindowFilter
from earwise.arrays.geometry import MicArray
from earwise.arrays.steering_grid import AZIMUTH_COUNT
from earwise.dsp.stft import BAND_BINS, FRAME_SAMPLES, FREQUENCIES_HZ, SAMPLE_RATE_HZ
from earwise.localization.idiap import features as idiap_inputs
from earwise.localization.idiap.framing import extract_windows
from earwise.localization.srp_features import SrpFeatureExtractor
from earwise.training.adaptation.clips import Clip, FrameLabels
from earwise.training.adaptation.srp_gradient import DifferentiableSrp
from earwise.training.idiap.framewise_resnet import wrap_framewise
from earwise.training.idiap.model import load_networks, save_networks
from earwise.training.idiap.targets import compute_spectrum_losses, compute_targets
from earwise.training.localization.export import load_direction_network, replace_direction_network
from earwise.training.localization.loss import compute_direction_losses
from earwise.training.localization.network import Heads

_KNOTS_HZ = np.linspace(0, SAMPLE_RATE_HZ / 2, 17)


class ForwardOutput(NamedTuple):
    """The outputs for the scored frames of a batch, excerpt by excerpt."""

    likelihood: Tensor  # (frames, 360)
    features: Tensor  # (frames, channels, positions), from an early layer
    outputs: Any  # the input of `compute_loss`


class FineTuningModel(nn.Module):
    learning_rate: float
    default_updates: int
    batch_size: int  # device excerpts per update, and as many simulated ones
    max_threads = 1  # synchronization would cost more than these small products
    excerpt_frames: int
    scored_frames: slice  # the frames of an excerpt that have enough context

    def __init__(self, array: MicArray, calibration: ArrayCalibration, feature_layer: nn.Module) -> None:
        super().__init__()
        self.array, self.calibration = array, calibration
        self._captured_features: list[Tensor] = []
        feature_layer.register_forward_hook(lambda _module, _inputs, output: self._captured_features.append(output))

    def run_network(self, excerpts: Sequence[Clip], *, from_device: bool) -> ForwardOutput:
        """Run the network. The calibration is applied only if `from_device` is true."""
        raise NotImplementedError

    def compute_loss(self, output: ForwardOutput, batch_labels: Sequence[FrameLabels], is_pseudo: np.ndarray) -> Tensor:
        """Return the loss against labels that have every azimuth. Pseudo-labels train the likelihood only."""
        raise NotImplementedError

    def save(self, path: Path, settings: dict[str, Any]) -> None:
        raise NotImplementedError

    def to_tensor(self, values: Any) -> Tensor:
        return torch.as_tensor(values).to(next(self.parameters()).device)


class SrpFineTuningModel(FineTuningModel):
    """The direction network, with a trainable piecewise-linear phase offset per microphone."""

    learning_rate, default_updates, batch_size, excerpt_frames, scored_frames = 0.0015, 150, 4, 20, slice(3, None)

    def __init__(self, path: Path, array: MicArray, calibration: ArrayCalibration) -> None:
        network = load_direction_network(path)
        super().__init__(array, calibration, network.first_pass_conv)
        self.network, self._path = network, path
        self._gains = calibration.interpolate_gains()
        self._extractor = SrpFeatureExtractor(array)
        self._device_extractor = SrpFeatureExtractor(array, calibration.steering_table)
        # A steering table was estimated for the current gains, so with a table the phases are frozen.
        self.knots_rad = nn.Parameter(torch.zeros(array.mic_count * len(_KNOTS_HZ)), calibration.steering_table is None)
        self._knot_basis = np.array([np.interp(FREQUENCIES_HZ, _KNOTS_HZ, row) for row in np.eye(len(_KNOTS_HZ))])

    def run_network(self, excerpts: Sequence[Clip], *, from_device: bool) -> ForwardOutput:
        gains = self._gains if from_device else np.complex64(1)
        onsets = [
            self._extractor.extract_onsets(excerpt.compute_spectra() * gains, reset_state=True) for excerpt in excerpts
        ]
        phases, bin_features = (
            np.stack(field, 1).reshape(-1, *field[0].shape[1:]) for field in zip(*onsets, strict=True)
        )
        if from_device and self.knots_rad.requires_grad:
            offsets_rad = self._compute_phase_offsets_rad()[:, None, BAND_BINS].expand(-1, AZIMUTH_COUNT, -1)
            srp_features = DifferentiableSrp.apply(offsets_rad, self._extractor, phases, bin_features)
        else:
            extractor = self._device_extractor if from_device else self._extractor
            srp_features = map(self.to_tensor, extractor.compute_srp(phases, bin_features)[:3])
        geometry_features = self.to_tensor(self._extractor.geometry_features).expand(len(excerpts), -1, -1)
        states = self.network.create_hidden_states(len(excerpts))
        heads, _ = self.network(*srp_features, geometry_features, type(states)(*map(self.to_tensor, states)))

        def select_scored(values: Tensor) -> Tensor:
            return values.unflatten(0, (-1, len(excerpts)))[self.scored_frames].transpose(0, 1).flatten(0, 1).float()

        heads = Heads(*map(select_scored, heads))
        features = select_scored(self._captured_features.pop()).transpose(1, 2)
        return ForwardOutput(heads.presence.sigmoid(), features, heads)

    def compute_loss(self, output: ForwardOutput, batch_labels: Sequence[FrameLabels], is_pseudo: np.ndarray) -> Tensor:
        axis_deg = self.array.mirror_axis_deg
        slot_count = 2 * max(1, *(len(labels or []) for labels in batch_labels))
        fields = np.zeros((4, len(batch_labels), 1, slot_count), np.float32)
        for frame, labels in enumerate(batch_labels):
            sources = [
                (label.azimuth_deg or 0.0, self._fold_elevation_deg(label.elevation_deg)) for label in labels or []
            ]
            if axis_deg is not None:
                sources += [(2 * axis_deg - azimuth_deg, elevation_deg) for azimuth_deg, elevation_deg in sources]
            for slot, source in enumerate(sources):
                fields[:, frame, 0, slot] = *source, 1, 1
        offset_deg = output.outputs.offset_deg
        offset_deg = torch.where(self.to_tensor(is_pseudo)[:, None], offset_deg.detach(), offset_deg)
        weights = self.to_tensor([[float(labels is not None)] for labels in batch_labels])
        heads = output.outputs._replace(offset_deg=offset_deg)
        losses = compute_direction_losses(heads, self.to_tensor(fields), weights)
        return torch.stack(list(losses.values())).sum()

    def save(self, path: Path, settings: dict[str, Any]) -> None:
        log_gains = self.calibration.log_gains - 1j * self._compute_phase_offsets_rad().detach().cpu().numpy()
        settings = settings | replace(self.calibration, log_gains=log_gains).to_settings()
        replace_direction_network(self._path, self.network, path, settings)

    def _compute_phase_offsets_rad(self) -> Tensor:
        """Return (mics, bins). The factor lets a phase change more per update than a weight."""
        with torch.autocast(self.knots_rad.device.type, enabled=False):
            return 3 * self.knots_rad.view(self.array.mic_count, -1) @ self.to_tensor(self._knot_basis).float()

    def _fold_elevation_deg(self, elevation_deg: float | None) -> float:
        if elevation_deg is None or self.array.shape == "line":
            return np.nan
        return abs(elevation_deg) if self.array.is_horizontal else elevation_deg


class IdiapFineTuningModel(FineTuningModel):
    """An Idiap network. Its batch norm statistics are frozen, since the batches are small and from one domain."""

    learning_rate, default_updates, batch_size = 0.002, 300, 8
    _SCORED_FRAME_COUNT = 3

    def __init__(self, path: Path, array: MicArray, calibration: ArrayCalibration) -> None:
        config, networks = load_networks(path)
        norms = [layer for layer in networks["locator"].modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)]
        super().__init__(array, calibration, norms[1])  # in a residual network, the last layer before the blocks
        self.config, self.network, self._networks = config, wrap_framewise(networks["locator"]).eval(), [networks]
        self.max_threads = max(1, round(16 * config.width**2))
        self._filter = WindowFilter(calibration, config.window_samples, idiap_inputs.IDIAP_RATE_HZ)
        margin = int(np.ceil(config.window_samples / 2 / idiap_inputs.IDIAP_RATE_HZ * SAMPLE_RATE_HZ / FRAME_SAMPLES))
        self.excerpt_frames = self._SCORED_FRAME_COUNT + 2 * margin - 1
        self.scored_frames = slice(margin, margin + self._SCORED_FRAME_COUNT)

    def run_network(self, excerpts: Sequence[Clip], *, from_device: bool) -> ForwardOutput:
        windows = extract_windows(self.config, np.concatenate([excerpt.audio for excerpt in excerpts]), SAMPLE_RATE_HZ)
        windows = windows[np.arange(len(windows)).reshape(len(excerpts), -1)[:, self.scored_frames].ravel()]
        if from_device and self.calibration.log_gains.any():
            windows = self._filter(windows)
        inputs = self.to_tensor(np.array([self.config.compute_inputs(window) for window in windows]))
        spectra = self.network(inputs.contiguous(memory_format=torch.channels_last)).float()
        features = self._captured_features.pop()
        return ForwardOutput(spectra[:, 0], features.reshape(*features.shape[:2], -1).float(), spectra)

    def compute_loss(self, output: ForwardOutput, batch_labels: Sequence[FrameLabels], is_pseudo: np.ndarray) -> Tensor:
        is_trained = np.array([labels is not None for labels in batch_labels])
        is_trained = np.stack([is_trained, is_trained & ~is_pseudo], 1)[:, : self.config.task_count, None]
        spectra = torch.where(self.to_tensor(is_trained), output.outputs, output.outputs.detach())
        targets = self.to_tensor(np.array([compute_targets(labels or [], self.array) for labels in batch_labels]))
        return torch.stack(list(compute_spectrum_losses(spectra, targets).values())).sum()

    def save(self, path: Path, settings: dict[str, Any]) -> None:
        save_networks(self.config, self._networks[0], path, **settings | self.calibration.to_settings())
