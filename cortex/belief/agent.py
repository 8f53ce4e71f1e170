"""A belief node that acts in a Gymnasium environment."""

import os
from typing import Any, Self

from cortex.errors import ConfigError, InputError
from cortex.models.belief import Belief, Motor
from cortex.network import Level, Network, Subscription
from cortex.protocol import PositiveInt
from cortex.protocol.params import validate_argument
from cortex.simulator import Simulator
from cortex.simulator.gym import Episode, GymWorld
from cortex.simulator.placement import Actors
from cortex.simulator.wrapper import SimulatorWrapper

_NODE_DEFAULTS: dict[str, Any] = {
    "points": 2048,
    "radius": 0.045,
    "sigma": 0.03,
    "generative": False,
}


class Agent(SimulatorWrapper):
    """Learns a model of an environment by exploring it, then acts to maximise reward.

    The level "senses", one `Belief` node, quantizes the observations. A `Motor` selects actions.

    Parameters
    ----------
    env : gymnasium.Env, str or GymWorld
        An environment with discrete actions, or its id.
    seed : int, default 0
        The seed of the network and of the episodes.
    discount : float, default 0.99
        The discount factor per step.
    actors : int or str, default 0
        The placement, as for `Simulator`. 0 runs in this process.
    cluster : str or None, default None
        The Ray cluster, as for `Simulator`.
    **params
        Parameters of `Belief`. The defaults here are points=2048, radius=0.045, sigma=0.03 and
        generative=False, for observations scaled to [0, 1].

    Attributes
    ----------
    sim : Simulator
    world : GymWorld
    """

    def __init__(
        self,
        env: Any,
        seed: int = 0,
        *,
        discount: float = Motor.discount,
        actors: Actors = 0,
        cluster: str | None = None,
        **params: Any,
    ) -> None:
        self.world = _wrap_environment(env)
        observation, *signals = self.world.inputs
        node = Belief(**_NODE_DEFAULTS | params)
        motor = Motor(_count_actions(self.world), discount)
        signal_subscriptions = tuple(Subscription(signal.name) for signal in signals)
        levels = [
            Level("senses", node, source=observation.name),
            Level(self.world.acts_on[0], motor, source="senses", also=signal_subscriptions),
        ]
        self.sim = Simulator(Network(self.world.inputs, levels, seed), actors, cluster)

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], env: Any, actors: Actors = 0, **options: Any
    ) -> Self:
        """Restore a saved agent, even in the middle of an episode.

        Parameters
        ----------
        folder : str or path
            The directory that was passed to `save`.
        env : gymnasium.Env, str or GymWorld
            An environment with the same observations and actions as the saved agent's.
        actors : int or str, default 0
            The placement, as for `Simulator`.
        **options
            Further arguments of `Simulator.load`.

        Returns
        -------
        Agent
        """
        agent = cls.__new__(cls)
        agent.world = _wrap_environment(env)
        action_count = _count_actions(agent.world)
        agent.sim = Simulator.load(folder, actors, **options)
        network = agent.sim.network
        saved_action_count = vars(network.levels[-1].model).get("actions")
        if network.inputs != agent.world.inputs or saved_action_count != action_count:
            agent.close()
            raise InputError(
                f"{folder} holds no agent with the inputs and the {action_count} actions of env"
            )
        return agent

    def explore(self, steps: int) -> Self:
        """Take exploratory actions, and learn from them.

        Parameters
        ----------
        steps : int
            The number of steps, over as many episodes as that takes.

        Returns
        -------
        Agent
            This agent.
        """
        for _ in self.sim.play(self.world, steps, learn=True, record=[]):
            pass
        return self

    def act(self, episodes: int = 1, steps: int = 1000) -> list[Episode]:
        """Play new episodes to maximise reward, without learning.

        Parameters
        ----------
        episodes : int, default 1
            The number of episodes.
        steps : int, default 1000
            The maximum number of steps per episode.

        Returns
        -------
        list of Episode
            The length, reward and termination of each episode.
        """
        max_steps = validate_argument("steps", steps, PositiveInt)
        episode_count = validate_argument("episodes", episodes, PositiveInt)
        results = []
        for _ in range(episode_count):
            self.sim.reset()
            for _ in self.sim.play(self.world, max_steps, learn=False, record=[]):
                if self.world.episode.over:
                    break
            results.append(self.world.episode)
        self.sim.reset()
        return results


def _wrap_environment(env: Any) -> GymWorld:
    return env if isinstance(env, GymWorld) else GymWorld(env)


def _count_actions(world: GymWorld) -> int:
    space = world.env.action_space
    if space.shape:
        raise ConfigError(f"an Agent requires discrete actions, got {space}; wrap the environment")
    return int(space.n)
