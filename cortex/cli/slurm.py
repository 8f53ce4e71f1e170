"""Inside a SLURM job, execute a command on the job's nodes, and requeue until it is finished.

clusters/slurm.sbatch calls it. The command is run, resume, bench or sweep, with its options.
`EXPERIMENT.toml RUN_DIR` is short for `run EXPERIMENT.toml --out RUN_DIR`.
"""

import argparse
import logging
import os
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

from cortex.cli import _options, resume
from cortex.cli._messages import print_message
from cortex.errors import ConfigError
from cortex.experiment.signals import (
    EXIT_TIME_LIMIT,
    StopSignal,
    handle_stop_signals,
    raise_stop_signal,
)
from cortex.runtime import slurm_job
from cortex.runtime.addresses import SLURM_ADDRESS

_COMMAND_NAMES = ("run", "resume", "bench", "sweep")
_MIN_JOB_SECONDS = 30
# The command stops this long before the time limit, or a quarter of the time left if that is less.
_MAX_MARGIN_SECONDS = 120


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="COMMAND ...")


def run_command(args: argparse.Namespace) -> int:
    from cortex.runtime.slurm_cluster import stop_nodes

    name, *options = _expand_short_form(args.arguments)
    command = args.parse_arguments([name, *options])
    args.verbose |= command.verbose
    if args.verbose:
        logging.getLogger("cortex").setLevel(logging.DEBUG)
    if command.cluster:
        raise ConfigError("--cluster cannot be used here: the job's nodes are the cluster")
    command.cluster = SLURM_ADDRESS
    if name != "resume":
        command.out = command.out or Path("runs", f"slurm-{slurm_job.get_job_id()}")
        command.directory = command.out
    if name in ("run", "resume") and command.actors is None:
        command.actors = "auto"
    if name == "run" and (command.directory / "run.json").exists():
        if not os.environ.get("SLURM_RESTART_COUNT"):
            _check_same_experiment(command)
        command.run_command = resume.run_command
    initial_results = _list_saved_results(command.directory)
    try:
        exit_code = _run_within(command, _get_usable_seconds())
    finally:
        stop_nodes()
    if exit_code == EXIT_TIME_LIMIT:
        if _list_saved_results(command.directory) == initial_results:
            raise ConfigError("the job saved nothing within its time limit; raise --time")
        print_message(f"Out of time; requeueing job {slurm_job.get_job_id()}")
        slurm_job.requeue_job()
    return exit_code


def _expand_short_form(arguments: list[str]) -> list[str]:
    if arguments and arguments[0] in _COMMAND_NAMES:
        return arguments
    if len(arguments) < 2 or arguments[1].startswith("-"):
        raise ConfigError(
            f"expected EXPERIMENT.toml RUN_DIR, or one of the commands {', '.join(_COMMAND_NAMES)}"
        )
    experiment, run_directory, *options = arguments
    return ["run", experiment, "--out", run_directory, *options]


def _check_same_experiment(command: argparse.Namespace) -> None:
    """Raise `ConfigError` if a new job would continue a run of another experiment."""
    from cortex.experiment.config import Experiment
    from cortex.experiment.initial_state import resolve_origin
    from cortex.storage.run_directory import EXPERIMENT_FILE

    experiment = _options.read_experiment(command)
    data = experiment.data.open(experiment.network).resolved_source or experiment.data
    experiment = replace(experiment, data=data, origin=command.origin or experiment.origin)
    requested = resolve_origin(experiment).to_table()
    stored = Experiment.from_file(command.directory / EXPERIMENT_FILE, command.input).to_table()
    ignored_keys = {"actors", "steps", "checkpoint_every", "record"}  # resolved or changeable
    if keys := [
        key for key in requested.keys() - ignored_keys if requested[key] != stored.get(key)
    ]:
        raise ConfigError(
            f"{command.directory} holds a run whose `{min(keys)}` differs from that of "
            f"{command.experiment}; choose another directory, or submit: resume {command.directory}"
        )


def _get_usable_seconds() -> float | None:
    """Return the seconds that the command may take, or None if the job has no time limit."""
    seconds_left = slurm_job.get_seconds_left()
    if seconds_left is None:
        return None
    if seconds_left < _MIN_JOB_SECONDS:
        raise ConfigError(
            f"the job has {seconds_left} s left, and needs {_MIN_JOB_SECONDS} s; raise --time"
        )
    return seconds_left - min(_MAX_MARGIN_SECONDS, seconds_left / 4)


def _run_within(command: argparse.Namespace, seconds: float | None) -> int:
    """Execute `command` for at most `seconds`, and return its exit code."""
    import psutil

    timer = threading.Timer(seconds or 0, os.kill, (os.getpid(), signal.SIGUSR1))
    if seconds is not None:
        if "max_time" in command:  # a run plans for the time that its last checkpoint takes
            max_time = seconds + time.time() - psutil.Process().create_time()
            command.max_time = min(max_time, command.max_time or max_time)
        else:
            timer.start()
    try:
        with handle_stop_signals(raise_stop_signal):
            return int(command.run_command(command))
    except StopSignal as stop:
        return int(stop.args[0])
    finally:
        timer.cancel()


def _list_saved_results(directory: Path) -> set[tuple[Path, int]]:
    """Return the path and size of each file or directory that a later job would build on."""
    patterns = (
        "checkpoints/[!.]*",
        "*/checkpoints/[!.]*",
        "**/phases/*/checkpoints/[!.]*",
        "bench.csv",
    )
    return {(path, path.stat().st_size) for pattern in patterns for path in directory.glob(pattern)}
