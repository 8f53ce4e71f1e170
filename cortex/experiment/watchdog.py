"""Ends a run that must stop, but cannot because a plain module does not return."""

import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType

from cortex.engine.shard_records import RunningModule
from cortex.errors import ModuleError

logger = logging.getLogger("cortex")

_MODULE_TIMEOUT_SECONDS = 10.0  # for one module's step, counted from the request to stop
_ABORT_TIMEOUT_SECONDS = 10.0
_POLL_INTERVAL_SECONDS = 2.0
_ABORT_SIGNAL = signal.SIGUSR2


class _Abort(KeyboardInterrupt):
    """Raised in the main thread. A module's `except Exception` does not catch it.

    Ray's blocking calls let only a `KeyboardInterrupt` through, and replace it with their own.
    """


@contextmanager
def abort_stuck_modules(
    should_stop: Callable[[], bool], find_running_modules: Callable[[], list[RunningModule]]
) -> Iterator[None]:
    """Raise `ModuleError` from the block if a module keeps it from stopping.

    Outside the main thread, which alone receives signals, this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    watchdog = _Watchdog(should_stop, find_running_modules)
    previous_handler = signal.signal(_ABORT_SIGNAL, watchdog.handle_signal)
    try:
        watchdog.start()
        yield
    except KeyboardInterrupt:
        if watchdog.message:
            raise ModuleError(watchdog.message) from None
        raise
    finally:
        watchdog.has_block_ended.set()
        watchdog.join()
        signal.signal(_ABORT_SIGNAL, previous_handler)


class _Watchdog(threading.Thread):
    def __init__(
        self,
        should_stop: Callable[[], bool],
        find_running_modules: Callable[[], list[RunningModule]],
    ) -> None:
        super().__init__(daemon=True)
        self.has_block_ended = threading.Event()
        self.message = ""
        self._should_stop = should_stop
        self._find_running_modules = find_running_modules

    def handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if self.message and not self.has_block_ended.is_set():
            raise _Abort

    def run(self) -> None:
        location = self._wait_for_stuck_module()
        if location is None:
            return
        self.message = (
            f"{location} did not return within {_MODULE_TIMEOUT_SECONDS:g} s of the request to "
            "stop; the run was aborted, and its last checkpoint is unchanged"
        )
        signal.pthread_kill(threading.main_thread().ident or 0, _ABORT_SIGNAL)
        if not self.has_block_ended.wait(_ABORT_TIMEOUT_SECONDS):
            logger.error("%s", self.message)  # the module is in native code, or caught the abort
            os._exit(1)

    def _wait_for_stuck_module(self) -> str | None:
        """Return the location of a stuck module, or None if the block ends first."""
        start_times: dict[str, float] = {}  # by location
        while not self.has_block_ended.wait(_POLL_INTERVAL_SECONDS):
            if not self._should_stop():
                continue
            locations = [
                f"module {module['level']}[{module['module']}] at step {module['step']}"
                for module in self._find_running_modules()
            ]
            now = monotonic()
            start_times = {location: start_times.get(location, now) for location in locations}
            for location, start_time in start_times.items():
                if now - start_time >= _MODULE_TIMEOUT_SECONDS:
                    return location
        return None
