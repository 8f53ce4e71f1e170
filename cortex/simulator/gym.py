"""An adapter from a Gymnasium environment to a `World`."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.engine.recording import Result
from cortex.errors import ConfigError
from cortex.network import Input
from cortex.protocol import Array
from cortex.simulator.arguments import Frames
from cortex.simulator.world import World

_MAX_BOUNDED_RANGE = 1e30  # environments often use the largest float to mean "unbounded"


@dataclass
class Episode:
    """The statistics of one episode.

    Attributes
    ----------
    steps : int
        The number of actions taken.
    reward : float
        The total reward.
    last_reward : float
        The reward for the last action.
    terminated : bool
        Whether the episode reached a terminal state.
    over : bool
        Whether the episode terminated or was truncated.
    """

    steps: int = 0
    reward: float = 0.0
    last_reward: float = 0.0
    terminated: bool = False
    over: bool = False


class GymWorld(World):
    """A Gymnasium environment as a world.

    The network also receives the last observation of an episode. Its action for that step is
    discarded.

    Parameters
    ----------
    env : gymnasium.Env or str
        The environment or its id. Its action space must be `Discrete` or `Box`.
    acts_on : str, default "motor"
        The level whose first port is the action.
    sense : callable, optional
        Converts an observation to a frame; requires `observation`. By default a `Discrete`
        observation is an index, and any other is floats, scaled to [0, 1] where it is bounded.
    observation : Input, optional
        Describes the frames that `sense` returns; requires `sense`.

    Attributes
    ----------
    env : gymnasium.Env
        The environment.
    inputs : tuple of Input
        The inputs on which to build the network: "observation", "reward" (for the last action)
        and "terminal".
    episode : Episode
        The current episode, or the one that has just ended.
    """

    def __init__(
        self,
        env: Any,
        acts_on: str = "motor",
        sense: Callable[[Any], ArrayLike] | None = None,
        observation: Input | None = None,
    ) -> None:
        try:
            import gymnasium
        except ImportError:
            raise ConfigError("worlds need Gymnasium: pip install 'cortex-sim[worlds]'") from None
        try:
            self.env: Any = gymnasium.make(env) if isinstance(env, str) else env
        except gymnasium.error.Error as error:
            raise ConfigError(str(error)) from None
        if not issubclass(type(self.env), gymnasium.Env):
            raise ConfigError(f"env must be a Gymnasium environment or its id, got {env!r:.60}")
        if (sense is None) != (observation is None):
            raise ConfigError("pass both sense and observation, or neither")
        self._spaces: Any = gymnasium.spaces
        if not isinstance(self.env.action_space, self._spaces.Discrete | self._spaces.Box):
            raise ConfigError(f"actions must be Discrete or a Box, got {self.env.action_space}")
        self.acts_on = (acts_on,)
        self._encode_observation = sense or self._scale_observation
        self._observation_input = observation or self._infer_observation_input()
        self.inputs = (self._observation_input, Input("reward", (), "dense"), Input("terminal", ()))
        self.episode = Episode()

    def reset(self, seed: int) -> Frames:
        """Reset the environment with `seed`, and return the first frame. See `World.reset`."""
        self.episode = Episode()
        observation, _ = self.env.reset(seed=seed)
        return self._make_frame(observation)

    def step(self, actions: Result) -> Frames | None:
        """Apply `actions`, and return the next frame or None. See `World.step`."""
        episode = self.episode
        if episode.over:
            return None
        first_port = next(iter(actions[self.acts_on[0]].ports.values()))
        action = self._decode_action(first_port.ravel())
        observation, reward, terminated, truncated, _ = self.env.step(action)
        episode.steps += 1
        episode.last_reward = float(reward)
        episode.reward += episode.last_reward
        episode.terminated = bool(terminated)
        episode.over = bool(terminated or truncated)
        return self._make_frame(observation)

    def _decode_action(self, output: Array) -> Any:
        space = self.env.action_space
        if isinstance(space, self._spaces.Discrete):
            if output.size == 1 and output.item() in range(space.n):
                return int(space.start + output.item())
        elif output.size == space.low.size:
            return output.reshape(space.shape).clip(space.low, space.high).astype(space.dtype)
        raise ConfigError(
            f'the output {output} of level "{self.acts_on[0]}" matches no action in {space}'
        )

    def _make_frame(self, observation: Any) -> Frames:
        return {
            self._observation_input.name: self._encode_observation(observation),
            "reward": self.episode.last_reward,
            "terminal": self.episode.terminated,
        }

    def _infer_observation_input(self) -> Input:
        space = self.env.observation_space
        if isinstance(space, self._spaces.Discrete):
            return Input("observation", (), "indices", size=int(space.n))
        if not space.is_np_flattenable:
            raise ConfigError(
                f"observations in {space} have no fixed size; pass sense and observation"
            )
        shape = space.shape if isinstance(space, self._spaces.Box) else ()
        if len(shape) in (2, 3):  # an image, with or without channels
            return Input("observation", shape[:2], "dense", prod(shape[2:]))
        return Input("observation", (self._spaces.flatdim(space),), "dense")

    def _scale_observation(self, observation: Any) -> Array:
        space = self.env.observation_space
        if isinstance(space, self._spaces.Discrete):
            return np.asarray(observation - space.start)
        bounds = self._spaces.flatten_space(space)
        values = self._spaces.flatten(space, observation)
        ranges = bounds.high.astype(float) - bounds.low
        is_bounded = (ranges > 0) & (ranges < _MAX_BOUNDED_RANGE)
        offsets = np.where(is_bounded, bounds.low.astype(float), 0)
        scaled = (values - offsets) / np.where(is_bounded, ranges, 1)
        return scaled.reshape(self._observation_input.frame_shape)
