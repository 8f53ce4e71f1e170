"""The clips, views, network and baselines shared by the studies of recognition."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import cortex
from cortex import sparsey
from cortex.encoders.oriented_edges import OrientedEdges
from cortex.inputs.video import Video
from cortex.inputs.wander import wander

DATA_HELP = "a directory of videos to learn"
SHAPE, CLIP_SHAPE = (64, 64), (288, 384)
MARGIN = 4  # pixels around a view, so that a shift reveals real content
NOISE = 4  # standard deviation, in gray levels
TOP = "L3"
ENCODER = OrientedEdges()


def list_videos(directory):
    suffixes = {".avi", ".mkv", ".mov", ".mp4", ".webm"}
    paths = [path for path in sorted(Path(directory).glob("*")) if path.suffix.lower() in suffixes]
    if not paths:
        raise SystemExit(f"{directory} contains no videos")
    return paths


def read_clips(directory):
    return [np.array(list(Video(path).read(CLIP_SHAPE))) for path in list_videos(directory)]


def sample_views(clips, count, seed):
    """Return `count` views, with margins, at random frames, positions, scales and angles."""
    stream = wander(clips, tuple(side + 2 * MARGIN for side in SHAPE), 1, seed)
    return np.concatenate(list(islice(stream, count)))


def crop_views(views, shift=0):
    """Remove the margins, after a shift of `shift` pixels along both axes."""
    if not shift:
        return views[:, MARGIN:-MARGIN, MARGIN:-MARGIN]
    offset = shift - MARGIN
    transform = np.array([[1, 0, offset], [0, 1, offset]], np.float32)
    return np.array([cv2.warpAffine(view, transform, SHAPE[::-1]) for view in views])


def add_noise(images, rng):
    return (images + rng.normal(0, NOISE, images.shape)).round().clip(0, 255).astype(np.uint8)


def encode_images(images, encoder=ENCODER):
    return np.array([encoder(image) for image in images])


def create_simulator(
    seed, critical_period=True, capacity=sparsey.EpisodicSparsey.capacity, top_lateral=None
):
    """Return the network of examples/video.toml, after its critical period."""
    grids = [(8, 8), (4, 4), (1, 1)]
    network = sparsey.hierarchy((32, 32), grids=grids, capacity=capacity, width=8)
    *lower_levels, top = network.levels
    levels = [*lower_levels, replace(top, lateral=top_lateral)]
    sim = cortex.Simulator(cortex.Network(network.inputs, levels, seed))
    if critical_period:
        sparsey.run_critical_period(sim, map(ENCODER, sparsey.sample_photographs(SHAPE, seed)))
    return sim


def run_as_episodes(sim, frames, learn, record=None):
    return sim.run(frames, learn, record, starts=np.arange(len(frames)))


def pack_bits(frames):
    return np.packbits(frames.reshape(len(frames), -1), axis=1)


def pack_codes(codes, k):
    """Return the active cells of `codes`, (n, macs, q), as packed bits."""
    return pack_bits(codes[..., None] == np.arange(k, dtype=codes.dtype))


def compute_perceptual_hashes(images):
    """Return 64-bit hashes: the 8x8 lowest frequencies at 32x32, compared with their median."""
    reduced = (cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA) for image in images)
    spectra = np.array([cv2.dct(image.astype(np.float32))[:8, :8] for image in reduced])
    return pack_bits(spectra > np.median(spectra, axis=(1, 2), keepdims=True))


def create_exact_index(stored):
    import faiss

    faiss.omp_set_num_threads(1)
    index = faiss.IndexBinaryFlat(8 * stored.shape[1])
    index.add(stored)
    return index


def find_nearest(stored, queries):
    """Return the index of each query's nearest row of packed bits, and its Hamming distance."""
    distances, indices = create_exact_index(stored).search(queries, 1)
    return indices[:, 0], distances[:, 0]
