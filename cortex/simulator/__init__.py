"""Running a network, in this process or on actors."""

from cortex.simulator.simulator import Simulator
from cortex.simulator.world import World

__all__ = ["Simulator", "World"]
