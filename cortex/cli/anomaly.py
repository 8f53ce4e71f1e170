"""Score every row of a CSV file, or of a live stream, for anomalies.

The output adds the columns `anomaly_score`, from 0 to 1, and `missing`. A score of 0.5 or more
is an alarm.
"""

import argparse
import sys

from cortex.cli import _options
from cortex.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE.csv", help="input files; none, or -, reads standard input"
    )
    parser.add_argument(
        "--out",
        metavar="FILE.csv",
        help="the output file, or a directory for several files; default: standard output",
    )
    parser.add_argument(
        "--value",
        action="append",
        default=[],
        metavar="COLUMN",
        help='a column to score; default: "value", or else every measurement',
    )
    parser.add_argument("--time", metavar="COLUMN", help="the column of times; default: detected")
    parser.add_argument("--by", metavar="COLUMN", help="a column that names each row's series")
    parser.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="the decimal mark, for files in which 1,234 is ambiguous",
    )
    parser.add_argument(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="the input's text encoding, such as windows-1252; default: utf-8",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a detector parameter, such as threshold=2",
    )
    parser.add_argument(
        "--dates",
        choices=["day-first", "month-first"],
        help="the date order, for files in which 01/02/2024 is ambiguous",
    )
    parser.add_argument(
        "--state", metavar="FILE", help="continue from this file if it exists, and then update it"
    )
    parser.add_argument(
        "--report",
        nargs="?",
        const="",
        metavar="FILE.html",
        help="plot the series with its alarms; default: beside --out, or anomalies.html",
    )
    _options.add_actors(parser)
    _options.add_cluster(parser)


def run_command(args: argparse.Namespace) -> int:
    from cortex.cli._anomaly_job import AnomalyJob

    if not args.files and sys.stdin.isatty():
        raise ConfigError("no input; pass a CSV file, or pipe one to standard input")
    if args.files in ([], ["-"]):
        AnomalyJob(args).score_standard_input()
    else:
        AnomalyJob(args).score_files()
    return 0
