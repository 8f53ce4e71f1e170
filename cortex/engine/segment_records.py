"""The records of a segment: consecutive windows for which shards pull their input from readers.

The dicts travel in Ray calls, and the structs as msgpack between shards and readers.
"""

from collections.abc import Sequence
from typing import Any, TypedDict

import msgspec
import numpy as np

from cortex.engine.routes import Box
from cortex.engine.shard_records import RecordingRequest, ShardTimes

RECORDING_READER = 0  # the index of the reader that writes the recordings


class SegmentRequest(TypedDict):
    """What a shard needs to run a segment. The readers decide where it ends."""

    first_step: int
    first_age: int
    layout_fields: dict[str, Any]  # of the `RangeLayout`
    requested_range_count: int
    learn_flags: Sequence[bool]
    recordings: Sequence[RecordingRequest]


class SegmentResult(TypedDict):
    stop_step: int
    age: int
    digest: int  # of the outputs of this shard in this segment
    step_seconds: float | None  # of the last window; None if there was none
    times: ShardTimes


class SegmentSchedule(TypedDict):
    """What a reader needs to serve a segment."""

    first_step: int
    stop_step: int | None  # None: until the input ends or the driver sets one
    shard_count: int
    requested_range_count: int  # by a shard at once; above 1, windows extend to their range's end
    fixed_window: int | None
    max_window: int
    step_seconds: float  # the estimate that sizes windows until every shard has measured it
    record_strides: Sequence[int]
    input_stride: int | None  # inputs are sampled at multiples of this step count


class InputRequest(msgspec.Struct, tag=True):
    """A shard's request for the window that starts at `step`."""

    rank: int
    step: int
    boxes: dict[str, Box]
    step_seconds: float | None  # the shard's last measurement


class InputWindow(msgspec.Struct):
    """The reply to an `InputRequest`. A window without steps ends the segment."""

    episode_starts: np.ndarray  # bool (steps,)
    tiles: dict[str, np.ndarray] = {}  # packed
    samples: dict[str, np.ndarray] = {}  # packed frames to record; sent to rank 0 only
    is_recorded: bool = False  # whether every shard must send a `WindowReport`


class RecordedRows(msgspec.Struct):
    level_index: int
    module_indices: np.ndarray
    ports: dict[str, np.ndarray]


class WindowReport(msgspec.Struct, tag=True):
    """A shard's results of a recorded window. Rank 0 also reports the others, as progress."""

    first_step: int
    stop_step: int
    is_recorded: bool
    recordings: list[RecordedRows]
    history_totals: dict[int, list[dict[str, int]]]
    samples: dict[str, np.ndarray]


class SegmentEnd(msgspec.Struct, tag=True):
    """A shard's last message of a segment to the recording reader."""


ShardMessage = InputRequest | WindowReport | SegmentEnd
