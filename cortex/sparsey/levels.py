"""Access to the levels of macs in a network, and freezing."""

from collections.abc import Sequence

from cortex.errors import ConfigError
from cortex.models.sparsey.base import MacModel
from cortex.network import Network
from cortex.network.graph import ResolvedSubscription
from cortex.protocol import NonNegativeInt
from cortex.protocol.params import validate_argument
from cortex.simulator import Simulator


def get_mac_model(network: Network, level: str) -> MacModel:
    """Return the model of `level`. Raise `ConfigError` unless its modules are macs."""
    model = network.get_level(level).model
    if not isinstance(model, MacModel):
        raise ConfigError(f'level "{level}" holds {model.model_name} modules, not macs')
    return model


def get_up_links(network: Network, level: str) -> list[ResolvedSubscription]:
    return [link for link in network.subscriptions[level] if link.source.role == "up"]


def freeze(sim: Simulator, level: str, macs: Sequence[int] | None = None) -> None:
    """Permanently stop learning in a level, or in some of its macs. Checkpoints preserve this.

    Parameters
    ----------
    sim : Simulator
        The simulator to modify.
    level : str
        The name of a level of macs.
    macs : sequence of int or None, default None
        Indices of the macs to freeze. None freezes all.
    """
    get_mac_model(sim.network, level)
    mac_indices = validate_argument("macs", macs, list[NonNegativeInt] | None)
    mac_count = sim.network.get_level(level).modules
    if mac_indices and max(mac_indices) >= mac_count:
        raise ConfigError(f'level "{level}" has no mac {max(mac_indices)}; it has {mac_count} macs')
    limits = sim.state(level)["limits"]
    assert not isinstance(limits, list)
    limits[slice(None) if mac_indices is None else mac_indices] = 0
    sim.set_state(level, {"limits": limits})
