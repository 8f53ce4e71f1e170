"""A run directory: created once, locked while in use, and never overwritten."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from cortex.errors import StorageError
from cortex.storage.checkpoint import PARTIAL_PREFIX, check_format_version
from cortex.storage.directory_lock import LOCK_FILES, acquire_lock
from cortex.storage.files import encode_json, replace_file, translate_os_errors
from cortex.storage.stored_phases import EXPERIMENT_FILE as EXPERIMENT_FILE

METADATA_FILE = "run.json"
SUMMARY_FILE = "summary.json"
HISTORY_FILE = "history.jsonl"


class RunMetadata(msgspec.Struct, omit_defaults=True):
    """The contents of run.json, which never change during a run."""

    format: int
    network: str  # a hash of the experiment's settings that determine results and recordings
    data: list[str]  # a hash of each input file
    input_stride: int | None  # inputs are recorded at multiples of this step count
    models: dict[str, str] | None = None  # a hash of each file of the user's models, by name


def check_directory_unused(directory: Path) -> None:
    """Raise `StorageError` if `directory` contains anything but a lock file."""
    with translate_os_errors(f"use {directory} as a run directory"):
        if directory.exists() and any(path.name not in LOCK_FILES for path in directory.iterdir()):
            raise StorageError(
                f"{directory} already exists and is not empty; choose another --out, or continue "
                f"that run with: cortex resume {directory}"
            )


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` and delete its incomplete checkpoints. The lock ends with the process."""
    lock = acquire_lock(directory)
    try:
        for partial_path in directory.glob(f"{PARTIAL_PREFIX}*"):
            shutil.rmtree(partial_path)
        yield
    finally:
        lock.release()


def create_run_directory(directory: Path, experiment_toml: str, metadata: RunMetadata) -> None:
    """Write the initial files to `directory`, which the caller has locked."""
    check_directory_unused(directory)
    replace_file(directory / EXPERIMENT_FILE, experiment_toml.encode())
    write_metadata(directory, metadata)


def write_metadata(directory: Path, metadata: RunMetadata) -> None:
    replace_file(directory / METADATA_FILE, encode_json(metadata))


def read_metadata(directory: Path) -> RunMetadata:
    path = directory / METADATA_FILE
    if not path.is_file():
        raise StorageError(f"{directory} is not a run directory: it has no {METADATA_FILE}")
    table = _read_json(path)
    check_format_version(directory, table.get("format"))
    try:
        return msgspec.convert(table, RunMetadata)
    except msgspec.ValidationError as error:
        raise StorageError(f"{path} is corrupt: {error}") from None


def read_summary(directory: Path) -> dict[str, Any] | None:
    """Return the contents of summary.json, or None if the run has never finished."""
    path = directory / SUMMARY_FILE
    return _read_json(path) if path.exists() else None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        with translate_os_errors(f"read {path}"):
            return msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise StorageError(f"{path} is corrupt: {error}") from None
