"""Sparsey macs, alone or in hierarchies, with tools to recall from them and to measure them."""

from cortex.models.sparsey import (
    EpisodicSparsey,
    FeatureSparsey,
    FullLevelWarning,
    MacVoting,
    Sparsey,
    VotingSparsey,
)
from cortex.sparsey.catalog import Catalog
from cortex.sparsey.critical_period import run_critical_period, sample_photographs
from cortex.sparsey.levels import freeze
from cortex.sparsey.mac import Mac
from cortex.sparsey.matches import Calibration, ClipMatch, Matches
from cortex.sparsey.moments import MomentIndex
from cortex.sparsey.monitor import Monitor
from cortex.sparsey.networks import hierarchy
from cortex.sparsey.recaller import Recaller
from cortex.sparsey.sequence_memory import SequenceMemory

__all__ = [
    "Calibration",
    "Catalog",
    "ClipMatch",
    "EpisodicSparsey",
    "FeatureSparsey",
    "FullLevelWarning",
    "Mac",
    "MacVoting",
    "Matches",
    "MomentIndex",
    "Monitor",
    "Recaller",
    "SequenceMemory",
    "Sparsey",
    "VotingSparsey",
    "freeze",
    "hierarchy",
    "run_critical_period",
    "sample_photographs",
]
