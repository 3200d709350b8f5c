"""Speaker classification with an additive-margin softmax on embeddings pooled over a few frames."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from earwise.arrays.geometry import MicArray
from earwise.datasets.source_corpus import SourceCorpus
from earwise.speaker_id.encoder import SpeakerEncoder
from earwise.training.common.task import NEW_SCENES_PER_UPDATE, TrainingTask
from earwise.training.speaker_id.data import NON_SPEECH, SPEEDS, Segments, SpeakerExampleGenerator
from earwise.training.speaker_id.network import EMBEDDING_SIZE, ConvolutionalNetwork, run_on_segments
from earwise.training.speaker_id.tdnn import TdnnNetwork
from earwise.training.speaker_id.teacher import align_embeddings, embed_classes

_ROOM_FRAME_COUNT, _MONO_FRAME_COUNT = 432, 240  # in each example
_BATCH_MULTIPLE = 8  # convolution kernels are selected again for each batch size
_SCALES_AND_MARGINS = {3: (18.0, 0.02), 1: (24.0, 0.1)}  # by the number of parts that a segment is pooled in
_MAX_NEGATIVE_CLASSES = 3000  # per update; the logits of all classes would cost as much as the network
_CENTER_STD = 0.05
_CENTER_FRAME_COUNT, _CENTER_BATCH_SIZE = 20, 32


class SpeakerTask(TrainingTask):
    """Each replay of an example uses different segments, so that a batch has many rooms and no segment repeats."""

    name, learning_rate, replay_count, replay_interval = "voices", 0.003, 8, 1
    frame_count = 12  # per segment

    def __init__(self, speaker_count: int, network: ConvolutionalNetwork | TdnnNetwork) -> None:
        super().__init__()
        self.network = network
        # Class centers, flattened so that Adam optimizes them instead of Muon: their gradient is sparse.
        self.speakers = nn.Parameter(_CENTER_STD * torch.randn(speaker_count * len(SPEEDS) * EMBEDDING_SIZE))

    @torch.no_grad()
    def initialize_centers(
        self, rng: np.random.Generator, corpus: SourceCorpus, teacher: SpeakerEncoder | None = None
    ) -> None:
        """Set each class center to an embedding of that class. Random centers would degrade a trained network."""
        generator = SpeakerExampleGenerator(corpus, _CENTER_FRAME_COUNT, eq_probability=0)
        centers = self.speakers.view(-1, EMBEDDING_SIZE)
        for start in range(0, len(centers), _CENTER_BATCH_SIZE):
            labels = range(len(centers))[start : start + _CENTER_BATCH_SIZE]
            embeddings = run_on_segments(self.network, self.to_tensor(generator.extract_clean_features(rng, labels)))[0]
            centers[labels] = functional.normalize(embeddings.sum(dim=1))
        if teacher:
            centers[:] = self.to_tensor(align_embeddings(embed_classes(rng, teacher, corpus), centers.cpu().numpy()))
        centers *= _CENTER_STD * EMBEDDING_SIZE**0.5

    @classmethod
    def sample_example(cls, rng: np.random.Generator, corpus: SourceCorpus, array: MicArray | None) -> Segments:
        generator = SpeakerExampleGenerator(corpus, cls.frame_count)
        parts = (
            generator.sample_room_segments(rng, _ROOM_FRAME_COUNT // cls.frame_count),
            generator.sample_mono_segments(rng, _MONO_FRAME_COUNT // cls.frame_count, non_speech_probability=0.2),
        )
        return Segments(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_losses(self, examples: list, rng: np.random.Generator) -> dict[str, Tensor]:
        subsets = [
            [field[index // NEW_SCENES_PER_UPDATE :: self.replay_count] for field in example]
            for index, example in enumerate(examples)
        ]
        features, labels = (torch.cat(parts) for parts in zip(*subsets, strict=True))
        features, labels = features[len(features) % _BATCH_MULTIPLE :], labels[len(features) % _BATCH_MULTIPLE :]
        outputs, is_speech, losses = run_on_segments(self.network, features), labels != NON_SPEECH, {}
        if isinstance(self.network, ConvolutionalNetwork):
            losses["speech"] = functional.binary_cross_entropy_with_logits(outputs[1].mean(dim=1), is_speech.float())
        embeddings, labels = outputs[0][is_speech], labels[is_speech]
        centers = self.speakers.view(-1, EMBEDDING_SIZE)
        negatives = self.to_tensor(rng.permutation(len(centers))[:_MAX_NEGATIVE_CLASSES])
        classes, class_indices = torch.cat([labels, negatives]).unique(return_inverse=True)
        centers, labels = functional.normalize(centers[classes]), class_indices[: len(labels)]
        for part_count, (scale, margin) in _SCALES_AND_MARGINS.items():
            frame_count = self.frame_count // part_count
            cosines = (
                functional.normalize(embeddings.view(-1, frame_count, EMBEDDING_SIZE).sum(dim=1)) @ centers.T
            ).float()
            targets = labels.repeat_interleave(part_count)[:, None]
            cosines = cosines.scatter_add(1, targets, torch.full_like(cosines[:, :1], -margin))
            losses[f"from {frame_count} frames"] = functional.cross_entropy(scale * cosines, targets[:, 0])
        return losses


class TdnnTask(SpeakerTask):
    """Fine-tunes a pretrained TDNN. Its segments are longer, because its normalization and pooling span them."""

    learning_rate, frame_count = 0.0007, 24
