"""The time of a query with 1,000 views stored and at capacity, beside faiss on one thread.

Run scale.py first, with the same --out. Times are medians of interleaved rounds, from encoded
frames to matches, for single queries and for batches.
"""

from functools import partial
from time import perf_counter

import faiss
import numpy as np
import pandas as pd
import study
import views

import cortex
from cortex import sparsey

BATCH_SIZES = (1, 50)


def load_searches(directory):
    """Return the queries, and by name a function that searches for a batch of them."""
    searches = {}
    for name, stage in (("macs, first 1,000", "first"), ("macs, at capacity", "last")):
        sim = cortex.Simulator.load(directory / stage / "network")
        searches[name] = partial(sparsey.MomentIndex.load(directory / stage / "moments").query, sim)
    with np.load(directory / "frames.npz") as arrays:
        exact, queries = views.create_exact_index(arrays["stored"]), arrays["queries"]
    hnsw = faiss.read_index_binary(str(directory / "hnsw.faiss"))
    searches["exact search"] = lambda frames: exact.search(views.pack_bits(frames), 1)
    searches["HNSW"] = lambda frames: hnsw.search(views.pack_bits(frames), 1)
    return queries, searches


def measure_searches(queries, searches, round_count):
    rng = np.random.default_rng(0)
    for _ in range(round_count):
        frames = rng.choice(queries, max(BATCH_SIZES), replace=False)
        for batch_size in BATCH_SIZES:
            for name, search in searches.items():
                start_time = perf_counter()
                for start in range(0, len(frames), batch_size):
                    search(frames[start : start + batch_size])
                microseconds = (perf_counter() - start_time) / len(frames) * 1e6
                yield {"method": name, "batch": batch_size, "microseconds": microseconds}


if __name__ == "__main__":
    args = study.parse_options(__doc__, rounds=15)
    if not (args.out / "scale").is_dir():
        raise SystemExit(f"{args.out / 'scale'} does not exist; run scale.py first")
    table = pd.DataFrame(measure_searches(*load_searches(args.out / "scale"), args.rounds))
    times = table.pivot_table("microseconds", "batch", "method", "median", sort=False)
    axes = study.create_axes(1)
    times.plot.bar(ax=axes[0], logy=True, rot=0, ylabel="microseconds per query")
    times["capacity / first"] = times["macs, at capacity"] / times["macs, first 1,000"]
    times["exact / macs"] = times["exact search"] / times["macs, at capacity"]
    study.write_results(args, "query_speed", table, axes, times.round(2))
