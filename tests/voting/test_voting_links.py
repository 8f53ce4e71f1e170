"""The link kernel, tested through a model that votes for the entries in its input."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cortex import Input, Level, Network, Port, Simulator, Subscription, voting
from cortex.errors import ConfigError, StateError
from cortex.models.voting.tables import view_rows
from cortex.voting import Voting

MAX_RECEIVED_VOTES = 24
# An input entry is (unit, strength, confidence, pose); a vote is (unit, strength, sender, pose).
UNIT, STRENGTH, CONFIDENCE = range(3)
POSE = slice(3, 15)
ENTRY_SIZE = 15


class ScriptedVoter(voting.PlainVoter):
    """Offers the `width` entries of its input, and publishes the votes that it receives."""

    width: int = 1
    poses: bool = False

    def ports(self, up):
        return {"received": Port("dense", MAX_RECEIVED_VOTES * ENTRY_SIZE, number="float64")}

    def ballot(self, up):
        return voting.ballot(self.width, self.poses)

    def initial(self, sources, rng):
        return {"received": np.zeros(0)}

    def offer(self, memory, view):
        entries = view.read()[0]["dense"].reshape(self.width, ENTRY_SIZE)
        ports = {
            "units": entries[:, UNIT],
            "strengths": entries[:, STRENGTH],
            "confidence": entries[:, CONFIDENCE],
        }
        if self.poses:
            ports["poses"] = entries[:, POSE]
        return ports

    def listen(self, memory, heard):
        columns = [heard.units, heard.strengths, heard.senders, heard.poses]
        memory["received"] = np.column_stack(columns)

    def commit(self, memory, view):
        padding = np.full((MAX_RECEIVED_VOTES - len(memory["received"]), ENTRY_SIZE), -1.0)
        return {"received": np.vstack([memory["received"], padding])}


def make_voter_simulator(module_count=2, width=1, poses=False, **params):
    shape = (1, module_count)
    entries = Input("entries", shape, "dense", ENTRY_SIZE * width, number="float64")
    model = ScriptedVoter(Voting(**params), width, poses)
    return Simulator(Network(entries, Level("L", model, shape, votes=module_count)))


def make_frames(units, strengths=1.0, confidence=1.0, poses=np.nan):
    """Return input frames for `units` of shape (steps, modules) or (steps, modules, width)."""
    units = np.atleast_3d(units)
    frames = np.empty((*units.shape, ENTRY_SIZE))
    frames[..., UNIT] = units
    frames[..., STRENGTH] = strengths
    frames[..., CONFIDENCE] = confidence
    frames[..., POSE] = poses if np.isscalar(poses) else np.reshape(poses, (*units.shape, 12))
    return frames.reshape(len(units), 1, units.shape[1], -1)


def collect_votes(simulator, frames, learn=False):
    """Run `frames`, and return an array of (votes, ENTRY_SIZE) for each step and module."""
    received = simulator.run(frames, learn=learn)["L"].received
    steps = received.reshape(len(frames), -1, MAX_RECEIVED_VOTES, ENTRY_SIZE)
    return [[votes[votes[:, UNIT] >= 0] for votes in step] for step in steps]


def make_random_poses(rng, pose_count):
    rotations = Rotation.random(pose_count, rng).as_matrix().reshape(pose_count, 9)
    return np.hstack([rotations, rng.normal(0, 0.1, (pose_count, 3))]).astype(np.float32)


def compose_poses(outer, inner):
    outer_rotations = outer[..., :9].reshape(-1, 3, 3)
    inner_rotations = inner[..., :9].reshape(-1, 3, 3)
    translations = (outer_rotations @ inner[..., 9:, None])[..., 0] + outer[..., 9:]
    return np.hstack([(outer_rotations @ inner_rotations).reshape(-1, 9), translations])


class BallotEntry(NamedTuple):
    unit: float
    strength: float
    confidence: float


@dataclass
class OracleLink:
    target: float
    count: float


class LinkOracle:
    """A plain implementation of one receiver's links. `ballots` maps a sender to its entries."""

    def __init__(self, params):
        self.params = params
        self.confident_step_count = 0
        self.target_counts = {}  # by unit of the receiver
        self.sender_counts = {}  # by (sender, unit)
        self.links = {}  # by (sender, unit)

    def translate_votes(self, ballots):
        for sender, entries in ballots.items():
            for entry in entries:
                for link in self.links.get((sender, entry.unit), []):
                    share = link.count / self.sender_counts[sender, entry.unit]
                    chance = self.target_counts[link.target] / self.confident_step_count
                    strength = 1 if share == 1 else (share - chance) / max(1 - chance, 1e-30)
                    if strength >= self.params.threshold:
                        yield link.target, entry.strength * strength, sender

    def update_links(self, receiver_entries, ballots):
        targets = {entry.unit: entry.confidence for entry in receiver_entries if entry.confidence}
        if not targets:
            return
        self.confident_step_count += max(targets.values())
        for target, weight in targets.items():
            self.target_counts[target] = self.target_counts.get(target, 0) + weight
        for sender, entries in ballots.items():
            for entry in entries:
                if entry.confidence > 0:
                    self.update_row((sender, entry.unit), entry.confidence, targets)

    def update_row(self, key, weight, targets):
        max_weight = max(targets.values())
        decay = 1 - self.params.forgetting * weight * max_weight
        self.sender_counts[key] = self.sender_counts.get(key, 0) * decay + weight * max_weight
        row = self.links.get(key, [])
        for link in row:
            link.count = link.count * decay + weight * targets.get(link.target, 0)
        row = [link for link in row if link.target in targets or link.count >= self.params.prune]
        for target in targets:
            if all(link.target != target for link in row):
                self.insert_link(row, OracleLink(target, weight * targets[target]), targets)
        self.links[key] = row

    def insert_link(self, row, new_link, targets):
        inactive_links = [link for link in row if link.target not in targets]
        weakest = min(inactive_links, key=lambda link: link.count, default=None)
        if len(row) < self.params.fan:
            row.append(new_link)
        elif weakest and weakest.count > new_link.count:
            weakest.count -= new_link.count
        elif weakest:
            row[row.index(weakest)] = new_link


