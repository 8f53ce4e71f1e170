"""A shard's buffers for the outputs and the votes of each level."""

from collections.abc import Mapping

import numpy as np

from cortex.engine.routes import (
    ShardAssignment,
    find_subscribed_ports,
    get_channel_level,
    get_output_channel,
    get_vote_channel,
)
from cortex.network import Network
from cortex.protocol import Array, Port


class Channel:
    """One shard's buffers for the outputs or the votes of one level.

    Each buffer has shape (rows, units, width). The units are the shard's own modules, followed by
    one halo per sender: the remote modules that this shard subscribes to.
    """

    def __init__(
        self,
        channel_id: int,
        assignment: ShardAssignment,
        ports: Mapping[str, Port],
        subscribed_ports: Mapping[str, Port],
    ) -> None:
        self.id = channel_id
        self.ports = ports
        self.sent_port_names = list(subscribed_ports)
        local_modules = assignment.modules[get_channel_level(channel_id)]
        self.local_count = len(local_modules)
        self.units_by_receiver = {
            rank: np.searchsorted(local_modules, modules)
            for rank, modules in assignment.sends.get(channel_id, {}).items()
        }
        modules_by_sender = assignment.receives.get(channel_id, {})
        self.unit_modules = np.concatenate([local_modules, *modules_by_sender.values()])
        self.units_by_sender: dict[int, Array] = {}
        halo_start = self.local_count
        for rank, modules in modules_by_sender.items():
            self.units_by_sender[rank] = np.arange(halo_start, halo_start + len(modules))
            halo_start += len(modules)
        self.buffers = {
            name: port.allocate_rows(1, len(self.unit_modules)) for name, port in ports.items()
        }

    def resize_buffers(self, row_count: int) -> None:
        """Reallocate the buffers, preserving row 0, which holds the previous step."""
        for name, port in self.ports.items():
            previous_step_row = self.buffers[name][0]
            self.buffers[name] = port.allocate_rows(row_count, len(self.unit_modules))
            self.buffers[name][0] = previous_step_row

    def map_to_units(self, module_table: Array) -> Array:
        """Convert module indices to this channel's unit indices. Padding (-1) is preserved."""
        if not len(self.unit_modules):
            return module_table
        order = np.argsort(self.unit_modules)
        unit_table = order[np.searchsorted(self.unit_modules[order], module_table)]
        return np.where(module_table >= 0, unit_table, -1)


def create_channels(network: Network, assignment: ShardAssignment) -> dict[int, Channel]:
    """Return every level's two channels, by id."""
    subscribed_ports = find_subscribed_ports(network)
    ports_by_channel = {}
    for index, level in enumerate(network.levels):
        ports_by_channel[get_output_channel(index)] = network.ports[level.name]
        ports_by_channel[get_vote_channel(index)] = network.ballots[level.name]
    return {
        channel_id: Channel(channel_id, assignment, ports, subscribed_ports.get(channel_id, {}))
        for channel_id, ports in ports_by_channel.items()
    }
