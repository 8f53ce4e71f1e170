"""Run an experiment and write a run directory."""

import argparse
from dataclasses import replace

from cortex.cli import _options
from cortex.cli._actions import InputPathAction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_experiment(parser)
    _options.add_output_directory(parser)
    _options.add_overrides(parser)
    _options.add_execution_options(parser)
    parser.set_defaults(input=[])  # makes --input repeatable
    parser.add_argument(
        "--from",
        dest="origin",
        action=InputPathAction,
        metavar="RUN_OR_CHECKPOINT",
        help="start with what another run learned; with --set learn=false, evaluate it",
    )


def run_command(args: argparse.Namespace) -> int:
    from cortex.cli._phases import execute_phases
    from cortex.experiment.runs import create_run

    experiment = _options.read_experiment(args)
    experiment = replace(experiment, origin=args.origin or experiment.origin).with_settings(
        actors=args.actors, checkpoint_every=args.checkpoint_every
    )
    directory = args.out or _options.choose_output_directory(args.experiment.stem)
    run_context = create_run(experiment, directory, args.cluster, _options.hash_models(args))
    return execute_phases(run_context, args)
