"""Learning modules that recognise 3-D objects and their poses, alone or by vote."""

from cortex.evidence.matches import Match
from cortex.evidence.networks import network
from cortex.evidence.policy import Exploration, inputs
from cortex.evidence.recognizer import Recognizer
from cortex.models.evidence import Evidence, Status
from cortex.sensors import Observations

__all__ = [
    "Evidence",
    "Exploration",
    "Match",
    "Observations",
    "Recognizer",
    "Status",
    "inputs",
    "network",
]
