"""Exporting the links of a level as a DataFrame."""

from typing import TYPE_CHECKING

import numpy as np

from cortex.errors import ConfigError
from cortex.models.voting import Voting
from cortex.models.voting.tables import extract_link_columns
from cortex.network import Network
from cortex.protocol import Array
from cortex.simulator import Simulator

if TYPE_CHECKING:
    import pandas as pd

_TRANSFORM_COLUMNS = [
    *(f"rotation_{row}{column}" for row in range(3) for column in range(3)),
    *(f"shift_{axis}" for axis in "xyz"),
]
_ROTATION_DIAGONAL = slice(0, 9, 4)


def links(sim: Simulator, level: str) -> pd.DataFrame:
    """Return the links that the modules of a level have learned.

    Parameters
    ----------
    sim : Simulator
        An open simulator.
    level : str
        The name of a level that receives votes.

    Returns
    -------
    pandas.DataFrame
        One row per link, which joins `sender_unit` of module `sender` in `sender_level` to `unit`
        of `module`. `count` is its decayed co-occurrence count. If `passes` is true, votes pass
        through it, scaled by `strength`. Levels with poses add the transform from the receiver's
        model frame to the sender's (`rotation_00` to `rotation_22`, `shift_x` to `shift_z`) and
        its rotation `angle` in degrees. These are NaN where no transform was learned.

    Raises
    ------
    ConfigError
        If the level receives no votes.
    """
    import pandas as pd

    state = sim.state(level)
    if "links" not in state:
        raise ConfigError(f'level "{level}" receives no votes, so it has no links')
    frames_by_module = state.get("link_frames", [None] * len(state["links"]))
    columns_by_module = [
        extract_link_columns(table, frames)
        for table, frames in zip(state["links"], frames_by_module, strict=True)
    ]
    columns = {
        name: np.concatenate([module_columns[name] for module_columns in columns_by_module])
        for name in columns_by_module[0]
    }
    link_counts = [len(module_columns["unit"]) for module_columns in columns_by_module]
    endpoints = _resolve_endpoints(sim.network, level, link_counts, columns.pop("sender_index"))
    transforms = columns.pop("frame", None)

    table = pd.DataFrame(endpoints | columns)
    threshold = np.float32(_get_voting_params(sim.network, level).threshold)
    table["passes"] = (columns["strength"] > 0) & (columns["strength"] >= threshold)
    if transforms is not None:
        cosine = (transforms[:, _ROTATION_DIAGONAL].sum(axis=1) - 1) / 2
        table["angle"] = np.degrees(np.arccos(np.clip(cosine, -1, 1)))
        table[_TRANSFORM_COLUMNS] = transforms
    return table.sort_values(list(endpoints), kind="stable", ignore_index=True)


def _get_voting_params(network: Network, level: str) -> Voting:
    model = network.get_level(level).model
    return next(value for value in vars(model).values() if isinstance(value, Voting))


def _resolve_endpoints(
    network: Network, level: str, link_counts: list[int], sender_indices: Array
) -> dict[str, Array]:
    """Return the receiving module, the sender's level and the sending module of each link."""
    module_indices = np.arange(len(link_counts))
    subscriptions = [link for link in network.subscriptions[level] if link.source.role == "vote"]
    sender_modules = np.hstack([link.wiring.build_table(module_indices) for link in subscriptions])
    sender_levels = np.repeat(
        [link.source.name for link in subscriptions], [link.source.fan_in for link in subscriptions]
    )
    receivers = np.repeat(module_indices, link_counts)
    return {
        "module": receivers,
        "sender_level": sender_levels[sender_indices],
        "sender": sender_modules[receivers, sender_indices],
    }
