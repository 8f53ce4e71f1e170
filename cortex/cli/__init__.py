"""The command line. Each module in `COMMANDS` has `add_arguments` and `run_command`.

Command modules import the rest of cortex inside `run_command`, so that --help is fast.
"""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, TextIO

from cortex.cli import anomaly, bench, plan, query, report, resume, run, slurm, status, sweep
from cortex.cli._messages import MessageHandler, print_message
from cortex.errors import CortexError, ModuleError
from cortex.experiment.signals import StopSignal, handle_stop_signals, raise_stop_signal

COMMANDS = {
    "run": run,
    "resume": resume,
    "status": status,
    "query": query,
    "report": report,
    "sweep": sweep,
    "plan": plan,
    "bench": bench,
    "slurm": slurm,
    "anomaly": anomaly,
}
_EXIT_FAILURE = 1
_EXIT_INVALID_INPUT = 2
_EXIT_BROKEN_PIPE = 128 + signal.SIGPIPE


class _Parser(argparse.ArgumentParser):
    def print_help(self, file: Any = None) -> None:
        print(self.format_help(), end="", file=file)  # argparse would ignore a write error


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a cortex command in this process.

    Parameters
    ----------
    arguments : sequence of str, optional
        The command and its options. Defaults to `sys.argv[1:]`.

    Returns
    -------
    int
        The exit code: 0 on success, 1 on failure, 2 for invalid input, 75 at the time limit, and
        128 + n after signal n.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # non-ASCII names must print in any terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    args = argparse.Namespace(verbose=False)
    try:
        with handle_stop_signals(raise_stop_signal):
            return _run_command(arguments, args)
    except StopSignal as stop:
        return int(stop.args[0])
    except CortexError as error:
        if args.verbose:
            raise
        hint = " (--verbose shows the traceback)" if isinstance(error, ModuleError) else ""
        print_message(f"cortex: {error}{hint}")
        return _EXIT_INVALID_INPUT if isinstance(error, ValueError) else _EXIT_FAILURE
    except BrokenPipeError:
        return _EXIT_BROKEN_PIPE
    except OSError as error:
        if args.verbose:
            raise
        print_message(f"cortex: input or output failed: {error}")
        return _EXIT_FAILURE
    finally:
        _flush_or_discard(sys.stdout)
        _flush_or_discard(sys.stderr)


def _run_command(arguments: Sequence[str] | None, args: argparse.Namespace) -> int:
    try:
        _build_parser().parse_args(arguments, args)
        logging.basicConfig(format="%(message)s", handlers=[MessageHandler()])
        logging.getLogger("cortex").setLevel(logging.DEBUG if args.verbose else logging.INFO)
        return int(args.run_command(args))
    finally:
        print(end="", flush=True)  # a failure to write buffered output must be reported too


def _flush_or_discard(stream: TextIO | None) -> None:
    """Redirect an unwritable stream, or the interpreter's final flush would raise again."""
    if stream is None:  # it was closed when the process started
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser("cortex", description="Simulate cortical hierarchies.", suggest_on_error=True)
    parser.set_defaults(parse_arguments=parser.parse_args)  # `slurm` parses a nested command
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        description = command.__doc__ or ""
        first_line = description.partition("\n")[0]
        subparser = subparsers.add_parser(name, help=first_line, description=description)
        subparser.add_argument(
            "-v", "--verbose", action="store_true", help="log debug messages and show tracebacks"
        )
        subparser.set_defaults(run_command=command.run_command)
        command.add_arguments(subparser)
    return parser
