"""The records that shard methods take and return.

Ray pickles the arguments and results of actor calls. A `TypedDict` is a plain dict at run time, so
no cortex class is pickled, arrays stay zero-copy, and an in-process call needs no conversion.
"""

from collections.abc import Mapping, Sequence
from typing import TypedDict

from cortex.protocol import Array

PortArrays = dict[str, Array]  # by port name
Totals = dict[str, int]  # the result of `Group.totals`
# The digest of one step, and each shard's recorded bytes. Building a record would slow `step`.
StepOutputs = tuple[int, list[bytes]]


class RecordingRequest(TypedDict):
    """What one shard records of one level."""

    level_index: int
    port_names: Sequence[str]
    module_indices: Array | None  # None selects all of the shard's modules
    stride: int


class WindowRequest(TypedDict):
    """The argument of `Shard.run_window`."""

    first_step: int
    ages: Array  # int64 (steps,): the step within its episode
    learn_flags: Sequence[bool]  # by level index
    inputs: Mapping[str, Array]  # by input name: the frames, cropped to the shard's box
    is_remote: bool  # if True, bit inputs are packed and recordings are returned contiguous
    recordings: Sequence[RecordingRequest]
    history_steps: Sequence[int]  # the step counts at which to sample totals


class WindowResult(TypedDict):
    """The result of `Shard.run_window`."""

    digest: int  # of the outputs of this shard in this window
    busy_seconds: float  # excludes waiting for peers
    recordings: list[PortArrays]  # one per request; in process, views that the next window reuses
    history_totals: dict[int, list[Totals]]  # by level index, then one per history step


class ExportRequest(TypedDict):
    """The argument of `Shard.export_state`: a range of the shard's modules of one level."""

    level_index: int
    start_row: int
    stop_row: int


class ShardCosts(TypedDict):
    """Time and traffic since `Shard.start_at_step`. The keys appear in summary.json."""

    exchange_seconds: float
    wait_seconds: float
    messages: int
    bytes: int
    compute_seconds: float


class ShardTimes(TypedDict):
    """Seconds since the previous call of `Shard.collect_times`."""

    input: float  # waiting for input, and copying it to the buffers
    compute: dict[int, float]  # by level index
    exchange: float
    waiting: float  # for peers


class RunningModule(TypedDict):
    """A plain module whose method is running."""

    level: str
    module: int
    step: int
