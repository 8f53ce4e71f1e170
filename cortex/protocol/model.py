"""A model: the parameters of one kind of module, and the factory of its groups."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from cortex.errors import ConfigError, UnknownNameError
from cortex.pickling import restore_model
from cortex.protocol.group import Group, Site
from cortex.protocol.params import Params
from cortex.protocol.ports import Port, Source

# Each built-in model's name in files, and its class as "module:Class". Classes are imported on use.
BUILT_IN_MODELS = {
    "sparsey": "cortex.models.sparsey:Sparsey",
    "voting-sparsey": "cortex.models.sparsey:VotingSparsey",
    "feature-sparsey": "cortex.models.sparsey:FeatureSparsey",
    "episodic-sparsey": "cortex.models.sparsey:EpisodicSparsey",
    "htm.scalar": "cortex.models.htm:ScalarEncoder",
    "htm.random_scalar": "cortex.models.htm:RandomScalarEncoder",
    "htm.category": "cortex.models.htm:CategoryEncoder",
    "htm.coordinate": "cortex.models.htm:CoordinateEncoder",
    "htm.date": "cortex.models.htm:DateEncoder",
    "htm.pooler": "cortex.models.htm:Pooler",
    "htm.memory": "cortex.models.htm:Memory",
    "htm.sequences": "cortex.models.htm:Sequences",
    "htm.attention": "cortex.models.htm:Attention",
    "htm.decoder": "cortex.models.htm:Decoder",
    "htm.likelihood": "cortex.models.htm:Likelihood",
    "htm.detector": "cortex.models.htm:Detector",
    "htm.joint": "cortex.models.htm:Joint",
    "belief": "cortex.models.belief:Belief",
    "belief-motor": "cortex.models.belief:Motor",
    "evidence": "cortex.models.evidence:Evidence",
}
_user_models: dict[str, type[Model]] = {}


class Model(Params, ABC):
    """The base class of compiled models. Subclass `PlainModel` for a model in plain Python.

    A subclass's annotated fields are its parameters. docs/modules.md has examples.
    """

    # The name in files. A built-in model sets it; any other model is called "module:Class".
    model_name: ClassVar[str]
    # Whether its groups implement `run_ranges`, and so can compute while messages travel.
    can_run_ranges: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "model_name" not in vars(cls):
            cls.model_name = f"{cls.__module__}:{cls.__qualname__}"
        if not cls.__module__.startswith("cortex."):
            _user_models[cls.model_name] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        if type(self).__module__.startswith("cortex.") and self.model_name in BUILT_IN_MODELS:
            return restore_model, (self.model_name, self.to_table())
        return super().__reduce_ex__(protocol)

    @abstractmethod
    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        """Return a module's ports by name, given its bottom-up sources. The first is its output."""

    def ballot(self, up: Sequence[Source]) -> dict[str, Port]:
        """Return the ports of a module's votes. A model that has any builds a `PhasedGroup`."""
        return {}

    def reads(self, source: Source) -> Sequence[str]:
        """Return the names of the ports of `source` that a module reads, main port first.

        Raises `ConfigError` if the model cannot read `source`.
        """
        return list(source.ports) if source.role == "vote" else [source.port_name]

    @abstractmethod
    def state_bytes(self, sources: Sequence[Source]) -> int:
        """Estimate the size in bytes of the state of one module that reads `sources`."""

    def step_seconds(self, sources: Sequence[Source]) -> float:
        """Estimate the seconds that one module takes per step, until that has been measured."""
        return 1e-4

    @abstractmethod
    def build(self, site: Site) -> Group:
        """Return a group of the modules of `site`, in their initial state."""

    def may_warn(self, step_count: int) -> bool:
        """Return whether `summary` can issue a warning after `step_count` steps."""
        return False

    def summary(self, totals: Mapping[str, int], module_steps: int) -> dict[str, float]:
        """Return the level's row in a run's table.

        Parameters
        ----------
        totals : mapping of str to int
            The sum of `Group.totals` over the level's groups.
        module_steps : int
            The level's module count times the steps so far.
        """
        return {}


def find_model(name: str) -> type[Model]:
    """Return the model class called `name`. Only cortex's own modules are imported to find it."""
    if name in BUILT_IN_MODELS:
        return pkgutil.resolve_name(BUILT_IN_MODELS[name])
    if name in _user_models:
        return _user_models[name]
    if ":" in name:
        raise ConfigError(f'model "{name}" is not defined; import its file, or pass it as --models')
    raise UnknownNameError("model", name, BUILT_IN_MODELS)
