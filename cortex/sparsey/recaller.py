"""Recall of sequences, and the decoding of any level's codes, down to pixels."""

from dataclasses import replace

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from cortex.engine.recording import Record
from cortex.errors import ConfigError
from cortex.models.sparsey import EpisodicSparsey, FeatureSparsey, Sparsey
from cortex.network import Network
from cortex.protocol import Array, Source
from cortex.protocol.inputs import as_frames
from cortex.simulator import Simulator
from cortex.simulator.placement import Actors
from cortex.simulator.snapshot import NetworkSnapshot, SnapshotRecord
from cortex.sparsey.decoding import (
    MIN_COVERAGE,
    MIN_FEATURE_COVERAGE,
    RECALL_THRESHOLD,
    compute_coverage,
    compute_output_coverage,
    pad_cue,
)
from cortex.sparsey.levels import get_mac_model, get_up_links
from cortex.storage.module_file import Storable


class RecallerRecord(msgspec.Struct):
    snapshot: SnapshotRecord
    actors: Actors
    cluster: str | None


class Recaller(Storable[RecallerRecord]):
    """Recall and decoding on a copy of a trained hierarchy of macs.

    Parameters
    ----------
    sim : Simulator
        Its network must have only levels of macs, over a single input of bits. Only episodic macs
        may have a second bottom-up source. The simulator is not modified.
    threshold : float, default 0.8
        A mac whose field is empty becomes active if its lateral and top-down input yield at least
        this familiarity.
    actors : int or str, default 0
        Placement during `recall`, as for `Simulator`.
    cluster : str or None, default None
        Address of a Ray cluster, as for `Simulator`.

    Attributes
    ----------
    network : Network
        The simulator's network, with `free_run=threshold` in every level that takes it.
    """

    _record_type = RecallerRecord

    def __init__(
        self,
        sim: Simulator,
        threshold: float = RECALL_THRESHOLD,
        actors: Actors = 0,
        cluster: str | None = None,
    ) -> None:
        network = sim.network
        if len(network.inputs) > 1 or network.inputs[0].kind != "bits":
            raise ConfigError("Recaller requires a single input of bits")
        levels = []
        for level in network.levels:
            model = get_mac_model(network, level.name)
            if isinstance(model, Sparsey) and len(get_up_links(network, level.name)) > 1:
                raise ConfigError(
                    f'Recaller requires one bottom-up source for each level, unlike "{level.name}"'
                )
            if isinstance(model, Sparsey | EpisodicSparsey):
                model = replace(model, free_run=threshold)
            levels.append(replace(level, model=model))
        self._snapshot = NetworkSnapshot.from_simulator(sim)
        self._actors, self._cluster = actors, cluster
        self.network = self._snapshot.network = Network(network.inputs, levels, network.seed)

    def recall(self, cue: ArrayLike, steps: int = 10) -> Array:
        """Recall the stored sequence whose start best matches `cue`.

        An episodic top level must have lateral input. Otherwise the first level must have lateral
        or top-down input.

        Parameters
        ----------
        cue : bool array of shape frame_shape or (frames, *frame_shape)
            The first frame or frames, which may be noisy.
        steps : int, default 10
            Number of frames to return, including those of the cue.

        Returns
        -------
        bool array of shape (steps, *frame_shape)
            The frames as they were stored.
        """
        level = self.network.levels[-1]
        if not isinstance(level.model, EpisodicSparsey):
            level = self.network.levels[0]
        if all(source.role == "up" for source in self.network.get_sources(level)):
            raise ConfigError(
                f'level "{level.name}" stores no order; recall() requires it to have '
                "lateral or top-down input"
            )
        frames = pad_cue(cue, self.network.inputs[0].frame_shape, steps)
        with self._snapshot.borrow_simulator(self._actors, self._cluster) as sim:
            sim.reset()
            codes = sim.run(frames, False, Record(level.name, ports=("codes",)))[level.name].codes
        return self.decode(level.name, codes)

    def decode(self, level: str, codes: ArrayLike) -> Array:
        """Reconstruct input frames from the codes of any level.

        Parameters
        ----------
        level : str
            The level's name.
        codes : int array of shape (steps, macs, q)
            Its codes, with -1 for an inactive mac.

        Returns
        -------
        bool array of shape (steps, *frame_shape)
        """
        model = get_mac_model(self.network, level)
        shape = self.network.get_level(level).modules, model.q
        rows = as_frames(codes, shape, self.network.ports[level]["codes"])
        while level in self.network.index:
            source = get_up_links(self.network, level)[-1].source
            coverage = self._compute_source_coverage(level, rows)
            is_feature_level = isinstance(self.network.get_level(level).model, FeatureSparsey)
            min_coverage = MIN_FEATURE_COVERAGE if is_feature_level else MIN_COVERAGE
            if source.port.kind == "codes":
                cells = coverage.reshape(*coverage.shape[:2], source.port.width, source.port.size)
                # A code of feature macs spreads over several cells of each source group.
                group_coverage = cells.sum(axis=3) if is_feature_level else cells.max(axis=3)
                is_active = group_coverage.mean(axis=2, keepdims=True) >= min_coverage
                rows = np.where(is_active, cells.argmax(axis=3), -1)
            level = source.name
        return (coverage >= min_coverage).reshape(len(rows), *self.network.inputs[0].frame_shape)

    def export_record(self) -> RecallerRecord:
        return RecallerRecord(self._snapshot.to_record(), self._actors, self._cluster)

    def _import_record(self, record: RecallerRecord) -> None:
        self._snapshot = NetworkSnapshot.from_record(record.snapshot)
        self._actors, self._cluster = record.actors, record.cluster
        self.network = self._snapshot.network

    def _compute_source_coverage(self, level: str, codes: Array) -> Array:
        """Return (steps, units, bits): each source bit's coverage, averaged over active readers."""
        link = get_up_links(self.network, level)[-1]
        shape = len(codes), int(np.prod(self.network.grids[link.source.name]))
        total = np.zeros((*shape, link.source.port.bits), np.float32)
        reader_counts = np.zeros(shape, np.float32)
        is_active = codes.min(axis=2) >= 0
        macs = np.flatnonzero(is_active.any(axis=0))
        for mac, units in zip(macs, link.wiring.build_table(macs), strict=True):
            coverage = self._compute_mac_coverage(level, int(mac), codes[:, mac], link.source)
            is_connected = units >= 0
            total[:, units[is_connected]] += coverage.reshape(len(codes), len(units), -1)[
                :, is_connected
            ]
            reader_counts[:, units[is_connected]] += is_active[:, mac, None]
        return total / np.maximum(reader_counts, 1)[..., None]

    def _compute_mac_coverage(self, level: str, mac: int, codes: Array, source: Source) -> Array:
        state, model = self._snapshot.state[level], self.network.get_level(level).model
        if "output" in state:
            bit_count = source.fan_in * source.port.bits
            return compute_output_coverage(state["output"][mac], codes, bit_count)
        group_stride = model.k if isinstance(model, EpisodicSparsey) else 1
        return compute_coverage(state["up"][mac], codes, group_stride)

    def __repr__(self) -> str:
        return f"<Recaller of {self.network!r}>"
