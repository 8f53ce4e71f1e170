"""Closed loops: Gymnasium worlds, `Simulator.play` and the agent."""

import gymnasium
import numpy as np
import pytest

from cortex import CortexError, Input, Level, Network, PlainModel, Port, Simulator, belief
from cortex.simulator.gym import GymWorld


class ConstantAction(PlainModel):
    value: float = 5.0

    def ports(self, up):
        return {"action": Port("dense")}

    def commit(self, memory, view):
        return {"action": self.value}


def make_frozen_lake(is_slippery=False):
    return gymnasium.make("FrozenLake-v1", is_slippery=is_slippery)


def make_constant_action_simulator(world):
    return Simulator(Network(world.inputs, Level("motor", ConstantAction(), source="observation")))


def record_trajectory(agent, step_count):
    results = agent.sim.play(agent.world, step_count)
    return [(result["senses"].point.item(), result["motor"].action.item()) for result in results]


def test_agent_takes_shortest_path_only_after_exploring():
    agent = belief.Agent(make_frozen_lake())
    assert np.mean([episode.reward for episode in agent.act(20)]) < 0.2
    episodes = agent.explore(600).act(3)
    assert [(episode.steps, episode.reward) for episode in episodes] == [(6, 1.0)] * 3


def test_act_does_not_change_learned_state():
    agent = belief.Agent(make_frozen_lake(is_slippery=True)).explore(200)
    initial_state = agent.sim.state("motor")
    agent.act(3)
    for key in initial_state.keys() - {"last"}:
        assert np.array_equal(agent.sim.state("motor")[key], initial_state[key])


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CartPole-v1"])
def test_save_and_load_within_episode_continues_identically(env_id, tmp_path):
    reference = belief.Agent(gymnasium.make(env_id), 1, points=32)
    expected = record_trajectory(reference, 60)
    agent = belief.Agent(env_id, 1, points=32)
    actual, episode_ages = [], set()
    for index in range(30):
        agent = belief.Agent.load(agent.save(tmp_path / str(index)), env_id)
        actual += record_trajectory(agent, 2)
        episode_ages.add(agent.sim.age)
    assert len(episode_ages) > 4
    assert actual == expected
    assert agent.sim.digest == reference.sim.digest
    assert agent.world.episode == reference.world.episode


def test_seed_determines_trajectory():
    first, repeated, other = (
        record_trajectory(belief.Agent("Taxi-v4", seed, points=64), 30) for seed in (0, 0, 1)
    )
    assert first == repeated
    assert first != other


def test_box_observation_is_scaled_and_action_is_clipped():
    world = GymWorld("Pendulum-v1")
    sim = make_constant_action_simulator(world)
    observation = world.reset(0)["observation"]
    assert ((observation >= 0) & (observation <= 1)).all()
    assert len(list(sim.play(world, 201))) == 201
    assert world.env.unwrapped.last_u == 2
    assert (sim.age, world.episode.steps, world.episode.terminated) == (0, 200, False)


def test_tuple_observation_is_flattened():
    assert GymWorld("Blackjack-v1").reset(0)["observation"].sum() == 3


def test_observation_encoding_can_be_replaced():
    world = GymWorld(
        make_frozen_lake(),
        sense=lambda position: np.arange(16) == position,
        observation=Input("position", (16,)),
    )
    assert belief.Agent(world).explore(600).act()[0].reward == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GymWorld("Nowhere-v0"), "Nowhere"),
        (lambda: GymWorld(7), "Gymnasium environment"),
        (lambda: belief.Agent("Pendulum-v1"), "discrete actions"),
    ],
)
def test_invalid_environment_is_rejected(build, message):
    with pytest.raises(CortexError, match=message):
        build()


def test_action_outside_discrete_space_is_rejected():
    world = GymWorld(make_frozen_lake())
    with pytest.raises(CortexError, match="no action in"):
        list(make_constant_action_simulator(world).play(world, 1))


def test_load_rejects_checkpoint_of_other_environment_or_class(tmp_path):
    checkpoint = belief.Agent(make_frozen_lake()).save(tmp_path)
    with pytest.raises(CortexError, match="no agent"):
        belief.Agent.load(checkpoint, "Taxi-v4")
    with pytest.raises(CortexError, match="not saved by"):
        belief.Observer.load(checkpoint)
