"""Real RGB-D frames, recognised by modules that learned meshes.

    python examples/evidence/frames.py --data YCB --objects 77 --frames DIRECTORY [DIRECTORY ...]

docs/cameras.md has the layout of a directory. A name without a mesh is an unknown object.
"""

import time
from pathlib import Path

import pandas as pd
from common import (
    create_parser,
    load_surfaces,
    report_calibration,
    report_results,
    train_recognizer,
)
from masks import create_rough_masks

from cortex.inputs.rgbd import list_frames

COUNTED_COLUMNS = ["known", "right", "wrong", "unknown", "named"]


def recognize_directory(recognizer, directory):
    """Yield a row for each frame and each rough version of its mask."""
    for frame in list_frames(directory):
        depth, rgb, intrinsics, mask, pose = frame.read_arrays()
        masks = {"none": None} if mask is None else create_rough_masks(mask)
        is_known = frame.name in recognizer.names
        for mask_name, rough_mask in masks.items():
            start_time = time.process_time()
            match = recognizer.recognize_image(depth, rgb, intrinsics, rough_mask, pose)
            yield {
                "frames": directory.name,
                "mask": mask_name,
                "cpu_ms": 1e3 * (time.process_time() - start_time),
                "confidence": match.confidence,
                "guessed": match.guess == frame.name,
                "known": is_known,
                "right": match.name == frame.name,
                "wrong": is_known and match.name not in (frame.name, None),
                "unknown": not is_known,
                "named": not is_known and match.name is not None,
            }


def main():
    parser = create_parser(__doc__, episodes=None)
    parser.add_argument("--frames", type=Path, nargs="+", required=True)
    args = parser.parse_args()
    (surfaces,) = load_surfaces(args, seeds=[0])
    rows = []
    for seed in args.seeds:
        recognizer = train_recognizer(surfaces, seed=seed)
        for directory in args.frames:
            rows += recognize_directory(recognizer, directory)
    regions = pd.DataFrame(rows)
    counts = regions.groupby(["frames", "mask"], sort=False, as_index=False)[COUNTED_COLUMNS].sum()
    report_results(counts.to_dict("records"), args, "frames")
    report_calibration(regions.confidence.to_numpy(), regions.guessed.to_numpy())
    median, high = regions.cpu_ms.quantile([0.5, 0.95])
    print(f"CPU time of a region: median {median:.0f} ms, 95th percentile {high:.0f} ms")


if __name__ == "__main__":
    main()
