"""A small network and its input for every built-in model, and for each of its kernel paths.

Only the documented API is used, and parameters are explicit, so that neither a refactoring nor a
new default changes a case. Stored checkpoints continue on these inputs: add cases, and do not edit
existing ones. Names of inputs and levels start with the case's name, so cases can share a network.
"""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import signals
from hashing import hash_values
from signals import STEP_COUNT

import cortex
from cortex import Input, Level, Subscription, anomaly, belief, evidence, htm, sparsey, voting

SEED = 7
EPISODE_STARTS = (0, 100, 200, 300, 400, 470, 540)
INFERENCE_STEPS = range(400, 540)  # learning is on at all other steps
CHECKPOINT_STEP = 250  # in the middle of an episode

# fmt: off
SPARSEY = {
    "q": 6, "k": 8, "min_active": 1, "max_active": None, "persistence": 1, "freeze_at": 0.6,
    "familiar": 0.9, "retrieval": "simple", "back_off": 0.93, "exponents": (2, 2, 2),
    "cutoffs": (0.1, 0.9), "discount_load": True, "mute_above": 4, "familiarity_floor": 0.1,
    "chi": 1000.0, "slope": 12.0, "centre": 1.0, "stored_codes": None, "clean_up": "frozen",
    "decay": None, "free_run": None,
}
VOTING_SPARSEY = SPARSEY | {
    "q": 4, "k": 32, "freeze_at": None, "exponents": (1, 1, 1), "cutoffs": (0.0, 0.999),
    "chi": 0.0, "stored_codes": 24, "clean_up": "always", "candidates": 4, "spread": 0.4,
    "doubt": 0.005, "trust": 0.5, "retain": 0.0, "fill_in": True,
}
VOTING = {
    "mode": "associative", "threshold": 0.1, "forgetting": 0.002, "prune": 0.5, "fan": 4,
    "capacity": 64,
}
POOLER = {
    "columns": 100, "potential_radius": None, "potential_share": 0.5, "inhibition_radius": None,
    "density": 0.08, "stimulus_threshold": 0, "increment": 0.05, "decrement": 0.008,
    "connected": 0.1, "boost_strength": 0.0, "duty_period": 50, "wrap": True, "hold_overlap": 0.6,
    "dropout": 0.0, "steady": "none", "vote_weight": 1.0,
}
MEMORY = {
    "cells": 4, "activation_threshold": 4, "min_threshold": 3, "initial_permanence": 0.41,
    "connected": 0.5, "increment": 0.1, "decrement": 0.1, "predicted_decrement": 0.0,
    "new_synapses": 6, "segments_per_cell": 255, "synapses_per_segment": 255,
    "max_segments": 4096, "ties": "lowest", "steady": "none",
}
SEQUENCES = {
    "similarity": 0.55, "patterns": 64, "contexts": 1024, "horizon": 4096.0,
    "fast": htm.Memory(**MEMORY),
}
ATTENTION = {"span": 4.0, "patience": 2.0, "sightings": 2, "patterns": 16, "similarity": 0.55}
DECODER = {"rate": 2.0, "resolution": None, "blur": 1}
LIKELIHOOD = {"smoothing": 4, "window": 120, "warm_up": 30}
DETECTOR = {
    "threshold": 0.52, "fatigue": 0.5, "recovery": 500.0, "rest": (5, 40), "warm_up": 40,
    "window": 128, "smoothing": 8, "buckets": 16, "weights": (1.0, 0.5, 1.0, 1.0), "htm": True,
}
BELIEF = {
    "points": 40, "groups": 5, "sigma": 0.6, "radius": 0.5, "tolerance": 0, "noise": 0.05,
    "temporal": True, "floor": 0.05, "guidance": 0.2, "successors": 4, "routes": 16,
    "cohesion": None, "recycle": True, "generative": True,
}
EVIDENCE = {
    "resolution": 0.005, "location_noise": 0.0025, "angle_noise": 6.0, "colour_noise": 0.11,
    "curvature_noise": 0.15, "stride": 0.012, "decay": 0.98, "beam": 24.0, "enough": 25.0,
    "margin": 22.0, "pose_margin": 6.0, "symmetry": 30.0, "fit": 0.5, "change": 20.0,
    "patience": 20, "overlap": 0.65, "max_models": 8, "goals": False, "upward": "surface",
    "vote_weight": 0.8, "brightness_noise": 0.0, "cast_noise": 0.0, "exploration": 0.0,
    "hue_tolerance": 0.5, "match_fit": -5.0, "match_evidence": 0.0, "min_margin": 0.0,
    "search_interval": 1, "candidates": 0, "top_down_weight": 0.0,
}
EVIDENCE_LIGHT = {
    "brightness_noise": 0.35, "cast_noise": 0.16, "exploration": 0.6, "hue_tolerance": 0.025,
    "match_fit": 0.8, "match_evidence": 9.0, "min_margin": 4.0, "search_interval": 3,
    "candidates": 2, "goals": True,
}
# fmt: on

