"""Measure kernel speed, and strong and weak scaling, locally or on a cluster.

Results are saved after every row. Repeat the command with the same --out to continue.
"""

import argparse
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cortex.cli import _options
from cortex.cli._actions import InputFileAction
from cortex.cli._messages import print_message
from cortex.cli._progress import ItemCounter, show_progress
from cortex.errors import ConfigError

if TYPE_CHECKING:
    from cortex.bench.cases import Placement
    from cortex.bench.results import ResultStore
    from cortex.experiment.config import Experiment

_STUDIES = ("kernel", "exchange", "strong", "weak")
_MIN_REPEAT_COUNT = 5
_FILE_ONLY_COLUMNS = ("steps", "efficiency", "oversubscribed")  # omitted from the printed table
_SCRATCH_DIRECTORY = ".scratch"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "experiment",
        action=InputFileAction,
        nargs="?",
        help="experiment file (default: built-in mac networks)",
    )
    parser.add_argument(
        "--study",
        choices=_STUDIES,
        action="append",
        help="run only this study; may be repeated (default: all)",
    )
    parser.add_argument(
        "--actors",
        type=_options.parse_counts,
        metavar="N,N",
        help="actor counts (default: 1, 2, 4, ... up to the core count)",
    )
    parser.add_argument(
        "--nodes",
        type=_options.parse_counts,
        metavar="N,N",
        help="node counts to distribute the actors over",
    )
    _options.add_cluster(parser)
    parser.add_argument(
        "--macs", type=int, default=4000, help="macs in each built-in network (default: 4000)"
    )
    parser.add_argument(
        "--repeats",
        type=int,
        default=_MIN_REPEAT_COUNT,
        help="timed repeats per case (default and minimum: %(default)s)",
    )
    parser.add_argument(
        "--seconds",
        type=_options.parse_positive_float,
        default=0.5,
        help="target duration of one repeat (default: 0.5)",
    )
    _options.add_output_directory(parser)
    _options.add_steps(parser)
    _options.add_input(parser)
    _options.add_models(parser)
    _options.add_overrides(parser)


def run_command(args: argparse.Namespace) -> int:
    from cortex.bench.results import open_result_store

    _check_arguments(args)
    experiment = _options.read_experiment(args) if args.experiment else None
    directory = args.out or _options.choose_output_directory("bench")
    counter = ItemCounter("preparing", "row")
    with (
        show_progress(lambda: counter.progress),
        open_result_store(directory, _describe_settings(args, experiment), args.repeats) as store,
    ):
        scratch_directory = directory / _SCRATCH_DIRECTORY
        scratch_directory.mkdir(exist_ok=True)
        try:
            _run_studies(args, experiment, store, scratch_directory, counter)
        finally:
            shutil.rmtree(scratch_directory, ignore_errors=True)
    _print_results(store.results)
    print(f"Results are in {directory}")
    return 0


def _check_arguments(args: argparse.Namespace) -> None:
    if args.repeats < _MIN_REPEAT_COUNT:
        raise ConfigError(f"--repeats must be at least {_MIN_REPEAT_COUNT}, not {args.repeats}")
    if args.macs < 1:
        raise ConfigError(f"--macs must be at least 1, not {args.macs}")
    if args.nodes and not args.cluster:
        raise ConfigError("--nodes requires --cluster")
    if args.cluster and args.actors and max(args.actors) < min(args.nodes or [1]):
        raise ConfigError("with --cluster, --actors must allow at least one actor per node")
    if not args.experiment and (args.set or args.steps or args.models):
        raise ConfigError("--set, --steps and --models require an experiment file")


def _describe_settings(args: argparse.Namespace, experiment: Experiment | None) -> dict[str, Any]:
    """Return what must be unchanged for new rows to be comparable with saved ones."""
    from cortex.experiment.runs import hash_files

    settings: dict[str, Any] = {"repeats": args.repeats, "seconds": args.seconds}
    settings["cluster"] = bool(args.cluster)
    if experiment is None:
        return settings | {"macs": args.macs, "input": str(args.input or "")}
    return settings | {
        "experiment": experiment.to_table(),
        "input": hash_files(experiment.data.open(experiment.network).files),
        "models": _options.hash_models(args),
    }


def _run_studies(
    args: argparse.Namespace,
    experiment: Experiment | None,
    store: ResultStore,
    scratch_directory: Path,
    counter: ItemCounter,
) -> None:
    from cortex.bench.experiments import build_mac_experiments
    from cortex.bench.scaling import ScalingBenchmark, list_cases
    from cortex.simulator.placement import create_backend

    studies = set(args.study or _STUDIES)
    experiments = {}
    if experiment is not None:
        experiments = {args.experiment.stem: experiment}
    elif studies & {"strong", "weak"}:
        experiments = build_mac_experiments(args.macs, args.input, scratch_directory)
    benchmark = ScalingBenchmark(store, scratch_directory, args.cluster, args.repeats, args.seconds)
    with ExitStack() as stack:
        placements = []
        if studies != {"kernel"} and args.actors != [0]:
            backend = create_backend(1, args.cluster)  # it keeps Ray connected between cases
            stack.callback(backend.close)
            placements = _list_placements(args, backend.core_count)
        cases = list_cases(studies, experiments, placements, bool(args.cluster))
        pending_cases = [case for case in cases if not store.has_row(case.name)]
        for index, case in enumerate(pending_cases, len(cases) - len(pending_cases)):
            counter.update(index, len(cases), case.name)
            row = benchmark.run_case(case)
            print_message(f"{case.name}: {row['step_us']:,.2f} µs per step")


def _list_placements(args: argparse.Namespace, core_count: int) -> list[Placement]:
    from cortex.bench.cases import Placement

    powers_of_two = (2**exponent for exponent in range(core_count.bit_length()))
    actor_counts = args.actors or sorted({core_count, *powers_of_two})
    return [
        Placement(actor_count, node_count)
        for node_count in dict.fromkeys(args.nodes or [None])
        for actor_count in dict.fromkeys(actor_counts)
        if actor_count >= (node_count or 1)
    ]


def _print_results(results: dict[str, Any]) -> None:
    from cortex.bench.results import format_hardware
    from cortex.cli._display import print_table

    rows = results["rows"]
    printed_rows = [
        {column: value for column, value in row.items() if column not in _FILE_ONLY_COLUMNS}
        for row in rows
    ]
    print_table(printed_rows, max_rows=len(rows))
    hardware = format_hardware(results["hardware"])
    print(f"\nMeans of {results['repeats']} repeats with 95% confidence intervals, on {hardware}")
    if oversubscribed := sorted({row["actors"] for row in rows if row["oversubscribed"]}):
        counts = ", ".join(map(str, oversubscribed))
        print(f"These actor counts exceed the core count and do not measure scaling: {counts}")
