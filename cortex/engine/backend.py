"""A backend hosts the shards of a placement. The local backend hosts one shard in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cortex.engine.routes import ShardAssignment
from cortex.engine.shard import Shard
from cortex.engine.shard_records import RecordingRequest, RunningModule, StepOutputs
from cortex.errors import ScheduleError
from cortex.network import Network
from cortex.protocol import Array
from cortex.protocol.machine import count_usable_cores


class Backend(ABC):
    """Creates shards and calls their methods by name."""

    is_remote: bool  # arguments are copied to other processes, and calls are asynchronous
    core_count: int  # cores available to shards
    node_names: Sequence[str] = ()  # of each actor, by rank
    process_ids: Sequence[int] = ()  # of each actor, by rank

    @abstractmethod
    def create_shards(
        self, network: Network, assignments: Sequence[ShardAssignment], shard_bytes: Array
    ) -> None:
        """Create one shard per assignment. `shard_bytes` estimates their memory."""

    @abstractmethod
    def submit_call(self, rank: int, method_name: str, *args: Any) -> Any:
        """Call a `Shard` method and return a future. A shard executes its calls in order."""

    @abstractmethod
    def submit_function(self, rank: int, function: Callable[..., Any], *args: Any) -> Any:
        """Like `submit_call`, but call the module-level `function(shard, *args)`."""

    @abstractmethod
    def run_step(
        self,
        step: int,
        age: int,
        learn_flags: Sequence[bool],
        tiles_by_rank: Sequence[Mapping[str, Array]],
        recordings_by_rank: Sequence[Sequence[RecordingRequest]],
    ) -> StepOutputs:
        """Call `Shard.run_step` on all shards, and wait for them. Remote tiles are packed."""

    @abstractmethod
    def find_running_modules(self) -> list[RunningModule]:
        """Return the plain modules that are running now. Any thread may call this."""

    @abstractmethod
    def get_results(self, futures: Sequence[Any]) -> list[Any]:
        """Wait for the results of `futures`. Raise as soon as any call fails."""

    @abstractmethod
    def close(self) -> None:
        """Release all shards."""


class RemoteBackend(Backend):
    """Hosts each shard in an actor. A future may be passed to a call in place of its result."""

    is_remote = True
    actor_startup_seconds = 0.0  # measured when actors were last started

    @abstractmethod
    def update_core_count(self) -> None:
        """Set `core_count` to the cores that the actors hold, plus those that are free now."""

    @abstractmethod
    def reserve_actors(self, shard_bytes: Array) -> None:
        """Start actors until there is one per entry of `shard_bytes`.

        If the shards would not fit beside the current ones, raise and change nothing.
        """

    @abstractmethod
    def replace_shards(self, network: Network, assignments: Sequence[ShardAssignment]) -> None:
        """Give each actor a new shard, with the state of the modules that stay on that actor."""

    @abstractmethod
    def submit_previous_call(self, rank: int, method_name: str, *args: Any) -> Any:
        """Like `submit_call`, on the shard that `replace_shards` replaced."""

    @abstractmethod
    def release_previous_shards(self) -> None:
        """Free the shards that `replace_shards` replaced."""


class NullTransport:
    """The transport of a shard that hosts the entire network, and so has no peers."""

    def send(self, peer_rank: int, data: bytes) -> None:
        raise ScheduleError(f"cannot send to actor {peer_rank}: this shard has no peers")

    def receive(self, peer_rank: int) -> bytes:
        raise ScheduleError("a message is missing: this shard has no peers")


class LocalBackend(Backend):
    """Executes each call immediately, so a future is the result itself."""

    is_remote = False
    core_count = count_usable_cores()

    def create_shards(
        self, network: Network, assignments: Sequence[ShardAssignment], shard_bytes: Array
    ) -> None:
        self.close()
        self._shards = [Shard(network, assignment, NullTransport()) for assignment in assignments]

    def submit_call(self, rank: int, method_name: str, *args: Any) -> Any:
        return getattr(self._shards[rank], method_name)(*args)

    def submit_function(self, rank: int, function: Callable[..., Any], *args: Any) -> Any:
        return function(self._shards[rank], *args)

    def run_step(
        self,
        step: int,
        age: int,
        learn_flags: Sequence[bool],
        tiles_by_rank: Sequence[Mapping[str, Array]],
        recordings_by_rank: Sequence[Sequence[RecordingRequest]],
    ) -> StepOutputs:
        digest, data = self._shards[0].run_step(
            step, age, learn_flags, tiles_by_rank[0], recordings_by_rank[0]
        )
        return digest, [data]

    def find_running_modules(self) -> list[RunningModule]:
        return [module for shard in self._shards if (module := shard.find_running_module())]

    def get_results(self, futures: Sequence[Any]) -> list[Any]:
        return list(futures)

    def close(self) -> None:
        self._shards = []
