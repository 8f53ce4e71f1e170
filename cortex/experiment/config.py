"""The experiment file: a network, its data source and run settings, stored as TOML."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from cortex.engine.recording import Record, select_recordings
from cortex.errors import ConfigError, UnknownNameError, prefix_errors
from cortex.experiment.data_sources import find_data_source
from cortex.experiment.data_sources.base import DataSource, resolve_path
from cortex.experiment.overrides import Override, apply_override
from cortex.experiment.phase_tables import Phase, check_phases, hoist_first_phase, is_phase_key
from cortex.network import Network
from cortex.protocol import Params, PositiveInt
from cortex.protocol.params import validate_argument
from cortex.simulator.arguments import get_learn_flags
from cortex.simulator.placement import check_actors
from cortex.storage import run_directory
from cortex.storage.files import translate_os_errors

MAX_FILE_BYTES = 16 * 2**20
_NETWORK_KEYS = ("seed", "input", "level")

type InputPaths = Path | Sequence[Path] | None  # the values of --input


class Settings(Params):
    """The top-level keys of an experiment file that control how it runs.

    Parameters
    ----------
    actors : int or {"auto", "per-module"}, default "auto"
        The placement. 0 runs in the calling process.
    steps : int, optional
        Total step count. Defaults to one pass over the data; shorter data is repeated.
    learn : bool or tuple of str, default True
        Whether all levels learn, or the names of the levels that do.
    window : int, optional
        Maximum steps sent to an actor in one call. By default it adapts to the step time.
    checkpoint_every : int, optional
        Steps between checkpoints. By default checkpoints are scheduled by elapsed time.
    keep_checkpoints : int, default 3
        Number of most recent checkpoints to retain.
    """

    actors: int | str = "auto"
    steps: Annotated[int, Meta(ge=1, le=2**53)] | None = None
    learn: bool | tuple[str, ...] = True
    window: PositiveInt | None = None
    checkpoint_every: PositiveInt | None = None
    keep_checkpoints: PositiveInt = 3

    def check(self) -> None:
        check_actors(self.actors, None)


@dataclass(frozen=True)
class Experiment:
    """A validated experiment file.

    Attributes
    ----------
    network : Network
    data : DataSource
        The parsed [data] table, with absolute paths.
    settings : Settings
    record : tuple of Record, optional
        What to record. None selects by size: see `recording_policy.resolve_records`.
    origin : Path, optional
        The key `from`: the run or checkpoint whose learned state this run starts with.
    phases : tuple of Phase
        The [[phase]] tables. The other attributes describe the first, which keeps only its name.
    """

    network: Network
    data: DataSource
    settings: Settings = field(default_factory=Settings)
    record: tuple[Record, ...] | None = None
    origin: Path | None = None
    phases: tuple[Phase, ...] = ()

    def __post_init__(self) -> None:
        # Both calls raise if they find a name that the network lacks.
        get_learn_flags(self.network, self.settings.learn)
        select_recordings(self.network, self.record)

    def with_settings(self, **settings: Any) -> Experiment:
        """Return a copy with `settings` replaced. Values of None are ignored."""
        updates = {key: value for key, value in settings.items() if value is not None}
        return replace(self, settings=replace(self.settings, **updates))

    @property
    def is_learning(self) -> bool:
        """Whether any level learns in the first phase."""
        return bool(self.settings.learn)

    @classmethod
    def from_file(
        cls, path: Path, input_path: InputPaths = None, overrides: Sequence[Override] = ()
    ) -> Experiment:
        """Parse the file at `path` after applying `overrides`. `input_path` replaces data.path.

        Both apply to the first phase, except for overrides whose key starts with "phase".
        """
        table = read_toml(path)
        with prefix_errors(str(path)):
            if _is_stored_experiment(path):
                data_table = table.get("data", {})
                _add_legacy_defaults(_parse_data_source(data_table), data_table)
                table |= _encode_none(Network.from_table(table).to_table())
            hoist_first_phase(table)
            for key, value in overrides:
                apply_override(table, key, value)
                if is_phase_key(key):
                    hoist_first_phase(table)
            return cls.from_table(table, path.parent, input_path)

    @classmethod
    def from_table(
        cls, table: Mapping[str, Any], base_directory: Path, input_path: InputPaths
    ) -> Experiment:
        """Validate a TOML table. Relative paths are resolved against `base_directory`."""
        table = dict(table)
        hoist_first_phase(table)
        setting_keys = [setting.name for setting in fields(Settings)]
        valid_keys = [*_NETWORK_KEYS, "data", "record", "from", "phase", *setting_keys]
        for key in table:
            if key not in valid_keys:
                raise UnknownNameError("key", key, valid_keys)
        network = Network.from_table(table, is_stored=False)
        data = _resolve_data_source(table.get("data", {}), base_directory, input_path)
        record = _parse_records(table["record"]) if "record" in table else None
        settings = Settings.from_table({key: table[key] for key in setting_keys if key in table})
        origin = None
        if "from" in table:
            origin_text = _decode_path(validate_argument("from", table["from"], str))
            origin = resolve_path(base_directory, origin_text)
        phases = validate_argument("phase", table.get("phase", ()), tuple[Phase, ...])
        check_phases(phases)
        experiment = cls(network, data, settings, record, origin, phases)
        later_phases = [plan.phase for plan in experiment.plan_later_phases(base_directory)]
        return replace(experiment, phases=(*phases[:1], *later_phases))

    def to_table(self) -> dict[str, Any]:
        """Return the TOML table. Defaults are explicit, so later releases cannot change them."""
        table = self.settings.to_table() | self.network.to_table()
        table["data"] = _encode_data_source(self.data)
        if self.record is not None:
            table["record"] = [record.to_table() for record in self.record]
        if self.origin is not None:
            table["from"] = _encode_path(str(self.origin))
        if self.phases:
            table["phase"] = [phase.to_table() for phase in self.phases]
        return _encode_none(table)

    def plan_later_phases(self, base_directory: Path = Path()) -> list[PhasePlan]:
        """Return the phases after the first. Each continues the last earlier one that learns."""
        plans = []
        parent: PhasePlan | None = None
        for index, phase in enumerate(self.phases[1:], 1):
            parent_data = parent.experiment.data if parent else self.data
            with prefix_errors(f'phase "{phase.name}"'):
                data_table = phase.merge_data(_encode_data_source(parent_data))
                experiment = self._build_phase(phase, index, data_table, base_directory)
            resolved_phase = phase.with_resolved_data(_encode_data_source(experiment.data))
            plans.append(PhasePlan(resolved_phase, experiment, parent))
            if experiment.is_learning:
                parent = plans[-1]
        return plans

    def _build_phase(
        self, phase: Phase, index: int, data_table: dict[str, Any], base_directory: Path
    ) -> Experiment:
        # Generated data must not repeat that of an earlier phase, so each phase has its own seed.
        seed = self.network.seed + index if phase.seed is None else phase.seed
        actors = self.settings.actors if phase.actors is None else phase.actors
        return Experiment(
            Network.from_table(self.network.to_table() | {"seed": seed}),
            _resolve_data_source(data_table, base_directory, None),
            replace(self.settings, actors=actors, steps=phase.steps, learn=phase.learning_levels),
            None if phase.record is None else _parse_records(phase.record),
        )


class PhasePlan(NamedTuple):
    """A phase after the first, as an experiment of its own."""

    phase: Phase
    experiment: Experiment
    parent: PhasePlan | None  # whose final state it starts with; None for the first phase

    @property
    def reads_first_input(self) -> bool:
        """Whether it reads the files of the first phase."""
        return not self.phase.has_own_input and (not self.parent or self.parent.reads_first_input)


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file. A syntax error quotes the offending line."""
    with translate_os_errors(f"read {path}"), path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} exceeds the {MAX_FILE_BYTES >> 20} MB limit of experiment files")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not valid UTF-8; save it with that encoding") from None
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        message = f"{path} is not valid TOML: {error}"
        if match := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(match[1]) - 1]
            if line:
                message += f": {line!a:.100}"  # ASCII escapes expose invisible characters
        raise ConfigError(message) from None