ENCODERS = {
    "scalar": htm.ScalarEncoder(0, 20, size=64, active=7, periodic=False),
    "periodic": htm.ScalarEncoder(0, 8, size=64, active=7, periodic=True),
    "random-scalar": htm.RandomScalarEncoder(size=128, active=7, resolution=0.5),
    "category": htm.CategoryEncoder(size=128, active=7),
    "coordinate": htm.CoordinateEncoder(size=128, active=7, dimensions=2, resolution=1, radius=2),
    "date": htm.DateEncoder(time_of_day=5, day_of_week=5, weekend=3, season=5),
}


@dataclass(frozen=True)
class Case:
    """A network's inputs and levels, and STEP_COUNT frames for each input, by its name."""

    inputs: list[Input]
    levels: list[Level]
    frames: dict[str, np.ndarray]

    def build_network(self):
        return cortex.Network(self.inputs, self.levels, seed=SEED)


class CaseBuilder:
    """Collects the parts of a case, and prefixes their names with the case's name."""

    def __init__(self, name):
        self.name, self.case = name, Case([], [], {})

    def add_input(self, name, frames, *arguments, **options):
        """Add `Input(name, *arguments, **options)` with its frames; return its full name."""
        name = f"{self.name}.{name}"
        self.case.inputs.append(Input(name, *arguments, **options))
        self.case.frames[name] = frames
        return name

    def add_level(self, name, model, grid, source, **options):
        """Add a level; return its full name."""
        name = f"{self.name}.{name}"
        self.case.levels.append(Level(name, model, grid, source, **options))
        return name

    def add_patterns(self, shape, percent=20):
        """Add an input of `signals.make_patterns`; return its full name."""
        return self.add_input("bits", signals.make_patterns(shape, percent), shape)


def add_macs(builder, lateral=1, top_down=True, field=None, outline="rectangle", **params):
    model = sparsey.Sparsey(**SPARSEY | params)
    wiring = {"lateral": lateral, "top_down": top_down, "field": field, "outline": outline}
    bottom = builder.add_level("L1", model, (2, 2), builder.add_patterns((12, 12), 12), **wiring)
    builder.add_level("L2", model, (1, 1), bottom, lateral=lateral)


def add_stable_macs(builder, lateral=None, top_down=False, online=False, free_run=None, **params):
    shared = {"min_active": 1, "max_active": None, "persistence": 1, "freeze_at": 0.3}
    shared |= {"context_weight": 0.1} | params
    features = sparsey.FeatureSparsey(q=6, k=12, familiar=0.9, learns_online=online, **shared)
    top = sparsey.EpisodicSparsey(500, q=4, familiar=0.95, free_run=free_run, **shared)
    wiring = {"lateral": lateral, "top_down": top_down}
    bits = builder.add_patterns((12, 12), 12)
    bottom = builder.add_level("L1", features, (3, 3), bits, **wiring)
    middle = builder.add_level("L2", features, (2, 2), bottom, **wiring)
    builder.add_level("L3", top, (1, 2), middle, lateral=lateral, also=(Subscription(bits),))


