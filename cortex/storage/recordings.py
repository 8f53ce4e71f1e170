"""Recordings on disk: one appendable .npy file per port of a level."""

import os
from math import prod
from pathlib import Path
from urllib.parse import quote

import numpy as np

from cortex.errors import StorageError
from cortex.protocol import Array


def get_recording_path(run_directory: Path, source_name: str, port_name: str) -> Path:
    """Return the path for a port of a level or input. Unsafe characters are percent-encoded."""
    parts = (quote(name, safe="").replace(".", "%2E") for name in (source_name, port_name))
    return run_directory / "recordings" / f"{'.'.join(parts)}.npy"


class GrowingArray:
    """A .npy file that is appended to along its first axis.

    Opening truncates it to `row_count` rows, which discards rows written after the last checkpoint.
    """

    def __init__(
        self, path: Path, dtype: np.dtype, row_shape: tuple[int, ...], row_count: int
    ) -> None:
        self._dtype = dtype
        self._row_shape = row_shape
        self._row_count = row_count
        path.parent.mkdir(exist_ok=True)
        path.touch()
        file_size = path.stat().st_size
        self._file = path.open("r+b")
        self._write_header()
        end_offset = self._file.tell() + row_count * prod(row_shape) * dtype.itemsize
        if row_count and file_size < end_offset:
            self._file.close()
            raise StorageError(
                f"{path} is truncated: its {row_count:,} recorded rows need {end_offset:,} bytes, "
                f"but it has {file_size:,}"
            )
        self._file.truncate(end_offset)
        self._file.seek(end_offset)

    def append(self, rows: Array) -> None:
        self._file.write(np.ascontiguousarray(rows).data)
        self._row_count += len(rows)

    def sync_to_disk(self) -> None:
        """Make all appended rows durable, and visible to `numpy.load`."""
        end_offset = self._file.tell()
        self._write_header()
        self._file.seek(end_offset)
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _write_header(self) -> None:
        # NumPy pads the header, so its size does not depend on the length of the first axis.
        self._file.seek(0)
        shape = (self._row_count, *self._row_shape)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)
