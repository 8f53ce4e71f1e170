"""The interface between an experiment and the data that it reads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from cortex.network import Network
from cortex.protocol import Array, Params


class InputChunk(NamedTuple):
    """The input of consecutive steps."""

    frames: Mapping[str, Array]  # by input name, as `Simulator.run` takes them
    episode_starts: Array | tuple[()]  # indices of the rows that start an episode


class DataReader(ABC):
    """Opened data. Opening validates as much as possible, before any actor starts.

    On actors, reader processes open the data again and call `read`, while the driver's instance
    calls `write_results`. The two must therefore share no state.
    """

    length: int  # steps per pass; may be an estimate
    files: list[Path]  # a run resumes only if their contents are unchanged
    resolved_source: DataSource | None = None  # with what was inferred, for the run to store

    @abstractmethod
    def read(self, start: int, hint: Any) -> Iterator[InputChunk]:
        """Yield one pass from step `start`. `hint` is None or an earlier result of `hint()`."""

    @property
    def is_seekable(self) -> bool:
        """Whether a read from any step is cheap and exact, so that readers can share the input.

        It may become False during a read. A seekable source implements `DataSource.replace_paths`.
        """
        return False

    def get_seek_hint(self) -> Any:
        """Return serializable values with which a later `read` can seek to a recent step."""
        return None

    def write_results(
        self, run_directory: Path, recordings: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Write this source's result files for a finished run, and return table rows to show."""
        return []


class DataSource(Params, ABC):
    """The [data] table of an experiment. `DATA_SOURCES` maps each `kind` to its subclass."""

    kind: ClassVar[str]

    @abstractmethod
    def resolve_paths(self, base_directory: Path, input_path: Path | None) -> Self:
        """Return a copy whose paths are resolved against `base_directory`.

        `input_path` is the value of --input, which replaces the configured path.
        """

    @abstractmethod
    def open(self, network: Network) -> DataReader:
        """Validate the data against `network` and return its reader."""

    def replace_paths(self, convert_path: Callable[[str], str]) -> Self:
        """Return a copy with each absolute path converted, to open a node's copy of the files."""
        raise NotImplementedError(f'the files of kind "{self.kind}" cannot be relocated')

    def continue_from(self, previous: DataSource, previous_seed: int, is_learning: bool) -> Self:
        """Return the source for a run that starts from one on `previous`, encoded as that was."""
        return self

    def get_required_ports(self, network: Network) -> Mapping[str, tuple[str, ...]]:
        """Return, by level name, the ports to record at every step for `DataReader.conclude`."""
        return {}


def resolve_path(base_directory: Path, path: str) -> Path:
    """Return `path` as an absolute path, with "~" expanded, relative to `base_directory`."""
    return (base_directory / Path(path).expanduser()).absolute()
