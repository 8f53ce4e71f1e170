"""Pyramids of belief nodes over an image."""

from typing import Annotated, Any

from msgspec import Meta

from cortex.errors import ConfigError, prefix_errors
from cortex.models.belief import Belief
from cortex.network import Input, Level, Network, Subscription
from cortex.network.parts import Pair
from cortex.protocol import PositiveInt
from cortex.protocol.params import validate_argument

# Below the top level, likelihoods are sharp enough to outweigh the low probability of an unobserved
# transition. Otherwise a frame's groups would depend on its predecessors, and each combination
# would take a point in the level above.
_BOTTOM_DEFAULTS: dict[str, Any] = {"points": 128, "groups": 15}
_MIDDLE_DEFAULTS: dict[str, Any] = {"points": 512, "groups": 30, "noise": 1e-5}
_TOP_DEFAULTS: dict[str, Any] = {"points": 16384, "groups": 64, "cohesion": 0.1}


def hierarchy(
    shape: tuple[int, int] = (32, 32),
    levels: int = 3,
    seed: int = 0,
    *,
    patch: int = 4,
    overlap: bool = True,
    grey: bool = False,
    top_down: bool = True,
    attention: bool = False,
    labels: bool = False,
    **params: Any,
) -> Network:
    """Build levels L1 to L<levels> of belief nodes over the input "pixels". The top is one node.

    Parameters
    ----------
    shape : (int, int), default (32, 32)
        The height and width of a frame.
    levels : int, default 3
        The number of levels.
    seed : int, default 0
        The network's seed.
    patch : int, default 4
        The side of an L1 node's field, in pixels.
    overlap : bool, default True
        Whether the fields of middle levels overlap by one node. If False they are 2x2 tiles, and
        the network is a tree.
    grey : bool, default False
        Whether pixels are floats in [0, 1]. If False they are bits.
    top_down : bool, default True
        Whether nodes send messages to their children.
    attention : bool, default False
        Whether to add the input "attention", with one bit per pixel.
    labels : bool, default False
        Whether to add the input "labels", which prescribes the top node's group, or is -1.
    **params
        Parameters of `Belief`: one value for all levels, or a list with one value per level.

    Returns
    -------
    Network
    """
    shape = validate_argument("shape", shape, Pair)
    level_count = validate_argument("levels", levels, Annotated[int, Meta(ge=1, le=24)])
    patch = validate_argument("patch", patch, PositiveInt)
    overlap = validate_argument("overlap", overlap, bool)
    top_down = validate_argument("top_down", top_down, bool)
    grey = validate_argument("grey", grey, bool)
    attention = validate_argument("attention", attention, bool)
    labels = validate_argument("labels", labels, bool)

    inputs = [Input("pixels", shape, "dense" if grey else "bits")]
    network_levels = []
    source_name, source_shape = "pixels", shape
    for depth in range(level_count):
        name = f"L{depth + 1}"
        is_bottom = depth == 0
        is_top = depth == level_count - 1
        side, stride = _choose_field_side_and_stride(depth, patch, overlap)
        field = source_shape if is_top else (min(side, source_shape[0]), min(side, source_shape[1]))
        grid = (
            _count_fields(source_shape[0], field[0], stride),
            _count_fields(source_shape[1], field[1], stride),
        )

        level_params = _get_defaults(is_bottom, is_top) | {"generative": top_down}
        if grey and is_bottom:
            mean_side = (field[0] * field[1]) ** 0.5
            level_params |= {"radius": 0.3 * mean_side, "sigma": 0.1 * mean_side}
        level_params |= _select_level_params(params, depth, level_count)
        subscriptions = []
        if attention and is_bottom:
            level_params["attention"] = "attention"
            inputs.append(Input("attention", shape))
            subscriptions.append(Subscription("attention", field=field))
        if labels and is_top:
            level_params["labels"] = "labels"
            subscriptions.append(Subscription("labels"))
        with prefix_errors(f'level "{name}"'):
            model = Belief(**level_params)
        if model.labels:
            inputs.append(Input("labels", (), "codes", size=model.groups))

        has_parent = top_down and not is_top
        network_levels.append(
            Level(
                name,
                model,
                grid,
                source_name,
                field,
                top_down=has_parent,
                also=tuple(subscriptions),
            )
        )
        source_name, source_shape = name, grid
    return Network(inputs, network_levels, seed)


def _choose_field_side_and_stride(depth: int, patch: int, overlap: bool) -> tuple[int, int]:
    if depth == 0:
        return patch, patch
    if not overlap:
        return 2, 2
    return (2, 1) if depth == 1 else (3, 2)


def _count_fields(source_length: int, field_length: int, stride: int) -> int:
    """Return the number of fields, at most `stride` apart, that cover one axis of a source."""
    return 1 + (source_length - field_length + stride - 1) // stride


def _get_defaults(is_bottom: bool, is_top: bool) -> dict[str, Any]:
    if is_top:
        return _TOP_DEFAULTS
    return _BOTTOM_DEFAULTS if is_bottom else _MIDDLE_DEFAULTS


def _select_level_params(params: dict[str, Any], depth: int, level_count: int) -> dict[str, Any]:
    """Return `params`, with each list replaced by its entry for the level at `depth`."""
    selected = dict(params)
    for name, value in params.items():
        if isinstance(value, list | tuple):
            if len(value) != level_count:
                raise ConfigError(f"{name} lists {len(value)} values, but levels is {level_count}")
            selected[name] = value[depth]
    return selected
