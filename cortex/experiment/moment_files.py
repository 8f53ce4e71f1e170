"""The files of a run from which its `MomentIndex` is built. None of them contains frames."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from cortex.errors import CorruptFileError
from cortex.experiment.data_sources.base import DataReader
from cortex.experiment.data_sources.image_tracks import Clip
from cortex.experiment.data_sources.images import ImageDataReader, has_episodic_top
from cortex.experiment.phase_directories import is_run_directory, read_stored_experiment
from cortex.network import Network
from cortex.simulator.arguments import get_learn_flags
from cortex.storage.checkpoint import Checkpoint
from cortex.storage.files import encode_json, replace_file, translate_os_errors
from cortex.storage.recordings import get_recording_path

if TYPE_CHECKING:
    from cortex.sparsey import MomentIndex

_CLIPS_FILE = "clips.json"
_INHERITED_MOMENTS_FILE = "inherited.moments"


def write_clips(directory: Path, network: Network, reader: DataReader) -> None:
    """Store the names and lengths of the clips, so that a query does not need their files."""
    if isinstance(reader, ImageDataReader) and has_episodic_top(network):
        replace_file(directory / _CLIPS_FILE, encode_json(reader.tracks[0].clips))


def read_clips(directory: Path) -> list[Clip]:
    """Return what `write_clips` stored, or an empty list."""
    path = directory / _CLIPS_FILE
    if not path.exists():
        return []
    try:
        with translate_os_errors(f"read {path}"):
            return msgspec.json.decode(path.read_bytes(), type=list[Clip])
    except msgspec.DecodeError as error:
        raise CorruptFileError(f"{path} is corrupt: {error}") from None


def write_inherited_moments(directory: Path, origin: Checkpoint) -> None:
    """Store the moments of `origin`, so that the run in `directory` does not depend on it."""
    origin_directory = origin.path.parent.parent
    if has_episodic_top(origin.network) and is_run_directory(origin_directory):
        index = build_moment_index(origin_directory, origin.clock.step)
        index.save(directory / _INHERITED_MOMENTS_FILE)


def build_moment_index(directory: Path, step_count: int) -> MomentIndex:
    """Return the moments that a run inherited, and those of its first `step_count` steps."""
    from cortex.sparsey import MomentIndex

    inherited_path = directory / _INHERITED_MOMENTS_FILE
    index = MomentIndex.load(inherited_path) if inherited_path.exists() else MomentIndex()
    experiment, clips = read_stored_experiment(directory), read_clips(directory)
    is_top_learning = get_learn_flags(experiment.network, experiment.settings.learn)[-1]
    if not (clips and step_count and is_top_learning):
        return index
    top_name = experiment.network.levels[-1].name
    with translate_os_errors(f'read the recording of "{top_name}" in {directory}'):
        codes, is_new = (
            np.load(get_recording_path(directory, top_name, port), mmap_mode="r")[:step_count]
            for port in ("codes", "new")
        )
    pass_length = sum(clip.frame_count for clip in clips)
    if experiment.settings.steps is None:  # a damaged last video may exceed its frame count
        pass_length = max(pass_length, step_count)
    # A later pass that stored nothing only repeats codes that are in the index already.
    storing_passes = np.flatnonzero(is_new.any(axis=1)) // pass_length
    for pass_index in np.union1d([0], storing_passes).tolist():
        pass_codes = codes[pass_index * pass_length : (pass_index + 1) * pass_length]
        clip_starts = np.cumsum([clip.frame_count for clip in clips[:-1]], dtype=np.int64)
        for clip, clip_codes in zip(clips, np.split(pass_codes, clip_starts), strict=True):
            index.add(clip_codes, clip.source)
    return index
