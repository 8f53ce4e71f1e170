"""The msgpack encodings of messages between actors and of stored state. See docs/formats.md."""

from cortex.messages.peer import Message, decode_message, encode_message
from cortex.messages.stored import StateChunk, decode_msgpack, encode_msgpack

__all__ = [
    "Message",
    "StateChunk",
    "decode_message",
    "decode_msgpack",
    "encode_message",
    "encode_msgpack",
]
