"""Estimates of an experiment's memory, traffic, disk use and step time, without running it."""

from typing import Any, NamedTuple

import numpy as np

from cortex.bench.calibration import Calibration, hash_network
from cortex.bench.projection import RunModel, StepProjection
from cortex.bench.sampling import measure_slowdown, sample_input
from cortex.engine.batches import Batch
from cortex.engine.cost_model import CommunicationCosts, Traffic, compute_loads, compute_traffic
from cortex.engine.footprint import ACTOR_BYTES, estimate_model_bytes, estimate_shard_bytes
from cortex.engine.partition import Owners, estimate_work, partition_network
from cortex.engine.routes import assign_shards
from cortex.experiment.config import Experiment
from cortex.experiment.prefetch import can_cache_pass
from cortex.experiment.recording_policy import (
    choose_input_stride,
    estimate_recording_bytes,
    resolve_records,
)
from cortex.network import Network
from cortex.protocol import Array
from cortex.protocol.machine import require_memory

_PROJECTED_CORE_COUNTS = [2**power for power in range(11)]
_PLANNING_BYTES_PER_MODULE = 200
# A larger network is partitioned for the largest core count only, and the others are derived.
_MAX_REPARTITIONED_MODULES = 100_000


class _Placement(NamedTuple):
    owners: Owners
    traffic: Traffic
    loads: Array  # seconds per step, of shape (levels, shards)


