"""The state of groups of feature macs and episodic macs, and the kernels that step them."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from cortex.kernels.episodic_macs import EpisodicKernel
from cortex.kernels.feature_macs import FeatureKernel, draw_random_weights
from cortex.models.sparsey.group import UP_INDEX, BaseMacGroup
from cortex.protocol import Array, Feed, Site, Window
from cortex.protocol.ports import allocate_aligned
from cortex.protocol.state import check_state_range

if TYPE_CHECKING:
    from cortex.models.sparsey.stable_params import EpisodicSparsey, FeatureSparsey


class FullLevelWarning(UserWarning):
    """A level of episodic macs has reached its capacity, and novel input was not stored."""


def warn_of_full_level(capacity: int) -> None:
    warnings.warn(
        f"a level of episodic macs is full at capacity={capacity:,}, so novel input is no longer "
        "stored; raise capacity",
        FullLevelWarning,
        stacklevel=1,
    )


class StableMacGroup(BaseMacGroup):
    """Macs whose bottom-up limit is a number of stored inputs, and not of set weights."""

    _kernel: FeatureKernel | EpisodicKernel

    def __init__(
        self, model: FeatureSparsey | EpisodicSparsey, site: Site, feeds: list[Feed]
    ) -> None:
        super().__init__(model, site, feeds, model.freeze_at)
        self.stored_counts = np.zeros(len(site.modules), np.int32)
        self.state["stored"] = self.stored_counts
        for role in self.roles:
            self.state[role] = self.allocate_weights(role)
            load_shape = len(site.modules), 64 * model.word_count
            self.state[f"{role}_load"] = allocate_aligned(load_shape, np.int32)

    @property
    def is_frozen(self) -> Array:
        is_frozen: Array = self.stored_counts >= self.limits[:, UP_INDEX]
        return is_frozen

    def _check_stored_counts(self, max_count: int) -> None:
        check_state_range("Sparsey", "stored", "count", self.stored_counts, 0, max_count + 1)

    def run(self, first: int, stop: int, learn: bool) -> None:
        self._kernel.run_rows(first, stop, learn)


class FeatureGroup(StableMacGroup):
    """Feature macs. Their initial weights are random over bits, and copy a source of codes."""

    def __init__(self, model: FeatureSparsey, site: Site) -> None:
        super().__init__(model, site, list(site.feeds))
        self.limits[:, UP_INDEX] = model.cell_count if model.learns_online else 0
        state: dict[str, Any] = self.state
        weights, load = state["up"], state["up_load"]
        port = site.feeds[0].source.port
        if port.kind == "codes":
            self._copy_source_groups(weights, load, port.size)
        else:
            draw_random_weights(site.keys, weights, load)
        self.weights_set[:, UP_INDEX] = load[:, : model.cell_count].sum(axis=1)

    def _copy_source_groups(self, weights: Array, load: Array, source_k: int) -> None:
        """Make each group repeat the winner of one source group.

        Random weights would reduce the overlap of similar codes at every level.
        """
        q, k = self.model.q, self.model.k
        source_group_count = weights.shape[1] // source_k
        for group in range(q):
            first_row = group * source_group_count // q * source_k
            for source_cell in range(source_k):
                cell = source_cell % k * q + group
                weights[:, first_row + source_cell, cell // 64] |= np.uint64(1 << cell % 64)
                load[:, cell] += 1

    def attach(self, window: Window) -> None:
        super().attach(window)
        self._check_stored_counts(self.model.cell_count)
        self._kernel = FeatureKernel(self, window)


class EpisodicGroup(StableMacGroup):
    """Episodic macs. The state "output" has a row of weights to the second source for each cell."""

    def __init__(self, model: EpisodicSparsey, site: Site) -> None:
        first_feed, *other_feeds = site.feeds
        context_feeds = [feed for feed in other_feeds if feed.source.role != "up"]
        super().__init__(model, site, [first_feed, *context_feeds])
        self._capacity = model.capacity
        self.limits[:, UP_INDEX] = model.capacity
        self._dropped_counts = np.zeros(len(site.modules), np.int64)
        self.state["dropped"] = self._dropped_counts
        self.state["input_sizes"] = np.zeros((len(site.modules), model.capacity), np.int32)
        self.output_feeds = [feed for feed in other_feeds if feed.source.role == "up"]
        if self.output_feeds:
            source = self.output_feeds[0].source
            word_count = -(-source.fan_in * source.port.bits // 64)
            shape = len(site.modules), model.cell_count, word_count
            self.state["output"] = allocate_aligned(shape, np.uint64)

    def attach(self, window: Window) -> None:
        super().attach(window)
        self._check_stored_counts(self._capacity)
        self._kernel = EpisodicKernel(self, window)

    def run(self, first: int, stop: int, learn: bool) -> None:
        may_overflow = learn and not self._dropped_counts.any()
        super().run(first, stop, learn)
        if may_overflow and self._dropped_counts.any():
            warn_of_full_level(self._capacity)

    def totals(self) -> dict[str, int]:
        return super().totals() | {"dropped": int(self._dropped_counts.sum())}
