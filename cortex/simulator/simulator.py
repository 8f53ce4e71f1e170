"""`Simulator`: the methods that build, step and save one network."""

import os
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import perf_counter
from typing import Any, Self

from numpy.typing import ArrayLike

from cortex.engine.batches import Batch, BatchReader, ReadBatch
from cortex.engine.driver import Clock, Driver
from cortex.engine.partition import partition_network
from cortex.engine.recording import Result, select_recordings
from cortex.engine.recording_plan import RecordingPlan
from cortex.errors import ArgumentTypeError, StorageError
from cortex.messages import encode_msgpack
from cortex.network import Network
from cortex.protocol import NonNegativeInt, PositiveInt
from cortex.protocol.machine import require_memory
from cortex.protocol.params import validate_argument
from cortex.simulator import placement
from cortex.simulator.arguments import (
    FrameConverter,
    Frames,
    Learn,
    Records,
    get_learn_flags,
    make_batch,
    normalize_records,
)
from cortex.simulator.base import synchronized
from cortex.simulator.interrupts import DeferredInterrupt
from cortex.simulator.placement import Actors
from cortex.simulator.rebalancing import PROFILING_SECONDS, Rebalancer
from cortex.simulator.state_access import StateAccess
from cortex.simulator.world import ReplayLog, World, WorldSession
from cortex.storage.checkpoint import Checkpoint
from cortex.storage.files import resolve_user_path
from cortex.storage.run_directory import METADATA_FILE
from cortex.storage.shard_io import load_checkpoint, write_checkpoint

_MAX_CACHED_PLANS = 8
_MEMORY_CHECK_THRESHOLD_BYTES = 2**28  # smaller recordings are allocated without a check


