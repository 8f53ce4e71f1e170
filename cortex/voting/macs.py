"""The network of an `Ensemble`, and operations on its state outside a simulator.

The network has one level with a mac per sensor. Every mac receives the votes of all, so a sender's
index is its sensor's index.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cortex.encoders.features import PLANE_COUNT
from cortex.kernels.code_search import CodeSearch, insert_codes
from cortex.models.sparsey import VotingSparsey
from cortex.models.voting.tables import extract_link_columns, renumber_senders
from cortex.network import Input, Level, Network
from cortex.protocol import Array, Port
from cortex.simulator import Simulator
from cortex.simulator.snapshot import NetworkSnapshot

LEVEL_NAME = "macs"  # also seeds the random streams

MacState = dict[str, Any]

# Entries whose last axis only grows at its end when the number of cells or codes increases.
_PADDED_KEYS = ("up_load", "up_penalty", "usual", "counts", "weights_set")


def build_network(model: VotingSparsey, sensor_count: int, port: Port, seed: int) -> Network:
    sensors = Input("sensors", (sensor_count,), port.kind, port.width, port.size)
    return Network(sensors, Level(LEVEL_NAME, model, (1, sensor_count), votes=sensor_count), seed)


def get_model(network: Network) -> VotingSparsey:
    model = network.get_level(LEVEL_NAME).model
    assert isinstance(model, VotingSparsey)
    return model


class CodeFinder:
    """Finds each mac's id for single steps, as `own_id` with learning off."""

    def __init__(self, model: VotingSparsey, state: MacState) -> None:
        self._searches = [
            CodeSearch(model, state["up"][mac], state["up_penalty"][mac], _get_codes(state, mac))
            for mac in range(len(state["stored"]))
        ]

    def find_ids(self, frames: Array) -> Array:
        """Return (steps, macs) ids for frames of shape (steps, macs, width)."""
        return np.column_stack(
            [search.find_codes(frames[:, mac]) for mac, search in enumerate(self._searches)]
        )


def get_link_counts(state: MacState, mac: int, sender: int) -> Array:
    """Return the counts of the links from `sender` to `mac`: (sender's codes, mac's codes)."""
    columns = extract_link_columns(state["links"][mac])
    is_selected = columns["sender_index"] == sender
    counts = np.zeros((state["stored"][sender], state["stored"][mac]), np.float32)
    endpoints = columns["sender_unit"][is_selected], columns["unit"][is_selected]
    counts[endpoints] = columns["count"][is_selected]
    return counts


def transfer_macs(
    snapshot: NetworkSnapshot, network: Network, kept_macs: Sequence[int]
) -> NetworkSnapshot:
    """Return a snapshot of `network` whose first macs are the `kept_macs` of `snapshot`.

    They keep their ids, weights and links to each other. `network` may have more macs, codes,
    cells and landmarks.
    """
    source: MacState = snapshot.state[LEVEL_NAME]
    with Simulator(network, 0) as simulator:
        state: MacState = simulator.state(LEVEL_NAME)
    new_indices = np.full(len(source["stored"]), -1)
    new_indices[list(kept_macs)] = np.arange(len(kept_macs))
    for mac, source_mac in enumerate(kept_macs):
        for key in _PADDED_KEYS:
            _copy_into(state[key][mac], source[key][source_mac])
        _copy_into(_split_planes(state["up"][mac]), _split_planes(source["up"][source_mac]))
        insert_codes(state, mac, _get_codes(source, source_mac))
        _copy_into(state["records"][mac], source["records"][source_mac, list(kept_macs)])
        state["links"][mac] = renumber_senders(source["links"][source_mac], new_indices)
    return NetworkSnapshot(network, {LEVEL_NAME: state})


def _get_codes(state: MacState, mac: int) -> Array:
    codes: Array = state["stored_codes"][mac, : state["stored"][mac]]
    return codes


def _split_planes(weights: Array) -> Array:
    """Return a (planes, landmarks, words) view of one mac's weights."""
    return weights.reshape(PLANE_COUNT, -1, weights.shape[-1])


def _copy_into(destination: Array, source: Array) -> None:
    """Copy `source` to the start of each axis of `destination`."""
    destination[tuple(map(slice, source.shape))] = source
