"""A builder for the standard hierarchy of macs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.models.sparsey import EpisodicSparsey, FeatureSparsey, Sparsey
from cortex.models.sparsey.base import MacModel
from cortex.network import Input, Level, Network, Subscription
from cortex.network.parts import Pair
from cortex.protocol.params import validate_argument

_INPUT_NAME = "pixels"
_PATCH_SIZE = 8  # pixels per side for each first-level mac
_WIDE_PATCH_SIZE = 4  # the same in positions, for an input with several bits at each
_SHARED_PARAMS = {"min_active", "max_active", "persistence"}  # of all models of macs
_FEATURE_SIZES = ((16, 16), (16, 32), (32, 32))  # (q, k) of L1, of L2, and of higher levels
_DEFAULT_CAPACITIES = [16384 >> halvings for halvings in range(7)]
# The default capacity is the largest with which the state fits in either of these budgets.
_BUDGET_BYTES = 2**25
_BUDGET_RATIO = 3.75  # to the same hierarchy of `Sparsey` macs with q = k = 16


def hierarchy(
    shape: tuple[int, int] = (64, 64),
    levels: int = 3,
    seed: int = 0,
    lateral: bool = False,
    top_down: bool = False,
    grids: Sequence[tuple[int, int]] | None = None,
    overlap: int = 0,
    *,
    capacity: int | None = None,
    width: int = 1,
    **params: Any,
) -> Network:
    """Build a pyramid of macs, with levels "L1" to "L<levels>", over the input "pixels".

    The top level is `EpisodicSparsey`, and the others are `FeatureSparsey`. If `params` has any
    keyword but `min_active`, `max_active` and `persistence`, such as `q` or `k`, every level is
    `Sparsey` instead.

    Parameters
    ----------
    shape : tuple of 2 int, default (64, 64)
        Height and width of the binary input.
    levels : int, default 3
        Number of levels, from 1 to 24.
    seed : int, default 0
        Seed of the network.
    lateral : bool, default False
        Whether each mac reads the previous codes of itself and its adjacent macs.
    top_down : bool, default False
        Whether each level reads the previous codes of the level above.
    grids : sequence of (int, int) or None, default None
        Rows and columns of macs in each level. By default L1 has one mac for every 8x8 pixels, and
        each level has half the rows and columns of the level below.
    overlap : int, default 0
        Rows and columns added to each field. With 0, the fields tile the level below.
    capacity : int or None, default None
        Frames that the top level can store. By default 16,384, halved down to 256 while the state
        exceeds both 32 MB and 3.75 times that of `Sparsey` macs with q = k = 16.
    width : int, default 1
        Bits at each position of the input: 8 for `OrientedEdges`. If it is over 1, L1 has one mac
        for every 4x4 positions.
    **params
        Parameters for every level. In levels of `Sparsey`, `persistence` doubles with each level
        by default.

    Returns
    -------
    Network
    """
    pixels = Input(_INPUT_NAME, validate_argument("shape", shape, Pair), width=width)
    levels = validate_argument("levels", levels, Annotated[int, Meta(ge=1, le=24)])
    overlap = validate_argument("overlap", overlap, Annotated[int, Meta(ge=0)])
    lateral = validate_argument("lateral", lateral, bool)
    top_down = validate_argument("top_down", top_down, bool)
    if grids is None:
        patch_size = _PATCH_SIZE if width == 1 else _WIDE_PATCH_SIZE
        grids = [
            _divide_rounding_up(pixels.grid, (patch_size << depth,) * 2) for depth in range(levels)
        ]
    elif len(grids := validate_argument("grids", grids, list[Pair])) != levels:
        raise ConfigError(f"grids lists {len(grids)} grids, but levels is {levels}")
    layout = _Layout(pixels, grids, overlap, lateral, top_down, seed)

    sparsey_keywords = sorted(params.keys() - _SHARED_PARAMS)
    if sparsey_keywords:
        models = [Sparsey(**{"persistence": 2**depth, **params}) for depth in range(levels)]
        if capacity is not None:
            raise ConfigError(
                f"{sparsey_keywords[0]} selects Sparsey macs, which have no capacity; omit one of "
                "them, or build levels of FeatureSparsey and EpisodicSparsey"
            )
        return layout.build_network(models)

    sizes = [_FEATURE_SIZES[min(depth, len(_FEATURE_SIZES) - 1)] for depth in range(levels - 1)]
    feature_models = [FeatureSparsey(q, k, **params) for q, k in sizes]
    if capacity is not None:
        return layout.build_network([*feature_models, EpisodicSparsey(capacity, **params)])
    reference_bytes = _count_state_bytes(layout.build_network([Sparsey()] * levels))
    for capacity in _DEFAULT_CAPACITIES:
        network = layout.build_network([*feature_models, EpisodicSparsey(capacity, **params)])
        if _count_state_bytes(network) <= max(_BUDGET_BYTES, _BUDGET_RATIO * reference_bytes):
            break
    return network


@dataclass(frozen=True)
class _Layout:
    """The arguments of `hierarchy` that do not depend on the models."""

    pixels: Input
    grids: Sequence[tuple[int, int]]
    overlap: int
    lateral: bool
    top_down: bool
    seed: int

    def build_network(self, models: Sequence[MacModel]) -> Network:
        levels: list[Level] = []
        source_height, source_width = self.pixels.grid
        for depth, (model, grid) in enumerate(zip(models, self.grids, strict=True)):
            rows, columns = _divide_rounding_up((source_height, source_width), grid)
            field = (
                min(rows + self.overlap, source_height),
                min(columns + self.overlap, source_width),
            )
            level = Level(
                f"L{depth + 1}",
                model,
                grid,
                field=field,
                lateral=1 if self.lateral else None,
                top_down=self.top_down and depth + 1 < len(models),
            )
            if isinstance(model, EpisodicSparsey) and depth:
                level = replace(level, also=(Subscription(_INPUT_NAME),))
                if self.top_down and not self.lateral:  # recall follows the top's lateral weights
                    level = replace(level, lateral=0)
            levels.append(level)
            source_height, source_width = grid
        return Network(self.pixels, levels, self.seed)


def _count_state_bytes(network: Network) -> int:
    return sum(
        level.modules * level.model.state_bytes(network.get_sources(level))
        for level in network.levels
    )


def _divide_rounding_up(shape: Sequence[int], divisor: Sequence[int]) -> tuple[int, int]:
    return -(-shape[0] // divisor[0]), -(-shape[1] // divisor[1])
