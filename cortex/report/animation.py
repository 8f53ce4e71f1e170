"""The report's animation: inputs and level activity at sampled steps, as PNG sprite sheets."""

from dataclasses import dataclass
from math import ceil, isqrt, prod

import cv2
import matplotlib
import numpy as np

from cortex.encoders.oriented_edges import OrientedEdges, draw_edges
from cortex.engine.recording import Selection, select_recordings
from cortex.network import Input
from cortex.protocol import Array
from cortex.report.results import Results

_MAX_FRAME_COUNT = 1000
_MAX_SHEET_COUNT = 24
_MAX_FRAME_SIDE = 128  # pixels
_MAX_TOTAL_PIXELS = 2_500_000  # keeps the sheets under 10 MB, even if they are incompressible
_SHADE_COUNT = 255  # the remaining palette index is _INACTIVE_COLOR
_INACTIVE_COLOR = (228, 228, 228)
_PREFERRED_PORTS = ("anomaly", "familiarity", "evidence")  # the first one recorded is displayed


@dataclass(frozen=True)
class SpriteSheet:
    """The frames of one input or level, tiled in row-major order."""

    name: str
    caption: str
    frame_height: int
    frame_width: int
    column_count: int
    png: bytes


def render_animation(results: Results) -> tuple[range, list[SpriteSheet]]:
    """Return the displayed steps, and a sprite sheet for each sampled input and recorded level."""
    network = results.network
    inputs = [source for source in network.inputs if source.name in results.inputs]
    inputs = inputs[: _MAX_SHEET_COUNT // 2]
    selections = select_recordings(network, results.experiment.record)
    selections = selections[: _MAX_SHEET_COUNT - len(inputs)]
    step_ranges = [results.inputs[source.name].steps for source in inputs]
    step_ranges += [results[selection.name].steps for selection in selections]
    if not step_ranges or not all(step_ranges):
        return range(0), []
    shapes = [_get_image_shape(source) for source in inputs]
    shapes += [network.grids[selection.name] for selection in selections]
    pixels_per_step = sum(prod(_limit_frame_shape(shape)) for shape in shapes)
    max_frame_count = min(_MAX_FRAME_COUNT, _MAX_TOTAL_PIXELS // pixels_per_step)
    steps = range(0, min(recorded.stop for recorded in step_ranges), step_ranges[0].step)
    steps = steps[:: ceil(len(steps) / max_frame_count)]
    sheets = [_render_input(results, source, steps) for source in inputs]
    sheets += [_render_level(results, selection, steps) for selection in selections]
    return steps, sheets


def _get_image_shape(source: Input) -> tuple[int, int]:
    """Return the input's grid if it has one pixel per unit, or else one row per unit."""
    if source.width == 1 or _has_oriented_edges(source):
        return source.grid
    return prod(source.grid), source.width


def _has_oriented_edges(source: Input) -> bool:
    is_bit_grid = source.kind == "bits" and len(source.shape) == 2
    return is_bit_grid and source.width == OrientedEdges.DIRECTION_COUNT


def _render_input(results: Results, source: Input, steps: range) -> SpriteSheet:
    recording = results.inputs[source.name]
    samples = recording.input[np.array(steps) // recording.steps.step]
    if _has_oriented_edges(source):
        samples = draw_edges(samples)
    frames = samples.reshape(len(steps), *_get_image_shape(source)).astype(np.float32)
    return _render_sheet(source.name, "input", frames, "gray")


def _render_level(results: Results, selection: Selection, steps: range) -> SpriteSheet:
    """Render one pixel per module. Inactive and unrecorded modules are NaN."""
    arrays = results[selection.name].ports
    row_indices = np.array(steps) // selection.stride
    shape = len(steps), selection.count, -1
    primary_name, primary_port = next(iter(selection.ports.items()))
    displayed_name = next((name for name in _PREFERRED_PORTS if name in arrays), primary_name)
    displayed = arrays[displayed_name][row_indices].reshape(shape)
    if selection.ports[displayed_name].kind == "dense":
        caption = displayed_name.replace("_", " ")
        values = np.fmax.reduce(displayed, axis=2).astype(np.float32)
    else:
        caption = "fraction active"
        values = (displayed != primary_port.empty).mean(axis=2, dtype=np.float32)
    if primary_port.size:  # codes or indices, which start with a negative value when empty
        primary = arrays[primary_name][row_indices].reshape(shape)
        values[primary[..., 0] < 0] = np.nan
    grid = results.network.grids[selection.name]
    frames = np.full((len(steps), prod(grid)), np.nan, np.float32)
    frames[:, slice(None) if selection.modules is None else selection.modules] = values
    return _render_sheet(selection.name, caption, frames.reshape(-1, *grid), "viridis")


def _render_sheet(name: str, caption: str, frames: Array, colormap: str) -> SpriteSheet:
    """Colour and tile `frames`, of shape (steps, rows, columns). The scale includes [0, 1]."""
    is_finite = np.isfinite(frames)
    minimum = frames.min(where=is_finite, initial=0)
    maximum = frames.max(where=is_finite, initial=1)
    rgba = matplotlib.colormaps[colormap](np.linspace(0, 1, _SHADE_COUNT), bytes=True)
    bgr_palette = np.vstack([rgba[:, 2::-1], np.array([_INACTIVE_COLOR], np.uint8)])
    shades = (frames - minimum) / (maximum - minimum) * (_SHADE_COUNT - 1)
    palette_indices = np.where(is_finite, shades, _SHADE_COUNT).astype(np.uint8)
    height, width = _limit_frame_shape(frames.shape[1:])
    column_count = isqrt(len(frames) - 1) + 1
    tiles = np.zeros((column_count * column_count, height, width, 3), np.uint8)
    for frame_index, frame in enumerate(palette_indices):
        image = bgr_palette[frame]
        tiles[frame_index] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    sheet = tiles.reshape(column_count, column_count, height, width, 3).swapaxes(1, 2)
    _, png = cv2.imencode(".png", sheet.reshape(column_count * height, column_count * width, 3))
    if colormap != "gray":
        caption += f", {minimum:.3g} to {maximum:.3g}"
    return SpriteSheet(name, caption, height, width, column_count, png.tobytes())


def _limit_frame_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Scale (height, width) down to at most `_MAX_FRAME_SIDE`, keeping the aspect ratio."""
    scale = min(1, _MAX_FRAME_SIDE / max(shape))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))
