"""Saving and loading the shards' state. A shard that sees the directory accesses it directly.

The state of the other shards passes through the driver, a few chunks at a time.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from cortex.engine.driver import Driver, ShardCall
from cortex.engine.routes import Box, find_bounding_box
from cortex.engine.shard import Shard
from cortex.engine.shard_records import ExportRequest
from cortex.storage.checkpoint import (
    Checkpoint,
    CheckpointFiles,
    commit_checkpoint,
    create_partial_checkpoint,
)
from cortex.storage.files import translate_os_errors
from cortex.storage.manifest import MANIFEST_FILE, ChunkEntry, Manifest, write_listed_file


def write_checkpoint(directory: Path, driver: Driver, attachments: Mapping[str, bytes]) -> Path:
    """Add a checkpoint to `directory` atomically, and return its path. Nothing is overwritten."""
    with translate_os_errors(f"write a checkpoint to {directory}"):
        partial_path = create_partial_checkpoint(directory)
        try:
            manifest = Manifest(
                step=driver.clock.step,
                age=driver.clock.age,
                digest=f"{driver.clock.digest:016x}",
                network=driver.network.to_table(),
                chunks=_write_all_chunks(driver, partial_path.absolute()),
                attachments={
                    name: write_listed_file(partial_path, name, data)
                    for name, data in attachments.items()
                },
            )
            return commit_checkpoint(partial_path, manifest)
        finally:
            shutil.rmtree(partial_path, ignore_errors=True)


def _write_all_chunks(driver: Driver, partial_path: Path) -> list[ChunkEntry]:
    calls = driver.list_export_calls(driver.network.index)
    requests_by_rank: list[dict[int, ExportRequest]] = [{} for _ in driver.assignments]
    for index, call in enumerate(calls):
        requests_by_rank[call.rank][index] = call.argument
    futures = [
        driver.backend.submit_function(rank, _write_shard_chunks, str(partial_path), requests)
        for rank, requests in enumerate(requests_by_rank)
    ]
    files: dict[int, dict[str, Any]] = {}  # by chunk index
    for shard_files in driver.backend.get_results(futures):
        files |= shard_files
    remaining_indices = [index for index in range(len(calls)) if index not in files]
    encoded_chunks = driver.export_chunks(calls[index] for index in remaining_indices)
    for index, data in zip(remaining_indices, encoded_chunks, strict=True):
        files[index] = _write_chunk(partial_path, index, data)
    return [
        ChunkEntry(**files[index], level=call.argument["level_index"], box=_find_box(driver, call))
        for index, call in enumerate(calls)
    ]


def _write_shard_chunks(
    shard: Shard, partial_path: str, requests: Mapping[int, ExportRequest]
) -> dict[int, dict[str, Any]]:
    """Run in the shard's process. The directory's name is random, so no other one can match it."""
    if not os.access(partial_path, os.W_OK):
        return {}
    directory = Path(partial_path)
    with translate_os_errors(f"write a checkpoint to {directory.parent}"):
        return {
            index: _write_chunk(directory, index, shard.export_state(request))
            for index, request in requests.items()
        }


def _write_chunk(directory: Path, index: int, data: bytes) -> dict[str, Any]:
    return msgspec.structs.asdict(write_listed_file(directory, f"{index:06}", data))


def _find_box(driver: Driver, call: ShardCall[ExportRequest]) -> Box:
    request, level_index = call.argument, call.argument["level_index"]
    modules = driver.assignments[call.rank].modules[level_index]
    chunk_modules = modules[request["start_row"] : request["stop_row"]]
    return find_bounding_box(chunk_modules, driver.network.levels[level_index].grid[1])


def load_checkpoint(checkpoint: Checkpoint, driver: Driver) -> None:
    """Restore the state and the clock of `driver`, whose shards must be new."""
    ranks = range(len(driver.assignments))
    remaining_ranks: Sequence[int] = ranks
    # Without boxes, every shard would have to read every chunk.
    if len(ranks) == 1 or all(entry.box for entry in checkpoint.manifest.chunks):
        arguments = str(checkpoint.path.absolute()), checkpoint.manifest_checksum
        futures = [
            driver.backend.submit_function(rank, _read_shard_chunks, *arguments) for rank in ranks
        ]
        is_loaded = driver.backend.get_results(futures)
        remaining_ranks = [rank for rank in ranks if not is_loaded[rank]]
    if remaining_ranks:
        masks = [np.isin(owners, remaining_ranks) for owners in driver.owners]
        driver.write_chunks(checkpoint.read_modules(driver.network, masks))
    driver.start_from(replace(checkpoint.clock))


def _read_shard_chunks(shard: Shard, path: str, manifest_checksum: str) -> bool:
    """Run in the shard's process. Return False unless it sees the same checkpoint at `path`."""
    if not os.access(Path(path, MANIFEST_FILE), os.R_OK):
        return False
    files = CheckpointFiles(Path(path))
    if files.manifest_checksum != manifest_checksum:
        return False
    masks = [np.zeros(level.modules, bool) for level in shard.network.levels]
    for mask, modules in zip(masks, shard.assignment.modules, strict=True):
        mask[modules] = True
    for chunk in files.read_modules(shard.network, masks):
        shard.restore_chunk(chunk)
    return True