@given(st.integers(0, 2**32), st.sampled_from([0, 0.0537]), st.integers(1, 4))
def test_kernel_matches_oracle(seed, forgetting, fan):
    rng = np.random.default_rng(seed)
    params = {"forgetting": forgetting, "fan": fan, "threshold": 0.0731, "prune": 0.41}
    units = rng.random((40, 3, 5)).argsort(axis=2)[..., :2]
    strengths = rng.random(units.shape)
    confidence = rng.choice([0, 0.5, 1], units.shape)
    simulator = make_voter_simulator(3, 2, **params)
    actual = collect_votes(simulator, make_frames(units, strengths, confidence), learn=True)
    oracle = LinkOracle(Voting(**params))
    receiver = 1
    for step, modules in enumerate(np.stack([units, strengths, confidence], axis=-1).tolist()):
        ballots = {
            module: [BallotEntry(*entry) for entry in entries]
            for module, entries in enumerate(modules)
        }
        receiver_entries = ballots.pop(receiver)
        expected = np.reshape(list(oracle.translate_votes(ballots)), (-1, 3))
        np.testing.assert_allclose(actual[step][receiver][:, :3], expected, atol=1e-4)
        oracle.update_links(receiver_entries, ballots)


@pytest.mark.parametrize("object_count", [1, 40])
def test_noise_free_links_between_private_ids_equal_shared_ids_exactly(object_count):
    rng = np.random.default_rng(0)
    ids = np.array([rng.choice(2**31 - 1, object_count, replace=False) for _ in range(3)]).T
    train_objects = np.repeat(np.arange(object_count), rng.integers(1, 9, object_count))
    train_poses = np.repeat(make_random_poses(rng, len(train_objects)), 3, axis=0)
    private = make_voter_simulator(3, poses=True)
    shared = make_voter_simulator(3, poses=True, mode="shared")
    private.run(make_frames(ids[train_objects], confidence=0.7, poses=train_poses))

    objects = rng.integers(object_count, size=(30, 3))
    strengths = rng.random((30, 3, 1))
    poses = make_random_poses(rng, 90)
    private_ids = ids[objects, np.arange(3)]
    private_steps = collect_votes(private, make_frames(private_ids, strengths, poses=poses))
    shared_steps = collect_votes(shared, make_frames(objects, strengths, poses=poses))
    for private_step, shared_step in zip(private_steps, shared_steps, strict=True):
        for module in range(3):
            actual, expected = private_step[module], shared_step[module]
            assert len(actual) == 2
            assert (actual[:, UNIT] == ids[expected[:, UNIT].astype(int), module]).all()
            assert (actual[:, STRENGTH:] == expected[:, STRENGTH:]).all()


