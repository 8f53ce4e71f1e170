"""Tiles: the regions of input frames that shards read. Between processes, bits are packed.

A packed frame has shape (rows, bytes), with each row of the grid packed separately, so that a tile
is cropped from it without unpacking.
"""

from collections.abc import Mapping
from math import prod

import numpy as np

from cortex.engine.batches import Batch
from cortex.engine.routes import Box
from cortex.network import Input, Network
from cortex.protocol import Array


def pack_batch(network: Network, batch: Batch) -> Batch:
    """Return `batch` with its inputs of kind "bits" packed."""
    frames = dict(batch.frames)
    for spec in network.inputs:
        if spec.kind == "bits":
            bit_rows = frames[spec.name].reshape(len(batch), spec.grid[0], -1)
            frames[spec.name] = np.packbits(bit_rows, axis=2)
    return Batch(frames, batch.episode_starts)


def count_input_bytes(network: Network) -> int:
    """Return the size of one step of all inputs."""
    return sum(prod(spec.grid) * spec.port.nbytes for spec in network.inputs)


def count_packed_bytes(network: Network) -> int:
    """Return the size of one step of all inputs after `pack_batch`."""
    byte_count = 0
    for spec in network.inputs:
        row_count, column_count = spec.grid
        row_bytes = column_count * spec.port.nbytes
        byte_count += row_count * (-(-row_bytes // 8) if spec.kind == "bits" else row_bytes)
    return byte_count


def crop_tiles(
    network: Network, batch: Batch, boxes: Mapping[str, Box], is_packed: bool
) -> dict[str, Array]:
    """Return views of `batch` by input name. A packed tile is widened to whole bytes."""
    tiles = {}
    for spec in network.inputs:
        if box := boxes.get(spec.name):
            columns = slice(box.left, box.right)
            if is_packed and spec.kind == "bits":
                columns = slice(box.left * spec.width // 8, -(-box.right * spec.width // 8))
            tiles[spec.name] = batch.frames[spec.name][:, box.top : box.bottom, columns]
    return tiles


def unpack_tile(spec: Input, tile: Array, box: Box) -> Array:
    """Invert the packing of the tile of `box`. Other kinds than "bits" are returned as they are."""
    if spec.kind != "bits":
        return tile
    first_bit = box.left * spec.width % 8
    stop_bit = first_bit + (box.right - box.left) * spec.width
    return np.unpackbits(tile, axis=2)[:, :, first_bit:stop_bit].view(bool)
