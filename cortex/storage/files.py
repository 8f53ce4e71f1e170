"""Durable, atomic file writes: a crash or a full disk leaves the previous contents intact."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from cortex.errors import CortexError, StorageError

# `Path` collapses "s3://bucket" to "s3:/bucket", so one slash after the scheme is enough.
_URL_PREFIX = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


class InvalidPathError(StorageError, ValueError):
    """A path that the user gave cannot name a file."""


def resolve_user_path(path: str | os.PathLike[str]) -> Path:
    """Return `path` with a leading `~` expanded. Raise `InvalidPathError` if it is a URL."""
    text = os.fspath(path)
    if url_match := _URL_PREFIX.match(text):
        raise InvalidPathError(
            f'"{text}" is a URL ({url_match[1]}://), and cortex uses only file system paths; '
            "give a local or mounted path"
        )
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise InvalidPathError(f'cannot expand "{text}": no such home directory') from None


@contextmanager
def translate_os_errors(action: str) -> Iterator[None]:
    """Convert an `OSError` to a `StorageError` with the message "cannot {action}: {reason}"."""
    try:
        yield
    except CortexError:
        raise
    except OSError as error:
        raise StorageError(f"cannot {action}: {error.strerror or error}") from None


def create_empty_directory(directory: Path) -> None:
    """Create an output directory. Raise `StorageError` if it exists and is not empty."""
    with translate_os_errors(f"create {directory}"):
        directory.mkdir(parents=True, exist_ok=True)
        if any(directory.iterdir()):
            raise StorageError(f"{directory} already exists and is not empty; choose another --out")


def write_durably(path: Path, data: bytes) -> None:
    """Write `data` to `path` and fsync the file."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def rename_durably(source_path: Path, target_path: Path) -> None:
    """Rename a file or directory atomically, and fsync the target's parent directory."""
    source_path.replace(target_path)
    directory_descriptor = os.open(target_path.parent, os.O_RDONLY)
    try:
        os.fsync(directory_descriptor)
    finally:
        os.close(directory_descriptor)


def replace_file(path: Path, data: bytes) -> None:
    """Create or replace `path` atomically."""
    partial_path = path.with_name(f".{path.name}.partial")
    with translate_os_errors(f"write {path}"):
        try:
            write_durably(partial_path, data)
            rename_durably(partial_path, path)
        finally:
            partial_path.unlink(missing_ok=True)


def encode_json(value: object) -> bytes:
    """Encode `value` as indented JSON with a trailing newline."""
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"
