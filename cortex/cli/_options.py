"""Command-line options that several commands share, and parsers for their values."""

import argparse
import re
import runpy
import sys
import time
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from cortex.cli._actions import ClusterAction, InputFileAction, InputPathAction, PathAction

if TYPE_CHECKING:
    from cortex.experiment.config import Experiment
    from cortex.experiment.overrides import Override

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_actors(text: str) -> int | str:
    return int(text) if text.isdecimal() else text.lower()


def parse_counts(text: str) -> list[int]:
    if not re.fullmatch(r"\d+(, ?\d+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of counts such as 1,2,4")
    return [int(item) for item in text.split(",")]


def parse_duration(text: str) -> float:
    """Convert 90, 90s, 15m, 2h, 1d or 1:30:00 to seconds."""
    if match := re.fullmatch(r"(\d+):(\d\d):(\d\d)", text):
        hours, minutes, seconds = map(int, match.groups())
        return 3600 * hours + 60 * minutes + seconds
    if match := re.fullmatch(r"(\d+\.?\d*) ?([smhd]?)", text.lower()):
        amount, unit = match.groups()
        return float(amount) * _SECONDS_PER_UNIT[unit]
    raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90, 15m, 2h or 1:30:00")


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer above 0")
    return int(text)


def parse_positive_float(text: str) -> float:
    error = argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and below 1e12")
    try:
        value = float(text)
    except ValueError:
        raise error from None
    if not 0 < value < 1e12:
        raise error
    return value


def add_experiment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("experiment", action=InputFileAction, metavar="EXPERIMENT.toml")


def add_run_directory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "directory", action=InputPathAction, metavar="DIR", help="the run directory"
    )


def add_steps(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--steps", type=int, metavar="N", help="total step count; a shorter input is repeated"
    )


def add_input(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--input",
        action=PathAction,
        metavar="FILE",
        help="a video, a directory of images or a NumPy file",
    )


def add_models(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--models",
        action=InputFileAction,
        default=[],
        metavar="FILE.py",
        help='execute this file first to define custom models, named "FILE:Class"',
    )


def add_overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a key of the experiment, such as seed=1 or level.L2.params.k=32",
    )


def add_actors(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--actors",
        type=parse_actors,
        metavar="N|per-module|auto",
        help="number of Ray actors; 0 runs in this process",
    )


def add_cluster(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cluster",
        action=ClusterAction,
        metavar="ADDRESS",
        help="Ray cluster to join (default: start a local instance on loopback)",
    )


def add_output_directory(
    parser: argparse.ArgumentParser, default: str = "a new directory in runs/"
) -> None:
    parser.add_argument(
        "--out", action=PathAction, metavar="DIR", help=f"output directory (default: {default})"
    )


def add_execution_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that `run` and `resume` share."""
    add_steps(parser)
    add_input(parser)
    add_models(parser)
    add_actors(parser)
    add_cluster(parser)
    parser.add_argument(
        "--checkpoint-every",
        type=int,
        metavar="STEPS",
        help="steps between checkpoints (default: scheduled by elapsed time)",
    )
    parser.add_argument(
        "--max-time",
        type=parse_duration,
        metavar="TIME",
        help="save a checkpoint and exit with code 75 within this time, such as 15m or 1:30:00",
    )


def choose_output_directory(name: str) -> Path:
    """Return an unused path runs/NAME-TIMESTAMP, with a numeric suffix if necessary."""
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    candidates = (Path(f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return next(path for path in candidates if not path.exists())


def load_models(args: argparse.Namespace) -> None:
    """Execute each --models file, which registers the model classes that it defines."""
    for path in args.models:
        sys.path.insert(0, str(path.parent.absolute()))
        runpy.run_path(str(path), run_name=path.stem)


def hash_models(args: argparse.Namespace) -> dict[str, str]:
    """Hash the --models files and the user's files that they import. Call `load_models` first."""
    from cortex.protocol.user_code import hash_user_code

    return hash_user_code(args.models)


def read_experiment(args: argparse.Namespace) -> Experiment:
    """Read the experiment with --models, --input, --set and --steps applied."""
    return make_experiment_reader(args)([])


def make_experiment_reader(args: argparse.Namespace) -> Callable[[Sequence[Override]], Experiment]:
    """Return a function like `read_experiment` that takes additional overrides."""
    from cortex.experiment.config import Experiment
    from cortex.experiment.overrides import parse_override

    load_models(args)
    overrides = [parse_override(text) for text in args.set]
    if args.steps is not None:
        overrides.append(("steps", args.steps))
    return lambda extra: Experiment.from_file(args.experiment, args.input, [*overrides, *extra])
