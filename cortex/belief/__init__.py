"""The belief hierarchy: it discovers causes, infers them, predicts, attends and acts."""

from cortex.belief.agent import Agent
from cortex.belief.networks import hierarchy
from cortex.belief.observer import Observer
from cortex.belief.stimuli import Movie, drawings, movie, place
from cortex.models.belief import Belief, Motor

__all__ = [
    "Agent",
    "Belief",
    "Motor",
    "Movie",
    "Observer",
    "drawings",
    "hierarchy",
    "movie",
    "place",
]
