"""The one contract between models and the engine. docs/modules.md explains how to use it."""

from cortex.protocol.group import Feed, Group, PhasedGroup, Site, State, Window
from cortex.protocol.model import Model
from cortex.protocol.params import NonNegativeInt, Params, PositiveInt, UnitInterval
from cortex.protocol.plain import PlainModel, View
from cortex.protocol.ports import Array, Port, Role, Source

__all__ = [
    "Array",
    "Feed",
    "Group",
    "Model",
    "NonNegativeInt",
    "Params",
    "PhasedGroup",
    "PlainModel",
    "Port",
    "PositiveInt",
    "Role",
    "Site",
    "Source",
    "State",
    "UnitInterval",
    "View",
    "Window",
]
