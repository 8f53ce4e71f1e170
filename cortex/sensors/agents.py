"""Agents that move a row of small cameras over an object, as Monty's agents do."""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from cortex.errors import InputError
from cortex.kernels.patches import sense_patches
from cortex.models.evidence.params import OBSERVATION
from cortex.protocol import Array, Params
from cortex.protocol.params import validate_argument
from cortex.sensors.camera import Camera, Light, list_surfaces, look_at
from cortex.sensors.images import transform_rows
from cortex.sensors.observations import Noise, Observations, StandardDeviation
from cortex.sensors.rig import Explorer, Rig, Seed, StepCount, create_generator
from cortex.sensors.scene import Scene
from cortex.sensors.surface import Surface, normalise_vectors

Distance = Annotated[float, Meta(ge=0.01, le=10)]
_PATCH_PIXELS = 64
_PATCH_WIDTH = 0.02  # metres, at the agent's `distance`
_FIT_RADIUS = 0.00625  # metres: 20 pixels
_HEADING_NOISE = 0.35  # radians per step
_MAX_START_ATTEMPTS = 100


class Patches(NamedTuple):
    """What an agent's cameras see in one step."""

    depths: Array  # (modules, 64, 64)
    colours: Array  # (modules, 64, 64, 3)
    poses: Array  # (modules, 4, 4)


