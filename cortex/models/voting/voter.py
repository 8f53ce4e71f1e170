"""`Voter`: the link tables of a group of modules, and the votes that pass through them."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cortex.errors import InputError
from cortex.kernels.links import FRAME_SIZE, POSE_SIZE, Links
from cortex.models.voting import tables
from cortex.models.voting.ballot_ports import ballot
from cortex.models.voting.params import Voting
from cortex.protocol import Array, Feed, Site, Source, State, Window
from cortex.protocol.state import check_state_layout


class ReceivedVotes(NamedTuple):
    """The votes that reach one module in one round, ordered by sender.

    Attributes
    ----------
    units : ndarray of int32, shape (votes,)
        The receiver's own ids.
    strengths : ndarray of float32, shape (votes,)
        The sender's strength times the strength of the link.
    senders : ndarray of int32, shape (votes,)
        Indices among all senders of the receiver.
    poses : ndarray of float32, shape (votes, 12)
        The pose of the receiver's model in the world; NaN for a vote without a pose.
    """

    units: Array
    strengths: Array
    senders: Array
    poses: Array


class Voter:
    """Translates the votes that a group receives, and learns the links for the translation.

    The group merges `state` into its own state, and calls `attach` from its own `attach`.

    Parameters
    ----------
    params : Voting
        The parameters of the links.
    site : Site
        The group's modules and subscriptions.
    poses : bool, default False
        Whether the group's ballot has poses. If so, each link also learns the rigid transform
        between the frames of the two models.

    Attributes
    ----------
    feeds : list of Feed
        The subscriptions with the role "vote".
    state : dict of str to list of ndarray
        "links" and, with `poses`, "link_frames", by module. Empty if `feeds` is empty.
    address : int
        The address of the `Ballots` struct of ballots.pxd, for use by other kernels. Every `attach`
        changes it. It is 0 if `feeds` is empty.
    """

    def __init__(self, params: Voting, site: Site, poses: bool = False) -> None:
        self.params = params
        self.feeds = [feed for feed in site.feeds if feed.source.role == "vote"]
        self.state: State = {}
        self.address = 0
        self._module_count = len(site.modules)
        self._kernel: Links | None = None
        if self.feeds:
            self.state["links"] = _replicate(tables.create_table(params.fan), self._module_count)
            if poses:
                frames = tables.create_frames(params.fan)
                self.state["link_frames"] = _replicate(frames, self._module_count)

    def attach(self, window: Window) -> None:
        """Validate `state`, and bind the kernel to it and to a window's ballots.

        Parameters
        ----------
        window : Window
            The buffers of the next steps.

        Raises
        ------
        StateError
            If a link table has an invalid dtype, shape or index.
        """
        if not self.feeds:
            return
        for arrays in self.state.values():
            arrays[:] = [np.require(array, requirements=("C", "W")) for array in arrays]
        self._check_state_layout()
        sender_count = sum(feed.source.fan_in for feed in self.feeds)
        grow_table = partial(_grow_table, self.state, self.params.capacity, sender_count)
        self._kernel = Links(self.params, self.feeds, window.votes, self.state, grow_table)
        self.address = self._kernel.address

    def receive_votes(self, module_index: int) -> ReceivedVotes:
        """Return this round's votes for one module.

        Parameters
        ----------
        module_index : int
            The module's index within the group.

        Returns
        -------
        ReceivedVotes
        """
        if not 0 <= module_index < self._module_count:
            raise InputError(f"module_index {module_index} is outside [0, {self._module_count})")
        if self._kernel is None:
            return ReceivedVotes(
                units=np.zeros(0, np.int32),
                strengths=np.zeros(0, np.float32),
                senders=np.zeros(0, np.int32),
                poses=np.zeros((0, POSE_SIZE), np.float32),
            )
        return ReceivedVotes(**self._kernel.receive_votes(module_index))

    def sum_votes(self, support: Array) -> Array:
        """Sum this round's votes by module and unit.

        Parameters
        ----------
        support : ndarray of float32, shape (modules, units)
            Overwritten with the sums. Votes for larger unit ids are ignored.

        Returns
        -------
        ndarray of int32, shape (modules,)
            The number of senders that contributed to each row.
        """
        if len(support) != self._module_count:
            raise InputError(f"support has {len(support)} rows for {self._module_count} modules")
        sender_counts = np.zeros(self._module_count, np.int32)
        support.fill(0)
        if self._kernel is not None:
            self._kernel.sum_votes(support, sender_counts)
        return sender_counts

    def update_links(self) -> None:
        """Update the links of every module from the ballots of the last round."""
        if self._kernel is not None:
            self._kernel.update_links()

    def raise_pending_error(self) -> None:
        """Raise the error, if any, that kept a table from growing.

        A group whose kernel calls `update_links` of ballots.pxd must call this afterwards.
        """
        if self._kernel is not None:
            self._kernel.raise_pending_error()

    def _check_state_layout(self) -> None:
        table_shape = (None, tables.get_row_width(self.params.fan))
        for table in self.state["links"]:
            check_state_layout("voting", "links", table, np.int32, table_shape)
        if "link_frames" in self.state:
            for table, frames in zip(self.state["links"], self.state["link_frames"], strict=True):
                frames_shape = (len(table), self.params.fan, FRAME_SIZE)
                check_state_layout("voting", "link_frames", frames, np.float32, frames_shape)


def learn_links(params: Voting, links: list[Array], ids: Array) -> None:
    """Update the tables `links` of modules that all vote with each other, without a simulator.

    `ids` has shape (steps, modules): the one id that each module is confident in, or -1.
    """
    module_count = len(links)
    ports = ballot(1)
    ballots = {name: port.allocate_rows(1, module_count) for name, port in ports.items()}
    ballots["confidence"].fill(1)
    senders = np.tile(np.arange(module_count, dtype=np.int32), (module_count, 1))
    feed = Feed(Source("", "vote", ports, module_count, is_own_level=True), senders, data=ballots)
    state: State = {"links": links}
    grow_table = partial(_grow_table, state, params.capacity, module_count)
    kernel = Links(params, [feed], ballots, state, grow_table)
    units = ballots["units"][0, :, 0]
    for step_ids in ids:
        units[:] = step_ids
        kernel.update_links()


def _replicate(array: Array, copy_count: int) -> list[Array]:
    return [array.copy() for _ in range(copy_count)]


def _grow_table(
    state: dict[str, Any], capacity: int, sender_count: int, module_index: int, new_row_count: int
) -> None:
    """Reallocate a module's table so that `new_row_count` more rows fit.

    A table that exceeds `capacity` rows per sender first loses its least counted units.
    """
    table = state["links"][module_index]
    frames = state["link_frames"][module_index] if "link_frames" in state else None
    max_rows = 1 + capacity * (sender_count + 1)  # row 0, each sender, and the receiver
    if tables.get_row_count(table) > max_rows:
        table, frames = tables.evict_rows(table, frames, capacity * 3 // 4)
    row_count = tables.get_row_count(table)
    grown_row_count = max(min(row_count * 3 // 2, max_rows + 1), row_count)
    allocated_row_count = grown_row_count + 2 * new_row_count
    state["links"][module_index] = tables.resize_rows(table, row_count, allocated_row_count)
    if frames is not None:
        frames = tables.resize_rows(frames, row_count, allocated_row_count)
        state["link_frames"][module_index] = frames
