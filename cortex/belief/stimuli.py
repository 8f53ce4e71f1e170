"""Moving line drawings, the classic input from which a belief hierarchy discovers causes."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from cortex.errors import ConfigError, InputError
from cortex.network.parts import Pair
from cortex.protocol import Array, NonNegativeInt, PositiveInt, UnitInterval
from cortex.protocol.inputs import as_array
from cortex.protocol.params import validate_argument

_DIRECTIONS = ((0, 1), (1, 0), (0, -1), (-1, 0))
_STATIONARY = (0, 0)
_STROKES_PER_DRAWING = 6  # of the 12 edges of a 3x3 lattice
_MIN_HAMMING_DISTANCE = 4  # between the stroke sets of two drawings


class Movie(NamedTuple):
    """Frames of moving figures, with their ground truth.

    Attributes
    ----------
    frames : array of shape (steps, height, width)
        It has the dtype of the figures.
    starts : int array of shape (episodes,)
        The first step of each episode.
    objects : int array of shape (steps,)
        The index of the figure in each frame.
    positions : int array of shape (steps, 2)
        The row and column of the figure's top left corner in each frame.
    """

    frames: Array
    starts: Array
    objects: Array
    positions: Array


def drawings(count: int = 10, size: int = 13, seed: int = 0) -> Array:
    """Generate distinct line drawings that are composed of the same bars and corners.

    Parameters
    ----------
    count : int, default 10
        The number of drawings, at most 24.
    size : int, default 13
        The side of a drawing in pixels, at least 5.
    seed : int, default 0
        The seed of the random choice of strokes.

    Returns
    -------
    bool array of shape (count, size, size)
    """
    count = validate_argument("count", count, Annotated[int, Meta(ge=1, le=24)])
    size = validate_argument("size", size, Annotated[int, Meta(ge=5, le=1024)])
    rng = np.random.default_rng(validate_argument("seed", seed, NonNegativeInt))
    strokes = _draw_lattice_edges(size)
    selections: list[Array] = []
    while len(selections) < count:
        selection = rng.permutation(len(strokes)) < _STROKES_PER_DRAWING
        figure: Any = strokes[selection].any(axis=0)
        # A figure that does not span its box could be a translation of another.
        spans_box = figure.any(axis=0).all() and figure.any(axis=1).all()
        distances = [(selection != other).sum() for other in selections]
        if spans_box and all(distance >= _MIN_HAMMING_DISTANCE for distance in distances):
            selections.append(selection)
    return np.array([strokes[selection].any(axis=0) for selection in selections])


def place(figures: ArrayLike, positions: ArrayLike, shape: tuple[int, int] = (32, 32)) -> Array:
    """Draw each figure on a blank frame.

    Parameters
    ----------
    figures : array of shape (count, figure_height, figure_width)
    positions : int array of shape (count, 2)
        The row and column of each figure's top left corner.
    shape : (int, int), default (32, 32)
        The height and width of a frame.

    Returns
    -------
    array of shape (count, height, width)
        It has the dtype of `figures`.
    """
    figures, positions = as_array(figures), as_array(positions)
    limits = _compute_position_limits(figures, shape)
    if positions.shape != (len(figures), 2) or ((positions < 0) | (positions >= limits)).any():
        raise InputError(
            f"positions must have shape ({len(figures)}, 2), with rows in [0, {limits[0]}) "
            f"and columns in [0, {limits[1]})"
        )
    _, figure_height, figure_width = figures.shape
    frames = np.zeros((len(figures), *shape), figures.dtype)
    for frame, figure, (top, left) in zip(frames, figures, positions.astype(int), strict=True):
        frame[top : top + figure_height, left : left + figure_width] = figure
    return frames


def movie(
    figures: ArrayLike,
    steps: int,
    shape: tuple[int, int] = (32, 32),
    seed: int = 0,
    episode: int = 100,
    turning: float = 0.15,
    avoid: ArrayLike | None = None,
) -> Movie:
    """Generate a movie that shows the figures in turn, each moving by one pixel per step.

    Parameters
    ----------
    figures : array of shape (count, figure_height, figure_width)
    steps : int
        The number of frames.
    shape : (int, int), default (32, 32)
        The height and width of a frame.
    seed : int, default 0
        The seed of the motion.
    episode : int, default 100
        The number of consecutive steps for which one figure is shown.
    turning : float, default 0.15
        The probability per step of drawing a new direction. A blocked figure always draws one.
    avoid : bool array or None, default None
        True at the positions that a figure's top left corner must not take. Its shape is
        (height - figure_height + 1, width - figure_width + 1).

    Returns
    -------
    Movie
    """
    figures = as_array(figures)
    step_count = validate_argument("steps", steps, PositiveInt)
    episode_length = validate_argument("episode", episode, PositiveInt)
    turn_probability = validate_argument("turning", turning, UnitInterval)
    rng = np.random.default_rng(validate_argument("seed", seed, NonNegativeInt))
    limits = _compute_position_limits(figures, shape)
    is_allowed = np.ones(limits, bool) if avoid is None else ~as_array(avoid).astype(bool)
    if is_allowed.shape != limits or not is_allowed.any():
        raise InputError(f"avoid must have shape {limits}, and at least one False entry")

    start_positions = np.argwhere(is_allowed)
    is_allowed = np.pad(is_allowed, (0, 1))  # index -1 also reads the padding
    positions = np.empty((step_count, 2), np.int64)
    for step in range(step_count):
        if step % episode_length == 0:
            row, column = rng.choice(start_positions)
            direction = _STATIONARY
        else:
            options = [(dy, dx) for dy, dx in _DIRECTIONS if is_allowed[row + dy, column + dx]]
            options = options or [_STATIONARY]
            if direction not in options or rng.random() < turn_probability:
                direction = options[rng.integers(len(options))]
            row, column = row + direction[0], column + direction[1]
        positions[step] = row, column
    objects = np.arange(step_count) // episode_length % len(figures)
    starts = np.arange(0, step_count, episode_length)
    return Movie(place(figures[objects], positions, shape), starts, objects, positions)


def _draw_lattice_edges(size: int) -> Array:
    """Return the 12 edges of a 3x3 lattice as a bool array of shape (12, size, size)."""
    coordinates = (0, size // 2, size - 1)
    horizontal = np.zeros((6, size, size), bool)
    for index, (row, half) in enumerate(np.ndindex(3, 2)):
        horizontal[index, coordinates[row], coordinates[half] : coordinates[half + 1] + 1] = True
    return np.concatenate([horizontal, horizontal.transpose(0, 2, 1)])


def _compute_position_limits(figures: Array, shape: tuple[int, int]) -> tuple[int, int]:
    """Return the exclusive upper bounds on the row and column of a figure's top left corner."""
    height, width = validate_argument("shape", shape, Pair)
    if figures.ndim != 3 or not len(figures):
        raise InputError(f"figures have shape {figures.shape}; expected (count, height, width)")
    _, figure_height, figure_width = figures.shape
    if figure_height > height or figure_width > width:
        raise ConfigError(f"figures of shape {figures.shape[1:]} do not fit in frames of {shape}")
    return height - figure_height + 1, width - figure_width + 1