def add_single_mac(builder, shape, percent, **params):
    model = sparsey.Sparsey(**SPARSEY | params)
    builder.add_level("L1", model, (1, 1), builder.add_patterns(shape, percent), lateral=0)


def add_voting_macs(builder, rounds=1, links=None, **params):
    model = sparsey.VotingSparsey(**VOTING_SPARSEY | params, voting=VOTING | (links or {}))
    builder.add_level("L1", model, (1, 4), builder.add_patterns((4, 48)), votes=3, rounds=rounds)


def add_encoder(builder, name):
    values = {
        "category": signals.make_symbols()[:, None] + np.array([0.0, 3.0]),
        "coordinate": signals.make_series(4).reshape(-1, 2, 2),
        "date": signals.make_times()[:, None] + np.array([0.0, 9e6]),
    }.get(name, signals.make_series(2))
    width = 2 if name == "coordinate" else 1
    source = builder.add_input("values", values, (2,), "dense", width, number="float64")
    builder.add_level("L1", ENCODERS[name], (1, 2), source)


def add_poolers(builder, votes=None, **params):
    model = htm.Pooler(**POOLER | params, voting=voting.Voting(**VOTING | {"fan": 16}))
    builder.add_level("L1", model, (1, 2), builder.add_patterns((8, 16)), votes=votes)


def add_memories(builder, lateral=None, **params):
    model = htm.Memory(**MEMORY | params)
    builder.add_level("L1", model, (1, 2), builder.add_patterns((1, 96), 16), lateral=lateral)


def add_sequences(builder, **params):
    model = htm.Sequences(**SEQUENCES | params)
    builder.add_level("L1", model, (1, 2), builder.add_patterns((1, 128)))


def add_htm_stack(builder):
    """An encoder, a gate that inhibits a pooler and a memory, and a memory above that one."""
    values = builder.add_input("values", signals.make_series(2).astype(np.float32), (2,), "dense")
    pair = (1, 2)
    bits = builder.add_level("encoder", ENCODERS["random-scalar"], pair, values)
    gate = builder.add_level("gate", htm.Attention(**ATTENTION), pair, bits)
    inhibition = (Subscription(gate),)
    columns = builder.add_level("pooler", htm.Pooler(**POOLER), pair, bits, also=inhibition)
    model = htm.Memory(**MEMORY)
    cells = builder.add_level("memory", model, pair, columns, top_down=True, also=inhibition)
    builder.add_level("top", htm.Memory(**MEMORY | {"cells": 1, "max_segments": 128}), pair, cells)


def add_decoders(builder, **params):
    is_numeric = params.get("resolution")
    targets = signals.make_series(2) if is_numeric else signals.make_symbols()[:, None] % [12, 5]
    labels = builder.add_input("labels", targets.astype(np.float32), (2,), "dense")
    model, source = htm.Decoder(**DECODER | params), builder.add_patterns((1, 96))
    builder.add_level("L1", model, (1, 2), source, also=(Subscription(labels),))


def add_likelihoods(builder):
    memory = builder.add_level("L1", htm.Memory(**MEMORY), (1, 2), builder.add_patterns((1, 96)))
    builder.add_level("L2", htm.Likelihood(**LIKELIHOOD), (1, 2), memory)


def add_joint_detectors(builder):
    series = signals.make_series(4).astype(np.float32)
    source = builder.add_input("values", series, (4,), "dense")
    columns = builder.add_level("L1", anomaly.Detector(**DETECTOR), (1, 4), source)
    surprises = Subscription(columns)
    builder.add_level("L2", anomaly.Joint(window=128), (1, 2), source, also=(surprises,))


