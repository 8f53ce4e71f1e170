"""Networks of evidence modules: one level, or a hierarchy of parts and their arrangements."""

from typing import Annotated, Any

from msgspec import Meta

from cortex.evidence.policy import LABEL_INPUT, LEVEL_NAME, OBSERVATION_INPUT, VOTE_SWITCH_INPUT
from cortex.kernels.evidence import CONSTANTS
from cortex.models.evidence import Evidence
from cortex.models.evidence.params import OBSERVATION
from cortex.network import Input, Level, Network, Subscription
from cortex.protocol import PositiveInt
from cortex.protocol.params import validate_argument

LevelCount = Annotated[int, Meta(ge=1, le=8)]
# A level of parts reports a part as soon as it can, and notices the next one early.
PART_PARAMS = {
    "enough": 12.0,
    "margin": 8.0,
    "exploration": 0.0,
    "change": 4.0,
    "symmetry": 0.0,
    "search_interval": 1,
    "hue_tolerance": 0.5,
    "match_fit": 0.8,
    "match_evidence": 0.0,
    "candidates": 0,
}
# A level above others tolerates errors of shape, so that only parts and their locations give a
# margin, and it waits for that margin.
ARRANGEMENT_PARAMS = {
    "location_noise": 0.005,
    "angle_noise": 15.0,
    "curvature_noise": 1.0,
    "min_margin": 22.0,
}


def network(
    modules: int = 5, seed: int = 0, neighbours: int = 20, levels: int = 1, **params: Any
) -> Network:
    """Build a network whose top level, "modules", is a row of evidence modules that vote.

    Its inputs have one value per module: "senses" (`Observations.rows`), "labels" (-1 for none) and
    "listen" (whether to apply votes). `evidence.inputs` builds them.

    Parameters
    ----------
    modules : int, default 5
        The number of modules in each level. A module of the lowest level has one sensor.
    seed : int, default 0
        The network's seed.
    neighbours : int, default 20
        The number of nearest modules from which each receives votes.
    levels : int, default 1
        The number of levels. Those below the top are "parts1", "parts2" and so on. Each module
        reads the part that the module below it matches, and supports the parts that it expects.
    **params
        The parameters of `Evidence`, for every level.

    Returns
    -------
    Network
        The network, for a `Simulator`.
    """
    shape = (validate_argument("modules", modules, PositiveInt),)
    levels = validate_argument("levels", levels, LevelCount)
    observations = Input(OBSERVATION_INPUT, shape, OBSERVATION.kind, OBSERVATION.width)
    controls = (
        Input(LABEL_INPUT, shape, "indices", size=CONSTANTS.ID_COUNT),
        Input(VOTE_SWITCH_INPUT, shape),
    )
    vote_radius = None
    if shape[0] > 1:
        vote_radius = (validate_argument("neighbours", neighbours, PositiveInt) + 1) // 2
    names = [OBSERVATION_INPUT, *(f"parts{index}" for index in range(1, levels)), LEVEL_NAME]
    stack = []
    for index in range(1, levels + 1):
        defaults: dict[str, Any] = {}
        if index > 1:
            defaults |= ARRANGEMENT_PARAMS
        if index < levels:
            defaults |= PART_PARAMS
        model = Evidence(**defaults | params)
        level = Level(
            names[index],
            model,
            (1, *shape),
            names[index - 1],
            top_down=index < levels and model.top_down_weight > 0,
            votes=vote_radius,
            also=tuple(Subscription(control.name) for control in controls),
        )
        stack.append(level)
    return Network([observations, *controls], stack, seed)
