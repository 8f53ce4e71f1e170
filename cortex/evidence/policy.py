"""A world that moves the sensors to where the modules' hypotheses differ most."""

import numpy as np

from cortex.engine.recording import Result
from cortex.evidence.matches import LivenessTracker
from cortex.models.evidence import Status
from cortex.protocol import Array, PositiveInt
from cortex.protocol.params import validate_argument
from cortex.sensors import CameraAgent, Rig, Surface
from cortex.simulator import World

LEVEL_NAME = "modules"
OBSERVATION_INPUT = "senses"
LABEL_INPUT = "labels"
VOTE_SWITCH_INPUT = "listen"
# The fraction of the way to a goal, by the number of consecutive jumps that missed the object. A
# thin object's far end is missed if the pose is slightly wrong, or if it is reversed.
_JUMP_FRACTIONS = (1.0, 0.5, -0.5, 0.25, -0.25)


def inputs(rows: Array, labels: Array | int = -1, vote: bool = True) -> dict[str, Array]:
    """Build the inputs of `evidence.network` from observations.

    Parameters
    ----------
    rows : float32 ndarray of shape (..., modules, 17)
        `Observations.rows`, or one step of it.
    labels : int or ndarray of shape (..., modules), default -1
        The label to learn; -1 for none.
    vote : bool, default True
        Whether the modules apply the votes that they receive.

    Returns
    -------
    dict of str to ndarray
        The inputs "senses", "labels" and "listen".
    """
    return {
        OBSERVATION_INPUT: rows,
        LABEL_INPUT: np.full(rows.shape[:-1], labels, np.int32),
        VOTE_SWITCH_INPUT: np.full(rows.shape[:-1], vote),
    }


class Exploration(World):
    """A closed-loop world of one object, for an `evidence.network` with `goals=True`.

    The rig walks at random, and periodically jumps to the goal of the module with the most
    evidence, which tests its hypotheses. After a jump that misses the object, the next is shorter.
    A camera agent aims the first live camera whose module has no match yet.

    Parameters
    ----------
    surface : Surface
        The object, in its pose.
    rig : Rig, DistantAgent or SurfaceAgent
        The sensors, one for each module.
    jump_every : int or None, default 2
        The number of steps between jumps. With None the rig only walks.
    vote : bool, default True
        Whether the modules apply the votes that they receive.

    Attributes
    ----------
    previous_rows : float32 ndarray of shape (modules, 17)
        The observations from which the last `actions` resulted.
    """

    previous_rows: Array
    acts_on = (LEVEL_NAME,)

    def __init__(
        self,
        surface: Surface,
        rig: Rig | CameraAgent,
        jump_every: int | None = 2,
        vote: bool = True,
    ) -> None:
        self.surface = surface
        self.rig = rig
        self.vote = validate_argument("vote", vote, bool)
        self.jump_every = validate_argument("jump_every", jump_every, PositiveInt | None)

    def reset(self, seed: int) -> dict[str, Array]:
        """Start at a random point that `seed` determines, and return the first inputs."""
        self._step_count = self._miss_count = 0
        self._liveness = LivenessTracker(self.rig.modules)
        self._explorer = self.rig.start_exploration(self.surface, np.random.default_rng(seed))
        return self._observe_inputs()

    def step(self, actions: Result) -> dict[str, Array]:
        """Move according to `actions`, the previous step's ports, and return the next inputs."""
        ports = actions[LEVEL_NAME]
        self.previous_rows = self._rows
        modules_with_goal = np.flatnonzero(~np.isnan(ports.goal[:, 0]))
        self._step_count += 1
        if self.jump_every and self._step_count % self.jump_every == 0 and len(modules_with_goal):
            best_module = modules_with_goal[ports.evidence[modules_with_goal].argmax()]
            is_waiting = self._is_live & (ports.status != Status.MATCHED.value)
            location, normal = ports.goal[best_module].reshape(2, 3)
            return self._jump_towards(location, normal, int(is_waiting.argmax()))
        self._explorer.move_forward()
        return self._observe_inputs()

    def _jump_towards(self, location: Array, normal: Array, sensor_index: int) -> dict[str, Array]:
        fraction = _JUMP_FRACTIONS[self._miss_count % len(_JUMP_FRACTIONS)]
        if fraction != 1:
            last_location, normal = self._last_seen.reshape(2, 3)
            location = last_location + fraction * (location - last_location)
        self._explorer.jump_to(location, normal, sensor_index)
        frames = self._observe_inputs()
        self._miss_count = self._miss_count + 1 if np.isnan(self._rows[:, 0]).all() else 0
        return frames

    def _observe_inputs(self) -> dict[str, Array]:
        self._rows = self._explorer.observe_step()
        self._is_live = self._liveness.update(self._rows)
        seen_rows = self._rows[~np.isnan(self._rows[:, 0])]
        if len(seen_rows):
            self._last_seen = seen_rows[0, :6]  # location and normal
        return inputs(self._rows, vote=self.vote)
