"""A tiny network of each family of modules, with input for it."""

import numpy as np

from cortex import Input, Level, Network, anomaly, belief, evidence, htm, sensors, sparsey


def _build_module_pair(model, source=None, **options):
    return Network(source or Input("x", (1, 8)), Level("L1", model, (1, 2), **options))


def list_family_cases():
    bits = np.resize(np.random.default_rng(0).random((5, 1, 8)) < 0.5, (24, 1, 8))
    mac = sparsey.Sparsey(q=2, k=4, stored_codes=8)
    yield "sparsey", _build_module_pair(mac, lateral=1), bits
    voter = sparsey.VotingSparsey(q=2, k=4, stored_codes=4, candidates=2, voting={"fan": 2})
    yield "voting", _build_module_pair(voter, votes=1), bits
    memory = htm.Memory(2, activation_threshold=1, min_threshold=1, new_synapses=2)
    layers = [Level("L1", htm.Pooler(16, density=0.2)), Level("L2", memory)]
    yield "htm", Network(Input("x", (1, 8)), layers), bits
    node = belief.Belief(points=8, groups=2, successors=2, routes=16)
    yield "belief", _build_module_pair(node, votes=1), bits
    walk = sensors.Rig(2).walk(sensors.shape("die"), 24).rows
    yield (
        "evidence",
        _build_module_pair(evidence.Evidence(), Input("x", (2,), "dense", 17), votes=1),
        walk,
    )


def list_htm_cases():
    """Those with linked lists and rings in their state."""
    bits = np.resize(np.random.default_rng(0).random((5, 1, 64)) < 0.4, (24, 1, 64))
    predictor = htm.Sequences(patterns=8, contexts=64, fast=htm.Memory(2))
    yield "sequences", Network(Input("x", (1, 64)), Level("L1", predictor)), bits
    series = np.column_stack([np.sin(np.arange(24)), 3600.0 * np.arange(24)])
    source = Input("x", (), "dense", 2, number="float64")
    yield "detector", Network(source, Level("L1", anomaly.Detector(window=64))), series
