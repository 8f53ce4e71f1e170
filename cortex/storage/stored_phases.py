"""The phases of a stored run after its first, read without building their networks."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from cortex.errors import CorruptFileError
from cortex.storage.files import translate_os_errors

EXPERIMENT_FILE = "experiment.toml"
PHASES_DIRECTORY = "phases"


class _PhaseTable(msgspec.Struct):
    name: str


class _ExperimentTable(msgspec.Struct):
    learn: bool | list[str] = True
    origin: str = msgspec.field(name="from", default="")
    phase: list[_PhaseTable] = []


class StoredPhase(NamedTuple):
    directory: Path
    is_learning: bool
    origin_name: str  # of the checkpoint that it started from


def read_stored_phase(directory: Path) -> StoredPhase:
    table = _read_experiment_table(directory)
    return StoredPhase(directory, bool(table.learn), Path(table.origin).name)


def list_stored_phases(root_directory: Path) -> list[StoredPhase]:
    """Return the later phases that have started, in order. Other directories have none."""
    phases_directory = root_directory / PHASES_DIRECTORY
    if not phases_directory.is_dir() or not (root_directory / EXPERIMENT_FILE).is_file():
        return []
    later_phases = _read_experiment_table(root_directory).phase[1:]
    directories = [phases_directory / phase.name for phase in later_phases]
    return [read_stored_phase(path) for path in directories if (path / EXPERIMENT_FILE).is_file()]


def _read_experiment_table(directory: Path) -> _ExperimentTable:
    path = directory / EXPERIMENT_FILE
    try:
        with translate_os_errors(f"read {path}"):
            return msgspec.toml.decode(path.read_bytes(), type=_ExperimentTable)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptFileError(f"{path} is corrupt: {error}") from None
