"""The benchmark studies: kernel speed, exchange latency, and strong and weak scaling."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cortex.bench.calibration import hash_network
from cortex.bench.cases import Placement, Row, calibrate_step_count, measure_case, open_stepper
from cortex.bench.experiments import can_widen, widen_experiment
from cortex.bench.results import ResultStore
from cortex.bench.workloads import Workload, build_exchange_workload, build_kernel_workloads
from cortex.engine.partition import estimate_work
from cortex.experiment.config import Experiment

_KERNEL_TIME_FRACTION = 0.25  # of `repeat_seconds`


class Case(NamedTuple):
    """One row to measure. The cases of one study and network form a series."""

    study: str
    network_name: str
    placement: Placement
    subject: Experiment | Workload

    @property
    def name(self) -> str:
        name = f"{self.study}, {self.network_name}, {self.placement.actor_count} actors"
        if self.placement.node_count:
            name += f" on {self.placement.node_count} nodes"
        return name


def list_cases(
    studies: Collection[str],
    experiments: Mapping[str, Experiment],
    placements: Sequence[Placement],
    has_cluster: bool,
) -> list[Case]:
    cases = [Case("kernel", item.name, Placement(0), item) for item in build_kernel_workloads()]
    if placements:
        workload = build_exchange_workload()
        if has_cluster:  # within a node, and then wherever the cluster puts two actors
            cases.append(Case("exchange", workload.name, Placement(2, 1), workload))
        cases.append(Case("exchange", workload.name, Placement(2), workload))
    for name, experiment in experiments.items():
        if not has_cluster:  # a cluster's driver may be too small for the network
            cases.append(Case("strong", name, Placement(0), experiment))
        cases += [Case("strong", name, placement, experiment) for placement in placements]
        if can_widen(experiment):
            cases += [Case("weak", name, placement, experiment) for placement in placements]
    return [case for case in cases if case.study in studies]


@dataclass(frozen=True)
class ScalingBenchmark:
    store: ResultStore
    scratch_directory: Path
    cluster: str | None
    repeat_count: int
    repeat_seconds: float  # target duration of one repeat of a series' first case

    def run_case(self, case: Case) -> Row:
        """Measure `case` relative to the first of its series, and save its row.

        A series has one step count, so the cases that share a network share a digest.
        """
        subject = case.subject
        if case.study == "weak":
            assert isinstance(subject, Experiment)
            subject = widen_experiment(subject, case.placement.actor_count, self.scratch_directory)
        run_directory = self.scratch_directory / "run"
        open_case = partial(open_stepper, subject, case.placement, self.cluster, run_directory)
        baseline = self.store.find_first_row(case.study, case.network_name)
        if baseline:
            step_count = baseline["steps"]
        else:
            seconds = self.repeat_seconds * (_KERNEL_TIME_FRACTION if case.study == "kernel" else 1)
            with open_case() as stepper:
                step_count = calibrate_step_count(stepper, self.repeat_count, seconds)
        with open_case() as stepper:
            row: Row = {"study": case.study, "network": case.network_name}
            row |= measure_case(stepper, step_count, self.repeat_count)
        return self._save_row(case, row, baseline or row)

    def _save_row(self, case: Case, row: Row, baseline: Row) -> Row:
        speedup = row["module_steps_per_s"] / baseline["module_steps_per_s"]
        efficiency = speedup * max(baseline["actors"], 1) / max(row["actors"], 1)
        row = row | {"speed_up": speedup, "efficiency": efficiency}
        calibration = self.store.calibration
        if case.study == "exchange":
            key = "network_exchange_seconds" if row["nodes"] > 1 else "exchange_seconds"
            calibration.costs[key] = row["step_us"] / 1e6
        elif case.study == "strong" and calibration.network is None:
            network = case.subject.network
            measured_seconds = row["compute_us"] / 1e6 * max(row["actors"], 1)
            calibration.slowdown = measured_seconds / float(
                sum(map(np.sum, estimate_work(network)))
            )
            calibration.network = hash_network(network)
        self.store.add_row(case.name, row)
        return row
