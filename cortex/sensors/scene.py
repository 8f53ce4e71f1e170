"""Scenes of several objects, in which a rig's patches may observe different objects."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from cortex.errors import InputError
from cortex.models.evidence.params import OBSERVATION
from cortex.protocol import Array, PositiveInt, UnitInterval
from cortex.protocol.params import validate_argument
from cortex.sensors.observations import Observations
from cortex.sensors.rig import Rig, Seed, StepCount, create_generator
from cortex.sensors.surface import Surface


class Scene:
    """Several surfaces in one world.

    Parameters
    ----------
    surfaces : sequence of Surface
        At least one surface. Each keeps its pose.
    """

    def __init__(self, surfaces: Sequence[Surface]) -> None:
        self.surfaces = list(surfaces)
        if not self.surfaces or not all(isinstance(surface, Surface) for surface in self.surfaces):
            raise InputError("a scene needs a list of at least one Surface")

    @classmethod
    def scattered(cls, surfaces: Sequence[Surface], seed: Seed = 0) -> Self:
        """Arrange surfaces on a grid, in random rotations and without overlap.

        Parameters
        ----------
        surfaces : sequence of Surface
            At least one surface.
        seed : int or numpy.random.Generator, default 0
            The source of randomness.

        Returns
        -------
        Scene
            The surfaces in their new poses.
        """
        rng = create_generator(seed)
        scene = cls(surfaces)
        pitch = 2 * max(np.linalg.norm(surface.points, axis=1).max() for surface in scene.surfaces)
        column_count = math.isqrt(len(scene.surfaces) - 1) + 1
        for index, surface in enumerate(scene.surfaces):
            scene.surfaces[index] = surface.tumbled(
                rng, pitch * np.array([*divmod(index, column_count), 0])
            )
        return scene

    def explore(
        self, rig: Rig, steps: int, dwell: int = 100, stray: float = 0.0, seed: Seed = 0
    ) -> tuple[Observations, Array]:
        """Walk over one random object after another.

        Parameters
        ----------
        rig : Rig
            The sensors.
        steps : int
            The total number of steps.
        dwell : int, default 100
            The number of steps on each object.
        stray : float, default 0.0
            The probability that a patch spends those steps on another object.
        seed : int or numpy.random.Generator, default 0
            The source of randomness.

        Returns
        -------
        observations : Observations
            `steps` steps of `rig.modules` modules.
        object_indices : int64 ndarray of shape (steps, modules)
            The index of the surface that each patch was directed at.
        """
        rng = create_generator(seed)
        dwell = validate_argument("dwell", dwell, PositiveInt)
        stray = validate_argument("stray", stray, UnitInterval)
        steps = validate_argument("steps", steps, StepCount)
        object_count = len(self.surfaces)
        rows = np.empty((steps, rig.modules, OBSERVATION.width), np.float32)
        object_indices = np.empty(rows.shape[:2], np.int64)
        target_index = int(rng.integers(object_count))
        for start in range(0, steps, dwell):
            span = slice(start, start + dwell)
            other_indices = (
                target_index + 1 + rng.integers(max(object_count - 1, 1), size=rig.modules + 1)
            ) % object_count
            object_indices[span] = patch_targets = np.where(
                rng.random(rig.modules) < stray, other_indices[1:], target_index
            )
            for index in np.unique(patch_targets):
                observations = rig.walk(self.surfaces[index], len(rows[span]), rng)
                rows[span, patch_targets == index] = observations.rows[:, patch_targets == index]
            target_index = int(other_indices[0])
        return Observations.from_rows(rows), object_indices

    def __repr__(self) -> str:
        return f"<Scene of {', '.join(surface.name for surface in self.surfaces)}>"
