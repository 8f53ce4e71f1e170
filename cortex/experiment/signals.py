"""The signals that stop a command, and their exit codes."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

EXIT_TIME_LIMIT = 75  # EX_TEMPFAIL in sysexits.h: the caller should retry
_EXIT_SIGNAL_BASE = 128
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)


class StopSignal(KeyboardInterrupt):
    """Ends a command at once, running its cleanup. The argument is the exit code.

    Ray's blocking calls turn any other exception from a signal handler into a `SystemError`.
    """


def get_exit_code(number: int) -> int:
    """Return the exit code after signal `number`. SIGUSR1 announces a job's time limit."""
    return EXIT_TIME_LIMIT if number == signal.SIGUSR1 else _EXIT_SIGNAL_BASE + number


def raise_stop_signal(number: int, frame: FrameType | None = None) -> None:
    raise StopSignal(get_exit_code(number))


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    """Install `handler` for the block, if this is the main thread."""
    last_number: int = signal.SIGINT

    def record_and_handle(number: int, frame: FrameType | None) -> None:
        nonlocal last_number
        last_number = number
        handler(number, frame)

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():
        for number in _STOP_SIGNALS:
            is_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
            if not is_nohup:
                previous_handlers[number] = signal.signal(number, record_and_handle)
    try:
        yield
    except StopSignal:
        raise
    except KeyboardInterrupt:  # Ray replaces the exception with a plain one
        raise StopSignal(get_exit_code(last_number)) from None
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)
