"""The names that pickles refer to. Users' pickles import this module, so it must not move.

A pickle of a built-in class refers only to `create_instance` or `restore_model`. Pickles from
format 1 refer to the module paths of that release, which `FORMAT_1_MODULES` maps to current names.
"""

import pkgutil
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# Each class that has `save` and `load`, and the public package that exports it.
STORABLE_CLASSES = {
    "AnomalyDetector": "cortex.anomaly",
    "AnomalyLikelihood": "cortex.htm",
    "AttentionGate": "cortex.htm",
    "Catalog": "cortex.sparsey",
    "Classifier": "cortex.htm",
    "Ensemble": "cortex.voting",
    "FeatureEncoder": "cortex.voting",
    "ImageClassifier": "cortex.estimators",
    "JointDetector": "cortex.anomaly",
    "Mac": "cortex.sparsey",
    "MomentIndex": "cortex.sparsey",
    "Predictor": "cortex.htm",
    "Readout": "cortex.estimators",
    "Recaller": "cortex.sparsey",
    "SequenceMemory": "cortex.sparsey",
    "SequencePredictor": "cortex.htm",
    "SpatialPooler": "cortex.htm",
    "TableDetector": "cortex.anomaly",
    "TemporalMemory": "cortex.htm",
    "Agent": "cortex.belief",
    "Observer": "cortex.belief",
    "Recognizer": "cortex.evidence",
}

_PLACEHOLDER = "cortex.storage.format_1_pickles:PickledObject"
# The modules of format 1 that no longer exist. A name in one resolves to the same name in the
# package given here, or else to the "module:name" given here.
FORMAT_1_MODULES = {
    "cortex.estimators.belief": "cortex.estimators.coders.belief:BeliefCoder",
    "cortex.estimators.htm": "cortex.estimators.coders.htm:HtmCoder",
    "cortex.estimators.sparsey": "cortex.estimators.coders.sparsey:SparseyCoder",
    "cortex.htm.alone": _PLACEHOLDER,
    "cortex.htm.layers": "cortex.htm",
    "cortex.htm.readers": "cortex.htm",
    "cortex.inputs.features": "cortex.voting",
    "cortex.models.belief.model": "cortex.belief",
    "cortex.models.evidence.model": "cortex.evidence",
    "cortex.models.htm.memory": "cortex.htm",
    "cortex.models.htm.readers": "cortex.htm",
    "cortex.models.htm.steady": "cortex.htm",
    "cortex.models.sparsey.mac": "cortex.sparsey",
    "cortex.models.sparsey.model": "cortex.sparsey",
    "cortex.models.sparsey.sequences": "cortex.sparsey",
    "cortex.models.sparsey.voters": "cortex.sparsey",
    "cortex.models.voting.ballots": "cortex.voting",
    "cortex.network.network": "cortex.network",
    "cortex.network.wiring": _PLACEHOLDER,
    "cortex.protocol.solo": _PLACEHOLDER,
    "cortex.simulator.trained": _PLACEHOLDER,
}


def create_instance(kind: str | type) -> Any:
    """Return an uninitialised instance of `kind`, a class or a key of `STORABLE_CLASSES`."""
    if isinstance(kind, str):
        return object.__new__(pkgutil.resolve_name(f"{STORABLE_CLASSES[kind]}:{kind}"))
    return object.__new__(kind)


def get_pickled_class(instance: object) -> str | type:
    """Return the argument of `create_instance`: a built-in class's name, or a user's subclass."""
    instance_class = type(instance)
    is_built_in = instance_class.__module__.startswith("cortex.")
    return instance_class.__name__ if is_built_in else instance_class


def restore_model(name: str, table: dict[str, Any]) -> Any:
    """Return the built-in model `name` with the parameters in `table`."""
    return pkgutil.resolve_name("cortex.protocol.model:find_model")(name).from_table(table)


class FormatOneImporter:
    """An import hook that provides the modules in `FORMAT_1_MODULES` to `pickle.load`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in FORMAT_1_MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        target = FORMAT_1_MODULES[module.__name__]

        def resolve_attribute(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            resolved = pkgutil.resolve_name(target)
            if ":" in target:
                return resolved
            # The names that a package does not export were internal classes.
            return getattr(resolved, name, None) or pkgutil.resolve_name(_PLACEHOLDER)

        vars(module)["__getattr__"] = resolve_attribute
