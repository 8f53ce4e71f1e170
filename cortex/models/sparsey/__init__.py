"""Sparsey: macs that store sparse codes in binary weights, in one step and in fixed time."""

from cortex.models.sparsey.params import Sparsey
from cortex.models.sparsey.stable_group import FullLevelWarning
from cortex.models.sparsey.stable_params import EpisodicSparsey, FeatureSparsey
from cortex.models.sparsey.voting_params import MacVoting, VotingSparsey

__all__ = [
    "EpisodicSparsey",
    "FeatureSparsey",
    "FullLevelWarning",
    "MacVoting",
    "Sparsey",
    "VotingSparsey",
]
