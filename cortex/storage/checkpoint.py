"""Checkpoints: a manifest and state chunks, checksummed and independent of the placement."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from uuid import uuid4

import numpy as np
from xxhash import xxh3_128_hexdigest

from cortex.engine.driver import Clock
from cortex.errors import CorruptFileError, StorageError, prefix_errors
from cortex.messages import StateChunk, decode_msgpack
from cortex.network import Network
from cortex.protocol import Array
from cortex.storage.files import (
    rename_durably,
    resolve_user_path,
    translate_os_errors,
    write_durably,
)
from cortex.storage.manifest import FORMAT_VERSION as FORMAT_VERSION
from cortex.storage.manifest import (
    MANIFEST_FILE,
    ChunkEntry,
    FileEntry,
    Manifest,
    decode_manifest,
    encode_manifest,
)
from cortex.storage.manifest import check_format_version as check_format_version
from cortex.storage.stored_phases import list_stored_phases

PARTIAL_PREFIX = ".partial-"  # of a checkpoint that is being written or deleted
_CHECKPOINTS_DIRECTORY = "checkpoints"
_CHECKPOINT_NAME = re.compile(r"\d+-step-\d+")  # sequence number, then step


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the complete checkpoints that were saved to `directory`, oldest first."""
    paths = (directory / _CHECKPOINTS_DIRECTORY).glob("*")
    checkpoint_paths = (path for path in paths if _CHECKPOINT_NAME.fullmatch(path.name))
    return sorted(checkpoint_paths, key=_get_sequence_number)


def find_last_checkpoint(directory: Path) -> Path:
    """Return the last checkpoint that was saved to `directory` itself, or raise `StorageError`."""
    checkpoint_paths = list_checkpoints(directory)
    if not checkpoint_paths:
        raise StorageError(f"there is no checkpoint in {directory}")
    return checkpoint_paths[-1]


def find_final_directory(directory: Path) -> Path:
    """Return the directory of the last phase that has learned, or else `directory` itself.

    Extending a phase outdates the phases after it, which are then ignored.
    """
    final_directory = directory
    for phase in list_stored_phases(directory):
        if phase.is_learning and list_checkpoints(phase.directory):
            if not is_last_checkpoint(final_directory, phase.origin_name):
                break
            final_directory = phase.directory
    return final_directory


def is_last_checkpoint(directory: Path, checkpoint_name: str) -> bool:
    return [path.name for path in list_checkpoints(directory)[-1:]] == [checkpoint_name]


def _get_sequence_number(checkpoint_path: Path) -> int:
    return int(checkpoint_path.name.partition("-")[0])


def get_checkpoint_step(checkpoint_path: Path) -> int:
    return int(checkpoint_path.name.rpartition("-")[2])


def _get_save_directory(checkpoint_path: Path) -> Path:
    return checkpoint_path.parent.parent


def _make_partial_path(directory: Path) -> Path:
    return directory / f"{PARTIAL_PREFIX}{uuid4().hex}"


def create_partial_checkpoint(directory: Path) -> Path:
    """Create and return a directory, with a random name, for the files of a new checkpoint."""
    (directory / _CHECKPOINTS_DIRECTORY).mkdir(parents=True, exist_ok=True)
    partial_path = _make_partial_path(directory)
    partial_path.mkdir()
    return partial_path


def commit_checkpoint(partial_path: Path, manifest: Manifest) -> Path:
    """Write `manifest`, whose files must be durable, and give the checkpoint its final name."""
    directory = partial_path.parent
    write_durably(partial_path / MANIFEST_FILE, encode_manifest(manifest))
    last_number = max(map(_get_sequence_number, list_checkpoints(directory)), default=0)
    path = directory / _CHECKPOINTS_DIRECTORY / f"{last_number + 1:06}-step-{manifest.step}"
    rename_durably(partial_path, path)
    return path


def delete_checkpoint(checkpoint_path: Path) -> None:
    """Rename a checkpoint and then delete it, so that it is never listed while incomplete."""
    partial_path = _make_partial_path(_get_save_directory(checkpoint_path))
    checkpoint_path.rename(partial_path)
    shutil.rmtree(partial_path)


def quarantine_checkpoint(checkpoint_path: Path) -> None:
    """Move a corrupt checkpoint out of the checkpoints directory, keeping it for inspection."""
    name = f"damaged-{checkpoint_path.name}-{uuid4().hex[:8]}"
    with translate_os_errors(f"move {checkpoint_path}"):
        checkpoint_path.rename(_get_save_directory(checkpoint_path) / name)


