"""The result of a single step. It holds the shards' raw rows, and builds arrays on first access."""

from collections.abc import Iterator, Sequence
from typing import Any

from cortex.engine.recording import Recording, Result
from cortex.engine.recording_plan import RecordingPlan


class StepResult(Result):
    """A `Result` without a step axis. `data_by_rank` is what `Shard.run_step` returned."""

    def __init__(self, plan: RecordingPlan, step: int, data_by_rank: Sequence[bytes]) -> None:
        super().__init__({}, range(step, step + 1))
        self._plan = plan
        self._data_by_rank = data_by_rank

    def __getitem__(self, name: str) -> Recording:
        if name not in self._levels:
            self._levels[name] = self._plan.decode_step(name, self.steps, self._data_by_rank)
        return self._levels[name]

    def __iter__(self) -> Iterator[str]:
        return (selection.name for selection in self._plan.selections)

    def __len__(self) -> int:
        return len(self._plan.selections)

    def __repr__(self) -> str:
        return repr(Result(dict(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (dict(self), self.steps)
