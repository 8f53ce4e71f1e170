"""The runner's state in each checkpoint, which includes its time by activity."""

from collections.abc import Sequence

import msgspec

from cortex.engine.shard_records import ShardTimes
from cortex.experiment.prefetch import InputPosition
from cortex.network import Network

PROGRESS_ATTACHMENT = "run"


class TimeSplit(msgspec.Struct):
    """Seconds by activity, as summary.json has them. Those of shards are means over the shards."""

    startup: float = 0.0
    input: float = 0.0
    compute: dict[str, float] = {}  # by level name
    exchange: float = 0.0
    waiting: float = 0.0
    rebalancing: float = 0.0
    saving: float = 0.0

    def add_shard_times(self, network: Network, times_by_rank: Sequence[ShardTimes]) -> None:
        shard_count = len(times_by_rank)
        self.input += sum(times["input"] for times in times_by_rank) / shard_count
        self.exchange += sum(times["exchange"] for times in times_by_rank) / shard_count
        self.waiting += sum(times["waiting"] for times in times_by_rank) / shard_count
        for name, index in network.index.items():
            seconds = sum(times["compute"].get(index, 0.0) for times in times_by_rank)
            self.compute[name] = self.compute.get(name, 0.0) + seconds / shard_count


class RunProgress(msgspec.Struct):
    """Stored as the attachment `PROGRESS_ATTACHMENT`."""

    position: InputPosition = msgspec.field(default_factory=InputPosition)
    step_seconds: float = 0
    checkpoint_seconds: float = 0
    seconds: TimeSplit = msgspec.field(default_factory=TimeSplit)
    rebalance_count: int = 0
