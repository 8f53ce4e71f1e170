"""Worlds: inputs that depend on the network's outputs at the previous step."""

from abc import ABC, abstractmethod

import msgspec
import numpy as np

from cortex.engine.recording import Recording, Result
from cortex.errors import InputError
from cortex.simulator.arguments import Frames


class World(ABC):
    """The base class of closed-loop inputs for `Simulator.play`.

    An episode must be a function of its seed and the actions alone, because a loaded simulator
    restores the world by replaying them.

    Attributes
    ----------
    acts_on : tuple of str
        The names of the levels whose outputs are the actions.
    """

    acts_on: tuple[str, ...]

    @abstractmethod
    def reset(self, seed: int) -> Frames:
        """Start an episode.

        Parameters
        ----------
        seed : int
            The seed of all randomness in the episode.

        Returns
        -------
        array_like or dict of str to array_like
            The first frame, in the form that `Simulator.step` takes.
        """

    @abstractmethod
    def step(self, actions: Result) -> Frames | None:
        """Apply the actions of one step.

        Parameters
        ----------
        actions : Result
            The outputs of the levels in `acts_on`, without a step axis.

        Returns
        -------
        array_like, dict of str to array_like, or None
            The next frame, or None to end the episode.
        """


class ReplayLog(msgspec.Struct):
    """What is needed to restore a world. The field names are keys in checkpoint files."""

    episodes: int = 0  # the number of episodes started
    actions: list[dict[str, dict[str, np.ndarray]]] = []  # of this episode: by step, level, port


class WorldSession:
    """A simulator's current episode in a world."""

    def __init__(self, network_seed: int, log: ReplayLog) -> None:
        self._network_seed = network_seed
        self.log = log
        self._world: World | None = None
        self._next_frame: Frames | None = None

    def end_episode(self) -> None:
        self.log.actions = []
        self._next_frame = None

    def get_next_frame(self, world: World) -> Frames:
        """Return the next input. A world that is new to this session first replays the log."""
        if self._next_frame is None or world is not self._world:
            if not self.log.actions:
                self.log.episodes += 1
            seed_sequence = np.random.SeedSequence([self._network_seed, self.log.episodes])
            self._next_frame = world.reset(int(seed_sequence.generate_state(1)[0]))
            self._world = world
            for step, ports_by_level in enumerate(self.log.actions):
                actions = {
                    name: Recording(range(1), ports) for name, ports in ports_by_level.items()
                }
                self._next_frame = world.step(Result(actions))
                if self._next_frame is None:
                    raise InputError(
                        f"cannot replay the saved episode: the world ended it at action "
                        f"{step + 1} of {len(self.log.actions)}"
                    )
        return self._next_frame

    def apply_actions(self, world: World, outputs: Result) -> bool:
        """Log one step's actions and pass them to `world`. Return whether the episode continues."""
        actions = Result({name: outputs[name] for name in world.acts_on})
        self.log.actions.append({name: recording.ports for name, recording in actions.items()})
        self._next_frame = world.step(actions)
        return self._next_frame is not None
