"""The [[phase]] tables of an experiment file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from msgspec import Meta

from cortex.errors import ConfigError, prefix_errors
from cortex.protocol import NonNegativeInt, Params, PositiveInt

type Score = Literal["replay", "unseen"]

_INPUT_KEYS = frozenset({"kind", "path", "folder", "sensor", "names"})  # of [data]
_LATER_PHASE_KEYS = ("max_steps", "score")


class Phase(Params):
    """One phase of an experiment. Its parent is the last earlier phase that learns.

    Parameters
    ----------
    name : str
        Up to 64 letters, digits, "_" and "-". It names the phase's directory.
    learn : bool or tuple of str, optional
        Whether all levels learn, or the names of those that do. Defaults to True without `score`.
    data : dict, optional
        The keys in which its data differs from that of its parent. A table with `kind` is complete.
    steps : int, optional
        The step count. Defaults to one pass over the data.
    max_steps : int, optional
        Ends that pass early.
    score : {"replay", "unseen"}, optional
        Declares that the data repeats the frames of the parent, or that it was never learned.
    seed : int, optional
        The seed of generated data. Defaults to the experiment's seed plus the phase's index.
    actors : int or str, optional
        The placement. Defaults to that of the first phase.
    record : list, optional
        As the top-level key. By default it is selected by size.
    """

    name: Annotated[str, Meta(pattern=r"^\w[\w-]{0,63}\Z")]
    learn: bool | tuple[str, ...] | None = None
    data: dict[str, Any] | None = None
    steps: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    max_steps: PositiveInt | None = None
    score: Score | None = None
    seed: NonNegativeInt | None = None
    actors: int | str | None = None
    record: Any = None

    def check(self) -> None:
        if self.steps and self.max_steps:
            raise ConfigError(f'phase "{self.name}" sets both steps and max_steps; remove one')
        if self.score and (self.learn or self.steps):
            raise ConfigError(
                f'phase "{self.name}" has score = "{self.score}", so it makes one pass without '
                "learning; remove its learn and steps"
            )

    @property
    def learning_levels(self) -> bool | tuple[str, ...]:
        """The value of `learn`, with its default applied."""
        return self.score is None if self.learn is None else self.learn

    @property
    def has_own_input(self) -> bool:
        """Whether `data` selects other files than its parent reads."""
        return not _INPUT_KEYS.isdisjoint(self.data or {})

    def merge_data(self, parent_table: Mapping[str, Any]) -> dict[str, Any]:
        """Return the complete [data] table, given that of the parent."""
        table = self.data or {}
        return dict(table) if "kind" in table else {**parent_table, **table}

    def with_resolved_data(self, resolved_table: Mapping[str, Any]) -> Self:
        """Return a copy whose `data` has the values, and absolute paths, of `resolved_table`."""
        if not self.data:
            return self
        keys = resolved_table if "kind" in self.data else self.data
        return replace(self, data={key: resolved_table.get(key, "none") for key in keys})


def check_phases(phases: Sequence[Phase]) -> None:
    """Raise `ConfigError` unless the names differ, also on a file system that ignores case."""
    names = [phase.name for phase in phases]
    if len({name.casefold() for name in names}) < len(names):
        raise ConfigError(f"the names of phases must differ in more than case, got {names}")


def is_phase_key(dotted_key: str) -> bool:
    return dotted_key.partition(".")[0] == "phase"


def hoist_first_phase(table: dict[str, Any]) -> None:
    """Move the keys of the first [[phase]] of `table`, except its name, to the top level."""
    phase_tables = table.get("phase")
    if isinstance(phase_tables, dict):
        raise ConfigError("phase must be an array of tables: write [[phase]]")
    if not isinstance(phase_tables, list) or not phase_tables:
        return
    with prefix_errors("phase"):
        first_phase = Phase.from_table(phase_tables[0])
    values = first_phase.to_table()
    for key in _LATER_PHASE_KEYS:
        if key in values:
            raise ConfigError(f'the first phase, "{first_phase.name}", cannot have the key {key}')
    if "data" in values and isinstance(table.get("data"), dict):
        values["data"] = first_phase.merge_data(table["data"])
    table["phase"] = [{"name": values.pop("name")}, *phase_tables[1:]]
    table |= values
