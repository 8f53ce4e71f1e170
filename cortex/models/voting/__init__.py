"""Voting between modules that share no ids. All model families use this mechanism."""

from cortex.models.voting.ballot_ports import ballot, read_ballot
from cortex.models.voting.params import Voting
from cortex.models.voting.plain import PlainVoter
from cortex.models.voting.voter import ReceivedVotes, Voter

__all__ = ["PlainVoter", "ReceivedVotes", "Voter", "Voting", "ballot", "read_ballot"]
