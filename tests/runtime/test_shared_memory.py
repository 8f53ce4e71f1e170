"""Rings in shared memory: order, overflow, lost peers, privacy and lifetime."""

import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex.errors import ActorLostError
from cortex.kernels.ring import Ring
from cortex.runtime.shared_memory import RING_BYTES, SharedMemoryTransport
from cortex.runtime.transports import generate_key_pair

SENDER_PROGRAM = """
import sys
from cortex.runtime.shared_memory import SharedMemoryTransport
key_pair = {"public": sys.stdin.readline().strip().encode(), "secret": input().encode()}
transport = SharedMemoryTransport(0, "127.0.0.1", key_pair)
print(transport.endpoint, flush=True)
transport.connect_peers([], [1])
for line in sys.stdin:
    transport.send(1, line.encode())
"""


def list_ring_files(process_id):
    paths = []
    for path in Path(f"/proc/{process_id}/fd").iterdir():
        with suppress(FileNotFoundError):
            if "cortex-ring" in str(path.readlink()):
                paths.append(path)
    return paths


def count_ring_mappings():
    return Path("/proc/self/maps").read_text().count("cortex-ring")


@given(st.lists(st.none() | st.binary(max_size=90), max_size=200))
def test_a_ring_keeps_the_order_across_wrapping_and_overflow(operations):
    """Each operation sends those bytes, or receives if it is None."""
    memory = bytearray(128 + 104)
    sender, receiver = Ring(memory), Ring(memory)
    receiver.attach_receiver()
    expected = []
    for message in operations + [None] * len(operations):
        if message is not None:
            expected.append(message if sender.push_message(message) else None)
            continue
        assert receiver.wait_for_message(0, 0) == bool(expected)
        if expected:
            assert receiver.pop_message() == expected.pop(0)
    assert sender.push_message(bytes(90))


@pytest.mark.parametrize(("receiver_host", "mapping_count"), [("127.0.0.1", 2), ("127.0.0.2", 1)])
def test_messages_of_any_size_arrive_in_order(receiver_host, mapping_count):
    key_pair, initial_count = generate_key_pair(), count_ring_mappings()
    sender = SharedMemoryTransport(0, "127.0.0.1", key_pair)
    receiver = SharedMemoryTransport(1, receiver_host, key_pair)
    receiver.connect_peers([sender.endpoint], [])
    sender.connect_peers([], [1])
    sizes = [5, RING_BYTES, 0, RING_BYTES // 2, RING_BYTES // 2, 7] * 4
    messages = [bytes([index]) * size for index, size in enumerate(sizes)]
    sender.send(1, b"first")
    assert receiver.receive(0) == b"first"
    with ThreadPoolExecutor() as executor:
        received = executor.map(lambda _: [receiver.receive(0) for _ in messages], [None])
        for message in messages:
            sender.send(1, message)
        assert list(received) == [messages]
    assert count_ring_mappings() == initial_count + mapping_count
    sender.close()
    receiver.close()
    assert count_ring_mappings() == initial_count


def test_a_ring_is_private_and_a_killed_sender_is_detected():
    key_pair = generate_key_pair()
    receiver = SharedMemoryTransport(1, "127.0.0.1", key_pair)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SENDER_PROGRAM], **pipes) as sender:
        keys = key_pair["public"].decode(), key_pair["secret"].decode()
        print(*keys, sep="\n", file=sender.stdin, flush=True)
        receiver.connect_peers([sender.stdout.readline().strip()], [])
        for text in ("over the socket", "through the ring"):
            print(text, file=sender.stdin, flush=True)
            assert receiver.receive(0) == f"{text}\n".encode()
        (status,) = map(os.stat, list_ring_files(sender.pid))
        assert stat.S_IMODE(status.st_mode) == 0o600
        assert status.st_nlink == 0  # no name, so it ends with the last process that maps it
        sender.kill()
    with pytest.raises(ActorLostError, match="was lost"):
        receiver.receive(0)
    receiver.close()
