"""The state with which a run starts: what another run learned, or a critical period's features.

Either is written as a checkpoint at step 0, from which the run proceeds like a resumed one.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cortex.errors import ConfigError
from cortex.experiment.config import Experiment
from cortex.experiment.data_sources.base import DataReader
from cortex.experiment.data_sources.images import ImageDataReader
from cortex.experiment.moment_files import write_clips, write_inherited_moments
from cortex.experiment.phase_directories import is_run_directory, read_stored_experiment
from cortex.experiment.run_progress import PROGRESS_ATTACHMENT, RunProgress
from cortex.messages import StateChunk, encode_msgpack
from cortex.network import Network
from cortex.protocol import Array
from cortex.simulator import Simulator
from cortex.storage.checkpoint import Checkpoint, commit_checkpoint, create_partial_checkpoint
from cortex.storage.files import translate_os_errors
from cortex.storage.manifest import ChunkEntry, Manifest, write_listed_file

_FEATURE_MODEL = "feature-sparsey"  # it learns only in the critical period
# By model name, the state entries that only count steps for the summary.
_STATISTICS_KEYS = {
    "sparsey": ("counts",),
    "voting-sparsey": ("counts", "outvoted"),
    "feature-sparsey": ("counts",),
    "episodic-sparsey": ("counts",),
    "evidence": ("counts",),
}
# By model name, a state entry that is empty or zero until the model has learned.
_LEARNED_KEYS = {
    "sparsey": "weights_set",
    "voting-sparsey": "weights_set",
    "episodic-sparsey": "weights_set",
    "evidence": "points",
    "belief": "visits",
}


def resolve_origin(experiment: Experiment) -> Experiment:
    """Return `experiment` with the path of one checkpoint as its origin, after validating it."""
    if experiment.origin is None:
        if not experiment.is_learning:
            raise ConfigError(
                "learning is off and the network is new, so it has learned nothing to evaluate; "
                "pass --from RUN, or add a phase that learns before this one"
            )
        return experiment
    path = experiment.origin
    origin = Checkpoint(path)
    _check_same_network(experiment.network, origin)
    if not experiment.is_learning and not has_learned(origin):
        raise ConfigError(f"the network in {path} has learned nothing, so it cannot be evaluated")
    data = experiment.data
    if previous := _read_run_experiment(origin):
        data = data.continue_from(previous.data, previous.network.seed, experiment.is_learning)
    return replace(experiment, data=data, origin=origin.path.absolute())


def has_learned(saved: Checkpoint) -> bool:
    """Return whether any level of `saved` has learned, apart from a critical period."""
    model_names = [level.model.model_name for level in saved.network.levels]
    if set(model_names) - {_FEATURE_MODEL, *_LEARNED_KEYS} and _has_learning_steps(saved):
        return True  # the state of the other models does not show whether they have learned
    for chunk in saved.read_chunks():
        key = _LEARNED_KEYS.get(model_names[chunk.level])
        if key in chunk.arrays and chunk.arrays[key].any():
            return True
        if key in chunk.lists and any(map(len, chunk.lists[key])):
            return True
    return False


def write_initial_state(
    directory: Path, experiment: Experiment, reader: DataReader, cluster: str | None
) -> None:
    """Write what step 0 needs to `directory`. The checkpoint, if there is one, comes last."""
    write_clips(directory, experiment.network, reader)
    if experiment.origin is not None:
        origin = Checkpoint(experiment.origin)
        write_inherited_moments(directory, origin)
        _copy_checkpoint(origin, directory)
    elif any(level.model.model_name == _FEATURE_MODEL for level in experiment.network.levels):
        from cortex.sparsey import run_critical_period

        # Only on a cluster can the network be too large for this process.
        actors: Any = experiment.settings.actors if cluster else 0
        with Simulator(experiment.network, actors, cluster) as simulator:
            run_critical_period(simulator, _sample_frames(experiment.network, reader))
            simulator.save(directory, {PROGRESS_ATTACHMENT: encode_msgpack(RunProgress())})


def _copy_checkpoint(origin: Checkpoint, directory: Path) -> None:
    """Add the state of `origin` to `directory` as step 0, holding one chunk at a time."""
    with translate_os_errors(f"write a checkpoint to {directory}"):
        partial_path = create_partial_checkpoint(directory)  # a resume deletes an incomplete one
        entries = []
        chunks = zip(origin.manifest.chunks, origin.read_chunks(), strict=True)
        for index, (entry, chunk) in enumerate(chunks):
            _clear_statistics(origin.network, chunk)
            file = write_listed_file(partial_path, f"{index:06}", encode_msgpack(chunk))
            entries.append(ChunkEntry(file.name, file.size, file.checksum, entry.level, entry.box))
        inherited_steps = origin.network.inherited_steps + origin.clock.step
        manifest = Manifest(
            step=0,
            age=0,
            digest=f"{0:016x}",
            network=origin.network.to_table() | {"inherited_steps": inherited_steps},
            chunks=entries,
            attachments={},
        )
        commit_checkpoint(partial_path, manifest)


def _sample_frames(network: Network, reader: DataReader) -> Iterator[Array]:
    """Return encoded photographs if the first input is made from images, else its own frames."""
    from cortex.sparsey import sample_photographs

    if isinstance(reader, ImageDataReader) and (encoder := reader.tracks[0].encoder):
        return map(encoder.find_edges, sample_photographs(encoder.image_shape, network.seed))
    input_name = network.inputs[0].name
    return (frame for chunk in reader.read(0, None) for frame in chunk.frames[input_name])


def _read_run_experiment(saved: Checkpoint) -> Experiment | None:
    """Return the experiment of the run that wrote `saved`, or None if a `Simulator` did."""
    directory = saved.path.parent.parent
    return read_stored_experiment(directory) if is_run_directory(directory) else None


def _has_learning_steps(saved: Checkpoint) -> bool:
    experiment = _read_run_experiment(saved)
    if experiment is None:
        return saved.clock.step > 0
    return experiment.origin is not None or (experiment.is_learning and saved.clock.step > 0)


def _clear_statistics(network: Network, chunk: StateChunk) -> None:
    """Zero the counters in `chunk`, so that a run's summary covers only its own steps."""
    for key in _STATISTICS_KEYS.get(network.levels[chunk.level].model.model_name, ()):
        chunk.arrays[key] = np.zeros_like(chunk.arrays[key])


def _check_same_network(network: Network, origin: Checkpoint) -> None:
    actual, expected = _flatten_network(network), _flatten_network(origin.network)
    for key in actual | expected:
        if actual.get(key) != expected.get(key):
            raise ConfigError(
                f"{key} is {actual.get(key, 'not set')} in the experiment, but "
                f"{expected.get(key, 'not set')} in {origin.path}; a run must have the inputs and "
                "levels of the one that it starts from"
            )


def _flatten_network(network: Network) -> dict[str, Any]:
    """Return the description of `network`, apart from its seed, by the keys that --set takes."""
    table = network.to_table()
    values: dict[str, Any] = {}
    for section in ("input", "level"):
        values[f"the list of {section}s"] = [entry["name"] for entry in table[section]]
        for entry in table[section]:
            prefix = f"{section}.{entry['name']}"
            parameters = entry.pop("params", {})
            values |= {f"{prefix}.{key}": value for key, value in entry.items()}
            values |= {f"{prefix}.params.{key}": value for key, value in parameters.items()}
    return values
