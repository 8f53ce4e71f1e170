"""A simulated RGB-D camera with perspective, occlusion, lighting and depth noise."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from cortex.errors import InputError, prefix_errors
from cortex.kernels.splats import draw_surface
from cortex.protocol import Array, Params, UnitInterval
from cortex.protocol.inputs import as_array
from cortex.sensors.images import RgbdImage, validate_pose
from cortex.sensors.observations import StandardDeviation
from cortex.sensors.rig import Seed, create_generator
from cortex.sensors.scene import Scene
from cortex.sensors.surface import Surface, normalise_vectors

Gain = Annotated[float, Meta(ge=0, le=100)]
PixelCount = Annotated[int, Meta(ge=8, le=4096)]
_DISC_RADIUS = 0.5  # of a surface's `patch_radius`: the least that leaves almost no holes


class Light(Params):
    """A directional light and ambient light. Colours above 1 saturate.

    Parameters
    ----------
    brightness : float, default 1.0
        The gain of all channels.
    cast : (float, float, float), default (1.0, 1.0, 1.0)
        An additional gain for red, green and blue.
    ambient : float, default 0.8
        The fraction of the light that does not depend on a surface's orientation.
    direction : (float, float, float), default (0.0, 0.0, -1.0)
        The direction towards the light, in the camera's frame. The default is at the camera.
    """

    brightness: Gain = 1.0
    cast: tuple[Gain, Gain, Gain] = (1.0, 1.0, 1.0)
    ambient: UnitInterval = 0.8
    direction: tuple[float, float, float] = (0.0, 0.0, -1.0)


class Camera(Params):
    """A pinhole camera that renders surfaces. Its x axis points right, y down and z forward.

    Parameters
    ----------
    width, height : int, default 640 and 480
        The size of an image, in pixels.
    field_of_view : float, default 55.0
        The horizontal angle of view, in degrees.
    depth_noise : float, default 0.0
        The standard deviation of depth at 1 m, in metres. It grows with the square of depth.
    light : Light, default Light()
        The lighting.
    """

    width: PixelCount = 640
    height: PixelCount = 480
    field_of_view: Annotated[float, Meta(ge=0.1, le=150)] = 55.0
    depth_noise: StandardDeviation = 0.0
    light: Light = Light()

    @cached_property
    def intrinsics(self) -> Array:
        """The camera matrix, of shape (3, 3). The optical axis meets the centre of a pixel."""
        focal = self.width / (2 * math.tan(math.radians(self.field_of_view) / 2))
        return np.array([[focal, 0, self.width // 2], [0, focal, self.height // 2], [0, 0, 1]])

    def render(
        self, scene: Surface | Scene, pose: ArrayLike, target: int | None = None, seed: Seed = 0
    ) -> RgbdImage:
        """Render an image.

        Parameters
        ----------
        scene : Surface or Scene
            The objects, in their poses.
        pose : array_like of shape (4, 4)
            The transform from the camera to the world; see `look_at`.
        target : int, optional
            The index of the surface whose visible pixels become the image's mask.
        seed : int or numpy.random.Generator, default 0
            The source of depth noise.

        Returns
        -------
        RgbdImage
            The background is black and has no depth.
        """
        with prefix_errors("pose"):
            matrix = validate_pose(as_array(pose))
        surfaces = list_surfaces(scene)
        if target is not None and target not in range(len(surfaces)):
            raise InputError(f"target is {target}, but the scene has {len(surfaces)} surfaces")
        depth, rgb, surface_indices = self.draw_surfaces(surfaces, matrix, create_generator(seed))
        mask = None if target is None else surface_indices == target
        return RgbdImage(depth, rgb, self.intrinsics, mask, matrix)

    def draw_surfaces(
        self, surfaces: Sequence[Surface], pose: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """Return each pixel's depth, uint8 colour and surface index, without validating `pose`."""
        shape = self.height, self.width
        keys, depth = np.full(shape, np.inf, np.float32), np.zeros(shape, np.float32)
        rgb, surface_indices = np.zeros((*shape, 3), np.float32), np.full(shape, -1, np.int32)
        light_direction = normalise_vectors(np.array(self.light.direction)).astype(np.float32)
        for index, surface in enumerate(surfaces):
            transform = np.empty((4, 3), np.float32)
            transform[:3] = pose[:3, :3].T @ surface.rotation
            transform[3] = (surface.position - pose[:3, 3]) @ pose[:3, :3]
            draw_surface(
                np.ascontiguousarray(surface.patches),
                np.ascontiguousarray(surface.points),
                _DISC_RADIUS * surface.patch_radius,
                transform,
                self.intrinsics,
                light_direction,
                self.light.ambient,
                index,
                keys,
                depth,
                rgb,
                surface_indices,
            )
        if self.depth_noise:
            depth += self.depth_noise * depth * depth * rng.standard_normal(shape, np.float32)
        rgb *= 255 * self.light.brightness * np.array(self.light.cast, np.float32)
        return depth, np.minimum(rgb + 0.5, 255).astype(np.uint8), surface_indices


def look_at(position: ArrayLike, target: ArrayLike, up: ArrayLike = (0, 0, 1)) -> Array:
    """Return the pose of a camera, of shape (4, 4).

    Parameters
    ----------
    position, target : array_like of shape (3,)
        The location of the camera, and a location on its optical axis.
    up : array_like of shape (3,), default (0, 0, 1)
        The direction that points up in the image, unless it is parallel to the optical axis.
    """
    forward = normalise_vectors(np.asarray(target, float) - np.asarray(position, float))
    right = np.cross(forward, np.asarray(up))
    if right @ right < 1e-12:
        right = np.cross(forward, np.eye(3)[np.abs(forward).argmin()])
    right = normalise_vectors(right)
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(forward, right), forward, np.asarray(position)])
    return pose


def list_surfaces(scene: Surface | Scene) -> list[Surface]:
    return (scene if isinstance(scene, Scene) else Scene([scene])).surfaces
