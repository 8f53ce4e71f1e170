"""Changing the placement of a running network, when the measured gain exceeds the cost."""

import logging
from collections.abc import Callable
from time import perf_counter

from cortex.engine.backend import RemoteBackend
from cortex.engine.driver import Driver
from cortex.engine.footprint import count_actor_cores, estimate_model_bytes, estimate_shard_bytes
from cortex.engine.partition import Owners, count_shards
from cortex.errors import ActorLostError, ClusterError, InsufficientMemoryError
from cortex.protocol.machine import require_memory
from cortex.simulator import placement

logger = logging.getLogger("cortex")

PROFILING_SECONDS = 0.5  # of stepping, after which the placement is first evaluated

_RAY_STARTUP_SECONDS = 4.0  # to start Ray and its first actors
_STARTUP_SECONDS_PER_CORE = 0.1
_DEFAULT_BYTES_PER_SECOND = 3e8  # at which a shard's state moves, until a move has been timed
_MAX_TIME_RATIO = 0.95  # rebalance only if projected time / current time is below this


class Rebalancer:
    """Evaluates the placement of a driver, and changes it. The actor count never decreases."""

    def __init__(self, can_add_actors: bool) -> None:
        self._can_add_actors = can_add_actors
        self._last_move_seconds: float | None = None  # between actors, without their start-up
        self._rejected_speedup = 0.0  # the bound at which the last search found no gain

    def rebalance(
        self,
        driver: Driver,
        remaining_steps: int,
        input_seconds: float,
        set_driver: Callable[[Driver], None],
    ) -> None:
        """Move to a placement that would finish `remaining_steps` sooner, if there is one.

        `set_driver` receives the new driver if the network moves from this process to actors.
        """
        start_time = perf_counter()
        owners = self._find_faster_placement(driver, remaining_steps, input_seconds)
        if owners is not None:
            try:
                module_count = self._move_modules(driver, owners, set_driver)
            except _PlacementUnavailableError as error:
                logger.warning("the placement stays as it is: %s", error)
            else:
                self._rejected_speedup = 0.0
                seconds = perf_counter() - start_time
                logger.info("rebalanced in %.1f s: %s modules moved", seconds, f"{module_count:,}")

    def _find_faster_placement(
        self, driver: Driver, remaining_steps: int, input_seconds: float
    ) -> Owners | None:
        network, backend, shard_count = driver.network, driver.backend, len(driver.assignments)
        if self._can_add_actors and isinstance(backend, RemoteBackend):
            backend.update_core_count()
        core_count = backend.core_count
        # With more actors than cores, the operating system balances the load.
        if backend.is_remote and (shard_count > core_count or shard_count == network.modules):
            return None
        loads = driver.measure_loads()
        compute_seconds = float(loads.sum())
        if not compute_seconds:
            return None
        max_count = shard_count
        if self._can_add_actors:
            actor_core_count = count_actor_cores(core_count, input_seconds, compute_seconds)
            max_count = max(shard_count, min(actor_core_count, network.modules))

        # The search below costs the driver time in proportion to the model, so it is made only
        # if a perfect balance without any communication would repay the move.
        current_bound = float(loads.max(axis=1).sum())
        ideal_seconds = compute_seconds / max_count
        move_seconds = self._estimate_move_seconds(driver, adds_actors=max_count > shard_count)
        speedup_bound = current_bound / ideal_seconds
        if not _is_worth_moving(current_bound, ideal_seconds, move_seconds, remaining_steps):
            return None
        if _MAX_TIME_RATIO * speedup_bound < self._rejected_speedup:
            return None

        work = driver.collect_work()
        current_seconds = compute_seconds
        if backend.is_remote:
            current_seconds = placement.project_seconds(network, driver.owners, work, core_count)
        fastest = placement.find_fastest_placement(
            network, work, shard_count, max_count, core_count
        )
        actor_count = count_shards(fastest.owners)
        move_seconds = self._estimate_move_seconds(driver, adds_actors=actor_count > shard_count)
        if not _is_worth_moving(
            current_seconds, fastest.step_seconds, move_seconds, remaining_steps
        ):
            self._rejected_speedup = speedup_bound
            return None
        logger.info(
            "rebalancing at step %s onto %d actors: a step should take %.3g ms instead of %.3g, "
            "and the move %.1f s",
            f"{driver.clock.step:,}",
            actor_count,
            1000 * fastest.step_seconds,
            1000 * current_seconds,
            move_seconds,
        )
        return fastest.owners

    def _estimate_move_seconds(self, driver: Driver, adds_actors: bool) -> float:
        backend = driver.backend
        shard_bytes = estimate_model_bytes(driver.network) / len(driver.assignments)
        seconds = self._last_move_seconds
        if seconds is None:
            seconds = driver.setup_seconds + shard_bytes / _DEFAULT_BYTES_PER_SECOND
        if not isinstance(backend, RemoteBackend):
            return seconds + _RAY_STARTUP_SECONDS + _STARTUP_SECONDS_PER_CORE * backend.core_count
        return seconds + backend.actor_startup_seconds if adds_actors else seconds

    def _move_modules(
        self, driver: Driver, owners: Owners, set_driver: Callable[[Driver], None]
    ) -> int:
        """Return the number of modules that moved."""
        network, backend = driver.network, driver.backend
        try:
            if isinstance(backend, RemoteBackend):
                backend.reserve_actors(estimate_shard_bytes(network, owners))
            else:
                remedy = "pass a number as --actors"
                require_memory("a copy of the network", estimate_model_bytes(network), remedy)
        except ActorLostError:
            raise
        except (ClusterError, InsufficientMemoryError) as error:
            raise _PlacementUnavailableError(str(error)) from None
        if not isinstance(backend, RemoteBackend):
            set_driver(_copy_to_actors(driver, owners))
            return network.modules
        start_time = perf_counter()
        module_count = driver.move_modules(owners)
        self._last_move_seconds = perf_counter() - start_time
        return module_count


class _PlacementUnavailableError(Exception):
    """The resources for a new placement are missing. The current one is unchanged."""


def _is_worth_moving(
    current_seconds: float, new_seconds: float, move_seconds: float, step_count: int
) -> bool:
    return new_seconds * step_count + move_seconds < _MAX_TIME_RATIO * current_seconds * step_count


def _copy_to_actors(local_driver: Driver, owners: Owners) -> Driver:
    """Return a driver of actors on a private Ray instance, with the state of `local_driver`."""
    network = local_driver.network
    backend = placement.create_backend(count_shards(owners), cluster=None)
    try:
        driver = Driver(network, backend, owners, local_driver.fixed_window)
        driver.write_chunks(local_driver.read_chunks(network.index))
        driver.start_from(local_driver.clock)
    except BaseException:
        backend.close()
        raise
    return driver
