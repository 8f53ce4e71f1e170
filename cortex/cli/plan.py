"""Project placement, memory, traffic, disk use and step time, and name the bottleneck."""

import argparse
import json
from typing import Any

from cortex.cli import _options
from cortex.cli._actions import InputPathAction
from cortex.cli._progress import format_duration
from cortex.errors import prefix_errors

_MAX_SHARD_ROWS = 16
_BOTTLENECK_DESCRIPTIONS = {
    "compute": "the modules' own work",
    "exchange": "messages between actors",
    "input": "decoding and encoding the input",
    "delivery": "sending the input to the actors",
    "driver": "the driver's calls to the actors",
    "checkpoint": "saving; raise checkpoint_every",
    "recording": "writing the recordings; record less",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_experiment(parser)
    _options.add_actors(parser)
    _options.add_steps(parser)
    _options.add_input(parser)
    _options.add_models(parser)
    _options.add_overrides(parser)
    parser.add_argument(
        "--cores",
        type=_options.parse_positive_int,
        help="cores that the actors and readers share (default: one for each)",
    )
    parser.add_argument(
        "--cores-per-node",
        type=_options.parse_positive_int,
        help="decides which messages cross the network (default: 32)",
    )
    parser.add_argument(
        "--costs",
        action=InputPathAction,
        metavar="DIR",
        help="use the costs that cortex bench wrote to DIR",
    )
    parser.add_argument(
        "--step-us",
        type=_options.parse_positive_float,
        help="compute time of one step of the whole network on one core, in microseconds",
    )
    parser.add_argument(
        "--exchange-us",
        type=_options.parse_positive_float,
        help="time of one lock-step exchange, in microseconds",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")


def run_command(args: argparse.Namespace) -> int:
    from cortex.bench.calibration import read_results
    from cortex.bench.planning import Planner
    from cortex.engine.cost_model import DEFAULT_CORES_PER_NODE, CommunicationCosts
    from cortex.protocol.machine import count_usable_cores
    from cortex.simulator.placement import resolve_actor_count

    experiment = _options.read_experiment(args).with_settings(actors=args.actors)
    calibration = read_results(args.costs)["measured"] if args.costs else None
    cost_table = dict(calibration.costs) if calibration else {}
    exchange_source = "measured" if cost_table else "default"
    if args.exchange_us:
        exchange_source = "stated"
        for key in ("exchange_seconds", "network_exchange_seconds"):
            cost_table[key] = args.exchange_us / 1e6
    with prefix_errors("costs"):
        costs = CommunicationCosts.from_table(cost_table)
    step_seconds = args.step_us / 1e6 if args.step_us else None
    cores_per_node = args.cores_per_node or DEFAULT_CORES_PER_NODE
    planner = Planner(experiment, calibration, costs, step_seconds, cores_per_node)

    actors: Any = experiment.settings.actors
    core_count = args.cores
    if actors == "auto":
        core_count = core_count or count_usable_cores()
        actors = planner.count_actors(core_count)
    plan = planner.plan_run(resolve_actor_count(experiment.network, actors), core_count)
    plan["projection"] = planner.project_scaling()
    plan["projected_from"] = {"compute": planner.compute_source, "exchange": exchange_source}
    if args.json:
        print(json.dumps(plan, indent=2))
    else:
        _print_plan(plan)
    return 0


def _print_plan(plan: dict[str, Any]) -> None:
    from cortex.cli._display import print_table
    from cortex.protocol.machine import format_bytes, get_free_memory

    placement = "in process"
    if plan["actors"]:
        placement = f"on {plan['actors']:,} actors and {plan['readers']:,} readers"
    print(f"{plan['modules']:,} modules {placement}, for {plan['steps']:,} steps\n")
    shard_rows = [shard | {"memory": format_bytes(shard["memory"])} for shard in plan["shards"]]
    print_table(shard_rows, _MAX_SHARD_ROWS)
    free_memory = format_bytes(get_free_memory())
    print(f"\nMemory: {format_bytes(plan['memory'])} total; this machine has {free_memory} free")
    print(
        f"Traffic: {plan['messages']:,} messages in windows of {plan['window']:,} steps, "
        f"{plan['exchanges_a_step']} lock-step exchanges per step, "
        f"a median of {plan['median_peers']:g} peers"
    )
    disk = {key: format_bytes(size) for key, size in plan["disk"].items()}
    print(
        f"Disk: {disk['recordings']} of recordings; {disk['checkpoint']} per checkpoint, "
        f"and up to {disk['checkpoints']} for all retained checkpoints"
    )
    sources = plan["projected_from"]
    print(
        f"\nA projection, not a measurement, from {sources['compute']} compute "
        f"and {sources['exchange']} exchange costs:\n"
    )
    duration = format_duration(plan["step_us"] / 1e6 * plan["steps"])
    print(
        f"This run: {plan['step_us']:,.0f} µs per step, {duration} after start-up, "
        f"{plan['driver_seconds']:,.2f} CPU-seconds of the driver"
    )
    print(f"Bottleneck: {plan['bottleneck']} ({_BOTTLENECK_DESCRIPTIONS[plan['bottleneck']]})\n")
    print_table([row | {"efficiency": f"{row['efficiency']:.0%}"} for row in plan["projection"]])
