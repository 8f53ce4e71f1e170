"""Validated input frames, and a reader that splits them into windows."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cortex.protocol import Array


@dataclass(frozen=True)
class Batch:
    """The input for consecutive steps."""

    frames: Mapping[str, Array]  # by input name: (steps, rows, columns, width)
    episode_starts: Array | None = None  # bool (steps,): True where an episode starts

    def __len__(self) -> int:
        return len(next(iter(self.frames.values())))

    def __getitem__(self, rows: slice) -> Batch:
        episode_starts = None if self.episode_starts is None else self.episode_starts[rows]
        return Batch({name: frames[rows] for name, frames in self.frames.items()}, episode_starts)

    @property
    def nbytes(self) -> int:
        return sum(frames.nbytes for frames in self.frames.values())

    @staticmethod
    def concatenate_batches(batches: Sequence[Batch]) -> Batch:
        """Concatenate `batches` along the step axis."""
        frames = {
            name: np.concatenate([batch.frames[name] for batch in batches])
            for name in batches[0].frames
        }
        start_masks = [
            np.zeros(len(batch), bool) if batch.episode_starts is None else batch.episode_starts
            for batch in batches
        ]
        return Batch(frames, np.concatenate(start_masks))

    def compute_ages(self, initial_age: int) -> Array:
        """Return each row's step within its episode. The open episode is at `initial_age`."""
        if self.episode_starts is None:
            return np.arange(initial_age, initial_age + len(self))
        return compute_ages(self.episode_starts, initial_age)


def compute_ages(episode_starts: Array, initial_age: int) -> Array:
    """Return each row's step within its episode, given a mask of the rows that start one."""
    rows = np.arange(len(episode_starts))
    episode_start_rows = np.maximum.accumulate(np.where(episode_starts, rows, -initial_age))
    return rows - episode_start_rows


# Takes a maximum step count. Returns a batch of at most that length, or None to stop.
ReadBatch = Callable[[int], Batch | None]


class BatchReader:
    """Splits a series of batches on demand, and keeps its position between calls."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        self._batches = iter(batches)
        self._remainder: Batch | None = None

    def read_batch(self, max_steps: int) -> Batch | None:
        """Return the next `max_steps` steps or fewer, or None at the end of the input."""
        batch = self._remainder or next(filter(len, self._batches), None)
        if batch is None or len(batch) <= max_steps:
            self._remainder = None
            return batch
        self._remainder = batch[max_steps:]
        return batch[:max_steps]