def add_detectors(builder, has_times=True, **params):
    rows = signals.make_series(2)
    if has_times:
        rows = np.stack([rows, np.tile(signals.make_times()[:, None], 2)], axis=2)
    source = builder.add_input("series", rows, (2,), "dense", 1 + has_times, number="float64")
    builder.add_level("L1", anomaly.Detector(**DETECTOR | params), (1, 2), source)


def add_beliefs(builder, top_down=True, votes=None, is_grey=False, is_guided=False, **params):
    """Two levels. With `is_guided`, the bottom has an attention input and the top has labels."""
    frames, labels = signals.make_movie()
    if is_grey:
        frames = (frames * 0.75 + signals.draw_integers("grey", 16, frames.shape) / 64).astype("f4")
        frames[31::47, :3] = np.nan
    pixels = builder.add_input("pixels", frames, (8, 8), "dense" if is_grey else "bits")
    bottom = BELIEF | params | {"voting": voting.Voting(**VOTING)}
    top = bottom | {"points": 100, "groups": 4}
    bottom_also = top_also = ()
    if is_guided:
        switches = np.ones(frames.shape, bool)
        switches[5::7, :, 3:] = switches[430:436] = False
        bottom["attention"] = builder.add_input("attention", switches, (8, 8))
        labels = np.where(np.arange(STEP_COUNT) % 11, labels, -1)
        top["labels"] = builder.add_input("labels", labels, (), "codes", size=4)
        bottom_also, top_also = (Subscription(bottom["attention"]),), (Subscription(top["labels"]),)
    wiring = {"top_down": top_down, "votes": votes, "also": bottom_also}
    source = builder.add_level("L1", belief.Belief(**bottom), (2, 2), pixels, **wiring)
    builder.add_level("L2", belief.Belief(**top), (1, 1), source, also=top_also)


def add_motors(builder):
    symbols = signals.make_symbols()[:, None] % [12, 7]
    positions = builder.add_input("position", symbols, (2,), "indices", size=12)
    rewards = builder.add_input("reward", (symbols == 6) - np.float32(0.125), (2,), "dense")
    terminals = builder.add_input("terminal", symbols == 9, (2,))
    node = builder.add_level("senses", belief.Belief(**BELIEF | {"points": 10}), (1, 2), positions)
    also = Subscription(rewards), Subscription(terminals)
    builder.add_level("motor", belief.Motor(actions=3, discount=0.9), (1, 2), node, also=also)


def add_evidence(builder, votes=2, is_labelled=True, has_parent=False, links=None, **params):
    rows, labels = signals.load_observations()
    senses, also = builder.add_input("senses", rows, (3,), "dense", 17), ()
    if is_labelled:
        steps = np.arange(STEP_COUNT)[:, None].repeat(3, axis=1)
        labels = np.where((steps < 300) | (steps >= 540), labels[:, None], -1)
        also = (
            Subscription(builder.add_input("labels", labels, (3,), "indices", size=8)),
            Subscription(builder.add_input("listen", (steps < 470) | (steps >= 490), (3,))),
        )
    links = voting.Voting(**VOTING | (links or {}))
    model = evidence.Evidence(**EVIDENCE | params, voting=links)
    bottom = builder.add_level("L1", model, (1, 3), senses, votes=votes, also=also)
    if has_parent:
        builder.add_level("L2", model, (1, 1), bottom)


def add_mixed_families(builder):
    """Each family reads the output port of another."""
    source = builder.add_patterns((12, 12), 12)
    macs = builder.add_level("macs", sparsey.Sparsey(**SPARSEY), (2, 2), source)
    columns = builder.add_level("pooler", htm.Pooler(**POOLER), (1, 2), macs)
    builder.add_level("belief", belief.Belief(**BELIEF), (1, 1), columns)
    builder.add_level("top", sparsey.Sparsey(**SPARSEY), (1, 1), columns)


STEADY_RULES = ("synapse", "segment", "dropout", "attention")


