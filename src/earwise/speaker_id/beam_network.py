"""Inference with the graph of `earwise train voices`, which sees a frame and summaries of the frames before it."""

from collections.abc import Sequence

import numpy as np
from onnxruntime import InferenceSession

CONTEXT_FRAMES = 4
POOLING_DECAY = 0.99  # per frame
# The graph's names, which model files store. A graph has the first one, three or four inputs.
INPUT_NAMES = ("views", "history", "context_indices", "pooling_weights")
OUTPUT_NAMES = ("heard", "speech", "summaries")


def compute_context_indices(segment_count: int, frame_count: int) -> np.ndarray:
    """Return the (frames, CONTEXT_FRAMES) rows before each frame of equally long segments that have no history."""
    rows, lags = np.arange(segment_count * frame_count)[:, None], np.arange(CONTEXT_FRAMES, 0, -1)
    return np.where(rows % frame_count >= lags, rows - lags, len(rows))


def compute_pooling_weights(context_indices: np.ndarray, history_count: int) -> np.ndarray:
    """Return the (frames, frames + history_count) weights of each frame's decaying sum over its segment."""
    frame_count = len(context_indices)
    weights = np.eye(frame_count, frame_count + history_count, dtype=np.float32)
    for row, previous in enumerate(context_indices[:, -1].tolist()):
        if previous < frame_count:
            weights[row] += POOLING_DECAY * weights[previous]
        else:
            weights[row, previous] = POOLING_DECAY
    return weights


class BeamNetwork:
    """`context_indices` and `pooling_weights` refer to the rows of the input frames, followed by those of `history`."""

    def __init__(self, session: InferenceSession) -> None:
        self._session, self._input_count = session, len(session.get_inputs())
        self.embedding_size: int = session.get_outputs()[0].shape[1]
        self._summary_size = session.get_inputs()[1].shape[1] if self._input_count > 1 else 0

    def create_history(self) -> np.ndarray:
        """Return the summaries that precede a segment's first frame."""
        return np.zeros((CONTEXT_FRAMES, self._summary_size), np.float32)

    def embed_segment(self, powers: np.ndarray) -> np.ndarray:
        """Return the (frames, embedding_size) embeddings of one segment's (frames, rows, bands) `powers`."""
        return self._run_segment(powers)[0]

    def compute_speech_logits(self, powers: np.ndarray) -> np.ndarray:
        return self._run_segment(powers)[1]

    def embed_frames(self, powers: np.ndarray, histories: Sequence[np.ndarray]) -> np.ndarray:
        """Embed chronological frames of several segments, and update the history of each frame's segment in place."""
        if self._input_count == 1:
            return self._run_segment(powers)[0]
        unique_histories = {id(history): history for history in histories}
        rows_by_segment = {
            key: [len(powers) + index * CONTEXT_FRAMES + offset for offset in range(CONTEXT_FRAMES)]
            for index, key in enumerate(unique_histories)
        }
        context_indices = []
        for row, history in enumerate(histories):
            context_indices.append(rows_by_segment[id(history)][-CONTEXT_FRAMES:])
            rows_by_segment[id(history)].append(row)
        past = np.concatenate([*unique_histories.values()])
        embeddings, _, summaries = self._run(powers, past, np.array(context_indices))
        summaries = np.concatenate([summaries, past])
        for key, history in unique_histories.items():
            history[:] = summaries[rows_by_segment[key][-CONTEXT_FRAMES:]]
        return embeddings

    def _run_segment(self, powers: np.ndarray) -> list[np.ndarray]:
        return self._run(powers, self.create_history(), compute_context_indices(1, len(powers)))

    def _run(self, powers: np.ndarray, history: np.ndarray, context_indices: np.ndarray) -> list[np.ndarray]:
        inputs = powers, history, context_indices, compute_pooling_weights(context_indices, len(history))
        return self._session.run(None, dict(zip(INPUT_NAMES[: self._input_count], inputs, strict=False)))
