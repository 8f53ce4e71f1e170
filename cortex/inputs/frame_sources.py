"""Opening a path as sources of frames: a video, images, an array, or a directory of videos."""

from pathlib import Path

from cortex.errors import InputError
from cortex.inputs.arrays import NUMPY_SUFFIXES, ArrayFile
from cortex.inputs.image_files import IMAGE_SUFFIXES, SUFFIXES_8_BIT
from cortex.inputs.images import FrameSource, ImageFiles, list_files, select_files
from cortex.inputs.pixels import PixelMode
from cortex.inputs.video import VIDEO_SUFFIXES, Video


def list_clip_paths(path: Path, pixels: PixelMode) -> list[Path]:
    """Return the videos of `path` if it is a directory of videos, and otherwise only `path`.

    Images that do not outnumber the videos beside them are taken for thumbnails.
    """
    if not path.is_dir():
        return [path]
    suffixes = [file.suffix.lower() for file in list_files(path)]
    video_count = sum(suffix in VIDEO_SUFFIXES for suffix in suffixes)
    image_count = sum(suffix in IMAGE_SUFFIXES for suffix in suffixes)
    is_legacy_image_directory = pixels == "8-bit" and not SUFFIXES_8_BIT.isdisjoint(suffixes)
    if not video_count or image_count > video_count or is_legacy_image_directory:
        return [path]
    return select_files(path, VIDEO_SUFFIXES, "video")


def open_frame_source(path: Path, array_name: str, pixels: PixelMode) -> FrameSource:
    """Open one clip. `array_name` selects the array of an .npz file that has several."""
    if path.is_dir():
        return ImageFiles(path, pixels)
    if not path.is_file():
        raise InputError(f"there is no file or directory {path}")
    suffix = path.suffix.lower()
    if suffix in NUMPY_SUFFIXES:
        return ArrayFile(path, array_name, pixels)
    if suffix in IMAGE_SUFFIXES and pixels == "normalized":
        return ImageFiles(path)
    return Video(path, pixels)