class CheckpointFiles:
    """Reads the files of the checkpoint at `path`, verifying each one's checksum."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            data = (path / MANIFEST_FILE).read_bytes()
            self.manifest = decode_manifest(path / MANIFEST_FILE, data)
        except (FileNotFoundError, ValueError) as error:
            raise self._make_error(MANIFEST_FILE, str(error)) from None
        self.manifest_checksum = xxh3_128_hexdigest(data)

    def has_attachment(self, attachment_name: str) -> bool:
        """Return whether the checkpoint has the attachment `attachment_name`."""
        return attachment_name in self.manifest.attachments

    def read_attachment[T](self, name: str, value_type: type[T]) -> T:
        """Decode the attachment `name`. Return `value_type()` if there is none."""
        entry = self.manifest.attachments.get(name)
        if entry is None:
            return value_type()
        try:
            return decode_msgpack(self._read_file(entry), value_type)
        except ValueError as error:
            raise self._make_error(entry.name, str(error)) from None

    def read_modules(self, network: Network, masks: Sequence[Array]) -> Iterator[StateChunk]:
        """Yield the state of the modules in `masks`, which are by level index, exactly once."""
        seen_masks = [np.zeros(level.modules, bool) for level in network.levels]
        for entry in self.manifest.chunks:
            if _can_skip_chunk(entry, network, masks):
                continue
            try:
                chunk = decode_msgpack(self._read_file(entry), StateChunk)
                _check_chunk_indices(chunk, seen_masks)
            except ValueError as error:
                raise self._make_error(entry.name, str(error)) from None
            seen_masks[chunk.level][chunk.modules] = True
            rows = np.flatnonzero(masks[chunk.level][chunk.modules])
            if len(rows):
                yield chunk if len(rows) == len(chunk.modules) else chunk.select_rows(rows)
        for level, mask, is_seen in zip(network.levels, masks, seen_masks, strict=True):
            if len(missing := np.flatnonzero(mask & ~is_seen)):
                problem = f'no chunk contains module {missing[0]} of level "{level.name}"'
                raise self._make_error(MANIFEST_FILE, problem)

    def _locate_file(self, entry: FileEntry) -> Path:
        path = self.path / entry.name
        if not path.is_file():
            raise self._make_error(entry.name, "the file is missing")
        return path

    def _read_file(self, entry: FileEntry) -> bytes:
        path = self._locate_file(entry)
        with translate_os_errors(f"read {path}"):
            data = path.read_bytes()
        if xxh3_128_hexdigest(data) != entry.checksum:
            raise self._make_error(entry.name, "its checksum does not match")
        return data

    def _make_error(self, file_name: str, problem: str) -> CorruptFileError:
        message = f"{self.path / file_name} is corrupt: {problem}"
        checkpoint_paths = list_checkpoints(_get_save_directory(self.path))
        if self.path in checkpoint_paths[1:]:
            previous_path = checkpoint_paths[checkpoint_paths.index(self.path) - 1]
            message += f"; the previous checkpoint is {previous_path}"
        return CorruptFileError(message)


class Checkpoint(CheckpointFiles):
    """The checkpoint at `path`, or the last one saved to the directory `path`.

    A run directory stands for the directory that `find_final_directory` returns.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(_resolve_checkpoint_path(resolve_user_path(path)))
        manifest = self.manifest
        self.clock = Clock(manifest.step, manifest.age, int(manifest.digest, 16))
        with prefix_errors(str(self.path / MANIFEST_FILE)):
            self.network = Network.from_table(manifest.network)
        for entry in manifest.chunks:
            size = self._locate_file(entry).stat().st_size
            if size != entry.size:
                raise self._make_error(entry.name, f"expected {entry.size:,} bytes, got {size:,}")

    def read_chunks(self) -> Iterator[StateChunk]:
        """Yield the state chunks, verifying that they contain every module exactly once."""
        masks = [np.ones(level.modules, bool) for level in self.network.levels]
        return self.read_modules(self.network, masks)


def _can_skip_chunk(entry: ChunkEntry, network: Network, masks: Sequence[Array]) -> bool:
    """Return whether the box of `entry` shows that it has no module in `masks`."""
    if entry.box is None or entry.level is None or entry.level >= len(masks):
        return False
    grid_mask, box = masks[entry.level].reshape(network.levels[entry.level].grid), entry.box
    return not grid_mask[box.top : box.bottom, box.left : box.right].any()


def _resolve_checkpoint_path(path: Path) -> Path:
    if (_CHECKPOINT_NAME.fullmatch(path.name) and path.is_dir()) or (path / MANIFEST_FILE).exists():
        return path
    return find_last_checkpoint(find_final_directory(path))


def _check_chunk_indices(chunk: StateChunk, seen_masks: list[Array]) -> None:
    """Raise `ValueError` unless the chunk's modules exist, ascend, and were not seen before."""
    if not 0 <= chunk.level < len(seen_masks):
        raise ValueError(f'"level" {chunk.level} is outside [0, {len(seen_masks)})')
    indices, is_seen = chunk.modules, seen_masks[chunk.level]
    if not len(indices):
        raise ValueError('"modules" is empty')
    if len(invalid := indices[(indices < 0) | (indices >= len(is_seen))]):
        raise ValueError(f'"modules" index {invalid[0]} is outside [0, {len(is_seen)})')
    if len(unordered := indices[1:][np.diff(indices) <= 0]):
        raise ValueError(f'"modules" is not strictly ascending at index {unordered[0]}')
    if len(repeated := indices[is_seen[indices]]):
        raise ValueError(f'"modules" index {repeated[0]} is also in an earlier chunk')
