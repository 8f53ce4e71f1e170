"""Associative voting for models written in plain Python."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from cortex.models.voting.ballot_ports import read_ballot
from cortex.models.voting.params import Voting
from cortex.models.voting.voter import ReceivedVotes, Voter
from cortex.protocol import PhasedGroup, PlainModel, Site, Source, Window
from cortex.protocol.plain import ModuleMemory


class PlainVoter(PlainModel):
    """A `PlainModel` whose modules exchange votes through learned links.

    A subclass returns the ports of `voting.ballot` from `ballot`, fills them in `offer`, and
    receives the translated votes in `listen`.

    Parameters
    ----------
    voting : Voting, default Voting()
        The parameters of the links.
    """

    voting: Voting = Voting()

    def reads(self, source: Source) -> Sequence[str]:
        return read_ballot(source) if source.role == "vote" else super().reads(source)

    def listen(self, memory: ModuleMemory, heard: ReceivedVotes) -> None:
        """Apply one round's votes to a module. The default does nothing.

        Parameters
        ----------
        memory : dict of str to ndarray
            The module's state, which this method may modify.
        heard : ReceivedVotes
            The votes that passed the module's links, in its own ids and frames.
        """

    def build(self, site: Site) -> PhasedGroup:
        return _PlainVoterGroup(self, site, cast(PhasedGroup, super().build(site)))


class _PlainVoterGroup(PhasedGroup):
    """Wraps the group of a plain model, and adds the link tables to its state."""

    def __init__(self, model: PlainVoter, site: Site, plain_group: PhasedGroup) -> None:
        super().__init__(site)
        up_sources = [feed.source for feed in site.feeds if feed.source.role == "up"]
        self.model = model
        self.plain_group = plain_group
        self.voter = Voter(model.voting, site, poses="poses" in model.ballot(up_sources))
        self.state = plain_group.state | self.voter.state

    def attach(self, window: Window) -> None:
        super().attach(window)
        self.plain_group.attach(window)
        self.voter.attach(window)

    def clear(self, row: int) -> None:
        self.plain_group.clear(row)

    def sense(self, row: int, learn: bool) -> None:
        self.plain_group.sense(row, learn)

    def offer(self, row: int, learn: bool) -> None:
        self.plain_group.offer(row, learn)

    def hear(self, row: int, learn: bool) -> None:
        state = self.plain_group.state
        for module_index in range(len(self.site.modules)):
            memory = {key: values[module_index] for key, values in state.items()}
            self.model.listen(memory, self.voter.receive_votes(module_index))
            for key, values in state.items():
                values[module_index] = np.asarray(memory[key])

    def commit(self, row: int, learn: bool) -> None:
        if learn:
            self.voter.update_links()
        self.plain_group.commit(row, learn)