class CameraAgent(Params, ABC):
    """Parallel cameras of 64x64 pixels, on the grid of a `Rig`. Each sees a patch 2 cm wide.

    Parameters
    ----------
    modules : int, default 5
        The number of cameras.
    gap : float, default 0.01
        The distance between adjacent cameras, in metres.
    stride : float, default 0.01
        The length of one step on a surface that faces the agent at `distance`, in metres.
    noise : Noise, optional
        The noise that is added to observations. By default there is none.
    distance : float, default 0.1
        The distance from the surface after a jump, in metres.
    depth_noise : float, default 0.0
        As for `Camera`.
    light : Light, default Light()
        The lighting.
    """

    modules: Annotated[int, Meta(ge=1, le=1000)] = 5
    gap: Annotated[float, Meta(ge=0, le=10)] = 0.01
    stride: Annotated[float, Meta(gt=0, le=10)] = 0.01
    noise: Noise | None = None
    distance: Distance = 0.1
    depth_noise: StandardDeviation = 0.0
    light: Light = Light()

    @cached_property
    def camera(self) -> Camera:
        """The camera of each module."""
        field_of_view = 2 * math.degrees(math.atan(_PATCH_WIDTH / (2 * self.distance)))
        return Camera(_PATCH_PIXELS, _PATCH_PIXELS, field_of_view, self.depth_noise, self.light)

    @cached_property
    def offsets(self) -> Array:
        """Each camera's offset from the first in metres, of shape (modules, 2)."""
        return Rig(self.modules, self.gap).offsets

    @abstractmethod
    def compute_next_pose(self, pose: Array, observation: Array, direction: Array) -> Array:
        """Return the pose after a step from `pose`, along the unit vector `direction`."""

    def start_exploration(self, scene: Surface | Scene, rng: np.random.Generator) -> Explorer:
        """Return this agent, facing a random point of the scene's first surface."""
        return _CameraExplorer(self, list_surfaces(scene), rng)

    def walk(self, scene: Surface | Scene, steps: int, seed: Seed = 0) -> Observations:
        """Observe a random walk. The agent reverses a step that leaves the object.

        Parameters
        ----------
        scene : Surface or Scene
            The objects, in their poses. The walk starts at the first.
        steps : int
            The number of steps.
        seed : int or numpy.random.Generator, default 0
            The source of randomness.

        Returns
        -------
        Observations
            `steps` steps of `modules` modules.
        """
        steps = validate_argument("steps", steps, StepCount)
        explorer = self.start_exploration(scene, create_generator(seed))
        rows = np.empty((steps, self.modules, OBSERVATION.width), np.float32)
        for step in range(steps):
            rows[step] = explorer.observe_step()
            explorer.move_forward()
        return Observations.from_rows(rows)

    def survey(self, surface: Surface, steps: int = 3000, seed: Seed = 0) -> Observations:
        """Observe random pixels of 14 views of an object, from the faces and corners of a cube.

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
        steps, rng = validate_argument("steps", steps, StepCount), create_generator(seed)
        centre = (surface.points.min(axis=0) + surface.points.max(axis=0)) / 2
        radius = np.linalg.norm(surface.points - centre, axis=1).max() + surface.patch_radius
        centre = surface.rotation @ centre + surface.position
        size = int(np.clip(2.2 * radius / (_FIT_RADIUS / 4), _PATCH_PIXELS, 512))
        camera = replace(self.camera, width=size, height=size, field_of_view=30)
        corners = np.stack(np.meshgrid(*[[-1, 1]] * 3), axis=-1).reshape(-1, 3)
        directions = normalise_vectors(np.concatenate([np.eye(3), -np.eye(3), corners]))
        poses = [look_at(centre + 4 * radius * direction, centre) for direction in directions]
        images = [camera.render(surface, pose, seed=rng) for pose in poses]
        pixels = np.argwhere([image.depth > 0 for image in images])
        chosen = rng.choice(pixels, steps * self.modules)
        rows = np.empty((len(chosen), OBSERVATION.width), np.float32)
        for index, image in enumerate(images):
            is_in_view = chosen[:, 0] == index
            observations = image.observe_pixels(chosen[is_in_view, None, 1:], _FIT_RADIUS)
            rows[is_in_view] = observations.rows[:, 0]
        return self.add_noise(rows.reshape(steps, self.modules, OBSERVATION.width), rng)

    def render_patches(
        self, surfaces: list[Surface], pose: Array, rng: np.random.Generator
    ) -> Patches:
        """Render each camera's image, with the first camera at `pose`."""
        poses = np.repeat(pose[None], self.modules, axis=0)
        poses[:, :3, 3] += self.offsets @ pose[:3, :2].T
        images = (self.camera.draw_surfaces(surfaces, camera_pose, rng) for camera_pose in poses)
        depths, colours, _ = map(np.stack, zip(*images, strict=True))
        return Patches(depths, colours, poses)

    def sense_patches(self, patches: Patches) -> Array:
        """Return the noise-free observation at each image's centre, of shape (modules, 17)."""
        centres = np.full((self.modules, 3), _PATCH_PIXELS // 2, np.int32)
        centres[:, 0] = np.arange(self.modules)
        rows = np.empty((self.modules, OBSERVATION.width), np.float32)
        intrinsics = self.camera.intrinsics
        sense_patches(patches.depths, patches.colours, intrinsics, centres, _FIT_RADIUS, rows)
        transform_rows(rows, patches.poses[0])
        rows[:, :3] += patches.poses[:, :3, 3] - patches.poses[0, :3, 3]
        return rows

    def add_noise(self, rows: Array, rng: np.random.Generator) -> Observations:
        """Return `rows`, of shape (steps, modules, 17), with `noise`."""
        observations = Observations.from_rows(rows)
        return self.noise.apply_to(observations, rng) if self.noise else observations


class DistantAgent(CameraAgent):
    """A `CameraAgent` that pans and tilts, like an eye. Only a jump changes its location."""

    def compute_next_pose(self, pose: Array, observation: Array, direction: Array) -> Array:
        target = pose[:3, 3] + self.distance * pose[:3, 2] + self.stride * direction
        return look_at(pose[:3, 3], target, -pose[:3, 1])


class SurfaceAgent(CameraAgent):
    """A `CameraAgent` that follows the surface and faces it, like a finger, at 0.025 m."""

    distance: Distance = 0.025

    def compute_next_pose(self, pose: Array, observation: Array, direction: Array) -> Array:
        location, normal = observation[:3], observation[3:6]
        target = location + self.stride * normalise_vectors(direction - direction @ normal * normal)
        return look_at(target + self.distance * normal, target, -pose[:3, 1])


class _CameraExplorer(Explorer):
    _pose: Array
    _last_pose: Array

    def __init__(
        self, agent: CameraAgent, surfaces: list[Surface], rng: np.random.Generator
    ) -> None:
        self._agent = agent
        self._surfaces = surfaces
        self._rng = rng
        self._heading = rng.uniform(0, 2 * math.pi)
        self._is_on_object = False
        for _ in range(_MAX_START_ATTEMPTS):
            point_index = rng.integers(len(surfaces[0]), size=(1, 1))
            point = surfaces[0].observe_points(point_index).rows[0, 0]
            self.jump_to(point[:3], point[3:6])
            self.observe_step()
            if self._is_on_object:
                return
        raise InputError(f'the agent cannot see "{surfaces[0].name}" from {agent.distance} m')

    def observe_step(self) -> Array:
        agent = self._agent
        patches = agent.render_patches(self._surfaces, self._pose, self._rng)
        rows = agent.sense_patches(patches)
        seeing_indices = np.flatnonzero(~np.isnan(rows[:, 0]))
        self._is_on_object = len(seeing_indices) > 0
        if self._is_on_object:
            index = seeing_indices[0]
            self._last_pose, self._last_observation = patches.poses[index], rows[index]
        return agent.add_noise(rows[None], self._rng).rows[0]

    def move_forward(self) -> None:
        """Step from the pose of the first camera that saw a surface, when one last did."""
        self._heading += _HEADING_NOISE * self._rng.normal()
        if not self._is_on_object:
            self._heading += math.pi * self._rng.uniform(0.5, 1.5)
        direction = self._last_pose[:3, :2] @ [math.cos(self._heading), math.sin(self._heading)]
        self._pose = self._agent.compute_next_pose(
            self._last_pose, self._last_observation, direction
        )

    def jump_to(self, location: Array, normal: Array, sensor_index: int = 0) -> None:
        position = location + self._agent.distance * normal
        self._pose = look_at(position, location, self._rng.normal(size=3))
        self._pose[:3, 3] -= self._pose[:3, :2] @ self._agent.offsets[sensor_index]
