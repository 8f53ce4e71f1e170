"""Reads a directory of RGB-D frames, with one subdirectory for each object."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from cortex.errors import InputError, prefix_errors
from cortex.protocol import Array

CAMERA_FILE = "camera.json"
_DEPTH_SUFFIX = "-depth.png"
_Row = tuple[float, float, float]


class _CameraFile(msgspec.Struct):
    intrinsics: tuple[_Row, _Row, _Row]
    depth_scale: Annotated[float, msgspec.Meta(gt=0)]  # metres per unit


@dataclass(frozen=True)
class FrameFiles:
    """The files of one frame, which shows the object `name`."""

    name: str
    camera: Path
    depth: Path
    colour: Path | None
    mask: Path | None
    pose: Path | None

    @property
    def paths(self) -> list[Path]:
        return [path for path in vars(self).values() if isinstance(path, Path)]

    def read_arrays(self) -> tuple[Array, Array | None, Array, Array | None, Array | None]:
        """Return the arguments of `RgbdImage`: depth in metres, rgb, intrinsics, mask and pose."""
        import cv2

        with prefix_errors(str(self.camera)):
            try:
                camera = msgspec.json.decode(self.camera.read_bytes(), type=_CameraFile)
            except msgspec.DecodeError as error:
                raise InputError(str(error)) from None
        depth = _read_image(self.depth, cv2.IMREAD_UNCHANGED) * camera.depth_scale
        rgb = None if self.colour is None else _read_image(self.colour, cv2.IMREAD_COLOR_RGB)
        mask = None if self.mask is None else _read_image(self.mask, cv2.IMREAD_GRAYSCALE)
        try:
            pose = None if self.pose is None else np.loadtxt(self.pose)
        except ValueError as error:
            raise InputError(f"{self.pose}: {error}") from None
        return depth, rgb, np.array(camera.intrinsics), mask, pose


def list_frames(directory: Path) -> list[FrameFiles]:
    """Return the frames in `directory`, sorted by object and by name."""
    frames = []
    for depth_path in sorted(directory.glob(f"[!.]*/[!.]*{_DEPTH_SUFFIX}")):
        stem = str(depth_path).removesuffix(_DEPTH_SUFFIX)
        camera = _find_file(depth_path.with_name(CAMERA_FILE), directory / CAMERA_FILE)
        if camera is None:
            raise InputError(f"there is no {CAMERA_FILE} in {depth_path.parent} or in {directory}")
        frame = FrameFiles(
            name=depth_path.parent.name,
            camera=camera,
            depth=depth_path,
            colour=_find_file(Path(f"{stem}-color.png"), Path(f"{stem}-color.jpg")),
            mask=_find_file(Path(f"{stem}-mask.png")),
            pose=_find_file(Path(f"{stem}-pose.txt")),
        )
        frames.append(frame)
    if not frames:
        raise InputError(f"there is no file OBJECT/FRAME{_DEPTH_SUFFIX} in {directory}")
    return frames


def _find_file(*paths: Path) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def _read_image(path: Path, flags: int) -> Array:
    import cv2

    data = np.fromfile(path, np.uint8)
    image = cv2.imdecode(data, flags) if len(data) else None
    if image is None:
        raise InputError(f"{path} cannot be decoded as an image")
    return image
