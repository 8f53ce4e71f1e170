"""The belief hierarchy: nodes that pool in space and time, and pass beliefs up and down."""

from cortex.models.belief.motor import Motor
from cortex.models.belief.params import Belief

__all__ = ["Belief", "Motor"]
