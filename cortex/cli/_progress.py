"""Progress output from a timer thread, so that no phase of a command is silent."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import NamedTuple

from cortex.cli._messages import print_message
from cortex.formatting import format_cell

LOG_INTERVAL_SECONDS = 8.0
_TERMINAL_REFRESHES_PER_SECOND = 1


class Progress(NamedTuple):
    phase: str
    completed: int = 0
    total: int | None = None
    rate: float | None = None  # units per second
    unit: str = "step"

    @property
    def seconds_left(self) -> float | None:
        if self.total is None or not self.rate:
            return None
        return max(0, self.total - self.completed) / self.rate

    def format_line(self) -> str:
        if not self.total:
            return self.phase
        fraction = self.completed / self.total
        line = f"{self.phase}: {self.unit} {self.completed:,} of {self.total:,} ({fraction:.0%})"
        if self.seconds_left is not None:
            line += f", {format_cell(self.rate)} {self.unit}s/s"
            line += f", {format_duration(self.seconds_left)} left"
        return line


class ItemCounter:
    """The progress of a command that completes whole items, such as runs."""

    def __init__(self, phase: str, unit: str) -> None:
        self.progress = Progress(phase, unit=unit)
        self._start: tuple[float, int] | None = None  # the time and count of the first update

    def update(self, completed: int, total: int, phase: str) -> None:
        self._start = self._start or (time.monotonic(), completed)
        start_time, start_count = self._start
        rate = None
        if completed > start_count:
            rate = (completed - start_count) / (time.monotonic() - start_time)
        self.progress = Progress(phase, completed, total, rate, self.progress.unit)


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, timedelta.max.total_seconds() / 2))))


@contextmanager
def call_periodically(function: Callable[[], None]) -> Iterator[None]:
    """Call `function` on another thread every `LOG_INTERVAL_SECONDS` while the block runs."""
    is_done = threading.Event()

    def call_until_done() -> None:
        while not is_done.wait(LOG_INTERVAL_SECONDS):
            function()

    thread = threading.Thread(target=call_until_done, daemon=True)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


@contextmanager
def show_progress(get_progress: Callable[[], Progress]) -> Iterator[None]:
    """Show a progress bar if stderr is a terminal, and print timestamped lines otherwise."""

    def log_progress() -> None:
        print_message(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {get_progress().format_line()}")

    with ExitStack() as stack:
        if sys.stderr and sys.stderr.isatty():
            stack.enter_context(_show_progress_bar(get_progress))
        else:
            stack.enter_context(call_periodically(log_progress))
        yield


@contextmanager
def _show_progress_bar(get_progress: Callable[[], Progress]) -> Iterator[None]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def render_table() -> Table:
        progress = get_progress()
        row = Table.grid(padding=(0, 1))
        bar = ProgressBar(progress.total, progress.completed, width=16)
        row.add_row(bar, Text(progress.format_line(), no_wrap=True))
        return row

    with Live(
        console=Console(stderr=True),
        get_renderable=render_table,
        refresh_per_second=_TERMINAL_REFRESHES_PER_SECOND,
        transient=True,
        redirect_stdout=False,
    ):
        yield