def test_link_learns_transform_despite_symmetry():
    rng = np.random.default_rng(1)
    transform = make_random_poses(rng, 1)
    sender_poses = make_random_poses(rng, 60)
    receiver_poses = compose_poses(sender_poses, transform)
    half_turn = np.array([[-1, 0, 0, 0, -1, 0, 0, 0, 1, 0, 0, 0]], float)
    receiver_poses[::3] = compose_poses(receiver_poses[::3], half_turn)
    simulator = make_voter_simulator(poses=True)
    train_poses = np.stack([sender_poses, receiver_poses], axis=1)
    simulator.run(make_frames(np.tile([7, 3], (60, 1)), poses=train_poses))

    pose = make_random_poses(rng, 1)
    frames = make_frames([[7, -1]], poses=np.stack([pose, pose], axis=1))
    [[_, votes]] = collect_votes(simulator, frames)
    np.testing.assert_allclose(votes[:, POSE], compose_poses(pose, transform), atol=1e-5)
    angle = np.degrees(Rotation.from_matrix(transform[0, :9].reshape(3, 3)).magnitude())
    np.testing.assert_allclose(voting.links(simulator, "L").angle, [angle, angle], atol=0.1)


def test_levels_with_and_without_poses_exchange_only_ids():
    inputs = [Input(name, (), "dense", ENTRY_SIZE, number="float64") for name in ("image", "sound")]
    levels = [
        Level("L", ScriptedVoter(poses=True), source="image", also=Subscription("audio", "vote")),
        Level("audio", ScriptedVoter(), source="sound", also=Subscription("L", "vote")),
    ]
    simulator = Simulator(Network(inputs, levels))
    poses = make_random_poses(np.random.default_rng(0), 2)
    frames = {
        "image": make_frames([[4], [4]], poses=poses)[:, 0, 0],
        "sound": make_frames([[9], [9]])[:, 0, 0],
    }
    outputs = simulator.run(frames)
    for level, unit in (("L", 4), ("audio", 9)):
        received = outputs[level].received[1, 0]
        assert received[[UNIT, STRENGTH]].tolist() == [unit, 1]
        assert np.isnan(received[POSE]).all()
    link = voting.links(simulator, "L").iloc[0]
    assert (link.sender_level, link.sender_unit, link.unit) == ("audio", 9, 4)
    assert np.isnan(link.angle)


def test_several_sender_units_can_link_to_one_receiver_unit():
    simulator = make_voter_simulator(width=2)
    simulator.run(make_frames([[[1, -1], [5, -1]], [[2, -1], [5, -1]], [[3, -1], [6, -1]]]))
    [[_, votes]] = collect_votes(simulator, make_frames([[[1, 2], [-1, -1]]], strengths=0.5))
    assert votes[:, [UNIT, STRENGTH]].tolist() == [[5, 0.5], [5, 0.5]]


def test_frequent_but_uncorrelated_unit_gets_no_votes():
    rng = np.random.default_rng(2)
    simulator = make_voter_simulator()
    simulator.run(make_frames(np.column_stack([rng.integers(3, size=900), rng.random(900) < 0.3])))
    table = voting.links(simulator, "L")
    assert len(table) == 12
    assert not table.passes.any()


def test_false_link_is_pruned_and_links_of_inactive_units_remain():
    simulator = make_voter_simulator(forgetting=0.02)

    def get_passes_by_unit_pair():
        table = voting.links(simulator, "L").query("module == 1")
        return {(link.sender_unit, link.unit): link.passes for link in table.itertuples()}

    simulator.run(make_frames([[8, 18]] * 5 + [[0, 11]] * 30))
    assert get_passes_by_unit_pair() == {(8, 18): True, (0, 11): True}
    simulator.run(make_frames([[0, 10], [1, 11]] * 200))
    assert get_passes_by_unit_pair() == {(8, 18): True, (0, 10): True, (1, 11): True}


