"""Image features from belief nodes that learn translation-invariant groups of patches."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta

from cortex.estimators.coder import Features, ImageCoder, compute_grid
from cortex.models.belief import Belief
from cortex.network import Input, Level, Network
from cortex.protocol import Array, PositiveInt
from cortex.simulator import Simulator

_SWEEP_LENGTH = 4  # steps per straight sweep of the receptive field
_DIRECTIONS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


class BeliefCoder(ImageCoder):
    """A grid of belief nodes. One node is trained, and its state is copied to all.

    Parameters
    ----------
    field : int, default 6
        The side of a node's receptive field, in pixels.
    stride : int, default 2
        The distance between adjacent fields, in pixels.
    points : int, default 512
        The maximum number of patches that a node stores.
    groups : int, default 24
        The number of temporal groups per node.
    radius : float, default 0.25
        `Belief.radius`, divided by the side of the field.
    sigma : float, default 0.15
        `Belief.sigma`, divided by the side of the field.
    steps : int, default 200000
        Training steps, in which the field sweeps across random images.
    """

    name: ClassVar[str] = "belief"
    ridge: ClassVar[float] = 0.1

    field: PositiveInt = 6
    stride: PositiveInt = 2
    points: PositiveInt = 512
    groups: PositiveInt = 24
    radius: Annotated[float, Meta(ge=0)] = 0.25
    sigma: Annotated[float, Meta(gt=0)] = 0.15
    steps: Annotated[int, Meta(ge=_SWEEP_LENGTH, le=10**7)] = 200_000

    def build_network(self, shape: tuple[int, int], seed: int) -> Network:
        rows, columns = (min(self.field, side) for side in shape)
        grid = compute_grid(shape, (rows, columns), self.stride)
        side = (rows * columns) ** 0.5
        node = Belief(
            self.points,
            self.groups,
            sigma=self.sigma * side,
            radius=self.radius * side,
            recycle=False,
            generative=False,
        )
        level = Level("L1", node, grid, field=(rows, columns))
        return Network(Input("pixels", shape, "dense"), level, seed)

    def frames(self, images: Array) -> Array:
        return images / np.float32(255)

    def train_network(self, simulator: Simulator, images: Array) -> None:
        level = simulator.network.levels[0]
        seed = simulator.network.seed
        assert level.field is not None
        patches = _sample_sweeps(
            images, level.field, self.steps // _SWEEP_LENGTH, np.random.default_rng(seed)
        )
        with Simulator(self.build_network(level.field, seed)) as single_node:
            starts = np.arange(0, len(patches), _SWEEP_LENGTH)
            single_node.run(self.frames(patches), learn=True, record=[], starts=starts)
            node_state = single_node.state("L1")
        state = {key: np.repeat(array, level.modules, axis=0) for key, array in node_state.items()}
        simulator.set_state("L1", state)

    def compute_features(self, simulator: Simulator, images: Array) -> Features:
        return np.sqrt(super().compute_features(simulator, images))


def _sample_sweeps(
    images: Array, field: tuple[int, int], sweep_count: int, rng: np.random.Generator
) -> Array:
    """Return the patches along random straight sweeps, clipped at the image borders."""
    patches = np.lib.stride_tricks.sliding_window_view(images, field, axis=(1, 2))
    position_counts = np.array(patches.shape[1:3])
    offsets = rng.choice(_DIRECTIONS, (sweep_count, 1)) * np.arange(_SWEEP_LENGTH)[:, None]
    positions = (
        (rng.integers(position_counts, size=(sweep_count, 1, 2)) + offsets)
        .clip(0, position_counts - 1)
        .reshape(-1, 2)
    )
    image_indices = rng.integers(len(images), size=sweep_count).repeat(_SWEEP_LENGTH)
    return patches[image_indices, *positions.T]
