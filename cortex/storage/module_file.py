"""One `save` and `load` for every standalone class. docs/formats.md describes the file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import msgspec
import numpy as np
from xxhash import xxh3_64_digest

from cortex.errors import CorruptFileError, StorageError
from cortex.messages import decode_msgpack, encode_msgpack
from cortex.pickling import STORABLE_CLASSES, create_instance, get_pickled_class
from cortex.protocol import Params, State
from cortex.storage.checkpoint import FORMAT_VERSION, check_format_version
from cortex.storage.files import replace_file, translate_os_errors
from cortex.storage.format_1_pickles import migrate_pickled_state

_CHECKSUM_BYTES = 8


class _Header(msgspec.Struct):
    kind: str
    format: int = FORMAT_VERSION


class StateRecord(msgspec.Struct):
    """The state of some modules, split by the type of entry so that it can be decoded."""

    arrays: dict[str, np.ndarray]
    lists: dict[str, list[np.ndarray]]

    @classmethod
    def from_state(cls, state: State) -> StateRecord:
        arrays = {key: entry for key, entry in state.items() if not isinstance(entry, list)}
        return cls(arrays, {key: entry for key, entry in state.items() if isinstance(entry, list)})

    def copy_state(self) -> State:
        state: State = {key: array.copy() for key, array in self.arrays.items()}
        return state | {key: [item.copy() for item in items] for key, items in self.lists.items()}


class Storable[R: msgspec.Struct](ABC):
    """An object whose complete state is one record of plain values and arrays.

    Files, pickles and copies all hold that record, so none depends on the classes behind it.
    """

    _record_type: ClassVar[type[msgspec.Struct]]

    @abstractmethod
    def export_record(self) -> R:
        """Return the state. The record may share arrays with the object."""

    @abstractmethod
    def _import_record(self, record: R) -> None:
        """Initialise the object from `record`, whose arrays may be read-only or shared."""

    @classmethod
    def from_record(cls, record: R) -> Self:
        """Return the object whose `export_record` returned `record`."""
        instance = cls.__new__(cls)
        instance._import_record(record)
        return instance

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the complete state to one file, atomically.

        Parameters
        ----------
        path : str or path
            The file to write.
        """
        try:
            content = encode_msgpack(self._export_fields())
        except (TypeError, OverflowError) as error:
            raise StorageError(f"cannot save this {type(self).__name__}: {error}") from None
        replace_file(Path(path), xxh3_64_digest(content) + content)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Return the object that `save` wrote. It continues with identical results.

        Parameters
        ----------
        path : str or path
            The file to read. Reading it runs no code.
        """
        with translate_os_errors(f"read {path}"):
            data = Path(path).read_bytes()
        checksum, content = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if xxh3_64_digest(content) != checksum:
            raise CorruptFileError(
                f"{path} is not a saved {cls.__name__}, or is truncated or modified"
            )
        try:
            header = decode_msgpack(content, _Header)
            check_format_version(path, header.format)
            if header.kind not in (cls.__name__, cls._get_kind()):
                raise StorageError(
                    f"{path} holds a saved {header.kind}, not a saved {cls.__name__}"
                )
            record: Any = decode_msgpack(content, cls._record_type)
        except ValueError as error:
            raise CorruptFileError(f"{path} is not a valid {cls.__name__}: {error}") from None
        return cls.from_record(record)

    def __reduce__(self) -> tuple[Any, ...]:
        return create_instance, (get_pickled_class(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        # Users may add public attributes, such as in a subclass. Only pickles keep them.
        attributes = {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and not type(value).__module__.startswith("cortex.")
        }
        return self._export_fields() | {"attributes": attributes}

    def __setstate__(self, state: Any) -> None:
        if not (isinstance(state, dict) and "format" in state):
            state = migrate_pickled_state(self._get_kind(), state)
        check_format_version(f"the pickled {self._get_kind()}", state.get("format", FORMAT_VERSION))
        record: Any = msgspec.convert(_to_plain(state), self._record_type, dec_hook=_keep_array)
        self._import_record(record)
        for name, value in state.get("attributes", {}).items():
            vars(self).setdefault(name, value)

    @classmethod
    def _get_kind(cls) -> str:
        return next(base.__name__ for base in cls.__mro__ if base.__name__ in STORABLE_CLASSES)

    def _export_fields(self) -> dict[str, Any]:
        return {
            "kind": self._get_kind(),
            **_to_plain(self.export_record()),
            "format": FORMAT_VERSION,
        }


def restore_tuples(value: Any) -> Any:
    """Return a name or label with its lists as tuples, which files do not distinguish."""
    return tuple(map(restore_tuples, value)) if isinstance(value, list) else value


def _to_plain(value: Any) -> Any:
    """Replace records and parameters by dicts at any depth. Arrays and users' values stay."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Params):
        return value.to_table()
    if is_dataclass(value) and type(value).__module__.startswith("cortex."):
        value = vars(value)
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return {key: _to_plain(item) for key, item in value.items()}
    return [_to_plain(item) for item in value] if isinstance(value, list) else value


def _keep_array(_: type, value: Any) -> Any:
    return np.asarray(value)
