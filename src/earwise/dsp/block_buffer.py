"""Rebuffering of a stream into blocks of a fixed size."""

import numpy as np


class BlockBuffer:
    """Collects arrays of any length along axis 0, and returns the complete blocks.

    Args:
        block_samples: The length of a block.
    """

    def __init__(self, block_samples: int) -> None:
        self.block_samples = block_samples
        self.pending_samples = 0
        self._pending: list[np.ndarray] = []

    def push(self, samples: np.ndarray) -> np.ndarray:
        """Append (samples, ...) and return the completed (blocks, block_samples, ...), which may be empty.

        The result may be a view of `samples`. Pending samples are copied, so the caller may reuse its array.
        """
        block_count, self.pending_samples = divmod(self.pending_samples + len(samples), self.block_samples)
        shape = block_count, self.block_samples, *samples.shape[1:]
        if not block_count:
            self._pending += [samples.copy()] if len(samples) else []
            return np.empty(shape, samples.dtype)
        if self._pending:
            samples = np.concatenate([*self._pending, samples])
        self._pending = [samples[-self.pending_samples :].copy()] if self.pending_samples else []
        return samples[: block_count * self.block_samples].reshape(shape)

    def flush(self) -> np.ndarray | None:
        """Remove and return the (pending_samples, ...) incomplete block, or None if there is none."""
        pending, self._pending, self.pending_samples = self._pending, [], 0
        return np.concatenate(pending) if pending else None