class Planner:
    """Plans `experiment`. `step_seconds` states the compute time of one step on one core.

    Attributes
    ----------
    compute_source : {"stated", "measured", "sampled", "guessed"}
        Where the compute time comes from: `step_seconds`, `calibration`, a brief run of the
        modules, or the models' estimates.
    """

    def __init__(
        self,
        experiment: Experiment,
        calibration: Calibration | None,
        costs: CommunicationCosts,
        step_seconds: float | None,
        cores_per_node: int,
    ) -> None:
        self._network = network = experiment.network
        require_memory(
            f"planning for {network.modules:,} modules",
            _PLANNING_BYTES_PER_MODULE * network.modules,
            "use fewer modules",
        )
        reader = experiment.data.open(network)
        step_count = experiment.settings.steps or reader.length
        experiment = resolve_records(experiment, step_count)
        input_stride = choose_input_stride(experiment, step_count)
        self._recording_bytes = estimate_recording_bytes(experiment, input_stride, step_count)
        batch, input_seconds = sample_input(network, reader)
        is_cached = can_cache_pass(network, reader)
        if is_cached and step_count > 2 * reader.length:
            input_seconds *= reader.length / step_count

        work = estimate_work(network)
        estimated_seconds = float(sum(map(np.sum, work)))
        if step_seconds:
            slowdown, self.compute_source = step_seconds / estimated_seconds, "stated"
        else:
            slowdown, self.compute_source = _find_slowdown(experiment, batch, calibration)
        self._work = [module_seconds * slowdown for module_seconds in work]
        self._placements: dict[int, _Placement] = {}  # by shard count
        self._model = RunModel(
            experiment=experiment,
            step_count=step_count,
            compute_seconds=estimated_seconds * slowdown,
            input_seconds=input_seconds,
            can_read_in_parallel=reader.is_seekable and not is_cached,
            recording_bytes=self._recording_bytes / step_count,
            costs=costs,
            cores_per_node=cores_per_node,
        )

    def count_actors(self, core_count: int) -> int:
        return self._model.count_actors(core_count)

    def plan_run(self, actor_count: int, core_count: int | None) -> dict[str, Any]:
        """Return the estimates for `actor_count` actors. By default no core is shared."""
        model, network = self._model, self._network
        owners, traffic, loads = self._place(max(actor_count, 1))
        projected = model.project_in_process()
        if actor_count:
            core_count = core_count or 2 * actor_count  # readers never outnumber actors
            projected = model.project_on_actors(traffic, loads, core_count, is_long_run=False)
        shards = _describe_shards(network, owners, traffic, ACTOR_BYTES if actor_count else 0)
        checkpoint_bytes = estimate_model_bytes(network)
        return {
            "modules": network.modules,
            "actors": actor_count,
            "readers": projected.reader_count,
            "steps": model.step_count,
            "window": min(projected.window, model.step_count),
            "exchanges_a_step": traffic.count_exchanges(),
            "median_peers": float(np.median(traffic.peers)),
            "messages": traffic.count_messages(model.step_count, model.count_windows(projected)),
            "memory": sum(shard["memory"] for shard in shards),
            "step_us": projected.step * 1e6,
            "bottleneck": projected.bottleneck,
            "driver_seconds": model.project_driver_seconds(projected, actor_count),
            "shards": shards,
            "disk": {
                "recordings": self._recording_bytes,
                "checkpoint": checkpoint_bytes,
                # A new checkpoint is written before the oldest is deleted.
                "checkpoints": checkpoint_bytes * (model.experiment.settings.keep_checkpoints + 1),
            },
        }

    def project_scaling(self) -> list[dict[str, Any]]:
        """Return a row for each core count, for a run long enough that start-up does not count."""
        model, module_count = self._model, self._network.modules
        core_counts = [count for count in _PROJECTED_CORE_COUNTS if count <= module_count]
        rows = [self._make_row(1, 0, model.project_in_process())]
        for core_count in core_counts[1:]:
            actor_count = model.count_actors(core_count)
            if module_count > _MAX_REPARTITIONED_MODULES and core_count < core_counts[-1]:
                finest = self._place(model.count_actors(core_counts[-1]))
                traffic = finest.traffic.merge_shards(actor_count)
                mean_loads = finest.loads.sum(axis=1, keepdims=True) / actor_count
                loads = np.repeat(mean_loads, actor_count, axis=1)
            else:
                _, traffic, loads = self._place(actor_count)
            projected = model.project_on_actors(traffic, loads, core_count, is_long_run=True)
            rows.append(self._make_row(core_count, actor_count, projected))
        return rows

    def _place(self, shard_count: int) -> _Placement:
        if shard_count not in self._placements:
            # A run starts on this partition, which no sampled time affects.
            owners = partition_network(self._network, shard_count)
            traffic = compute_traffic(self._network, assign_shards(self._network, owners))
            loads = compute_loads(owners, self._work, shard_count)
            self._placements[shard_count] = _Placement(owners, traffic, loads)
        return self._placements[shard_count]

    def _make_row(
        self, core_count: int, actor_count: int, projected: StepProjection
    ) -> dict[str, Any]:
        speedup = self._model.serial_seconds / projected.step
        parts = "step", "compute", "exchange", "input", "delivery", "driver", "checkpoint"
        return {
            "cores": core_count,
            "actors": actor_count,
            "readers": projected.reader_count,
            "window": projected.window,
            **{f"{part}_us": getattr(projected, part) * 1e6 for part in parts},
            "speed_up": speedup,
            "efficiency": speedup / core_count,
            "bottleneck": projected.bottleneck,
        }


def _find_slowdown(
    experiment: Experiment, batch: Batch, calibration: Calibration | None
) -> tuple[float, str]:
    """Return the ratio of compute time to the models' estimates, and its source."""
    if calibration and calibration.network == hash_network(experiment.network):
        return calibration.slowdown, "measured"
    if slowdown := measure_slowdown(experiment, batch):
        return slowdown, "sampled"
    return (calibration.slowdown, "measured") if calibration else (1, "guessed")


def _describe_shards(
    network: Network, owners: Owners, traffic: Traffic, process_bytes: int
) -> list[dict[str, int]]:
    columns = {
        "actor": np.arange(traffic.shard_count),
        "modules": np.bincount(np.concatenate(owners)),
        "memory": estimate_shard_bytes(network, owners) + process_bytes,
        "peers": traffic.peers,
        "messages_a_step": traffic.sum_by_sender(traffic.step_messages),
        "messages_a_window": traffic.sum_by_sender(traffic.window_messages),
        "bytes_a_step": traffic.sum_by_sender(traffic.step_bytes),
    }
    return [
        {name: int(values[rank]) for name, values in columns.items()}
        for rank in range(traffic.shard_count)
    ]
