"""Finish an interrupted run, or extend a finished one with --steps.

--input is the new location of a moved input, whose contents must be unchanged.
"""

import argparse

from cortex.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run_directory(parser)
    _options.add_execution_options(parser)
    parser.set_defaults(input=[])  # makes --input repeatable


def run_command(args: argparse.Namespace) -> int:
    from cortex.cli._phases import execute_phases
    from cortex.experiment.phase_directories import find_root_directory
    from cortex.experiment.runs import open_run

    _options.load_models(args)
    settings = {key: getattr(args, key) for key in ("actors", "steps", "checkpoint_every")}
    directory = args.directory
    if not args.steps and not args.input:  # these options refer to the phase that was named
        directory = find_root_directory(directory)
    code_hashes = _options.hash_models(args)
    run_context = open_run(directory, args.cluster, args.input, code_hashes, **settings)
    return execute_phases(run_context, args)
