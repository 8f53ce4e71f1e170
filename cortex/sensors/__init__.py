"""Sensor patches on RGB-D images, and simulators of patches and cameras that move over objects."""

from cortex.sensors.agents import CameraAgent, DistantAgent, SurfaceAgent
from cortex.sensors.camera import Camera, Light, look_at
from cortex.sensors.images import RgbdImage
from cortex.sensors.meshes import load, load_folder
from cortex.sensors.observations import Noise, Observations
from cortex.sensors.rig import Rig
from cortex.sensors.scene import Scene
from cortex.sensors.shapes import SHAPES, shape
from cortex.sensors.surface import Surface

__all__ = [
    "SHAPES",
    "Camera",
    "CameraAgent",
    "DistantAgent",
    "Light",
    "Noise",
    "Observations",
    "RgbdImage",
    "Rig",
    "Scene",
    "Surface",
    "SurfaceAgent",
    "load",
    "load_folder",
    "look_at",
    "shape",
]
