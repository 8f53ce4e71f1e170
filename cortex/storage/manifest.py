"""A checkpoint's manifest, which lists its files with their sizes and checksums."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
from xxhash import xxh3_128_hexdigest

from cortex.engine.routes import Box
from cortex.errors import StorageError
from cortex.protocol import NonNegativeInt
from cortex.storage.files import encode_json, write_durably

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"


class FileEntry(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(pattern=r"^\w+\.msgpack$")]
    size: int
    checksum: str


class ChunkEntry(FileEntry):
    """`level` and `box` are optional. With them, a shard skips the chunks that it does not need."""

    level: NonNegativeInt | None = None
    box: Box | None = None  # in the level's grid; it contains all modules of the chunk


class Manifest(msgspec.Struct):
    step: NonNegativeInt
    age: NonNegativeInt
    digest: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{16}$")]
    network: dict[str, Any]
    chunks: list[ChunkEntry] = msgspec.field(name="parcels")
    attachments: dict[str, FileEntry]


class _ManifestEnvelope(msgspec.Struct):
    format: int
    checksum: str  # of the bytes of `content`
    content: msgspec.Raw


def check_format_version(path: object, actual_format: object) -> None:
    """Raise `StorageError` unless `actual_format`, which was read from `path`, is supported."""
    if actual_format != FORMAT_VERSION:
        raise StorageError(
            f"{path} is in format {actual_format}, but this version of cortex reads "
            f"format {FORMAT_VERSION}; upgrade cortex"
        )


def write_listed_file(directory: Path, stem: str, data: bytes) -> FileEntry:
    """Write a msgpack file durably, and return its entry for the manifest."""
    name = f"{stem}.msgpack"
    write_durably(directory / name, data)
    return FileEntry(name, len(data), xxh3_128_hexdigest(data))


def encode_manifest(manifest: Manifest) -> bytes:
    content = encode_json(manifest).strip()
    envelope = _ManifestEnvelope(FORMAT_VERSION, xxh3_128_hexdigest(content), msgspec.Raw(content))
    return msgspec.json.encode(envelope)


def decode_manifest(path: Path, data: bytes) -> Manifest:
    """Decode the contents of `path`. Raise `ValueError` if they are malformed."""
    try:
        envelope = msgspec.json.decode(data, type=_ManifestEnvelope)
        check_format_version(path, envelope.format)
        if xxh3_128_hexdigest(bytes(envelope.content)) != envelope.checksum:
            raise ValueError("its checksum does not match")
        return msgspec.json.decode(envelope.content, type=Manifest)
    except (RecursionError, msgspec.DecodeError) as error:
        raise ValueError(str(error)) from None
