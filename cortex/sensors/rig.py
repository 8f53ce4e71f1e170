"""Sensor patches that move together, and the random walk that moves them."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from cortex.protocol import Array, NonNegativeInt, Params
from cortex.protocol.params import validate_argument
from cortex.sensors.observations import Noise, Observations
from cortex.sensors.surface import Surface, normalise_vectors

Seed = int | np.random.Generator
StepCount = Annotated[int, Meta(ge=0, le=10**7)]
_HEADING_NOISE = 0.35  # the standard deviation added to a unit heading at each step


def create_generator(seed: Seed) -> np.random.Generator:
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(validate_argument("seed", seed, NonNegativeInt))


class Explorer(ABC):
    """Sensors on an object, which a policy moves step by step."""

    @abstractmethod
    def observe_step(self) -> Array:
        """Return the current observations, of shape (modules, 17)."""

    @abstractmethod
    def move_forward(self) -> None:
        """Take one step of a random walk."""

    @abstractmethod
    def jump_to(self, location: Array, normal: Array, sensor_index: int = 0) -> None:
        """Move to where a surface with this world location and normal would be observed.

        Cameras aim camera `sensor_index` at it. A rig always moves its first patch there.
        """


class RandomWalker:
    """A correlated random walk over the points of a surface."""

    def __init__(self, surface: Surface, rng: np.random.Generator) -> None:
        self.surface = surface
        self._rng = rng
        self.jump_to(int(rng.integers(len(surface))))

    def jump_to(self, point_index: int) -> None:
        self.point_index = point_index
        self._set_heading(self._rng.normal(size=3))

    def move_forward(self, distance: float) -> None:
        points, normals = self.surface.points, self.surface.normals
        self._set_heading(self.heading + _HEADING_NOISE * self._rng.normal(size=3))
        while distance > self.surface.patch_radius / 3:
            neighbours = self.surface.neighbours[self.point_index]
            displacements = points[neighbours] - points[self.point_index]
            progress = displacements @ self.heading
            is_back_facing = normals[neighbours] @ normals[self.point_index] < 0
            costs = np.abs(distance - progress) + is_back_facing
            best = costs.argmin()
            self.point_index = int(neighbours[best])
            is_blocked = progress[best] < self.surface.patch_radius / 10
            self._set_heading(self._rng.normal(size=3) if is_blocked else self.heading)
            distance -= max(
                math.sqrt(displacements[best] @ displacements[best]), self.surface.patch_radius / 4
            )

    def _set_heading(self, direction: Array) -> None:
        normal = self.surface.normals[self.point_index]
        heading = direction - (direction @ normal) * normal
        self.heading = heading / max(math.sqrt(heading @ heading), 1e-12)


class Rig(Params):
    """Sensor patches on a square grid, ordered by distance from its centre: five form a cross.

    The first patch is on the surface. The others cast rays parallel to its normal, and observe NaN
    if their ray misses the object.

    Parameters
    ----------
    modules : int, default 5
        The number of patches.
    gap : float, default 0.01
        The distance between adjacent patches, in metres.
    stride : float, default 0.01
        The length of one step of `walk`, in metres.
    noise : Noise, optional
        The sensor noise. By default there is none.
    colour : bool, default True
        If False, `hsv` is NaN.
    """

    modules: Annotated[int, Meta(ge=1, le=100_000)] = 5
    gap: Annotated[float, Meta(ge=0, le=10)] = 0.01
    stride: Annotated[float, Meta(gt=0, le=10)] = 0.01
    noise: Noise | None = None
    colour: bool = True

    @cached_property
    def offsets(self) -> Array:
        """Each patch's offset from the first in metres, of shape (modules, 2)."""
        radius = math.isqrt(self.modules)
        coordinates = np.arange(-radius, radius + 1)
        grid = np.stack(np.meshgrid(coordinates, coordinates), axis=-1).reshape(-1, 2)
        return self.gap * grid[np.argsort((grid**2).sum(axis=1), kind="stable")[: self.modules]]

    def start_exploration(self, surface: Surface, rng: np.random.Generator) -> Explorer:
        """Return this rig, at a random point of `surface`."""
        return _RigExplorer(self, surface, rng)

    def walk(self, surface: Surface, steps: int, seed: Seed = 0) -> Observations:
        """Observe a random walk from a random point.

        Parameters
        ----------
        surface : Surface
            The object, in its pose.
        steps : int
            The number of steps.
        seed : int or numpy.random.Generator, default 0
            The source of randomness.

        Returns
        -------
        Observations
            `steps` steps of `modules` modules.
        """
        rng = create_generator(seed)
        steps = validate_argument("steps", steps, StepCount)
        walker = RandomWalker(surface, rng)
        point_indices, headings = np.zeros(steps, np.int64), np.zeros((steps, 3))
        for step in range(steps):
            point_indices[step], headings[step] = walker.point_index, walker.heading
            walker.move_forward(self.stride)
        return self.observe_points(surface, point_indices, headings, rng)

    def survey(self, surface: Surface, steps: int = 3000, seed: Seed = 0) -> Observations:
        """Observe random points, which covers an object in fewer steps than a walk.

        Parameters
        ----------
        surface : Surface
            The object, in its pose.
        steps : int, default 3000
            The number of steps.
        seed : int or numpy.random.Generator, default 0
            The source of randomness.

        Returns
        -------
        Observations
            `steps` steps of `modules` modules.
        """
        rng = create_generator(seed)
        point_indices = np.resize(
            rng.permutation(len(surface)), validate_argument("steps", steps, StepCount)
        )
        return self.observe_points(surface, point_indices, rng.normal(size=(steps, 3)), rng)

    def observe_points(
        self, surface: Surface, point_indices: Array, headings: Array, rng: np.random.Generator
    ) -> Observations:
        """Observe a given path.

        Parameters
        ----------
        surface : Surface
            The object, in its pose.
        point_indices : int ndarray of shape (steps,)
            The point of the first patch at each step.
        headings : ndarray of shape (steps, 3)
            The rig's forward direction, in the surface's frame.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        Observations
            `steps` steps of `modules` modules.
        """
        normals = surface.normals[point_indices][:, None]
        sideways = normalise_vectors(np.cross(normals, headings[:, None]))
        offsets = self.offsets[1:]
        rays = surface.points[point_indices][:, None] + offsets[:, :1] * sideways
        rays += offsets[:, 1:] * np.cross(sideways, normals)
        normals = np.broadcast_to(normals, rays.shape)
        for _ in range(3):  # move along each ray towards its intersection with the surface
            hits = surface.find_nearest_points(rays, normals)
            displacements = surface.points[hits] - rays
            rays += (displacements * normals).sum(axis=2, keepdims=True) * normals
        is_off_object = (
            np.linalg.norm(surface.points[hits] - rays, axis=2) > 0.6 * surface.patch_radius
        )
        is_off_object |= (surface.normals[hits] * normals).sum(axis=2) < 0
        observations = surface.observe_points(
            np.column_stack([point_indices, np.where(is_off_object, -1, hits)])
        )
        observations.rows[..., 6:12] *= rng.choice([-1, 1], (len(observations), self.modules, 1))
        if not self.colour:
            observations.hsv[:] = np.nan
        return self.noise.apply_to(observations, rng) if self.noise else observations


class _RigExplorer(Explorer):
    def __init__(self, rig: Rig, surface: Surface, rng: np.random.Generator) -> None:
        self._rig = rig
        self._rng = rng
        self._walker = RandomWalker(surface, rng)

    def observe_step(self) -> Array:
        walker = self._walker
        point_indices, headings = np.array([walker.point_index]), walker.heading[None]
        return self._rig.observe_points(walker.surface, point_indices, headings, self._rng).rows[0]

    def move_forward(self) -> None:
        self._walker.move_forward(self._rig.stride)

    def jump_to(self, location: Array, normal: Array, sensor_index: int = 0) -> None:
        surface = self._walker.surface
        point_index = surface.find_nearest_points(
            (location - surface.position) @ surface.rotation, normal @ surface.rotation
        )
        self._walker.jump_to(int(point_index))