def _is_stored_experiment(path: Path) -> bool:
    metadata_path = path.with_name(run_directory.METADATA_FILE)
    return path.name == run_directory.EXPERIMENT_FILE and metadata_path.is_file()


def _add_legacy_defaults(params: Params, table: dict[str, Any]) -> None:
    """Add to `table`, from which `params` was parsed, the keys that were introduced after its run.

    A run stores every key that exists when it starts. A class's `legacy_defaults` has, for each
    later key, the value with which earlier runs keep their encoding.
    """
    for key, value in table.items():
        parsed = getattr(params, key, None)
        pairs = zip(parsed, value, strict=False) if isinstance(parsed, tuple) else [(parsed, value)]
        for nested_params, nested_table in pairs:
            if isinstance(nested_params, Params) and isinstance(nested_table, dict):
                _add_legacy_defaults(nested_params, nested_table)
    for key, value in getattr(params, "legacy_defaults", {}).items():
        table.setdefault(key, value)


def _parse_data_source(value: object) -> DataSource:
    table = validate_argument("the table", value, dict[str, Any])
    kind = table.pop("kind", "pictures")
    return find_data_source(kind).from_table(table)


def _resolve_data_source(value: object, base_directory: Path, input_path: InputPaths) -> DataSource:
    input_paths = [input_path] if isinstance(input_path, Path) else list(input_path or ())
    with prefix_errors("data"):
        data = _parse_data_source(_map_strings(value, _decode_path))
    if len(input_paths) <= 1:
        return data.resolve_paths(base_directory, next(iter(input_paths), None))
    if data.kind != "pictures":
        raise ConfigError(f'data of kind "{data.kind}" takes one --input, got {len(input_paths)}')
    absolute_paths = [str(path.absolute()) for path in input_paths]
    return data.from_table(data.to_table() | {"path": absolute_paths})


def _encode_data_source(data: DataSource) -> dict[str, Any]:
    return {"kind": data.kind, **_map_strings(data.to_table(), _encode_path)}


def _parse_records(value: object) -> tuple[Record, ...]:
    """Parse the `record` key: one entry or a list, each a level name or a table."""
    entries = value if isinstance(value, list) else [value]
    tables = [{"level": entry} if isinstance(entry, str) else entry for entry in entries]
    return validate_argument("record", tables, tuple[Record, ...])


def _map_strings(value: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _map_strings(item, convert) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_strings(item, convert) for item in value]
    return convert(value) if isinstance(value, str) else value


def _encode_path(text: str) -> str:
    """Return a path that is not UTF-8, which TOML cannot represent, as a file URI."""
    return Path(text).absolute().as_uri() if re.search("[\udc80-\udcff]", text) else text


def _decode_path(text: str) -> str:
    return str(Path.from_uri(text)) if text.startswith("file:///") else text


def _encode_none(value: Any) -> Any:
    """Recursively replace None, which TOML cannot represent, with the string "none"."""
    if isinstance(value, dict):
        return {key: _encode_none(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode_none(item) for item in value]
    return "none" if value is None else value
