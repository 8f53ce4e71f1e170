"""Finding which nodes see a run's files, and copying its input to the nodes that do not."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from cortex.runtime.build import compute_build_id
from cortex.storage.files import translate_os_errors

_BLOCK_BYTES = 16 * 2**20
_MAX_FREE_SPACE_FRACTION = 0.5  # of a node's temporary directory, for a copy


class FileIdentity(TypedDict):
    """A node sees a file if it finds these values at the same path."""

    path: str  # absolute
    size: int
    modified_ns: int


class NodeAccess(TypedDict):
    build_id: str
    sees_input: bool
    can_copy_input: bool
    can_record: bool


def identify_file(path: Path) -> FileIdentity:
    status = path.stat()
    return FileIdentity(
        path=str(path.absolute()), size=status.st_size, modified_ns=status.st_mtime_ns
    )


def get_copy_path(copy_directory: Path, path: str) -> Path:
    """Return where the file or directory at the absolute `path` is within a copy."""
    return copy_directory / os.path.normpath(path).lstrip("/")


def iterate_blocks(files: Sequence[FileIdentity]) -> Iterator[list[tuple[str, bytes]]]:
    """Yield the contents of `files` in order, as lists of (path, part) of about `_BLOCK_BYTES`."""
    block: list[tuple[str, bytes]] = []
    block_bytes = 0
    for identity in files:
        path = identity["path"]
        with translate_os_errors(f"read {path}"), Path(path).open("rb") as file:
            while part := file.read(_BLOCK_BYTES):
                block.append((path, part))
                block_bytes += len(part)
                if block_bytes >= _BLOCK_BYTES:
                    yield block
                    block, block_bytes = [], 0
    yield block


def _is_visible(identity: FileIdentity) -> bool:
    return os.access(identity["path"], os.R_OK) and (
        identify_file(Path(identity["path"])) == identity
    )


class InputCopier:
    """The methods of a reader actor that inspect its node's files, and hold its copy."""

    def __init__(self) -> None:
        self._copy_directory: Path | None = None

    def check_access(self, files: Sequence[FileIdentity], run_file: FileIdentity) -> NodeAccess:
        """Test this node's view of the input `files`, and of the directory of `run_file`."""
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
        input_bytes = sum(identity["size"] for identity in files)
        return NodeAccess(
            build_id=compute_build_id(),
            sees_input=all(map(_is_visible, files)),
            can_copy_input=input_bytes <= _MAX_FREE_SPACE_FRACTION * free_bytes,
            can_record=_is_visible(run_file) and os.access(Path(run_file["path"]).parent, os.W_OK),
        )

    def append_block(self, block: Sequence[tuple[str, bytes]]) -> str:
        """Append to the files of this node's copy, and return the copy's directory."""
        with translate_os_errors(f"copy the input to {tempfile.gettempdir()}"):
            if self._copy_directory is None:
                self._copy_directory = Path(tempfile.mkdtemp(prefix="cortex-input-"))
            for path, part in block:
                copy_path = get_copy_path(self._copy_directory, path)
                copy_path.parent.mkdir(parents=True, exist_ok=True)
                with copy_path.open("ab") as file:
                    file.write(part)
        return str(self._copy_directory)

    def delete_copy(self) -> None:
        if self._copy_directory:
            shutil.rmtree(self._copy_directory, ignore_errors=True)