def make_steady(rule):
    return htm.Steady(rule, tolerance=0.1, dropout=0.3, gate=htm.Attention(**ATTENTION))


# By case name: the function that adds its parts, and that function's keyword arguments.
_DEFINITIONS = {
    "sparsey-feedforward": (add_macs, {"lateral": None, "top_down": False}),
    "sparsey-lateral": (add_macs, {"top_down": False}),
    "sparsey-top-down": (add_macs, {"lateral": None}),
    "sparsey-feedback": (add_macs, {"k": 16, "field": (8, 8), "outline": "hexagon"}),
    "sparsey-persistence": (add_macs, {"persistence": 3}),
    "sparsey-gate": (add_macs, {"min_active": 3, "max_active": 6}),
    "sparsey-decay": (add_macs, {"decay": 12}),
    "sparsey-frozen": (add_macs, {"freeze_at": 0.15}),
    "sparsey-stored-codes": (add_macs, {"stored_codes": 20}),
    "sparsey-clean-up": (add_macs, {"stored_codes": 80, "clean_up": "always"}),
    "sparsey-probabilistic": (add_macs, {"retrieval": "probabilistic", "chi": 20.0, "slope": 6.0}),
    "sparsey-free-run": (add_macs, {"free_run": 0.5, "k": 32}),
    "sparsey-no-back-off": (add_macs, {"back_off": None, "freeze_at": None, "mute_above": 1}),
    "sparsey-stable": (add_stable_macs, {}),
    "sparsey-stable-feedback": (
        add_stable_macs,
        {"lateral": 1, "top_down": True, "persistence": 2, "free_run": 0.5, "online": True},
    ),
    "sparsey-raw-match": (
        add_macs,
        {"discount_load": False, "exponents": (3, 1, 4), "cutoffs": (0.0, 0.99), "centre": 0.7},
    ),
    "sparsey-many-groups": (add_single_mac, {"shape": (8, 8), "percent": 12, "q": 70, "k": 5}),
    "sparsey-large-groups": (add_single_mac, {"shape": (8, 8), "percent": 12, "q": 3, "k": 150}),
    "sparsey-dense-input": (add_single_mac, {"shape": (30, 30), "percent": 40, "k": 20}),
    "voting-sparsey": (add_voting_macs, {}),
    "voting-sparsey-retain": (add_voting_macs, {"retain": 0.8, "fill_in": False, "rounds": 2}),
    "voting-sparsey-shared": (add_voting_macs, {"links": {"mode": "shared"}}),
    "voting-sparsey-none": (add_voting_macs, {"links": {"mode": "none"}}),
    "voting-sparsey-eviction": (
        add_voting_macs,
        {"links": {"capacity": 4, "fan": 2, "forgetting": 0.2}},
    ),
    **{f"encoder-{name}": (add_encoder, {"name": name}) for name in ENCODERS},
    "pooler": (add_poolers, {}),
    "pooler-boost": (add_poolers, {"boost_strength": 3.0, "stimulus_threshold": 2}),
    "pooler-dropout": (add_poolers, {"dropout": 0.2, "hold_overlap": None}),
    **{
        name: (
            add_poolers,
            {"columns": (10, 10), "potential_radius": 2, "inhibition_radius": 2}
            | {"boost_strength": 1.0, "wrap": name == "pooler-local"},
        )
        for name in ("pooler-local", "pooler-local-no-wrap")
    },
    "pooler-votes": (add_poolers, {"votes": 1}),
    **{
        f"pooler-{rule}-rule": (add_poolers, {"steady": make_steady(rule)}) for rule in STEADY_RULES
    },
    "memory": (add_memories, {}),
    "memory-punishment": (add_memories, {"predicted_decrement": 0.02, "ties": "random"}),
    "memory-eviction": (
        add_memories,
        {"segments_per_cell": 2, "synapses_per_segment": 8, "max_segments": 64},
    ),
    "memory-lateral": (add_memories, {"lateral": 1}),
    **{
        f"memory-{rule}-rule": (add_memories, {"steady": make_steady(rule)})
        for rule in STEADY_RULES
    },
    "sequences": (add_sequences, {}),
    "sequences-eviction": (add_sequences, {"patterns": 8, "contexts": 64, "horizon": 8.0}),
    "htm-stack": (add_htm_stack, {}),
    "decoder-labels": (add_decoders, {"steps": 0}),
    "decoder-numbers": (add_decoders, {"steps": 2, "resolution": 2.0}),
    "likelihood": (add_likelihoods, {}),
    "joint": (add_joint_detectors, {}),
    "detector": (add_detectors, {}),
    "detector-no-times": (add_detectors, {"has_times": False}),
    "detector-no-htm": (add_detectors, {"htm": False}),
    "belief-feedforward": (add_beliefs, {"top_down": False, "generative": False, "routes": 0}),
    "belief-top-down": (add_beliefs, {}),
    "belief-static": (add_beliefs, {"temporal": False, "recycle": False, "tolerance": 1}),
    "belief-grey": (add_beliefs, {"is_grey": True, "radius": 0.9, "cohesion": 0.5}),
    "belief-guided": (add_beliefs, {"is_guided": True}),
    "belief-votes": (add_beliefs, {"votes": 1}),
    "motor": (add_motors, {}),
    "evidence-votes": (add_evidence, {"goals": True}),
    "evidence-shared": (add_evidence, {"links": {"mode": "shared"}}),
    "evidence-unlabelled": (add_evidence, {"is_labelled": False, "has_parent": True}),
    "evidence-no-votes": (add_evidence, {"votes": None, "upward": "pose", "has_parent": True}),
    "evidence-light": (add_evidence, EVIDENCE_LIGHT),
    "mixed-families": (add_mixed_families, {}),
}
CASE_NAMES = tuple(_DEFINITIONS)


