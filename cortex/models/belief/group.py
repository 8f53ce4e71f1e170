"""The belief nodes of one level on one shard."""

from typing import TYPE_CHECKING

import numpy as np

from cortex.errors import ConfigError, prefix_errors
from cortex.kernels.belief import BeliefKernel
from cortex.models.belief.sources import is_child_source
from cortex.models.belief.state import allocate_state, check_state
from cortex.models.voting import Voter
from cortex.protocol import Array, PhasedGroup, Site, Window
from cortex.protocol.ports import allocate_aligned

if TYPE_CHECKING:
    from cortex.models.belief.params import Belief

_MIN_VOTE_EVIDENCE = 0.01  # a group with less gets no vote
_MIN_CONFIDENT_EVIDENCE = 0.9  # a vote with this much trains the links


class BeliefGroup(PhasedGroup):
    """Owns the nodes' state and votes. `BeliefKernel` reads its attributes when it binds."""

    def __init__(self, model: Belief, site: Site) -> None:
        super().__init__(site)
        self.model = model
        sources = [feed.source for feed in site.feeds]
        input_sources = model.select_input_sources(sources)
        up_feeds = {feed.source.name: feed for feed in site.feeds if feed.source.role == "up"}
        self.input_feeds = [feed for feed in site.feeds if feed.source in input_sources]
        self.attention_feed = up_feeds[model.attention] if model.attention else None
        self.label_feed = up_feeds[model.labels] if model.labels else None
        self.parent_feeds = [feed for feed in site.feeds if feed.source.role == "down"]
        self._check_parent_feeds()

        group_counts = []
        for source in filter(is_child_source, input_sources):
            group_counts += [source.port.width] * source.fan_in
        self.child_group_counts = np.array(group_counts, np.int32)

        node_count = len(site.modules)
        self.node_state = allocate_state(
            model, node_count, model.count_pattern_values(sources), len(group_counts)
        )
        self.voter = Voter(model.voting, site)
        self.state = {**self.node_state, **self.voter.state}
        self.vote_support: Array | None = None
        if any(source.role == "vote" for source in sources):
            self.vote_support = allocate_aligned((node_count, model.groups), np.float32)

    def attach(self, window: Window) -> None:
        super().attach(window)
        with prefix_errors(f'level "{self.site.level}"'):
            check_state(self.node_state, self.model, self.child_group_counts)
        self.voter.attach(window)
        self._kernel = BeliefKernel(self, window)

    def run(self, first: int, stop: int, learn: bool) -> None:
        self._kernel.run_rows(first, stop, learn)

    def clear(self, row: int) -> None:
        """Do nothing: the kernel clears a node's activity at the first step of an episode."""

    def sense(self, row: int, learn: bool) -> None:
        self._kernel.preview_row(row)

    def offer(self, row: int, learn: bool) -> None:
        """Vote for the groups with the most evidence, unless the node had no input."""
        local_nodes = slice(len(self.site.modules))
        evidence = self.window.outputs["evidence"][row, local_nodes]
        has_input = self.window.outputs["favourite"][row, local_nodes] >= 0
        votes = {name: data[0, local_nodes] for name, data in self.window.votes.items()}
        vote_size = votes["units"].shape[1]
        best_groups = np.argsort(-evidence, axis=1, kind="stable")[:, :vote_size]
        strengths = np.minimum(np.take_along_axis(evidence, best_groups, axis=1), 1)
        is_cast = has_input & (strengths >= _MIN_VOTE_EVIDENCE)
        votes["units"][:] = np.where(is_cast, best_groups, -1)
        votes["strengths"][:] = np.where(is_cast, strengths, 0)
        votes["confidence"][:] = is_cast & (strengths >= _MIN_CONFIDENT_EVIDENCE)

    def hear(self, row: int, learn: bool) -> None:
        """Set each group's weight to its support in the votes, plus `floor`."""
        if self.vote_support is not None:
            self.voter.sum_votes(self.vote_support)
            self.vote_support += self.model.floor

    def commit(self, row: int, learn: bool) -> None:
        self._kernel.run_rows(row, row + 1, learn)
        if learn:
            self.voter.update_links()

    def totals(self) -> dict[str, int]:
        node_indices, point_indices = np.nonzero(self.node_state["visits"])
        point_groups = self.node_state["group"][node_indices, point_indices]
        nonempty_groups = np.unique(node_indices * self.model.groups + point_groups)
        return {
            "nodes": len(self.site.modules),
            "points": len(point_indices),
            "groups": len(nonempty_groups),
        }

    def _check_parent_feeds(self) -> None:
        level = self.site.level
        for feed in self.parent_feeds:
            if feed.slots is None or f"to_{level}" not in feed.source.ports:
                raise ConfigError(
                    f'level "{level}": the top-down source "{feed.source.name}" has no receptive '
                    f'fields on "{level}", so it has no messages for it; use top_down=True'
                )