class Simulator(StateAccess):
    """Runs a network. Results are identical for any `actors`, `cluster`, `window` and `nodes`.

    Use it as a context manager, or call `close`, to stop its actors. Calls from several threads
    run one at a time.

    Parameters
    ----------
    network : Network
        The network to build. Use `Simulator.load` to continue from a checkpoint.
    actors : int, "per-module" or "auto", default 0
        The number of Ray actors. 0 runs in this process and does not import Ray. "per-module"
        starts one actor per module. "auto" times the first steps, then selects the placement that
        is projected to finish first.
    cluster : str, optional
        The address of a Ray cluster: "HOST:PORT" or "auto". By default, a private Ray instance
        starts on loopback when actors are needed.
    window : int, optional
        The number of steps per call to a shard. By default it follows the measured speed.
    nodes : int, optional
        The maximum number of the cluster's nodes to use. Default: all.
    input_seconds : float, default 0.0
        The CPU time that reading one step of input takes. "auto" leaves cores free for it.

    Attributes
    ----------
    network : Network
        The network that it runs.
    """

    def __init__(
        self,
        network: Network | Checkpoint,
        actors: Actors = 0,
        cluster: str | None = None,
        window: int | None = None,
        nodes: int | None = None,
        input_seconds: float = 0.0,
    ) -> None:
        if not isinstance(network, Network | Checkpoint):
            raise ArgumentTypeError(f"network must be a cortex.Network, got {network!r:.60}")
        checkpoint = network if isinstance(network, Checkpoint) else None
        self.network = network.network if isinstance(network, Checkpoint) else network
        self._input_seconds = input_seconds
        self._frame_converter = FrameConverter(self.network)
        self._all_learn_flags = get_learn_flags(self.network, True)
        self._requested_actors = actors = placement.check_actors(actors, cluster)
        window = validate_argument("window", window, PositiveInt | None)
        max_nodes = validate_argument("nodes", nodes, PositiveInt | None)
        actor_count = placement.resolve_actor_count(self.network, actors)
        placement.check_memory(self.network, actor_count, cluster)
        self._rebalancer = Rebalancer(can_add_actors=actors == "auto")
        self._should_profile = actors != 0
        chooses_actor_count = bool(cluster) and not actor_count
        if chooses_actor_count:
            actor_count = placement.estimate_useful_cores(self.network)
        backend = placement.create_backend(actor_count, cluster, max_nodes)
        super().__init__(backend)
        with self._close_on_error():
            if chooses_actor_count:
                owners = placement.choose_initial_placement(
                    self.network, backend.core_count, input_seconds
                )
            else:
                owners = partition_network(self.network, max(actor_count, 1))
            self.driver = Driver(self.network, backend, owners, window)
            self._recording_plans: dict[object, RecordingPlan] = {}
            replay_log = ReplayLog()
            if checkpoint is None:
                self.driver.start_from(Clock())
            else:
                load_checkpoint(checkpoint, self.driver)
                replay_log = checkpoint.read_attachment("world", ReplayLog)
            self._world_session = WorldSession(self.network.seed, replay_log)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], actors: Actors = 0, **options: Any) -> Self:
        """Continue from a checkpoint, on any placement.

        Parameters
        ----------
        folder : str or path-like
            A checkpoint, or a directory of checkpoints, of which the last is loaded.
        actors : int, "per-module" or "auto", default 0
            As for `Simulator`.
        **options
            `cluster`, `window` and `nodes`, as for `Simulator`.

        Returns
        -------
        Simulator
        """
        return cls(Checkpoint(folder), actors, **options)

    @synchronized
    def run(
        self, frames: Frames, learn: Learn = True, record: Records = None, starts: ArrayLike = ()
    ) -> Result:
        """Run one step per frame.

        Parameters
        ----------
        frames : array_like of shape (steps, *frame_shape), or a dict of them by input name
            The input. A network with several inputs requires a dict.
        learn : bool, str or iterable of str, default True
            Whether all levels learn, or the names of the levels that learn.
        record : str, Record or iterable of them, optional
            The levels to record. Default: all.
        starts : array_like of int, default ()
            The indices in `frames` at which an episode starts.

        Returns
        -------
        Result
            By level name, recordings whose ports have shape (steps, modules, ...).
        """
        batch = make_batch(self.network, frames, starts)
        records = normalize_records(record)
        plan = self._get_recording_plan(records)
        recording_bytes = int(plan.bytes_per_step * len(batch))
        if recording_bytes > _MEMORY_CHECK_THRESHOLD_BYTES:
            remedy = "record fewer levels, modules or steps"
            require_memory("the recordings", recording_bytes, remedy)
        result = plan.allocate_result(range(self.steps, self.steps + len(batch)))
        reader = BatchReader([batch])
        with DeferredInterrupt() as interrupt:

            def read_batch(max_steps: int) -> Batch | None:
                return None if interrupt.is_pending else reader.read_batch(max_steps)

            deque(self.stream(read_batch, len(batch), learn, records, result), maxlen=0)
        may_warn = any(level.model.may_warn(self.steps) for level in self.network.levels)
        if may_warn and learn and self.driver.backend.is_remote:
            self.summary()  # warnings that are issued on actors do not reach this process
        return result

    def step(self, frame: Frames, learn: Learn = True, record: Records = None) -> Result:
        """Run one step.

        Parameters
        ----------
        frame : array_like of shape frame_shape, or a dict of them by input name
            The input, without a step axis.
        learn : bool, str or iterable of str, default True
            Whether all levels learn, or the names of the levels that learn.
        record : str, Record or iterable of them, optional
            The levels to record. Default: all.

        Returns
        -------
        Result
            By level name, recordings whose ports have shape (modules, ...).
        """
        # Locking and error handling are written out, since a step may take only microseconds.
        with self._lock:
            frames = self._frame_converter.convert_frame(frame)
            if learn is True:
                learn_flags = self._all_learn_flags
            else:
                learn_flags = get_learn_flags(self.network, learn)
            plan = self._recording_plans.get(None) if record is None else None
            plan = plan or self._get_recording_plan(record)
            self._check_open()
            with DeferredInterrupt():
                try:
                    return self.driver.run_step(frames, learn_flags, plan)
                except BaseException as error:
                    self._close_after_error(error)
                    raise

    def stream(
        self,
        read_batch: ReadBatch,
        steps: int,
        learn: Learn = True,
        record: Records = None,
        output: Result | None = None,
        history: bool = False,
    ) -> Iterator[Result]:
        """Run input of any length in constant memory. The iterator must be exhausted.

        Parameters
        ----------
        read_batch : callable
            Takes a maximum step count. Returns a `Batch` of at most that length, or None to stop.
        steps : int
            The expected number of steps, used to decide whether rebalancing saves time.
        learn : bool, str or iterable of str, default True
            Whether all levels learn, or the names of the levels that learn.
        record : str, Record or iterable of them, optional
            The levels to record. Default: all.
        output : Result, optional
            A preallocated result for all steps. By default each window gets a new one.
        history : bool, default False
            Whether to fill `Result.history` at logarithmically spaced steps.

        Yields
        ------
        Result
            The recordings of each window, or `output`.
        """
        learn_flags = get_learn_flags(self.network, learn)
        self._get_recording_plan(record)  # an invalid `record` must not close the simulator

        def stream_windows(read: ReadBatch) -> Iterator[Result]:
            plan = self._get_recording_plan(record)  # rebalancing replaces the plan
            return self.driver.stream_windows(read, learn_flags, plan, output, history)

        with self._lock, self._close_on_error():
            stop_step = self.steps + steps
            if self._should_profile and steps > 1:
                deadline = perf_counter() + PROFILING_SECONDS

                def read_until_deadline(max_steps: int) -> Batch | None:
                    return read_batch(max_steps) if perf_counter() < deadline else None

                yield from stream_windows(read_until_deadline)
                if perf_counter() >= deadline:
                    self.rebalance(stop_step - self.steps)
            yield from stream_windows(read_batch)

    def play(
        self, world: World, steps: int, learn: Learn = True, record: Records = None
    ) -> Iterator[Result]:
        """Run in a closed loop with a world.

        When the world ends an episode, `age` becomes 0 and the next step starts a new episode.

        Parameters
        ----------
        world : World
            Produces each frame from the actions of the previous step.
        steps : int
            The number of steps.
        learn : bool, str or iterable of str, default True
            Whether all levels learn, or the names of the levels that learn.
        record : str, Record or iterable of them, optional
            The levels to record, in addition to `world.acts_on`. Default: all.

        Yields
        ------
        Result
            The recordings of each step, as `step` returns them.
        """
        records = normalize_records(record)
        if records is not None:
            recorded_levels = {item if isinstance(item, str) else item.level for item in records}
            records += tuple(name for name in world.acts_on if name not in recorded_levels)
        for _ in range(validate_argument("steps", steps, NonNegativeInt)):
            with self._lock:
                if self.age and not self._world_session.log.actions:  # an open-loop episode is open
                    self.reset()
                result = self.step(self._world_session.get_next_frame(world), learn, records)
                if not self._world_session.apply_actions(world, result):
                    self.reset()
            yield result

    @synchronized
    def reset(self) -> None:
        """End the episode. Activity is cleared at the next step, and learned state is kept."""
        self.driver.clock.age = 0
        self._world_session.end_episode()

    @synchronized
    def save(self, folder: str | os.PathLike[str], attach: Mapping[str, bytes] = {}) -> Path:
        """Add a checkpoint to a directory. Existing checkpoints are kept.

        Parameters
        ----------
        folder : str or path-like
            The directory, which is created if necessary. It must not be a run directory.
        attach : mapping of str to bytes, default {}
            Additional msgpack documents to store in the checkpoint, by name.

        Returns
        -------
        Path
            The path of the new checkpoint.
        """
        directory = resolve_user_path(folder)
        if "run" not in attach and (directory / METADATA_FILE).exists():
            raise StorageError(f"{directory} is a run directory: only its own run may save to it")
        self._check_open()
        attachments = {"world": encode_msgpack(self._world_session.log), **attach}
        return write_checkpoint(directory, self.driver, attachments)

    @synchronized
    def rebalance(self, remaining_steps: int) -> None:
        """Change the placement, if the work measured so far shows that this would save time.

        `run` and `stream` call it once, after half a second. With `actors=0` it does nothing.

        Parameters
        ----------
        remaining_steps : int
            The number of steps over which a change must repay its cost.
        """
        self._should_profile = False
        if self._requested_actors == 0:
            return
        with self._close_on_error():
            self._rebalancer.rebalance(
                self.driver, remaining_steps, self._input_seconds, self._set_driver
            )
            self._recording_plans.clear()

    @synchronized
    def _get_recording_plan(self, record: Records) -> RecordingPlan:
        records = normalize_records(record)
        if records not in self._recording_plans:
            selections = select_recordings(self.network, records)
            self._check_open()
            if len(self._recording_plans) == _MAX_CACHED_PLANS:
                self._recording_plans.clear()
            self._recording_plans[records] = RecordingPlan(selections, self.driver.assignments)
        return self._recording_plans[records]
