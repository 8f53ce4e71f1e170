"""The IDX files in which MNIST and its relatives are published."""

import gzip
import os
import zlib
from pathlib import Path

import numpy as np

from cortex.errors import InputError
from cortex.protocol import Array


def read_idx(path: str | os.PathLike[str]) -> Array:
    """Read an IDX file of unsigned bytes. A name that ends in .gz is decompressed."""
    try:
        data = Path(path).read_bytes()
        if Path(path).suffix.lower() == ".gz":
            data = gzip.decompress(data)
        if len(data) < 4 or data[:3] != b"\0\0\x08":
            raise ValueError("it is not an IDX file of bytes")
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None


def read_mnist(directory: str | os.PathLike[str]) -> tuple[Array, ...]:
    """Return the training images, training labels, test images and test labels in `directory`."""
    arrays = []
    for name in ("train-images", "train-labels", "t10k-images", "t10k-labels"):
        paths = sorted(path for path in Path(directory).glob(f"{name}*ubyte*") if path.is_file())
        if not paths:
            raise InputError(f"{directory} has no {name} file; expected MNIST's four IDX files")
        arrays.append(read_idx(paths[0]))
    return tuple(arrays)
