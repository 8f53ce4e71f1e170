"""The driver's handle on the reader actors: placing them, and running segments with them."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cortex.engine.driver import Driver
from cortex.engine.read_ahead import RangeLayout
from cortex.engine.recording_plan import RecordingPlan
from cortex.engine.segment_records import RECORDING_READER, SegmentRequest, SegmentSchedule
from cortex.engine.shard_records import ShardTimes
from cortex.runtime.build import compute_build_id
from cortex.runtime.input_copies import FileIdentity, NodeAccess, identify_file, iterate_blocks
from cortex.runtime.ray_backend import RayBackend
from cortex.runtime.reader_actor import ReaderActor, ReaderJob, ReaderStatus
from cortex.runtime.transports import generate_key_pair

logger = logging.getLogger("cortex")

_STOP_POLL_SECONDS = 0.5
# Progress costs the driver a Ray call, so it is requested at most once in this many steps.
_PROGRESS_STEPS = 50
_MIN_PROGRESS_SECONDS = 1
_MAX_PROGRESS_SECONDS = 5
_CALL_TIMEOUT_SECONDS = 300  # a reader that takes longer for a call counts as lost
_CLEANUP_TIMEOUT_SECONDS = 3


class SegmentOutcome(NamedTuple):
    reader_statuses: list[ReaderStatus]
    times_by_rank: list[ShardTimes]


class ReaderPool:
    """Reader 0 runs on the driver's node, and records. The others are spread over actors' nodes.

    Attributes
    ----------
    actors : list
        The handles of the readers, by index. Empty if reader 0 cannot access the run's files.
    """

    def __init__(self, backend: RayBackend) -> None:
        self.actors: list[Any] = []
        self.process_ids: list[int] = []
        self._backend = backend
        self._key_pair = generate_key_pair()
        self._copy_directories: list[str | None] = []  # by reader index
        self._copy_owners: list[Any] = []

    def start_actors(self, reader_count: int, input_paths: Sequence[Path], run_file: Path) -> None:
        """Start up to `reader_count` readers, on nodes that see the input or can store a copy."""
        driver_node_id = ray.get_runtime_context().get_node_id()
        rotation = dict.fromkeys([driver_node_id, *self._backend.node_ids])
        node_ids = list(islice(cycle(rotation), reader_count))
        self.actors = [_start_reader(node_id) for node_id in node_ids]
        files = [identify_file(path) for path in input_paths]
        accesses: list[NodeAccess] = self._call_readers(
            "check_access", ray.put(files), identify_file(run_file)
        )
        first_access = accesses[RECORDING_READER]
        is_usable = first_access["build_id"] == compute_build_id() and first_access["can_record"]
        if not (is_usable and first_access["sees_input"]):
            self.close()
            return
        copy_owners = {
            node_id: actor
            for node_id, actor, access in zip(node_ids, self.actors, accesses, strict=True)
            if not access["sees_input"] and access["can_copy_input"]
        }
        directory_by_node = self._copy_input(files, copy_owners) if copy_owners else {}
        actors, self.actors = self.actors, []
        for node_id, actor, access in zip(node_ids, actors, accesses, strict=True):
            if access["sees_input"] or node_id in directory_by_node:
                self.actors.append(actor)
                self._copy_directories.append(directory_by_node.get(node_id))
            else:
                logger.warning("node %s has no space for a copy of the input", node_id[:8])
                ray.kill(actor)
        addresses = self._call_readers("open_listener", self._key_pair)
        self._endpoints = [address["endpoint"] for address in addresses]
        self.process_ids = [address["process_id"] for address in addresses]
        self._backend.watch_futures([actor.serve_shards.remote() for actor in self.actors])

    def start_reading(
        self,
        create_job: Callable[..., ReaderJob],
        job_arguments: dict[str, Any],
        layout: RangeLayout,
    ) -> None:
        """Have each reader call `create_job(**job_arguments, copy_directory=...)`, and read."""
        self._layout = layout
        futures = []
        for index, actor in enumerate(self.actors):
            arguments = job_arguments | {"copy_directory": self._copy_directories[index]}
            futures.append(
                actor.start_reading.remote(create_job, arguments, layout._asdict(), index)
            )
        self._backend.get_results(futures)

    def run_segment(
        self,
        driver: Driver,
        schedule: SegmentSchedule,
        learn_flags: Sequence[bool],
        plan: RecordingPlan,
        should_stop: Callable[[], bool],
        on_step: Callable[[int], None],
    ) -> SegmentOutcome:
        """Run at least one step of `schedule`, and the rest unless `should_stop` becomes true."""
        self._call_readers("begin_segment", schedule)
        futures = []
        for rank, recordings in enumerate(plan.requests):
            request = SegmentRequest(
                first_step=driver.clock.step,
                first_age=driver.clock.age,
                layout_fields=self._layout._asdict(),
                requested_range_count=schedule["requested_range_count"],
                learn_flags=learn_flags,
                recordings=recordings,
            )
            futures.append(
                self._backend.submit_segment(rank, self._endpoints, self._key_pair, request)
            )
        progress_seconds = _PROGRESS_STEPS * driver.step_seconds
        progress_seconds = min(max(progress_seconds, _MIN_PROGRESS_SECONDS), _MAX_PROGRESS_SECONDS)
        next_progress_time = monotonic() + _MIN_PROGRESS_SECONDS
        is_stopping = False
        completion = _create_completion_event(futures)
        while not completion.wait(_STOP_POLL_SECONDS):
            self._backend.check_watched_futures()
            if not is_stopping and should_stop():
                is_stopping = True
                stop_step = max(schedule["first_step"] + 1, *self._call_readers("pause_segment"))
                self._call_readers("set_stop_step", stop_step)
            if monotonic() >= next_progress_time:
                next_progress_time = monotonic() + progress_seconds
                future = self.actors[RECORDING_READER].get_reported_step.remote()
                on_step(*self._backend.get_results([future], _CALL_TIMEOUT_SECONDS))
        shard_results = self._backend.get_results(futures)
        driver.finish_segment(shard_results)
        times_by_rank = [shard_result["times"] for shard_result in shard_results]
        return SegmentOutcome(self._call_readers("end_segment"), times_by_rank)

    def close(self) -> None:
        """Delete the copies of the input, and stop the readers."""
        self._backend.watch_futures([])
        actors, self.actors = self.actors, []
        copy_owners, self._copy_owners = self._copy_owners, []
        if not ray.is_initialized():
            return
        with suppress(RayError, OSError):  # the cluster itself may have failed
            futures = [actor.delete_copy.remote() for actor in copy_owners]
            ray.wait(futures, num_returns=len(futures), timeout=_CLEANUP_TIMEOUT_SECONDS)
            for actor in actors:
                ray.kill(actor)

    def _copy_input(
        self, files: Sequence[FileIdentity], actors_by_node: Mapping[str, Any]
    ) -> dict[str, str]:
        """Send `files` to one reader of each node, and return each node's directory."""
        logger.info("copying the input to %d nodes that do not see it", len(actors_by_node))
        self._copy_owners = list(actors_by_node.values())
        for block in iterate_blocks(files):
            block_ref = ray.put(block)
            futures = [actor.append_block.remote(block_ref) for actor in self._copy_owners]
            directories = self._backend.get_results(futures, _CALL_TIMEOUT_SECONDS)
        return dict(zip(actors_by_node, directories, strict=True))

    def _call_readers(self, method_name: str, *args: Any) -> list[Any]:
        futures = [getattr(actor, method_name).remote(*args) for actor in self.actors]
        return self._backend.get_results(futures, _CALL_TIMEOUT_SECONDS)


def _start_reader(node_id: str) -> Any:
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    options = {"num_cpus": 0, "max_concurrency": 2, "enable_task_events": False}
    return ray.remote(ReaderActor).options(scheduling_strategy=strategy, **options).remote()


def _create_completion_event(futures: Sequence[Any]) -> threading.Event:
    """Return an event that is set when all `futures` have results, or when one has failed.

    Waiting for it costs the driver far less than polling with `ray.wait`.
    """
    event = threading.Event()
    pending_indices = set(range(len(futures)))

    def record_outcome(index: int, outcome: Future[Any]) -> None:
        pending_indices.discard(index)
        if outcome.exception() or not pending_indices:
            event.set()

    for index, future in enumerate(futures):
        future.future().add_done_callback(partial(record_outcome, index))
    return event