@cache
def get_case(name):
    builder, (add_parts, options) = CaseBuilder(name), _DEFINITIONS[name]
    add_parts(builder, **options)
    return builder.case


def merge_cases(names):
    """Return one case whose network holds the networks of the named cases side by side."""
    cases = [get_case(name) for name in names]
    return Case(
        [source for case in cases for source in case.inputs],
        [level for case in cases for level in case.levels],
        {name: frames for case in cases for name, frames in case.frames.items()},
    )


def run_steps(sim, case, start=0, stop=STEP_COUNT):
    """Run the steps in [start, stop), and return {(level, port): array with an axis of steps}."""
    switches = [s for s in (INFERENCE_STEPS.start, INFERENCE_STEPS.stop) if start < s < stop]
    results = [
        sim.run(
            {name: frames[first:end] for name, frames in case.frames.items()},
            learn=first not in INFERENCE_STEPS,
            starts=[step - first for step in EPISODE_STARTS if first <= step < end],
        )
        for first, end in pairwise([start, *switches, stop])
    ]
    return concatenate_ports([get_ports(result) for result in results])


def get_ports(result):
    """Return every recording of a `cortex.Result` as {(level, port): array}."""
    return {(level, port): rows for level in result for port, rows in result[level].ports.items()}


def concatenate_ports(parts):
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def hash_simulation(sim, ports):
    """Return a hash for each of `ports`, and for each state entry of their levels."""
    values = {f"{level} port {port}": rows for (level, port), rows in ports.items()}
    for level in {level for level, _ in ports}:
        values |= {f"{level} state {key}": entry for key, entry in sim.state(level).items()}
    return hash_values(values)


@cache
def run_case(name):
    """Run a case in process. Return its ports, and its hashes with the simulator's digest."""
    case = get_case(name)
    with cortex.Simulator(case.build_network(), actors=0) as sim:
        ports = run_steps(sim, case)
        return ports, hash_simulation(sim, ports) | {"digest": sim.digest}
