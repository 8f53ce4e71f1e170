"""Does the time to store or to retrieve change as a memory fills? On one core.

The peers are faiss's exact search and HNSW on packed bits. They hold the frames of the same
sequences, and are asked for the nearest to a frame with 20% of its pixels moved. They run if
--faiss-python names a Python that has faiss.
"""

import json
import subprocess
import sys
from time import perf_counter

import numpy as np
import study

SEQUENCE_COUNTS = {"SequenceMemory": 6168, "Mac": 640}  # the mac freezes at about 660
FRAME_SIZES = {"SequenceMemory": (100, 20), "Mac": (2048, 40)}  # (bits, active bits)
BLOCK_COUNT, TIMED_BLOCKS = 40, (0, 10, 20, 30, 39)


class SequenceMemorySubject:
    def __init__(self):
        from cortex import sparsey

        self.memory = sparsey.SequenceMemory()
        self.cues = []

    def store_sequences(self, sequences):
        self.cues += [self.memory.learn(frames) for frames in sequences]

    def retrieve_items(self, items, corrupted):
        return [self.memory.recall(self.cues[item], 10) for item in items]


class MacSubject:
    def __init__(self):
        from cortex import sparsey

        self.mac = sparsey.Mac(2048, q=16, k=384, recurrent=False, stored_codes=8192)

    def store_sequences(self, sequences):
        self.mac.run(sequences.reshape(-1, 2048))
        assert not self.mac.frozen

    def retrieve_items(self, items, corrupted):
        return self.mac.run(corrupted, learn=False)


class FaissSubject:
    def __init__(self, kind, features):
        import faiss

        faiss.omp_set_num_threads(1)
        bits = -(-features // 8) * 8
        self.index = (
            faiss.IndexBinaryHNSW(bits, 16) if kind == "HNSW" else faiss.IndexBinaryFlat(bits)
        )

    def store_sequences(self, sequences):
        self.index.add(np.packbits(sequences.reshape(-1, sequences.shape[2]), axis=1))

    def retrieve_items(self, items, corrupted):
        return self.index.search(np.packbits(corrupted, axis=1), 1)


def create_subject(task, kind):
    if kind == "SequenceMemory":
        return SequenceMemorySubject()
    if kind == "Mac":
        return MacSubject()
    return FaissSubject(kind, FRAME_SIZES[task][0])


def time_call(call, *arguments):
    start_time = perf_counter()
    call(*arguments)
    return perf_counter() - start_time


def measure_timings(task, kind, repeats):
    """Return microseconds per frame for each timed block: the minimum over `repeats` fills."""
    rng = np.random.default_rng(0)
    block_size = SEQUENCE_COUNTS[task] // BLOCK_COUNT
    sequences = study.make_random_frames(rng, (BLOCK_COUNT * block_size, 10), *FRAME_SIZES[task])
    queried = {
        block: rng.integers((block + 1) * block_size, size=block_size) for block in TIMED_BLOCKS
    }
    corrupted = {
        block: np.vstack(study.move_active_bits(rng, sequences[items], 0.2))
        for block, items in queried.items()
    }
    times = np.empty((repeats, BLOCK_COUNT, 2))
    for repeat in range(repeats):
        subject = create_subject(task, kind)
        for block, stored in enumerate(np.split(sequences, BLOCK_COUNT)):
            times[repeat, block, 0] = time_call(subject.store_sequences, stored)
            if block in TIMED_BLOCKS:
                times[repeat, block, 1] = time_call(
                    subject.retrieve_items, queried[block], corrupted[block]
                )
    min_times = times[:, TIMED_BLOCKS].min(axis=0) * 1e6 / (10 * block_size)
    return [
        {
            "task": task,
            "kind": kind,
            "frames": 10 * block_size * (block + 1),
            "store": store_time,
            "retrieve": retrieve_time,
        }
        for block, (store_time, retrieve_time) in zip(TIMED_BLOCKS, min_times.tolist(), strict=True)
    ]


def main():
    args = study.parse_options(__doc__, faiss_python=None, repeats=15, peer_repeats=3, peers_only=0)
    if args.peers_only:
        pairs = [(task, kind) for task in SEQUENCE_COUNTS for kind in ("exact", "HNSW")]
        print(
            json.dumps([row for pair in pairs for row in measure_timings(*pair, args.peer_repeats)])
        )
        return
    import pandas as pd

    rows = [row for task in SEQUENCE_COUNTS for row in measure_timings(task, task, args.repeats)]
    if args.faiss_python:
        command = [args.faiss_python, *sys.argv, "--peers-only", "1"]
        rows += json.loads(subprocess.check_output(command))
    table = pd.DataFrame(rows)
    axes = study.create_axes(2, 2)
    for index, (task, rows) in enumerate(table.groupby("task")):
        for panel, action in zip(axes[2 * index :], ("store", "retrieve"), strict=False):
            for kind, line in rows.groupby("kind"):
                panel.semilogy(line.frames, line[action], "o-", label=kind)
            panel.set(title=f"{task}: {action}", xlabel="frames held", ylabel="µs a frame")
            panel.legend(fontsize=8)
    study.write_results(args, "timing", table.round(2), axes)
    times = table.groupby(["task", "kind"])[["store", "retrieve"]]
    print("Full over empty:", (times.last() / times.first()).round(2), sep="\n")
    print("Slowest over fastest:", (times.max() / times.min()).round(2), sep="\n")


if __name__ == "__main__":
    main()
