"""The speaker encoder networks: one source's features in, an embedding per frame out."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwise.speaker_id.beam_network import CONTEXT_FRAMES, compute_context_indices, compute_pooling_weights
from earwise.speaker_id.features import BAND_COUNT, ROW_COUNT
from earwise.training.speaker_id.tdnn import TdnnNetwork

EMBEDDING_SIZE = 128
_FRAME_SIZE, _HIDDEN_SIZE = 384, 512


def _create_frequency_conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, (1, size), (1, stride), (0, (size - 1) // 2))


class ConvolutionalNetwork(nn.Module):
    """The context is finite, so a segment may be longer than those in training. Attribute names are checkpoint keys."""

    summary_size = 64

    def __init__(self) -> None:
        super().__init__()
        self.harmonics = _create_frequency_conv(ROW_COUNT, 48, 6, 2)
        self.band_bias = nn.Parameter(torch.zeros(1, 48, 1, BAND_COUNT // 2))
        self.narrowing = nn.ModuleList([_create_frequency_conv(48, 64, 4, 2), _create_frequency_conv(64, 80, 4, 2)])
        self.mixing = nn.ModuleList([_create_frequency_conv(64, 64, 3), _create_frequency_conv(80, 80, 3)])
        self.whole = nn.Sequential(
            nn.Flatten(),
            nn.Linear(80 * BAND_COUNT // 8, _FRAME_SIZE),
            nn.ReLU(),
            nn.Linear(_FRAME_SIZE, _HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, EMBEDDING_SIZE + 2),
        )
        self.summary = nn.Linear(_FRAME_SIZE, self.summary_size, bias=False)
        self.context = nn.Linear(CONTEXT_FRAMES * self.summary_size, _HIDDEN_SIZE, bias=False)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_uniform_(layer.weight, a=1)
        nn.init.zeros_(self.context.weight)  # so that weights without these layers give the same output

    def forward(
        self, features: Tensor, history: Tensor, context_indices: Tensor, *_: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return embeddings of norm below 1, speech logits and summaries for (n, rows, bands) `features`.

        `BeamNetwork` describes the other inputs.
        """
        hidden = features[:, :, None].contiguous(memory_format=torch.channels_last)
        hidden = (self.harmonics(hidden) + self.band_bias).relu_()
        for downsample, residual in zip(self.narrowing, self.mixing, strict=True):
            hidden = downsample(hidden).relu_()
            hidden = hidden + residual(hidden).relu_()
        hidden = self.whole[:3](hidden.permute(0, 2, 3, 1))
        summaries = self.summary(hidden).float()
        context = self.context(torch.cat([summaries, history])[context_indices].flatten(1))
        hidden = self.whole[4:](self.whole[3](hidden) + context).float()
        return functional.normalize(hidden[:, 2:]) * hidden[:, :1].sigmoid(), hidden[:, 1], summaries


class EncoderNetwork(nn.Module):
    """The exported graph. It concatenates and whitens the embeddings of networks that are trained separately."""

    whitening: Tensor

    def __init__(self, has_tdnn: bool = False) -> None:
        super().__init__()
        self.convolutional = ConvolutionalNetwork()
        self.tdnn = TdnnNetwork(EMBEDDING_SIZE) if has_tdnn else None
        self.summary_size = self.convolutional.summary_size + (self.tdnn.summary_size if self.tdnn else 0)
        self.register_buffer("whitening", torch.eye(EMBEDDING_SIZE * (1 + has_tdnn)))

    def forward(self, features: Tensor, history: Tensor, *context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        split_index = self.convolutional.summary_size
        embeddings, speech_logits, summaries = self.convolutional(features, history[:, :split_index], *context)
        if self.tdnn:
            tdnn_embeddings, tdnn_summaries = self.tdnn(features, history[:, split_index:], *context)
            embeddings = torch.cat([embeddings, tdnn_embeddings], dim=1)
            summaries = torch.cat([summaries, tdnn_summaries], dim=1)
        return embeddings @ self.whitening, speech_logits, summaries


def run_on_segments(network: ConvolutionalNetwork | TdnnNetwork | EncoderNetwork, features: Tensor) -> list[Tensor]:
    """Return the outputs of `network` for (segments, frames, rows, bands) `features` without history."""
    shape = features.shape[:2]
    indices = compute_context_indices(*shape)
    context = torch.from_numpy(indices), torch.from_numpy(compute_pooling_weights(indices, 1)).to_sparse()
    history = features.new_zeros(1, network.summary_size)
    outputs = network(features.flatten(0, 1), history, *(tensor.to(features.device) for tensor in context))
    return [output.unflatten(0, shape) for output in outputs]
