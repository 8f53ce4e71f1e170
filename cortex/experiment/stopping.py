"""Early termination of a run, by signal or by time limit."""

import signal
from collections.abc import Callable
from contextlib import AbstractContextManager
from math import inf
from time import time
from types import FrameType

import psutil

from cortex.experiment.signals import (
    EXIT_TIME_LIMIT,
    get_exit_code,
    handle_stop_signals,
    raise_stop_signal,
)


class StopCondition:
    """Tracks whether a run must stop. `max_seconds` counts from the start of the process.

    `exit_code` is None until a signal arrives or the time limit is reached.
    """

    def __init__(self, max_seconds: float | None = None) -> None:
        self.exit_code: int | None = None
        self._deadline = inf
        if max_seconds is not None:
            self._deadline = psutil.Process().create_time() + max_seconds

    def should_stop(self, shutdown_seconds: float) -> bool:
        """Return whether to stop now, given that stopping takes `shutdown_seconds`."""
        if self.exit_code is None and time() + shutdown_seconds >= self._deadline:
            self.exit_code = EXIT_TIME_LIMIT
        return self.exit_code is not None

    def handle_signals(
        self, is_starting: Callable[[], bool] = lambda: False
    ) -> AbstractContextManager[None]:
        """Turn signals into stop requests.

        `StopSignal` is raised instead on a second SIGINT, and while `is_starting()` is true,
        when there is nothing to save.
        """

        def request_stop(number: int, frame: FrameType | None) -> None:
            is_repeated = self.exit_code == get_exit_code(number)
            self.exit_code = get_exit_code(number)
            if is_repeated:  # a signal may arrive twice, from a scheduler and from a wrapper
                if number == signal.SIGINT:
                    raise_stop_signal(number)
            elif is_starting():
                raise_stop_signal(number)

        return handle_stop_signals(request_stop)
