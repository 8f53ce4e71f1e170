"""Run an experiment for every combination of settings and seeds, and tabulate the results.

Each run is a Ray task on one core. Runs already finished in the output directory are skipped.
"""

import argparse
import sys
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

from cortex.cli import _options
from cortex.cli._progress import ItemCounter, show_progress
from cortex.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_experiment(parser)
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=A,B",
        help="a key and its values, such as level.L1.params.k=8,16,32",
    )
    parser.add_argument("--seeds", type=int, metavar="N", help="also vary the seed from 0 to N-1")
    _options.add_output_directory(parser, default="runs/EXPERIMENT-sweep")
    _options.add_steps(parser)
    _options.add_input(parser)
    _options.add_models(parser)
    _options.add_overrides(parser)
    _options.add_cluster(parser)


def run_command(args: argparse.Namespace) -> int:
    from cortex.cli._display import print_table
    from cortex.experiment.sweep import TABLE_FILE, run_sweep

    values_by_key = _parse_varied_keys(args)
    directory = args.out or Path("runs", f"{args.experiment.stem}-sweep")
    read_experiment = _options.make_experiment_reader(args)
    run_count = prod(map(len, values_by_key.values()))
    counter = ItemCounter("checking the experiments", "run")
    with show_progress(lambda: counter.progress):
        rows = run_sweep(
            read_experiment,
            values_by_key,
            directory,
            args.cluster,
            lambda completed: counter.update(completed, run_count, "running"),
            _options.hash_models(args),
        )
    print_table(rows)
    print(f"\nWrote {directory / TABLE_FILE}")
    if errors := [row["error"] for row in rows if "error" in row]:
        print(f"cortex: {len(errors)} runs failed; first error: {errors[0]}", file=sys.stderr)
        return 1
    return 0


def _parse_varied_keys(args: argparse.Namespace) -> dict[str, Sequence[Any]]:
    from cortex.experiment.overrides import parse_choices

    choices: list[tuple[str, Sequence[Any]]] = [parse_choices(text) for text in args.vary]
    if args.seeds is not None:
        choices.append(("seed", range(args.seeds)))
    values_by_key = {}
    for key, values in choices:
        if key in values_by_key:
            raise ConfigError(f'the key "{key}" is varied twice')
        values_by_key[key] = values
    return values_by_key
