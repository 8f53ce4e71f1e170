"""Timing one network on one placement."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from cortex.bench.workloads import Workload
from cortex.errors import InputError
from cortex.experiment.config import Experiment
from cortex.experiment.pipeline_choice import PipelineSelector
from cortex.experiment.pipelines import Pipeline
from cortex.experiment.prefetch import InputPosition
from cortex.experiment.runs import create_run
from cortex.simulator import Simulator

type Row = dict[str, Any]  # one row of bench.csv

_WARM_UP_FRACTION = 0.25  # of one repeat


class Placement(NamedTuple):
    actor_count: int  # 0 runs in this process
    node_count: int | None = None


class Stepper(NamedTuple):
    """A new simulator with its input."""

    simulator: Simulator
    time_steps: Callable[[int], float]  # runs that many more steps, and returns the seconds
    max_step_count: float


@contextmanager
def open_stepper(
    subject: Experiment | Workload, placement: Placement, cluster: str | None, run_directory: Path
) -> Iterator[Stepper]:
    """Step an experiment as `cortex run` does, in a temporary run, or a workload from memory."""
    actor_count, node_count = placement
    cluster = cluster if actor_count else None
    create_simulator = partial(Simulator, subject.network, actor_count, cluster, nodes=node_count)
    if isinstance(subject, Workload):
        with create_simulator() as simulator:
            yield Stepper(simulator, partial(subject.time, simulator), np.inf)
        return
    shutil.rmtree(run_directory, ignore_errors=True)  # a killed benchmark leaves it
    try:
        with (
            create_run(subject.with_settings(actors=actor_count), run_directory, cluster) as run,
            create_simulator(window=subject.settings.window) as simulator,
            closing(PipelineSelector(run)) as pipelines,
        ):
            pipeline = pipelines.open_pipeline(simulator, InputPosition())
            time_steps = partial(_time_segment, simulator, pipeline)
            yield Stepper(simulator, time_steps, run.expected_step_count)
    finally:
        shutil.rmtree(run_directory, ignore_errors=True)


def _time_segment(simulator: Simulator, pipeline: Pipeline, step_count: int) -> float:
    stop_step = simulator.steps + step_count
    start_time = perf_counter()
    while simulator.steps < stop_step:
        if pipeline.has_input_ended:
            message = f"the input ended at step {simulator.steps:,}; repeat it with --steps"
            raise pipeline.error or InputError(message)
        pipeline.run_segment(stop_step, lambda: False, lambda _: None)
    return perf_counter() - start_time


def calibrate_step_count(stepper: Stepper, repeat_count: int, target_seconds: float) -> int:
    """Return the steps of a repeat: about `target_seconds`, if the run is long enough."""
    max_count = max(1, stepper.max_step_count / (repeat_count + 1))
    step_count = 1
    while (seconds := stepper.time_steps(step_count)) < target_seconds / 4:
        if 2 * step_count > max_count:
            break
        step_count *= 2
    return int(min(max(2, step_count * target_seconds / seconds), max_count))


def measure_case(stepper: Stepper, step_count: int, repeat_count: int) -> Row:
    simulator = stepper.simulator
    stepper.time_steps(max(1, int(_WARM_UP_FRACTION * step_count)))
    initial_costs = simulator.costs()
    seconds = [stepper.time_steps(step_count) for _ in range(repeat_count)]
    step_times_us = np.array(seconds) / step_count * 1e6
    cost_pairs = list(zip(initial_costs, simulator.costs(), strict=True))

    def compute_mean_us(key: str) -> float:
        """Return the increase of the cost `key` per step, averaged over shards."""
        increase = np.mean([final[key] - initial[key] for initial, final in cost_pairs])
        return float(increase) * 1e6 / step_count / repeat_count

    step_us = float(step_times_us.mean())
    compute_us = compute_mean_us("compute_seconds")
    exchange_us = compute_mean_us("exchange_seconds")
    t_quantile = stats.t.ppf(0.975, repeat_count - 1)
    return {
        "modules": simulator.network.modules,
        "actors": len(simulator.actors),
        "nodes": len({node for node, _ in simulator.actors}),
        "steps": step_count,
        "step_us": step_us,
        "interval_us": float(t_quantile * stats.sem(step_times_us)),
        "compute_us": compute_us,
        "exchange_us": exchange_us,
        "wait_us": max(0.0, step_us - compute_us - exchange_us),
        "module_steps_per_s": simulator.network.modules / step_us * 1e6,
        "active": _compute_active_fraction(simulator),
        "oversubscribed": len(simulator.actors) > simulator.cores,
        "digest": simulator.digest,
    }


def _compute_active_fraction(simulator: Simulator) -> float | None:
    """Return the "active" metric averaged over modules, or None if no level reports it."""
    metrics = simulator.summary()
    levels = [level for level in simulator.network.levels if "active" in metrics[level.name]]
    if not levels:
        return None
    active_count = sum(metrics[level.name]["active"] * level.modules for level in levels)
    return active_count / sum(level.modules for level in levels)
