"""Show a run's state, step, rate, time left and last checkpoint, also while it runs."""

import argparse
import json
import shlex
import time
from pathlib import Path
from typing import Any

from cortex.cli import _options
from cortex.cli._progress import format_duration
from cortex.formatting import format_cell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run_directory(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")


def run_command(args: argparse.Namespace) -> int:
    status = _read_run_status(_find_active_phase(args.directory))
    if args.json:
        print(json.dumps(status, indent=2))
    else:
        _print_status(status, args.directory)
    return 0


def _find_active_phase(directory: Path) -> Path:
    """Return the directory of a later phase that has started and not finished, or `directory`."""
    from cortex.storage.status_file import read_status
    from cortex.storage.stored_phases import list_stored_phases

    phase_directories = [phase.directory for phase in list_stored_phases(directory)]
    return next(filter(read_status, [directory, *phase_directories]), directory)


def _read_run_status(directory: Path) -> dict[str, Any]:
    """Return what --json prints. It takes no lock, so it never disturbs the run."""
    from cortex.storage import checkpoint, run_directory
    from cortex.storage.status_file import read_status

    run_directory.read_metadata(directory)  # raises unless it is a run directory
    stored = read_status(directory)
    summary = run_directory.read_summary(directory)
    paths = checkpoint.list_checkpoints(directory)
    checkpoint_step = checkpoint.get_checkpoint_step(paths[-1]) if paths else None
    status: dict[str, Any] = {
        "state": "stopped",
        "phase": None,
        "step": checkpoint_step or 0,  # where a resume would start
        "steps": None,
        "steps_per_second": None,
        "seconds_left": None,
        "checkpoint_step": checkpoint_step,
        "checkpoint_time": paths[-1].stat().st_mtime if paths else None,
        "error": None,
    }
    if stored is not None:
        status |= {
            "state": stored.state,
            "steps": stored.step_count,
            "steps_per_second": stored.steps_per_second,
            "error": stored.error,
        }
        if stored.state == "running" and stored.is_writer_alive():
            status |= {
                "phase": stored.phase,
                "step": max(stored.step, status["step"]),
                "seconds_left": stored.seconds_left,
            }
        elif stored.state == "running":
            status["state"] = "interrupted"
    elif summary and summary["steps"] == checkpoint_step:
        status |= {
            "state": "finished",
            "steps": summary["steps"],
            "steps_per_second": summary["steps"] / summary["step_seconds"],
            "seconds_left": 0,
        }
    return status


def _print_status(status: dict[str, Any], directory: Path) -> None:
    state, step = status["state"], f"{status['step']:,}"
    if detail := status["phase"] or status["error"]:
        state += f" ({format_cell(detail)})"
    if status["steps"]:
        step += f" of {status['steps']:,} ({status['step'] / status['steps']:.0%})"
    rate = time_left = "unknown"
    if status["steps_per_second"]:
        rate = f"{format_cell(status['steps_per_second'])} steps/s"
    if status["seconds_left"] is not None:
        time_left = format_duration(status["seconds_left"])
    last_checkpoint = "none"
    if status["checkpoint_step"] is not None:
        age = format_duration(max(0, time.time() - status["checkpoint_time"]))
        last_checkpoint = f"step {status['checkpoint_step']:,}, {age} ago"
    print(f"State:           {state}")
    print(f"Step:            {step}")
    print(f"Rate:            {rate}")
    print(f"Time left:       {time_left}")
    print(f"Last checkpoint: {last_checkpoint}")
    if status["state"] not in ("running", "finished"):
        print(f"Continue with:   cortex resume {shlex.quote(str(directory))}")
