"""Creating and reopening run directories. All validation precedes the first write."""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from xxhash import xxh3_128, xxh3_128_hexdigest

from cortex.engine.footprint import estimate_model_bytes
from cortex.errors import ConfigError, InputError, StorageError, prefix_errors
from cortex.experiment.config import Experiment, InputPaths, read_toml
from cortex.experiment.data_sources.base import DataReader
from cortex.experiment.initial_state import resolve_origin, write_initial_state
from cortex.experiment.recording_policy import (
    choose_input_stride,
    estimate_recording_bytes,
    resolve_records,
)
from cortex.protocol.machine import format_bytes
from cortex.protocol.model import BUILT_IN_MODELS
from cortex.simulator import placement
from cortex.storage import checkpoint, run_directory
from cortex.storage.files import replace_file, translate_os_errors
from cortex.storage.run_directory import RunMetadata

# The experiment keys that determine results and recordings, and so cannot change on resume.
_IMMUTABLE_KEYS = ("seed", "input", "level", "data", "record", "learn")
_OPTIONAL_IMMUTABLE_KEYS = ("from", "phase")  # hashed only if present


@dataclass(frozen=True)
class Run:
    """A locked run directory and its opened input."""

    directory: Path
    experiment: Experiment
    metadata: RunMetadata
    reader: DataReader
    cluster: str | None

    @property
    def expected_step_count(self) -> int:
        """The final step count. Without `settings.steps` it is the reader's estimate."""
        return self.experiment.settings.steps or self.reader.length


@contextmanager
def create_run(
    experiment: Experiment,
    directory: Path,
    cluster: str | None = None,
    code_hashes: Mapping[str, str] = {},
    max_steps: int | None = None,
) -> Iterator[Run]:
    """Create and lock a run in `directory`, which must be empty or absent.

    `code_hashes` identifies the files of the user's models, as `hash_user_code` returns it.
    `max_steps` ends a pass over the data early, unless the experiment sets `steps`.
    """
    run_directory.check_directory_unused(directory)
    experiment = resolve_origin(experiment)
    reader = _open_reader(experiment, cluster)
    experiment = replace(experiment, data=reader.resolved_source or experiment.data)
    _check_phase_inputs(experiment)
    if max_steps and max_steps < reader.length and not experiment.settings.steps:
        experiment = experiment.with_settings(steps=max_steps)
    step_count = experiment.settings.steps or reader.length
    experiment = resolve_records(experiment, step_count)
    table = experiment.to_table()
    metadata = RunMetadata(
        format=checkpoint.FORMAT_VERSION,
        network=_hash_immutable_keys(table),
        data=hash_files(reader.files),
        input_stride=choose_input_stride(experiment, step_count),
        models=select_code_hashes(experiment, code_hashes),
    )
    run = Run(directory, experiment, metadata, reader, cluster)
    _check_disk_space(run, step_count)
    with translate_os_errors(f"create {directory}"):
        directory.mkdir(parents=True, exist_ok=True)
    with run_directory.lock_run_directory(directory):
        run_directory.create_run_directory(directory, tomli_w.dumps(table), metadata)
        write_initial_state(directory, experiment, reader, cluster)
        yield run


@contextmanager
def open_run(
    directory: Path,
    cluster: str | None = None,
    input_path: InputPaths = None,
    code_hashes: Mapping[str, str] = {},
    **settings: object,
) -> Iterator[Run]:
    """Lock an existing run, after checking that its experiment, code and input are unchanged.

    `input_path` is the new location of a moved input. `settings` other than None replace the
    stored ones, for later resumes too.
    """
    metadata = run_directory.read_metadata(directory)
    with run_directory.lock_run_directory(directory):
        path = directory / run_directory.EXPERIMENT_FILE
        table = read_toml(path)
        if _hash_immutable_keys(table) != metadata.network:
            raise ConfigError(
                f"{path} has changed since the run started; revert the edit, or start a new run"
            )
        experiment = Experiment.from_file(path, input_path).with_settings(**settings)
        model_hashes = select_code_hashes(experiment, code_hashes)
        _check_code_unchanged(model_hashes or {}, metadata.models)
        reader = _open_reader(experiment, cluster)
        _check_input_unchanged(reader.files, metadata.data)
        run = Run(directory, experiment, metadata, reader, cluster)
        saved_step = get_last_checkpoint_step(directory)
        requested_steps = experiment.settings.steps
        if requested_steps is not None and requested_steps < saved_step:
            raise ConfigError(
                f"the run is already at step {saved_step:,}, past --steps {requested_steps:,}"
            )
        _check_disk_space(run, run.expected_step_count - saved_step)
        updated_table = table | {key: value for key, value in settings.items() if value is not None}
        if updated_table != table:
            replace_file(path, tomli_w.dumps(updated_table).encode())
        if model_hashes and metadata.models is None:  # version 0.1.0 stored no hashes
            run_directory.write_metadata(
                directory, msgspec.structs.replace(metadata, models=model_hashes)
            )
        if not checkpoint.list_checkpoints(directory):
            write_initial_state(directory, experiment, reader, cluster)
        yield run


