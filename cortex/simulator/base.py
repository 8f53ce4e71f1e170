"""The lifetime of a `Simulator`, and what it reports about itself."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Concatenate, Self

from cortex.engine.backend import Backend
from cortex.engine.driver import Driver
from cortex.errors import ClosedError
from cortex.network import Network


def synchronized[S: SimulatorBase, **P, R](
    method: Callable[Concatenate[S, P], R],
) -> Callable[Concatenate[S, P], R]:
    """Make `method` hold the simulator's lock."""

    @wraps(method)
    def call_with_lock(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with self._lock:
            return method(self, *args, **kwargs)

    return call_with_lock


class SimulatorBase:
    """Owns `backend`, which is closed on `close`, after a failed step, or on garbage collection."""

    network: Network
    driver: Driver

    def __init__(self, backend: Backend) -> None:
        self._lock = threading.RLock()
        self._close_reason: str | None = None
        self._close_backend = weakref.finalize(self, backend.close)

    @synchronized
    def summary(self) -> dict[str, dict[str, float]]:
        """Return each level's statistics over all steps so far.

        Returns
        -------
        dict of str to dict of str to float
            By level name, the statistics that the level's model defines.
        """
        self._check_open()
        return self.driver.summarize_levels()

    @synchronized
    def costs(self) -> list[dict[str, float]]:
        """Return each shard's time and traffic.

        Returns
        -------
        list of dict of str to float
            By shard: "compute_seconds", "exchange_seconds", "wait_seconds", and the "messages"
            and "bytes" sent.
        """
        self._check_open()
        return self.driver.broadcast_call("get_costs")

    @property
    def steps(self) -> int:
        """The number of steps since the network was built."""
        return self.driver.clock.step

    @property
    def age(self) -> int:
        """The number of steps since the episode started."""
        return self.driver.clock.age

    @property
    def digest(self) -> str:
        """A hash of every module's output at every step so far, as 16 hexadecimal digits."""
        return f"{self.driver.clock.digest:016x}"

    @property
    def actors(self) -> list[tuple[str, int]]:
        """The node name and process id of each actor. Empty when running in process."""
        backend = self.driver.backend
        return list(zip(backend.node_names, backend.process_ids, strict=True))

    @property
    def cores(self) -> int:
        """The core count of this machine, or of the cluster's cores that it can use."""
        return self.driver.backend.core_count

    @synchronized
    def close(self) -> None:
        """Discard the state and stop the actors, and Ray too if it was started for them."""
        self._close_reason = self._close_reason or "it was closed"
        self._close_backend()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        location = f"on {len(self.actors)} actors" if self.actors else "in process"
        return f"<Simulator of {self.network.modules:,} modules {location}, at step {self.steps:,}>"

    def _check_open(self) -> None:
        if self._close_reason:
            raise ClosedError(f"this simulator cannot be used: {self._close_reason}")

    @contextmanager
    def _close_on_error(self) -> Iterator[None]:
        """Close the simulator on any exception, since modules may then be at different steps."""
        self._check_open()
        try:
            yield
        except BaseException as error:
            self._close_after_error(error)
            raise

    def _close_after_error(self, error: BaseException) -> None:
        self._close_reason = f"a step failed with {error!r:.200}; load its last checkpoint"
        self.close()

    def _set_driver(self, driver: Driver) -> None:
        self._close_backend()
        self._close_backend = weakref.finalize(self, driver.backend.close)
        self.driver = driver
