"""A causal x-vector network: a time-delay neural network (TDNN), statistics pooling and a dense head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from earwise.dsp.stft import HOPS_PER_FRAME
from earwise.speaker_id.beam_network import POOLING_DECAY
from earwise.speaker_id.features import BAND_COUNT, ROW_COUNT

_DILATIONS = (1, 1, 2)  # in STFT hops
_TAP_COUNT = 3
_ENHANCEMENT_SIZE, _HIDDEN_SIZE, _POOLED_SIZE, _HEAD_SIZE = 96, 256, 800, 512
_INPUT_SIZES = (BAND_COUNT, _HIDDEN_SIZE, _HIDDEN_SIZE)
_PRIOR_FRAME_COUNT = 3  # the weight of the average speech spectrum in a segment's mean spectrum
_MIN_VARIANCE = 1e-3


class TdnnNetwork(nn.Module):
    """Each frame's embedding is the change in the embedding of the segment so far, so that they are additive."""

    def __init__(self, embedding_size: int) -> None:
        super().__init__()
        self.mean_spectrum = nn.Parameter(torch.zeros(BAND_COUNT))
        # Corrects the beam's spectrum from the power of diffuse sound and interferers.
        self.enhancement = nn.Sequential(
            nn.Linear(ROW_COUNT // HOPS_PER_FRAME * BAND_COUNT, _ENHANCEMENT_SIZE),
            nn.ReLU(),
            nn.Linear(_ENHANCEMENT_SIZE, BAND_COUNT),
        )
        self.delay_layers = nn.ModuleList(nn.Linear(_TAP_COUNT * size, _HIDDEN_SIZE) for size in _INPUT_SIZES)
        self.expansion = nn.Sequential(
            nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE), nn.ReLU(), nn.Linear(_HIDDEN_SIZE, _POOLED_SIZE), nn.ReLU()
        )
        self.attention = nn.Linear(_HIDDEN_SIZE + _ENHANCEMENT_SIZE, 1)
        self.head = nn.Sequential(
            nn.Linear(2 * _POOLED_SIZE, _HEAD_SIZE), nn.ReLU(), nn.Linear(_HEAD_SIZE, embedding_size)
        )
        # A frame's summary: the spectrum's sum, each layer's last inputs, the activations' sums, and the embedding.
        lag_sizes = [
            (_TAP_COUNT - 1) * dilation * size for dilation, size in zip(_DILATIONS, _INPUT_SIZES, strict=True)
        ]
        self._state_sizes = [1 + BAND_COUNT, *lag_sizes, 1 + 2 * _POOLED_SIZE, embedding_size]
        self.summary_size = sum(self._state_sizes)

    def forward(
        self, features: Tensor, history: Tensor, context_indices: Tensor, pooling_weights: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the embeddings and summaries of (n, rows, bands) `features`. `BeamNetwork` describes the inputs."""
        states, previous_indices = history.split(self._state_sizes, dim=1), context_indices[:, -1]
        summaries: list[Tensor] = []

        def accumulate_values(values: Tensor) -> Tensor:
            """Store and return each row's decaying sum over its segment."""
            with torch.autocast(values.device.type, enabled=False):
                summaries.append(pooling_weights @ torch.cat([values.float(), states[len(summaries)]]))
            return summaries[-1]

        def delay_values(values: Tensor) -> Tensor:
            """Store `values`, and return those of each row's previous frame."""
            summaries.append(values.float())
            return torch.cat([summaries[-1], states[len(summaries) - 1]]).index_select(0, previous_indices)

        conditions = self.enhancement[:2](torch.cat(features.split(HOPS_PER_FRAME, dim=1), dim=2))
        hidden = features[:, :HOPS_PER_FRAME] + self.enhancement[2](conditions) - self.mean_spectrum
        # Subtracting the mean spectrum removes the frequency response of the room and the microphones.
        spectrum = hidden.mean(dim=1)
        sums = accumulate_values(torch.cat([torch.ones_like(spectrum[:, :1]), spectrum], dim=1))
        hidden = hidden - (sums[:, 1:] / (sums[:, :1] + _PRIOR_FRAME_COUNT))[:, None]

        for layer, dilation, size in zip(self.delay_layers, _DILATIONS, _INPUT_SIZES, strict=True):
            lag = (_TAP_COUNT - 1) * dilation
            hops = torch.cat([delay_values(hidden[:, -lag:].flatten(1)).view(-1, lag, size), hidden], dim=1)
            taps = [hops[:, start : start + HOPS_PER_FRAME] for start in range(0, lag + 1, dilation)]
            hidden = layer(torch.cat(taps, dim=2)).relu()

        weights = self.attention(torch.cat([hidden, conditions], dim=2)).sigmoid().transpose(1, 2) / HOPS_PER_FRAME
        activations = self.expansion(hidden)
        moments = [weights.sum(dim=2), (weights @ activations)[:, 0], (weights @ (activations * activations))[:, 0]]
        sums = accumulate_values(torch.cat(moments, dim=1))
        mean, mean_square = (sums[:, 1:] / sums[:, :1]).split(_POOLED_SIZE, dim=1)
        std = ((mean_square - mean * mean).relu() + _MIN_VARIANCE).sqrt()
        totals = sums[:, :1] * functional.normalize(self.head(torch.cat([mean, std], dim=1)).float())
        return totals - POOLING_DECAY * delay_values(totals), torch.cat(summaries, dim=1)
