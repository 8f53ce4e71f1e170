"""Modules that share no ids, and learn from simultaneous input how to translate their votes."""

from cortex.encoders.audio import AudioEncoder
from cortex.encoders.features import FeatureEncoder, feature_port
from cortex.inputs.audio import read_wav
from cortex.inputs.streams import Stream
from cortex.models.voting import PlainVoter, ReceivedVotes, Voter, Voting, ballot, read_ballot
from cortex.voting.ensemble import Ensemble
from cortex.voting.scoring import accuracy, majority_names
from cortex.voting.table import links

__all__ = [
    "AudioEncoder",
    "Ensemble",
    "FeatureEncoder",
    "PlainVoter",
    "ReceivedVotes",
    "Stream",
    "Voter",
    "Voting",
    "accuracy",
    "ballot",
    "feature_port",
    "links",
    "majority_names",
    "read_ballot",
    "read_wav",
]
