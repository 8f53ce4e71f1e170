"""The groups that step one level's HTM modules on a shard."""

from typing import TYPE_CHECKING, Any

import numpy as np

from cortex.kernels import htm as kernels
from cortex.models.voting import Voter
from cortex.protocol import Array, Group, PhasedGroup, Site, Window

if TYPE_CHECKING:
    from cortex.models.htm.base import HtmModel
    from cortex.models.htm.pooler import Pooler


class HtmGroup(Group):
    """One kernel per module. The kernels own the arrays in `state`, and resize them in place."""

    def __init__(self, model: HtmModel, site: Site) -> None:
        super().__init__(site)
        self.model = model
        self.feeds = [feed for feed in site.feeds if feed.source.role != "vote"]
        sources = [feed.source for feed in self.feeds]
        self.layout = model.compute_layout(sources)
        self.ports = model.ports([source for source in sources if source.role == "up"])
        model.create_ports(self.layout)  # validates the layout of all sources
        self.kernels: list[Any] = [self._create_kernel(int(key), {}) for key in site.keys]
        self._state_keys = list(self.kernels[0].state)
        self.state = {
            key: [kernel.state[key] for kernel in self.kernels] for key in self._state_keys
        }

    def _create_kernel(self, random_key: int, state: dict[str, Array]) -> kernels.Module:
        return self.model.kernel_class(self.model, self.layout, random_key, state)

    def attach(self, window: Window) -> None:
        super().attach(window)
        for index, kernel in enumerate(self.kernels):
            state = {key: self.state[key][index] for key in self._state_keys}
            is_replaced = any(array is not kernel.state[key] for key, array in state.items())
            if is_replaced:
                self.kernels[index] = self._create_kernel(int(self.site.keys[index]), state)
                for key, array in state.items():  # binding may have copied an array
                    self.state[key][index] = array
        uses = [self.model.classify_source(feed.source) for feed in self.feeds]
        self.stepper = kernels.LevelStepper(self.kernels, self.feeds, uses, self.ports, window)

    def run(self, first: int, stop: int, learn: bool) -> None:
        self.stepper.run_rows(first, stop, learn)

    def totals(self) -> dict[str, int]:
        by_module = [self.model.count_totals(kernel.state) for kernel in self.kernels]
        return {name: sum(counts[name] for counts in by_module) for name in by_module[0]}


class PoolerGroup(HtmGroup, PhasedGroup):
    """Poolers that vote for the columns their input selected. Votes affect only the output."""

    def __init__(self, model: Pooler, site: Site) -> None:
        super().__init__(model, site)
        self.voter = Voter(model.voting, site)
        self.state |= self.voter.state
        support_width = model.column_count if self.voter.feeds else 0
        self._support = np.zeros((len(site.modules), support_width), np.float32)

    def attach(self, window: Window) -> None:
        super().attach(window)
        self.voter.attach(window)

    def clear(self, row: int) -> None:
        """Do nothing: the kernel clears its activity in `sense` at the start of an episode."""

    def sense(self, row: int, learn: bool) -> None:
        self.stepper.run_rows(row, row + 1, learn, kernels.PHASE_SENSE)

    def offer(self, row: int, learn: bool) -> None:
        votes = {name: data[0, : len(self.kernels)] for name, data in self.window.votes.items()}
        votes["units"].fill(-1)
        for units, kernel in zip(votes["units"], self.kernels, strict=True):
            columns = kernel.get_winners()
            units[: len(columns)] = columns
        votes["strengths"][:] = votes["confidence"][:] = votes["units"] >= 0

    def hear(self, row: int, learn: bool) -> None:
        sender_counts = self.voter.sum_votes(self._support)
        for kernel, support, count in zip(self.kernels, self._support, sender_counts, strict=True):
            if count:
                kernel.apply_votes(support, count)

    def commit(self, row: int, learn: bool) -> None:
        self.stepper.run_rows(row, row + 1, learn, kernels.PHASE_COMMIT)
        if learn:
            self.voter.update_links()
