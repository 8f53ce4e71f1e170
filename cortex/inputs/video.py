"""Video files, decoded one frame at a time."""

import logging
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.reformatter import Interpolation, VideoReformatter

from cortex.errors import InputError
from cortex.inputs.images import FrameSource
from cortex.inputs.pixels import GrayFrame, PixelMode, PixelRange, Shape, convert_to_gray
from cortex.inputs.video_index import VideoIndex
from cortex.protocol import Array

_logger = logging.getLogger(__name__)

# These select the videos of a directory. A file that is named directly may have any suffix.
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts"}
    | {".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}
)
_EXACT_AREA = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT
_LEVELS_16_PER_8_BIT = 257


class Video(FrameSource):
    """A video file. Instances can be pickled, so that other processes need not index it again."""

    def __init__(self, path: Path, pixels: PixelMode = "normalized") -> None:
        self.files = [path]
        self._convert_frame = _convert_frame if pixels == "normalized" else _convert_8_bit_frame
        self.index = VideoIndex(path, bit_exact=pixels == "normalized")
        self.length = self.index.frame_count
        if not self.length:
            raise InputError(f"{path} contains no frames")
        if self.index.is_truncated:
            declared_count = self.index.declared_frame_count or "an unknown number of"
            _logger.warning(
                "%s is truncated: it contains %d of %s frames", path, self.length, declared_count
            )

    def read_gray_frames(self, shape: Shape, start: int) -> Iterator[GrayFrame]:
        reformatter = VideoReformatter()
        for frame in self.index.decode_frames(start):
            yield self._convert_frame(frame, shape, reformatter)

    def read_frame_times(self, frame_count: int) -> Array:
        """Return the presentation time of each frame, in seconds after the first.

        Timestamps allow a variable frame rate. Unless there are exactly `frame_count` distinct
        ones, the stream's average rate is used.
        """
        ticks = self.index.timestamps
        with self.index.open_stream() as (_, stream):
            if len(ticks) == frame_count and stream.time_base:
                return (ticks - ticks[0]) * float(stream.time_base)
            if not stream.average_rate:
                raise InputError(f"{self.files[0]} has no frame rate; set the sensor's rate")
            return np.arange(frame_count) / float(stream.average_rate)


def _convert_frame(frame: av.VideoFrame, shape: Shape, reformatter: VideoReformatter) -> GrayFrame:
    """Convert `frame` to gray with the same result on every CPU, and apply its display matrix."""
    # A stored (x, y) is displayed at (xx * x + yx * y, xy * x + yy * y).
    (xx, xy), (yx, yy) = _get_display_matrix(frame)
    is_transposed = abs(xy) > abs(xx)
    height, width = shape[::-1] if is_transposed else shape
    components = frame.format.components
    if frame.format.has_palette or any(component.is_alpha for component in components):
        rgba = reformatter.reformat(frame, format="rgba", interpolation=_EXACT_AREA).to_ndarray()
        gray_frame = convert_to_gray(rgba, PixelRange.from_bit_depth(8), (height, width))
    else:
        gray = reformatter.reformat(frame, width, height, "gray16le", interpolation=_EXACT_AREA)
        max_gain = PixelRange.from_bit_depth(max(components[0].bits, 8)).max_gain
        gray_frame = GrayFrame(gray.to_ndarray(), max_gain, _LEVELS_16_PER_8_BIT)
    levels, x_scale, y_scale = gray_frame.levels, xx, yy
    if is_transposed:
        levels, x_scale, y_scale = levels.T, yx, xy
    upright = levels[:: -1 if y_scale < 0 else 1, :: -1 if x_scale < 0 else 1]
    return gray_frame._replace(levels=np.ascontiguousarray(upright))


def _get_display_matrix(frame: av.VideoFrame) -> list[list[int]]:
    # `frame.side_data` would create a reference cycle, which keeps decoded frames in memory.
    side_data = SideDataContainer(frame)  # type: ignore[call-arg]  # its stub has no constructor
    matrix = side_data.get(Type.DISPLAYMATRIX)
    if matrix is None:
        return [[1, 0], [0, 1]]
    return np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()


def _convert_8_bit_frame(
    frame: av.VideoFrame, shape: Shape, reformatter: VideoReformatter
) -> GrayFrame:
    quarter_turns = round(frame.rotation / 90)
    height, width = shape[::-1] if quarter_turns % 2 else shape
    resized = reformatter.reformat(frame, width, height, "gray", interpolation="AREA")
    return GrayFrame(np.ascontiguousarray(np.rot90(resized.to_ndarray(), quarter_turns)))
