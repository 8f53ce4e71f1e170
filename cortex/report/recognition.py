"""The figure that shows queries beside their matches and the frames that were recalled."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure

from cortex.errors import InputError
from cortex.experiment.data_sources.images import ImageData
from cortex.experiment.phase_directories import get_phase_directory, read_stored_experiment
from cortex.experiment.run_memory import RunMemory
from cortex.experiment.runs import get_last_checkpoint_step
from cortex.experiment.scoring import list_scored_phases
from cortex.protocol import Array
from cortex.report.figures import STYLE

_EXAMPLE_COUNTS = {"replay": 3, "unseen": 1}  # by the phase's score
_MAX_EXAMPLE_COUNT = 8
_RECALL_STEPS = 4
_MAX_SOURCE_CHARACTERS = 22
_COLUMN_TITLES = "Query", "Its edges", "Match", "Recalled edges"
_PANEL_INCHES = 1.45


class Example(NamedTuple):
    """One row of the figure. A query that was not seen has no match and no recalled frames."""

    query_caption: str
    query_image: Array
    query_edges: Array
    match_caption: str
    match_image: Array | None
    recalled_frames: Sequence[Array]


def build_example(memory: RunMemory, caption: str, image: Array, steps: int) -> Example:
    """Query `memory` with `image`, and recall `steps` frames if it is recognised."""
    matches, edges = memory.find_moments([image]), memory.encode_image(image)
    source, frame, confidence = matches.source[0], int(matches.frame[0]), matches.confidence[0]
    if source is None or not matches.is_known[0]:
        return Example(caption, image, edges, f"not seen\nconfidence {confidence:.2f}", None, ())
    name = Path(source).name[-_MAX_SOURCE_CHARACTERS:]
    match_caption = f"{name}\nframe {frame}, confidence {confidence:.2f}"
    recalled_frames = list(memory.recall_frames(int(matches.moment[0]), steps))
    match_image = memory.read_learned_image(source, frame)
    return Example(caption, image, edges, match_caption, match_image, recalled_frames)


def collect_examples(directory: Path) -> list[Example]:
    """Return examples at evenly spaced steps of each scored phase whose images are available."""
    memory = None
    examples = []
    for plan in list_scored_phases(directory):
        phase_directory = get_phase_directory(directory, plan)
        experiment = read_stored_experiment(phase_directory)
        if not isinstance(experiment.data, ImageData) or len(experiment.network.inputs) > 1:
            continue
        try:
            track = experiment.data.open(experiment.network).tracks[0]
        except InputError:
            continue
        example_count = _EXAMPLE_COUNTS[str(plan.phase.score)]
        positions = (np.arange(example_count) + 0.5) / example_count
        for step in np.unique((positions * get_last_checkpoint_step(phase_directory)).astype(int)):
            if (image := track.read_image(int(step))) is not None:
                memory = memory or RunMemory(directory)
                caption = f"{plan.phase.name}, step {step}"
                examples.append(build_example(memory, caption, image, _RECALL_STEPS))
    return examples[:_MAX_EXAMPLE_COUNT]


@matplotlib.rc_context(STYLE)
def plot_examples(examples: Sequence[Example]) -> Figure:
    """Draw a row for each example: the query, its edges, the match, and the recalled frames."""
    column_count = 3 + max(len(example.recalled_frames) for example in examples)
    size = _PANEL_INCHES * column_count, (_PANEL_INCHES + 0.3) * len(examples) + 0.2
    figure = Figure(size, layout="constrained")
    rows = figure.subplots(len(examples), column_count, squeeze=False)
    for example, (query_axes, edges_axes, match_axes, *recall_axes) in zip(
        examples, rows, strict=True
    ):
        _draw_panel(query_axes, example.query_caption, example.query_image)
        _draw_panel(edges_axes, "", color_edges(example.query_edges))
        _draw_panel(match_axes, example.match_caption, example.match_image)
        for index, axes in enumerate(recall_axes):
            if index < len(example.recalled_frames):
                _draw_panel(
                    axes, f"match + {index + 1}", color_edges(example.recalled_frames[index])
                )
            else:
                axes.set_axis_off()
    for axes, title in zip(rows[0], _COLUMN_TITLES, strict=False):
        axes.set_title(title, fontweight="bold")
    return figure


def color_edges(frame: Array) -> Array:
    """Return an RGB image of `frame` on white. With a last axis of directions, each has a hue."""
    if frame.ndim == 2:
        return np.repeat(~frame[..., None], 3, axis=2).astype(float)
    direction_count = frame.shape[2]
    resultants = frame @ np.exp(2j * np.pi * np.arange(direction_count) / direction_count)
    strengths = np.minimum(frame.sum(axis=2) / 2, 1)
    hues = np.angle(resultants) / (2 * np.pi) % 1
    return hsv_to_rgb(np.dstack([hues, 0.75 * strengths, 1 - 0.25 * strengths]))


def _draw_panel(axes: Axes, caption: str, image: Array | None) -> None:
    axes.set_xlabel(caption, fontsize=7, labelpad=2)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="0.8")
    if image is None:
        axes.set(aspect=1, facecolor="0.95")
    else:
        axes.imshow(image, cmap="gray", vmin=0, vmax=255, interpolation="nearest")
