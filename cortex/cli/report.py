"""Write DIR/report.html, a self-contained report of a run."""

import argparse

from cortex.cli import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run_directory(parser)
    _options.add_models(parser)


def run_command(args: argparse.Namespace) -> int:
    from cortex.report.page import write_report
    from cortex.report.results import Results

    _options.load_models(args)
    print(write_report(Results(args.directory)))
    return 0
