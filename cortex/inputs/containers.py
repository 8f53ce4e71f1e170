"""Audio and video files, opened by FFmpeg."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import UUID

import av
from av.container import InputContainer
from av.stream import Disposition

from cortex.errors import InputError

MediaFile = str | os.PathLike[str] | BinaryIO

_ASF_FILE_PROPERTIES_ID = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
_ASF_FILE_PROPERTIES = struct.Struct("<40xQ40xI")  # the file's size in bytes, and flags
_ASF_BROADCAST_FLAG = 1  # the file was written as a stream, so its size field is invalid
_MAX_ASF_HEADER_BYTES = 2**20


@contextmanager
def open_container(file: MediaFile, description: str) -> Iterator[InputContainer]:
    """Open `file`. FFmpeg's errors become `InputError`s saying that it is not `description`."""
    # An absolute path cannot be mistaken for a URL.
    source = str(Path(file).absolute()) if isinstance(file, str | os.PathLike) else file
    options = {"protocol_whitelist": "file"}  # a playlist must not cause network access
    try:
        with av.open(source, "r", options=options) as container:
            yield container
    except av.FFmpegError as error:
        raise InputError(f"{file} cannot be read as {description}: {error.strerror}") from None


def find_video_stream(container: InputContainer) -> av.VideoStream | None:
    """Return the first video stream that is not cover art."""
    if container.format.name == "tty":  # this demuxer renders any text as video
        return None
    streams = container.streams.video
    return next((s for s in streams if not s.disposition & Disposition.attached_pic), None)


def is_truncated_asf(path: Path) -> bool:
    """Return whether an ASF file, such as a .wmv, is shorter than its header declares.

    FFmpeg reports neither that size, nor the declared duration of a file that is too short.
    """
    with path.open("rb") as file:
        header = file.read(_MAX_ASF_HEADER_BYTES)
    offset = header.find(_ASF_FILE_PROPERTIES_ID)
    if not 0 <= offset <= len(header) - _ASF_FILE_PROPERTIES.size:
        return False
    declared_size, flags = _ASF_FILE_PROPERTIES.unpack_from(header, offset)
    return not flags & _ASF_BROADCAST_FLAG and path.stat().st_size < declared_size


def is_audio_file(path: Path) -> bool:
    """Return whether the file at `path` has audio and no video."""
    with open_container(path, "audio or video") as container:
        return bool(container.streams.audio) and find_video_stream(container) is None
