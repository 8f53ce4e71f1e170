"""Messages to standard error."""

import logging
import sys
from contextlib import suppress


def print_message(text: str) -> None:
    """Print a line to stderr. A log on a full disk, or a closed terminal, does not end a run."""
    with suppress(OSError):
        print(f"{text}\n", end="", file=sys.stderr)  # one write, as two threads print


class MessageHandler(logging.Handler):
    """Logs to the current `sys.stderr`, which a progress bar replaces while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print_message(self.format(record))
