"""Harnesses that pass arbitrary bytes to the message and checkpoint readers.

Each harness has `seeds`, a list of valid inputs, and `read_input`, which runs one input.
"""

import json
from pathlib import Path
from struct import calcsize, iter_unpack
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

import cortex
from cortex import sparsey
from cortex.engine.footprint import estimate_model_bytes
from cortex.engine.partition import partition_network
from cortex.engine.routes import assign_shards
from cortex.engine.shard import Shard
from cortex.engine.shard_records import WindowRequest
from cortex.errors import InsufficientMemoryError, ScheduleError
from cortex.messages import encode_message
from cortex.storage.checkpoint import Checkpoint
from support.families import list_family_cases, list_htm_cases

TWO_MAC_NETWORK = cortex.Network(
    cortex.Input("pixels", (1, 4)), cortex.Level("L1", sparsey.Sparsey(q=2, k=4), (1, 2), lateral=1)
)
PATCH_FLAG = 128
MAX_SEED_BYTES = 2000
MAX_MODEL_BYTES = 10**7


def make_message(turn, phase=0, q=2, row_count=1):
    """Return rows of one mac's code and its count of hypotheses."""
    return encode_message(phase, turn, (bytes(2 * q) + b"\1") * row_count)


class MessageHarness:
    """The transport of a real shard. It delivers the input as the peer's message for turn 1."""

    seeds = (make_message(1),)
    assignment = assign_shards(TWO_MAC_NETWORK, partition_network(TWO_MAC_NETWORK, 2))[0]

    def read_input(self, data):
        self.incoming = [make_message(-1), make_message(0), data, make_message(2)]
        self.outgoing = []
        shard = Shard(TWO_MAC_NETWORK, self.assignment, transport=self)
        shard.start_at_step(0)
        request = WindowRequest(
            first_step=0,
            ages=np.arange(3),
            learn_flags=[True],
            inputs={"pixels": np.ones((3, 1, 2, 1), bool)},
            is_remote=False,
            recordings=[],
            history_steps=[],
        )
        shard.run_window(request)

    def send(self, peer_rank, data):
        self.outgoing.append(data)

    def receive(self, peer_rank):
        if not self.incoming:
            raise ScheduleError("a message is missing")
        return self.incoming.pop(0)


class TargetFile(NamedTuple):
    checkpoint_path: Path
    manifest: dict
    entry: dict | None  # the file's entry in `manifest`; None for the manifest itself
    original: bytes
    frames: np.ndarray


class CheckpointHarness:
    """A checkpoint of each family. The input's first byte selects a file; the rest replaces it.

    If that byte has `PATCH_FLAG` set, the rest is a list of patches: a uint16 offset and a value.
    """

    def __init__(self, directory):
        self.targets = []
        for name, network, frames in (*list_family_cases(), *list_htm_cases()):
            simulator = cortex.Simulator(network)
            simulator.run(frames, starts=[12])
            path = simulator.save(directory / name)
            manifest = read_manifest(path)
            manifest_bytes = json.dumps(manifest).encode()
            for entry in [None, *manifest["parcels"], *manifest["attachments"].values()]:
                original = (path / entry["name"]).read_bytes() if entry else manifest_bytes
                self.targets.append(TargetFile(path, manifest, entry, original, frames[:4]))
        self.seeds = [bytes([PATCH_FLAG + index]) for index in range(len(self.targets))]
        self.seeds += [
            bytes([index]) + target.original
            for index, target in enumerate(self.targets)
            if len(target.original) < MAX_SEED_BYTES
        ]

    def read_input(self, data):
        selector, content = (data or b"\0")[0], data[1:]
        target = self.targets[selector % PATCH_FLAG % len(self.targets)]
        if selector >= PATCH_FLAG:
            content = apply_patches(target.original, content)
        path = target.checkpoint_path
        try:
            if target.entry:
                replace_checkpoint_file(path, target.manifest, target.entry, content)
            else:
                write_manifest(path, content)
            checkpoint = Checkpoint(path)
            if estimate_model_bytes(checkpoint.network) > MAX_MODEL_BYTES:
                raise InsufficientMemoryError("the network is valid, but too large to fuzz")
            cortex.Simulator(checkpoint).run(target.frames, starts=[2])
        finally:
            if target.entry:
                replace_checkpoint_file(path, target.manifest, target.entry, target.original)


def apply_patches(original, patches, patch_format="<HB"):
    content, size = bytearray(original), calcsize(patch_format)
    for offset, value in iter_unpack(patch_format, patches[: len(patches) // size * size]):
        content[offset % len(content)] = value
    return content


def read_manifest(checkpoint_path):
    return json.loads((checkpoint_path / "manifest.json").read_text())["content"]


def write_manifest(checkpoint_path, content):
    envelope = b'{"format":1,"checksum":"%s","content":%s}'
    checksum = xxh3_128_hexdigest(content).encode()
    (checkpoint_path / "manifest.json").write_bytes(envelope % (checksum, content))


def replace_checkpoint_file(checkpoint_path, manifest, entry, content):
    """Overwrite the file of `entry`, and update the checksums to match."""
    (checkpoint_path / entry["name"]).write_bytes(content)
    entry |= {"size": len(content), "checksum": xxh3_128_hexdigest(content)}
    write_manifest(checkpoint_path, json.dumps(manifest).encode())
