"""The state and phases of a group of macs that vote."""

from typing import TYPE_CHECKING

import numpy as np

from cortex.kernels.mac_votes import SENDER_RECORD_DTYPE, MacVotingKernel
from cortex.models.sparsey.group import MacGroup, view_counters
from cortex.models.voting import Voter
from cortex.protocol import PhasedGroup, Site, Window
from cortex.protocol.ports import allocate_aligned

if TYPE_CHECKING:
    from cortex.models.sparsey.voting_params import VotingSparsey


class VotingMacGroup(MacGroup, PhasedGroup):
    """Macs whose output code is selected by voting.

    Weights are set to the code that a mac's own input chose, so votes never feed back through them.
    The macs therefore take their ordinary step in `sense`, and votes change only their output.
    """

    def __init__(self, model: VotingSparsey, site: Site) -> None:
        super().__init__(model, site)
        mac_count = len(site.modules)
        self.voter = Voter(model.voting, site)
        sender_count = sum(feed.source.fan_in for feed in self.voter.feeds)
        self.supports = allocate_aligned((mac_count, 64 * model.word_count), np.uint16)
        self.has_chosen = np.zeros(mac_count, bool)
        self._evidence = allocate_aligned((mac_count, model.stored_codes), np.float32)
        self._sensed_ids = np.full(mac_count, -1, np.int32)
        self._outvoted_counts = np.zeros(mac_count, np.int64)
        records = np.zeros((mac_count, sender_count, 1), SENDER_RECORD_DTYPE)
        self.state |= {
            "evidence": self._evidence,
            "sensed": self._sensed_ids,
            "outvoted": self._outvoted_counts,
            "usual": np.zeros_like(self._evidence),  # the decaying sum of past ballots
            "records": records.view(np.float32),
        }
        self.state |= self.voter.state

    def attach(self, window: Window) -> None:
        super().attach(window)
        self.voter.attach(window)
        self._choice_counts = view_counters(self.counts)["choices"]
        self._voting_kernel = MacVotingKernel(self, window)

    def run(self, first: int, stop: int, learn: bool) -> None:
        PhasedGroup.run(self, first, stop, learn)

    def clear(self, row: int) -> None:
        self._evidence.fill(0)
        self._sensed_ids.fill(-1)

    def sense(self, row: int, learn: bool) -> None:
        previous_choice_counts = self._choice_counts.copy()
        MacGroup.run(self, row, row + 1, learn)
        np.not_equal(previous_choice_counts, self._choice_counts, out=self.has_chosen)
        self._voting_kernel.write_ballots(row, learn)

    def hear(self, row: int, learn: bool) -> None:
        self._voting_kernel.apply_votes()

    def commit(self, row: int, learn: bool) -> None:
        self._voting_kernel.commit_codes(row, learn)
        self.voter.raise_pending_error()
        mac_count = len(self.has_chosen)
        code_ids = self.window.outputs["code_id"][row, :mac_count, 0]
        own_ids = self.window.outputs["own_id"][row, :mac_count, 0]
        self._outvoted_counts += code_ids != own_ids

    def totals(self) -> dict[str, int]:
        return super().totals() | {"outvoted": int(self._outvoted_counts.sum())}
