"""Fitting a `SensorSet`, from nothing or from an earlier one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cortex.encoders.features import FeatureEncoder, feature_port
from cortex.encoders.timeline import Timeline
from cortex.models.sparsey import VotingSparsey
from cortex.network import Network
from cortex.protocol import Array, Port
from cortex.simulator.placement import Actors
from cortex.simulator.snapshot import NetworkSnapshot
from cortex.voting import clocks, growth, macs
from cortex.voting.batches import (
    build_ordered_schedule,
    fit_encoders,
    iterate_batches,
    shuffle_rows,
)
from cortex.voting.macs import LEVEL_NAME
from cortex.voting.sensor_set import (
    Sensors,
    SensorSet,
    add_offsets,
    add_sensors,
    get_encoders,
    read_features,
)
from cortex.voting.training import train_macs
from cortex.voting.views import Views


@dataclass(frozen=True)
class Trainer:
    """One training call: the settings of an `Ensemble`, and the data."""

    seed: int
    max_code_count: int | None
    max_offset: int
    params: dict[str, Any]
    actors: Actors
    cluster: str | None
    views: Views
    timeline: Timeline | None
    episode_starts: Array | None

    def create_sensor_set(self) -> SensorSet:
        """Learn encoders, clock offsets, codes and links."""
        sensors: Sensors = add_sensors({}, self.views, self.timeline)
        features = read_features(sensors, self.views, self.timeline)
        sample_count = len(shuffle_rows(features, self.seed))
        port = feature_port(growth.choose_landmark_count(sample_count))
        encoders = fit_encoders(features, port, self.seed)
        sensors = {name: replace(sensors[name], encoder=encoders[name]) for name in sensors}
        network = self._build_network(len(sensors), port, self._choose_code_count(sample_count))
        empty_snapshot = NetworkSnapshot(network, {})

        snapshot, ids = self._train(empty_snapshot, sensors, features)
        offsets = clocks.estimate_offsets(ids, self.max_offset)
        if offsets.any():
            sensors = add_offsets(sensors, offsets, self.timeline)
            features = read_features(sensors, self.views, self.timeline)
            snapshot, _ = self._train(empty_snapshot, sensors, features)
        return SensorSet(sensors, snapshot, sample_count)

    def extend_sensor_set(self, fitted: SensorSet) -> SensorSet:
        """Add sensors, landmarks and codes to a copy of `fitted`, then update its links."""
        sensors: Sensors = add_sensors(fitted.sensors, self.views, self.timeline)
        features = read_features(sensors, self.views, self.timeline)
        sample_count = fitted.sample_count + len(shuffle_rows(features, self.seed))
        grown = self._grow_macs(fitted, sensors, features, sample_count)
        offsets = grown.estimate_offsets(grown.find_ids(features), self.max_offset)
        sensors = add_offsets(grown.sensors, offsets, self.timeline)
        if offsets.any():
            features = read_features(sensors, self.views, self.timeline)

        # A limit of 0 freezes the macs, whose spare capacity would take over existing ids' inputs.
        limits = grown.state["limits"]
        frozen_state = grown.state | {"limits": np.zeros_like(limits)}
        frozen = NetworkSnapshot(grown.snapshot.network, {LEVEL_NAME: frozen_state})
        snapshot, _ = self._train(frozen, sensors, features)
        snapshot.state[LEVEL_NAME]["limits"] = limits
        return SensorSet(sensors, snapshot, sample_count)

    def _grow_macs(
        self, fitted: SensorSet, sensors: Sensors, features: dict[Any, Array], sample_count: int
    ) -> SensorSet:
        """Return macs that have also stored codes for what is new in `features`."""
        port = fitted.snapshot.network.inputs[0].port
        code_counts = dict.fromkeys(sensors, 0)
        code_counts.update(zip(fitted.sensors, fitted.state["stored"].tolist(), strict=True))
        max_code_count = self.params.get("stored_codes", self.max_code_count or growth.MAX_CODES)
        encoders = dict(get_encoders(sensors))
        code_rows = {}
        for name, rows in features.items():
            if encoder := encoders[name]:
                free_count = max(max_code_count - code_counts[name], 0)
                encoders[name], code_rows[name] = growth.grow_sensor(
                    encoder, rows, sample_count, free_count, self.seed
                )
            elif len(row_indices := shuffle_rows({name: rows}, self.seed)):
                encoders[name] = FeatureEncoder(rows, port, self.seed)
                code_rows[name] = row_indices[: self._choose_code_count(len(row_indices))]

        size = max(encoder.port.size for encoder in encoders.values() if encoder)
        encoders = {name: encoder and encoder.resize(size) for name, encoder in encoders.items()}
        capacity = max(
            [macs.get_model(fitted.snapshot.network).stored_codes]
            + [code_counts[name] + len(row_indices) for name, row_indices in code_rows.items()]
        )
        network = self._build_network(len(sensors), Port(port.kind, port.width, size), capacity)
        snapshot = macs.transfer_macs(fitted.snapshot, network, range(len(fitted.sensors)))
        return SensorSet(
            {name: replace(sensors[name], encoder=encoders[name]) for name in sensors},
            growth.store_codes(snapshot, encoders, features, code_rows),
            sample_count,
        )

    def _train(
        self, snapshot: NetworkSnapshot, sensors: Sensors, features: dict[Any, Array]
    ) -> tuple[NetworkSnapshot, Array]:
        """Return `snapshot` after learning `features`, and the ids of the shuffled pass."""
        encoders = get_encoders(sensors)
        with snapshot.create_simulator(self.actors, self.cluster) as simulator:
            ids = train_macs(simulator, encoders, features, shuffle_rows(features, self.seed))
            if self.episode_starts is not None:
                # A second pass, in order, links the sensors that share episodes but never a step.
                schedule = build_ordered_schedule(len(ids), self.episode_starts)
                for batch in iterate_batches(encoders, features, *schedule):
                    simulator.run(batch.frames, record=[], starts=batch.episode_starts)
            return NetworkSnapshot.from_simulator(simulator), ids

    def _choose_code_count(self, sample_count: int) -> int:
        episode_count = None if self.episode_starts is None else len(self.episode_starts)
        return self.max_code_count or growth.choose_code_count(sample_count, episode_count)

    def _build_network(self, sensor_count: int, port: Port, code_count: int) -> Network:
        defaults: dict[str, Any] = {"stored_codes": code_count, "k": 2 * code_count, "retain": 1}
        model = VotingSparsey(**(defaults | self.params))
        return macs.build_network(model, sensor_count, port, self.seed)
