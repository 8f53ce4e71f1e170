"""Does `cortex query` locate a clip that was cut from a video, changed, and compressed again?

`cortex run examples/video.toml` learns the directory of videos. Each query is a file of its own.
It is located if it is known, in the right source, and within 3 frames of its true start, or, by a
second criterion, at a frame that looks the same. A mirrored clip
was never learned, and must be reported as not seen.
"""

import io
import json
import tempfile
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
import pandas as pd
import study
import views

from cortex.cli import main
from cortex.inputs.video import Video

EXPERIMENT = Path(__file__).parents[1] / "video.toml"
TOLERANCE = 3  # frames
# Two 64x64 frames look the same if at most this fraction of their pixels differ by more than this.
MAX_CHANGED_FRACTION, MAX_GRAY_DIFFERENCE = 0.01, 16
CHANGES = {  # each is followed by H.264 compression at this constant rate factor
    "re-encoded": (lambda rgb: rgb, 23),
    "heavily compressed": (lambda rgb: rgb, 35),
    "rescaled": (lambda rgb: cv2.resize(rgb, (160, 120), interpolation=cv2.INTER_AREA), 23),
    "30% darker": (lambda rgb: cv2.convertScaleAbs(rgb, alpha=0.7), 23),
    "mirrored": (lambda rgb: cv2.flip(rgb, 1), 23),
}
DESCRIPTORS = {
    "nearest neighbour": lambda images: views.pack_bits(views.encode_images(images)),
    "perceptual hash": views.compute_perceptual_hashes,
}


class Query(NamedTuple):
    path: Path
    change: str
    video: str
    start: int


def run_cortex(*arguments):
    """Run a command in this process, and return its output."""
    with redirect_stdout(io.StringIO()) as output:
        exit_code = main(list(map(str, arguments)))
    assert exit_code == 0, arguments
    return output.getvalue()


def write_clip(path, frames, rate_factor):
    with av.open(path, "w") as container:
        options = {"crf": str(rate_factor), "preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", 25, options)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())


def write_queries(video_path, directory, args):
    """Yield a query for each change of each of `args.clips` random clips of the video."""
    video = Video(video_path)
    rng = np.random.default_rng(0)
    for start in rng.choice(video.length - args.clip_length + 1, args.clips, replace=False):
        decoded_frames = islice(video.index.decode_frames(int(start)), args.clip_length)
        frames = [frame.to_ndarray(format="rgb24") for frame in decoded_frames]
        for change, (change_frame, rate_factor) in CHANGES.items():
            path = directory / f"{video_path.name}-{start}-{change}.mp4"
            write_clip(path, list(map(change_frame, frames)), rate_factor)
            yield Query(path, change, video_path.name, int(start))


def score_answer(query, video, start, images_by_video):
    """Return whether the answer is correct by each criterion. `video` is None for "not seen"."""
    if query.change == "mirrored":
        is_near = looks_same = video is None
    elif video != query.video:
        is_near = looks_same = False
    else:
        images = images_by_video[video]
        is_changed = cv2.absdiff(images[start], images[query.start]) > MAX_GRAY_DIFFERENCE
        is_near = abs(start - query.start) <= TOLERANCE
        looks_same = is_changed.mean() <= MAX_CHANGED_FRACTION
    return {"within 3 frames": is_near, "or looks the same": is_near or looks_same}


def measure_cortex(run_directory, queries):
    for query in queries:
        match = json.loads(run_cortex("query", run_directory, query.path, "--json"))
        yield query, Path(match["source"]).name if match["is_known"] else None, match["frame"]


def read_images(path):
    return np.array(list(Video(path).read(views.SHAPE, auto_exposure=True)))


def measure_baseline(describe, images_by_video, queries):
    """Find the start with the least Hamming distance over the clip. It rejects no query."""
    stored = {video: describe(images) for video, images in images_by_video.items()}
    for query in queries:
        if query.change == "mirrored":
            continue
        rows = describe(read_images(query.path))
        candidates = []
        for video, stored_rows in stored.items():
            start_count = len(stored_rows) - len(rows) + 1
            distances = sum(
                np.bitwise_count(stored_rows[index : index + start_count] ^ row).sum(axis=1)
                for index, row in enumerate(rows)
            )
            candidates.append((distances.min(), video, distances.argmin()))
        _, video, start = min(candidates)
        yield query, video, start


def measure_methods(args, directory, images_by_video):
    """Yield the name of a method, and its answer to each query."""
    paths = views.list_videos(args.data)
    queries = [query for path in paths for query in write_queries(path, directory, args)]
    for seed in range(args.seeds):
        run_directory = directory / f"run-{seed}"
        options = "--actors=0", f"--set=seed={seed}", "--set=phase=[]", "--out", run_directory
        run_cortex("run", EXPERIMENT, "--input", args.data, *options)
        yield f"cortex, seed {seed}", measure_cortex(run_directory, queries)
    for name, describe in DESCRIPTORS.items():
        yield name, measure_baseline(describe, images_by_video, queries)


if __name__ == "__main__":
    args = study.parse_options(__doc__, views.DATA_HELP, clips=12, clip_length=8, seeds=3)
    images_by_video = {path.name: read_images(path) for path in views.list_videos(args.data)}
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for method, answers in measure_methods(args, Path(directory), images_by_video):
            for query, video, start in answers:
                scores = score_answer(query, video, start, images_by_video)
                rows.append({"method": method, **query._asdict(), "answer": start, **scores})
    table = pd.DataFrame(rows).drop(columns="path")
    summary = table.groupby(["change", "method"], sort=False)[list(scores)].mean()
    axes = study.create_axes(1)
    summary["within 3 frames"].unstack().plot.barh(ax=axes[0], xlabel="correct")
    study.write_results(args, "query", table, axes, summary.round(3))
