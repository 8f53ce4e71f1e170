"""The exceptions that cortex raises. Each also derives from the matching builtin exception."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CortexError(Exception):
    """The base class of all exceptions that cortex raises."""


class ConfigError(CortexError, ValueError):
    """A parameter, network or experiment is invalid."""


class ArgumentTypeError(ConfigError, TypeError):
    """An argument has the wrong type."""


class InputError(CortexError, ValueError):
    """Input data has the wrong shape or values, or cannot be read."""


class UnknownNameError(ConfigError, KeyError):
    """No level, input, port or key has the requested name."""

    def __init__(
        self, category: str, name: object = None, known_names: Iterable[str] | None = None
    ) -> None:
        # Pickling and `prefix_errors` pass the complete message as the only argument.
        if known_names is None:
            super().__init__(category)
        else:
            super().__init__(f'unknown {category} "{name}"{_suggest_name(name, list(known_names))}')

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote the message


class InsufficientMemoryError(CortexError, MemoryError):
    """A network, its actors or its recordings would not fit in memory."""


class StorageError(CortexError, OSError):
    """A run directory, checkpoint or saved module cannot be written or read."""


class CorruptFileError(StorageError):
    """A stored file is missing, truncated or modified."""


class StateError(StorageError, ValueError):
    """An entry of a module's state has an invalid dtype, shape or value."""

    def __init__(self, family: str, key: str | None = None, problem: str | None = None) -> None:
        # Pickling and `prefix_errors` pass the complete message as the only argument.
        super().__init__(family if key is None else f'invalid {family} state "{key}": {problem}')


class ScheduleError(CortexError, RuntimeError):
    """A message between shards is missing, repeated, malformed or out of order."""


class ModuleError(CortexError, RuntimeError):
    """A module raised an exception during a step."""


class ClusterError(CortexError, RuntimeError):
    """Ray cannot be started or joined, or cannot host the actors."""


class ActorLostError(ClusterError):
    """An actor, its node or a connection between actors was lost."""


class ClosedError(CortexError, RuntimeError):
    """The simulator was closed, or failed during a step."""


@contextmanager
def prefix_errors(subject: str) -> Iterator[None]:
    """Prefix `subject` to the message of any `CortexError` that the block raises."""
    try:
        yield
    except CortexError as error:
        raise type(error)(f"{subject}: {error}") from None


def _suggest_name(name: object, known_names: list[str]) -> str:
    """Return the end of a message: the closest of `known_names`, or else all of them."""
    by_folded_name = {known_name.casefold(): known_name for known_name in known_names}
    if matches := difflib.get_close_matches(str(name).casefold(), by_folded_name, 1):
        return f'; did you mean "{by_folded_name[matches[0]]}"?'
    return f"; choose from: {', '.join(known_names)}" if known_names else ""
