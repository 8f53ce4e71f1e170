"""A distributed simulator of cortical hierarchies.

Names are imported on first use, so that `import cortex` is fast and an actor loads only what its
modules need.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

from cortex.errors import CortexError
from cortex.pickling import FormatOneImporter

if TYPE_CHECKING:
    from cortex.engine.recording import Record, Result
    from cortex.estimators import ImageClassifier
    from cortex.network import Input, Level, Network, Subscription
    from cortex.protocol import Model, PlainModel, Port
    from cortex.report import Results
    from cortex.simulator import Simulator, World

sys.meta_path.append(FormatOneImporter())

_NAMES_BY_MODULE = {
    "engine.recording": ("Record", "Result"),
    "estimators": ("ImageClassifier",),
    "network": ("Input", "Level", "Network", "Subscription"),
    "protocol": ("Model", "PlainModel", "Port"),
    "report": ("Results",),
    "simulator": ("Simulator", "World"),
}
_FAMILIES = ("belief", "evidence", "htm", "sensors", "sparsey", "voting")

__all__ = [
    "CortexError",
    "ImageClassifier",
    "Input",
    "Level",
    "Model",
    "Network",
    "PlainModel",
    "Port",
    "Record",
    "Result",
    "Results",
    "Simulator",
    "Subscription",
    "World",
]


def __getattr__(name: str) -> object:
    if name in _FAMILIES:
        return import_module(f"cortex.{name}")
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f"cortex.{module_name}"), name)
    raise AttributeError(f"module 'cortex' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_FAMILIES]