def select_code_hashes(
    experiment: Experiment, code_hashes: Mapping[str, str]
) -> dict[str, str] | None:
    """Return `code_hashes` if the network has a user's model, and otherwise None."""
    model_names = {level.model.model_name for level in experiment.network.levels}
    return dict(code_hashes) if code_hashes and model_names - BUILT_IN_MODELS.keys() else None


def get_last_checkpoint_step(directory: Path) -> int:
    """Return the step of the newest checkpoint in `directory`, or 0 if it has none."""
    paths = checkpoint.list_checkpoints(directory)
    return max(map(checkpoint.get_checkpoint_step, paths), default=0)


def hash_files(paths: list[Path]) -> list[str]:
    """Return the XXH3-128 hex digest of each file's contents."""
    digests = []
    for path in paths:
        with translate_os_errors(f"read {path}"), path.open("rb") as file:
            digests.append(hashlib.file_digest(file, xxh3_128).hexdigest())
    return digests


def _open_reader(experiment: Experiment, cluster: str | None) -> DataReader:
    """Open the experiment's input, after checking that its placement fits in memory."""
    network = experiment.network
    actors = placement.check_actors(experiment.settings.actors, cluster)
    placement.check_memory(network, placement.resolve_actor_count(network, actors), cluster)
    return experiment.data.open(network)


def _check_phase_inputs(experiment: Experiment) -> None:
    """Open the inputs of later phases, so that an invalid one is reported before any step."""
    for plan in experiment.plan_later_phases():
        if plan.phase.has_own_input:
            with prefix_errors(f'phase "{plan.phase.name}"'):
                plan.experiment.data.open(plan.experiment.network)


def _hash_immutable_keys(table: dict[str, Any]) -> str:
    """Hash the stored TOML values, not the parsed objects, so that releases agree on the hash."""
    values = {key: table.get(key) for key in _IMMUTABLE_KEYS}
    values |= {key: table[key] for key in _OPTIONAL_IMMUTABLE_KEYS if key in table}
    return xxh3_128_hexdigest(json.dumps(values, sort_keys=True, default=str).encode())


def _check_code_unchanged(actual: Mapping[str, str], expected: Mapping[str, str] | None) -> None:
    if expected is None or actual == expected:
        return
    changed_names = sorted({name for name, _ in actual.items() ^ expected.items()})
    raise ConfigError(
        f"the --models code has changed since the run started ({', '.join(changed_names)}); "
        "pass the files that it started with, or start a new run"
    )


def _check_input_unchanged(paths: list[Path], expected_hashes: list[str]) -> None:
    actual_hashes = hash_files(paths)
    if actual_hashes == expected_hashes:
        return
    changed_paths = (
        path
        for path, actual, expected in zip(paths, actual_hashes, expected_hashes, strict=False)
        if actual != expected
    )
    changed_path = next(changed_paths, paths[0].parent)  # the default: only the file count differs
    raise InputError(f"the input {changed_path} has changed since the run started")


def _check_disk_space(run: Run, step_count: int) -> None:
    """Raise unless the recordings of `step_count` more steps and one checkpoint fit on disk."""
    if step_count <= 0:
        return
    required_bytes = estimate_recording_bytes(run.experiment, run.metadata.input_stride, step_count)
    required_bytes += estimate_model_bytes(run.experiment.network)
    directory = run.directory.absolute()
    existing_path = next(path for path in (directory, *directory.parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_path).free
    if required_bytes > free_bytes:
        raise StorageError(
            f"recordings and one checkpoint require {format_bytes(required_bytes)} in "
            f"{run.directory}, but its disk has {format_bytes(free_bytes)} free; record less, or "
            "choose another --out"
        )
