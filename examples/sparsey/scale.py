"""Does a top level that is filled to a large capacity still find its first and last views?

Queries are noisy copies of the first and the last 1,000 views. For the last seed, the networks,
indices and encoded views are saved under --out, where query_speed.py reads them.
"""

import shutil

import faiss
import numpy as np
import pandas as pd
import study
import views

from cortex import sparsey

BATCH_VIEWS = 1000
HNSW_LINKS, HNSW_SEARCH_DEPTH = 16, 64


def save_memory(sim, index, directory):
    shutil.rmtree(directory, ignore_errors=True)  # from an earlier run of this study
    sim.save(directory / "network")
    index.save(directory / "moments")


def fill_network(args, clips, seed, directory):
    """Store `args.capacity` views. Return the simulator, index, baselines' data and test views."""
    sim, index = views.create_simulator(seed, capacity=args.capacity), sparsey.MomentIndex()
    batch_count = args.capacity // BATCH_VIEWS
    packed_frames, hashes, test_images = [], [], []
    for batch in range(batch_count):
        images = views.crop_views(views.sample_views(clips, BATCH_VIEWS, (seed, batch)))
        frames = views.encode_images(images)
        codes = views.run_as_episodes(sim, frames, True, views.TOP)[views.TOP].codes
        index.add(codes, first_frame=len(index))
        packed_frames.append(views.pack_bits(frames))
        hashes.append(views.compute_perceptual_hashes(images))
        if batch in (0, batch_count - 1):
            test_images.append(images)
            if directory:
                save_memory(sim, index, directory / ("last" if batch else "first"))
    return sim, index, np.concatenate(packed_frames), np.concatenate(hashes), test_images


def run_seed(args, clips, seed):
    directory = args.out / "scale" if seed == args.seeds - 1 else None
    sim, index, packed_frames, hashes, test_images = fill_network(args, clips, seed, directory)
    images = views.add_noise(np.concatenate(test_images), np.random.default_rng(seed))
    queries = views.encode_images(images)
    found = {
        "macs": index.query(sim, queries).moment,
        "perceptual hash": views.find_nearest(hashes, views.compute_perceptual_hashes(images))[0],
    }
    byte_counts = {"perceptual hash": hashes.nbytes}
    states = [sim.state(level) for level in sim.network.index]
    byte_counts["macs"] = sum(array.nbytes for state in states for array in state.values())
    print(f"Seed {seed}: {sim.summary()[views.TOP]['new_codes']:,} views stored", flush=True)
    if directory:  # the slow baselines run for one seed
        hnsw = faiss.IndexBinaryHNSW(queries[0].size, HNSW_LINKS)
        hnsw.hnsw.efSearch = HNSW_SEARCH_DEPTH
        hnsw.add(packed_frames)
        for name, peer in (
            ("exact search", views.create_exact_index(packed_frames)),
            ("HNSW", hnsw),
        ):
            found[name] = peer.search(views.pack_bits(queries), 1)[1][:, 0]
            byte_counts[name] = faiss.serialize_index_binary(peer).nbytes
        faiss.write_index_binary(hnsw, str(directory / "hnsw.faiss"))
        np.savez(directory / "frames.npz", stored=packed_frames, queries=queries)
    moments = np.arange(len(index))
    expected = np.array([moments[:BATCH_VIEWS], moments[-BATCH_VIEWS:]])
    for name, indices in found.items():
        first, last = (indices.reshape(2, -1) == expected).mean(axis=1)
        yield {"method": name, "first": first, "last": last, "MB": byte_counts[name] / 1e6}


if __name__ == "__main__":
    args = study.parse_options(__doc__, views.DATA_HELP, capacity=100_000, seeds=1)
    if args.capacity < 2 * BATCH_VIEWS:
        raise SystemExit(f"--capacity must be at least {2 * BATCH_VIEWS}")
    clips = views.read_clips(args.data)
    table = pd.DataFrame(row for seed in range(args.seeds) for row in run_seed(args, clips, seed))
    axes = study.create_axes(1)
    summary = table.groupby("method", sort=False).mean()
    summary[["first", "last"]].plot.bar(ax=axes[0], rot=15, ylabel="views found")
    study.write_results(args, "scale", table, axes)