def test_links_tolerate_noise_and_vanish_when_time_is_shuffled():
    rng = np.random.default_rng(3)
    units = np.repeat(rng.integers(10, size=(600, 1)), 2, axis=1)
    units[:, 1] = np.where(rng.random(600) < 0.3, rng.integers(10, size=600), units[:, 1])
    aligned, shuffled = make_voter_simulator(), make_voter_simulator()
    aligned.run(make_frames(units))
    shuffled.run(make_frames(rng.permuted(units, axis=0)))
    passing_links = voting.links(aligned, "L").query("passes")
    assert len(passing_links) == 20
    assert (passing_links.unit == passing_links.sender_unit).all()
    assert not voting.links(shuffled, "L").passes.any()


def test_eviction_bounds_the_table_and_keeps_a_frequent_link():
    rng = np.random.default_rng(4)
    units = rng.integers(10, 2**31 - 1, (1200, 2))
    units[::10] = 1, 2
    simulator = make_voter_simulator(poses=True, capacity=16)
    simulator.run(make_frames(units, poses=np.repeat(make_random_poses(rng, 1200), 2, axis=0)))
    assert max(map(len, simulator.state("L")["links"])) < 4 * 16
    poses = make_random_poses(rng, 2)
    [[_, votes]] = collect_votes(simulator, make_frames([[1, -1]], poses=poses))
    assert votes.tolist() == [[2, 1, 0, *poses[0]]]


def test_save_and_load_during_learning_preserve_results(tmp_path):
    rng = np.random.default_rng(5)
    frames = make_frames(rng.integers(30, size=(160, 3)), poses=make_random_poses(rng, 480))
    params = {"poses": True, "capacity": 8, "threshold": 0.05}
    uninterrupted = make_voter_simulator(3, **params)
    uninterrupted.run(frames)
    interrupted = make_voter_simulator(3, **params)
    interrupted.run(frames[:77])
    interrupted.save(tmp_path)
    resumed = Simulator.load(tmp_path)
    resumed.run(frames[77:])
    assert resumed.digest == uninterrupted.digest
    assert voting.links(resumed, "L").equals(voting.links(uninterrupted, "L"))


@pytest.mark.parametrize(
    ("mode", "entry_values", "expected_vote_count"),
    [
        ("associative", {}, 1),
        ("none", {}, 0),
        ("associative", {"confidence": 0}, 0),
        ("associative", {"confidence": np.nan}, 0),
        ("associative", {"strengths": np.nan}, 0),
    ],
)
def test_votes_require_voting_confidence_and_finite_strengths(
    mode, entry_values, expected_vote_count
):
    frames = make_frames([[1, 2]] * 3, **entry_values)
    last_step = collect_votes(make_voter_simulator(mode=mode), frames, learn=True)[-1]
    assert len(last_step[0]) == expected_vote_count


@pytest.fixture
def link_tables():
    """The tables of two modules. Row 1 is the receiver's unit, and row 2 the sender's."""
    simulator = make_voter_simulator()
    simulator.run(make_frames([[1, 2]]))
    return [table.copy() for table in simulator.state("L")["links"]]


@pytest.mark.parametrize(
    ("field", "row_index", "value", "quantity"),
    [
        ("target_row", 2, 10**6, "target row"),
        ("unit", 1, -(10**6), "unit id"),
        ("link_count", 2, 9, "link count"),
        ("link_count", 0, 10**6, "row count"),
    ],
)
def test_out_of_range_table_value_is_rejected(link_tables, field, row_index, value, quantity):
    rows = view_rows(link_tables[0])
    column = rows["links"][field] if field == "target_row" else rows[field]
    column[row_index] = value
    with pytest.raises(StateError, match=f'"links": {quantity} {value} is outside'):
        make_voter_simulator().set_state("L", {"links": link_tables})


def test_table_of_another_fan_is_rejected(link_tables):
    with pytest.raises(StateError, match=r'"links": expected int32 of shape \(any, 12\)'):
        make_voter_simulator(fan=4).set_state("L", {"links": link_tables})


def test_ballot_with_other_ports_is_rejected():
    class InvalidBallotVoter(ScriptedVoter):
        def ballot(self, up):
            return {"units": Port("dense")}

    with pytest.raises(ConfigError, match=r"voting\.ballot"):
        Network(Input("entries", (1,)), Level("L", InvalidBallotVoter(), votes=1))
