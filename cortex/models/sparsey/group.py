"""The state of a group of macs, and the kernel that steps it."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cortex.kernels.sparsey import BUNDLE_ROLES, COUNTERS_DTYPE, PENALTY_SCALE, MacKernel
from cortex.models.sparsey import codebook
from cortex.protocol import Array, Feed, Group, Site, Window
from cortex.protocol.ports import allocate_aligned

if TYPE_CHECKING:
    from cortex.models.sparsey.base import MacModel
    from cortex.models.sparsey.params import Sparsey

COUNTER_NAMES = COUNTERS_DTYPE.names or ()
UP_INDEX = BUNDLE_ROLES.index("up")  # in arrays of shape (macs, bundles)

_UNREACHABLE_SATURATION = 2


def view_counters(counts: Array) -> Array:
    """Return the state entry "counts" as a structured view of shape (macs,)."""
    return counts.view(COUNTERS_DTYPE)[:, 0]


class BaseMacGroup(Group):
    """The counters and limits of the macs of one level on one shard, whose weights read `feeds`.

    Attributes
    ----------
    source_counts, weight_counts, weights_set, limits : arrays of shape (macs, bundles)
        A bundle's source bits, its weights, its set weights, and the number of set weights at which
        it freezes. A limit of 0 freezes it at once.
    counts : int64 array of shape (macs, counters)
        Read it through `view_counters`.
    roles : list of str
        The bundles that have a source.
    """

    def __init__(
        self, model: MacModel, site: Site, feeds: Sequence[Feed], freeze_at: float | None
    ) -> None:
        super().__init__(site)
        self.model = model
        mac_count = len(site.modules)
        self.feeds_by_role = {
            role: [feed for feed in feeds if feed.source.role == role] for role in BUNDLE_ROLES
        }
        self.roles = [role for role in BUNDLE_ROLES if self.feeds_by_role[role]]
        self.source_counts = np.zeros((mac_count, len(BUNDLE_ROLES)), np.int32)
        for index, role_feeds in enumerate(self.feeds_by_role.values()):
            for feed in role_feeds:
                unit_counts = (feed.table >= 0).sum(axis=1)
                self.source_counts[:, index] += unit_counts * feed.source.port.bits
        self.weight_counts = self.source_counts.astype(np.int64) * model.cell_count
        max_saturation = freeze_at or _UNREACHABLE_SATURATION
        self.limits = np.maximum(np.ceil(self.weight_counts * max_saturation), 1).astype(np.int64)
        self.weights_set = np.zeros((mac_count, len(BUNDLE_ROLES)), np.int64)
        self.counts = np.zeros((mac_count, len(COUNTER_NAMES)), np.int64)
        self.state = {
            "weights_set": self.weights_set,
            "counts": self.counts,
            "hold": np.zeros(mac_count, np.int32),
            "limits": self.limits,
        }

    def allocate_weights(self, role: str) -> Array:
        """Return zeros of shape (macs, source bits, words) for the bundle `role`."""
        sources = [feed.source for feed in self.feeds_by_role[role]]
        row_count = sum(source.fan_in * source.port.bits for source in sources)
        shape = len(self.site.modules), row_count, self.model.word_count
        return allocate_aligned(shape, np.uint64)

    @property
    @abstractmethod
    def is_frozen(self) -> Array:
        """Bool (macs,): whether each mac has stopped storing new codes."""

    def totals(self) -> dict[str, int]:
        counters = view_counters(self.counts)
        return {name: int(counters[name].sum()) for name in COUNTER_NAMES} | {
            "macs": len(self.site.modules),
            "frozen": int(self.is_frozen.sum()),
            "weights": int(self.weight_counts[:, UP_INDEX].sum()),
            "weights_set": int(self.weights_set[:, UP_INDEX].sum()),
        }


class MacGroup(BaseMacGroup):
    """The macs of a level of `Sparsey`.

    Attributes
    ----------
    supports : uint16 array of shape (macs, 64 * word_count), or None
        If set, the kernel writes each cell's support to it at every choice.
    """

    model: Sparsey
    supports: Array | None = None

    def __init__(self, model: Sparsey, site: Site) -> None:
        super().__init__(model, site, site.feeds, model.freeze_at)
        mac_count = len(site.modules)
        for role in self.roles:
            self._allocate_bundle(role)
        if model.decay:
            self.state["hand"] = np.zeros(mac_count, np.int32)  # the cursor of the decay sweep
        if model.stored_codes:
            self.state |= codebook.create_state(mac_count, model.stored_codes, model.q, model.k)

    def _allocate_bundle(self, role: str) -> None:
        plane_keys = [role, f"{role}_recent", f"{role}_lasting"] if self.model.decay else [role]
        for key in plane_keys:
            self.state[key] = self.allocate_weights(role)
        shape = len(self.site.modules), 64 * self.model.word_count
        self.state[f"{role}_load"] = allocate_aligned(shape, np.uint16)
        penalty = allocate_aligned(shape, np.uint16)
        penalty.fill(PENALTY_SCALE)
        self.state[f"{role}_penalty"] = penalty

    @property
    def is_frozen(self) -> Array:
        is_frozen: Array = self.weights_set[:, UP_INDEX] >= self.limits[:, UP_INDEX]
        if self.model.stored_codes:
            is_frozen |= np.asarray(self.state["stored"]) >= self.model.stored_codes
        return is_frozen

    def attach(self, window: Window) -> None:
        super().attach(window)
        if self.model.stored_codes:
            codebook.check_state(self.state, self.model.k)
        self._kernel = MacKernel(self, window)

    def run(self, first: int, stop: int, learn: bool) -> None:
        self._kernel.run_rows(first, stop, learn)

    def run_ranges(self, ranges: Array, row: int, learn: bool) -> None:
        self._kernel.run_ranges(ranges, row, learn)
