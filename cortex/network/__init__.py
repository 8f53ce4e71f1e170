"""Networks: inputs, levels and who reads whom, apart from any placement."""

from cortex.network.graph import Network
from cortex.network.parts import Input, Level, Subscription

__all__ = ["Input", "Level", "Network", "Subscription"]
