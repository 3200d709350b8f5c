"""The residual network, evaluated frame by frame for cache efficiency on a CPU, in training and in the model file.

The activations over 360 directions exceed the cache for a batch but not for a frame, and only the batch norms couple
the frames. The statistics of a 1 x 1 convolution follow from those of its narrower input, so each norm is first folded
into its convolution. Values and gradients are unchanged.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from earwise.training.idiap.networks import DIRECTION_COUNT, WRAPPED_DIRECTIONS, ResNet


class FramewiseResNet(nn.Module):
    """Shares the weights of `network`."""

    def __init__(self, network: ResNet) -> None:
        super().__init__()
        self.network = network

    def run_stage_one(self, inputs: Tensor) -> Tensor | list[Tensor]:
        """Return each frame's (tasks, 360, bins)."""
        if not inputs.is_cpu:  # whole batches are faster on a GPU
            return self.network.run_stage_one(inputs)
        features = self.network.trunk(inputs)[:, :, self.network.frame_columns]
        frames = features.flatten(2).unbind()
        units = [
            _fold_batch_norm(first_head, [frame.T for frame in frames]) for first_head in self.network.stage_one_heads
        ]
        weight, bias = map(torch.cat, zip(*units, strict=True))
        return [
            torch.addmm(bias[:, None], weight, frame).relu_().unflatten(0, (-1, DIRECTION_COUNT)) for frame in frames
        ]

    def from_features(self, features: Tensor) -> Tensor:
        heads = zip(self.network.stage_one_heads, self.network.stage_two_heads, strict=True)
        return (
            torch.stack([_compute_logits(first_head, second_head, features) for first_head, second_head in heads], 1)
            / 10
        ).sigmoid()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.from_features(self.network.trunk(inputs)) if inputs.is_cpu else self.network(inputs)


def wrap_framewise(network: nn.Module) -> nn.Module:
    return FramewiseResNet(network) if isinstance(network, ResNet) else network


def _compute_logits(first_head: Any, second_head: Any, features: Tensor) -> Tensor:
    """Return (batch, 360) for (batch, channels, columns, frequencies) `features`."""
    columns, frequencies = features.shape[2:]
    frames = features.permute(0, 2, 3, 1).flatten(1, 2).unbind()
    weight, bias = (torch.cat([part, part[:WRAPPED_DIRECTIONS]]) for part in _fold_batch_norm(first_head, frames))
    predictions = [
        torch.addmm(bias, frame, weight.T).relu_().view(columns, frequencies, -1).transpose(1, 2).flatten(0, 1)
        for frame in frames
    ]
    weight, bias = _fold_batch_norm(second_head, predictions)
    kernel = second_head[-1].weight[0].permute(1, 0, 2).contiguous()
    taps = torch.stack(
        [
            (torch.addmm(bias, frame, weight.T).relu_().view(columns, -1, len(bias)) @ kernel).sum(0)
            for frame in predictions
        ]
    )
    return second_head[-1].bias + sum(
        taps[:, tap : tap + DIRECTION_COUNT, tap] for tap in range(WRAPPED_DIRECTIONS + 1)
    )


def _fold_batch_norm(unit: Any, frames: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of a 1 x 1 convolution fused with its batch norm, for (bins, channels) `frames`."""
    convolution, norm = unit[0], unit[1]
    weight, mean, variance = convolution.weight.flatten(1), norm.running_mean, norm.running_var
    if norm.training:
        count = sum(map(len, frames))
        input_mean = torch.stack([frame.sum(0) for frame in frames]).sum(0) / count
        covariance = torch.stack([frame.T @ frame for frame in frames]).sum(0) / count - input_mean.outer(input_mean)
        mean, variance = weight @ input_mean + convolution.bias, (weight @ covariance * weight).sum(1).clamp(min=0)
        norm.running_mean.lerp_(mean.detach(), norm.momentum)
        norm.running_var.lerp_(variance.detach() * count / (count - 1), norm.momentum)
        norm.num_batches_tracked += 1
    scale = norm.weight / (variance + norm.eps).sqrt()
    return weight * scale[:, None], (convolution.bias - mean) * scale + norm.bias
