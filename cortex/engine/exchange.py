"""The ordered exchange of channel rows between shards.

Every message carries a turn: the step for outputs, and step * rounds + round for votes. Each
sender's turns in a phase must arrive consecutively.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol

from cortex.engine.channel import Channel
from cortex.errors import ScheduleError
from cortex.kernels.row_spans import RowSpans
from cortex.messages import Message, decode_message, encode_message
from cortex.protocol import Array


class Transport(Protocol):
    """Carries bytes between shards, in order for each pair of shards."""

    def send(self, peer_rank: int, data: bytes) -> None: ...

    def receive(self, peer_rank: int) -> bytes:
        """Block until the next message from that peer arrives, and return it."""


@dataclass(slots=True)
class _Inbox:
    """What one peer has sent in one phase."""

    halos: RowSpans
    expected_turn: int = 0
    queue: deque[Message] = field(default_factory=deque)  # received, and not yet in the halos


class Phase:
    """Channels whose rows are sent together, in one message per peer and turn.

    Attributes
    ----------
    received_turn : int
        The last turn that all halos hold.
    """

    def __init__(self, phase_id: int, channels: Sequence[Channel]) -> None:
        self.id = phase_id
        self.channels = channels
        self.received_turn = -1
        self.spans_by_receiver: dict[int, RowSpans] = {}
        self.inboxes: dict[int, _Inbox] = {}  # by sender rank
        self.bind_buffers()

    def bind_buffers(self) -> None:
        """Resolve the addresses of what is sent and received. Call it after buffers are resized."""
        self.spans_by_receiver = self._build_spans(c.units_by_receiver for c in self.channels)
        for rank, halos in self._build_spans(c.units_by_sender for c in self.channels).items():
            self.inboxes.setdefault(rank, _Inbox(halos)).halos = halos

    def expect_turn(self, turn: int) -> None:
        """Declare the first turn that the senders will send."""
        self.received_turn = turn - 1
        for inbox in self.inboxes.values():
            inbox.expected_turn = turn
            inbox.queue.clear()

    def _build_spans(self, units_by_channel: Iterable[Mapping[int, Array]]) -> dict[int, RowSpans]:
        selections_by_rank = defaultdict(list)
        for channel, units_by_rank in zip(self.channels, units_by_channel, strict=True):
            for rank, units in units_by_rank.items():
                for name in channel.sent_port_names:
                    selections_by_rank[rank].append((channel.buffers[name], units))
        return {rank: RowSpans(selections) for rank, selections in selections_by_rank.items()}


class Exchange:
    """Sends the rows of phases, and queues received rows until their turn is requested."""

    def __init__(self, rank: int, transport: Transport, phases: Mapping[int, Phase]) -> None:
        self._rank = rank
        self._transport = transport
        self._phases = phases
        self.reset_costs()

    def reset_costs(self) -> None:
        self.exchange_seconds = 0.0
        self.wait_seconds = 0.0
        self.sent_message_count = 0
        self.sent_byte_count = 0

    def send_rows(self, phase: Phase, start_row: int, stop_row: int, first_turn: int) -> None:
        start_time = perf_counter()
        for rank, spans in phase.spans_by_receiver.items():
            data = encode_message(phase.id, first_turn, spans.read_rows(start_row, stop_row))
            self._transport.send(rank, data)
            self.sent_byte_count += len(data)
        self.sent_message_count += len(phase.spans_by_receiver)
        self.exchange_seconds += perf_counter() - start_time

    def receive_rows(self, phase: Phase, last_turn: int, row_zero_turn: int) -> None:
        """Block until the halos of `phase` hold every turn up to and including `last_turn`."""
        if last_turn <= phase.received_turn:
            return
        start_time = perf_counter()
        initial_wait_seconds = self.wait_seconds
        for rank, inbox in phase.inboxes.items():
            while inbox.expected_turn <= last_turn:
                self._enqueue_next_message(rank)
            queue = inbox.queue
            while queue and queue[0].turn <= last_turn:
                message = queue.popleft()
                try:
                    inbox.halos.write_rows(message.turn - row_zero_turn, message.rows)
                except ValueError as error:
                    raise _make_message_error(rank, message, f"does not fit: {error}") from None
        phase.received_turn = last_turn
        wait_seconds = self.wait_seconds - initial_wait_seconds
        self.exchange_seconds += perf_counter() - start_time - wait_seconds

    def _enqueue_next_message(self, rank: int) -> None:
        start_time = perf_counter()
        data = self._transport.receive(rank)
        self.wait_seconds += perf_counter() - start_time
        try:
            message = decode_message(data)
            inbox = self._phases[message.phase].inboxes[rank]
        except ValueError as error:
            raise ScheduleError(f"actor {self._rank} got a malformed message: {error}") from None
        except KeyError:
            problem = f"has no subscriber on actor {self._rank}"
            raise _make_message_error(rank, message, problem) from None
        if message.turn != inbox.expected_turn:
            problem = f"is out of order: expected turn {inbox.expected_turn}"
            raise _make_message_error(rank, message, problem)
        row_count, remainder = divmod(len(message.rows), inbox.halos.row_bytes)
        if remainder or not row_count:
            problem = f"has {len(message.rows)} bytes, expected rows of {inbox.halos.row_bytes}"
            raise _make_message_error(rank, message, problem)
        inbox.expected_turn += row_count
        inbox.queue.append(message)


def _make_message_error(sender_rank: int, message: Message, problem: str) -> ScheduleError:
    return ScheduleError(
        f"the message from actor {sender_rank} for turn {message.turn} "
        f"in phase {message.phase} {problem}"
    )
