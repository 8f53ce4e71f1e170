"""Messages between actors, encoded with the `msgpack` package."""

import msgpack  # type: ignore[import-untyped]
import msgspec

_PACKER = msgpack.Packer()  # reused, since creating one takes longer than packing a message


class Message(msgspec.Struct, gc=False):
    """The rows that one shard sends to another in one phase. Both know their layout."""

    phase: int
    turn: int  # of the first row: the step, or for votes step * rounds + round
    rows: bytes


def encode_message(phase: int, turn: int, rows: bytes) -> bytes:
    """Return the msgpack list `[phase, turn, rows]`."""
    return _PACKER.pack((phase, turn, rows))


def decode_message(data: bytes) -> Message:
    """Invert `encode_message`. Raise `ValueError` if `data` is malformed."""
    try:
        phase, turn, rows = fields = msgpack.unpackb(data)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"expected [phase, turn, rows]: {error!r:.100}") from None
    if type(phase) is not int or type(turn) is not int or type(rows) is not bytes:
        raise ValueError(f"expected two integers and bytes, got {fields!r:.60}")
    return Message(phase, turn, rows)
