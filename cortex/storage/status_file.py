"""status.json, which a run rewrites periodically until it is finished."""

import os
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
import psutil

from cortex.storage.files import encode_json

STATUS_FILE = "status.json"
_MAX_AGE_SECONDS = 60  # allows for attribute caching and clock skew between nodes


class StoredStatus(msgspec.Struct):
    state: Literal["running", "stopped", "failed"]
    phase: str
    step: int
    step_count: int
    steps_per_second: float | None
    seconds_left: float | None
    error: str | None = None
    host: str = msgspec.field(default_factory=socket.gethostname)
    process_id: int = msgspec.field(default_factory=os.getpid)
    update_time: float = msgspec.field(default_factory=time.time)

    def is_writer_alive(self) -> bool:
        """Return whether the process that wrote this status still appears to be running."""
        if self.host == socket.gethostname():
            try:
                if psutil.Process(self.process_id).status() == psutil.STATUS_ZOMBIE:
                    return False
            except psutil.NoSuchProcess:
                return False
        return time.time() - self.update_time < _MAX_AGE_SECONDS


def write_status(directory: Path, status: StoredStatus) -> None:
    """Replace the file atomically. It is advisory: no fsync, and a failure is ignored."""
    partial_path = directory / f".{STATUS_FILE}.partial"
    with suppress(OSError):
        partial_path.write_bytes(encode_json(status))
        partial_path.replace(directory / STATUS_FILE)


def delete_status(directory: Path) -> None:
    with suppress(OSError):
        (directory / STATUS_FILE).unlink()


def read_status(directory: Path) -> StoredStatus | None:
    """Return the stored status, or None if there is none or a power failure truncated it."""
    try:
        return msgspec.json.decode((directory / STATUS_FILE).read_bytes(), type=StoredStatus)
    except FileNotFoundError, msgspec.DecodeError:
        return None
