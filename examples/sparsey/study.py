"""Options, output and random data shared by the studies in this directory."""

import argparse
from pathlib import Path

import numpy as np


def parse_options(description, data_help=None, **defaults):
    """Parse --out, an option for each keyword in `defaults` and, with `data_help`, --data."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    if data_help:
        parser.add_argument("--data", type=Path, required=True, help=data_help)
    parser.add_argument("--out", type=Path, default=Path("runs/sparsey"))
    for name, value in defaults.items():
        option_type = str if value is None else type(value)
        parser.add_argument(f"--{name.replace('_', '-')}", type=option_type, default=value)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    return args


def create_axes(column_count, row_count=1):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.9 * column_count + 0.6, 3.1 * row_count), layout="constrained")
    axes = np.ravel(figure.subplots(row_count, column_count))
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return axes


def write_results(args, name, table, axes, summary=None):
    """Write NAME.csv and NAME.png, and print `summary`, or `table` if there is none."""
    table.to_csv(args.out / f"{name}.csv", index=False)
    axes[0].figure.savefig(args.out / f"{name}.png", dpi=72)
    text = table.to_string(index=False) if summary is None else summary.to_string()
    print(text, f"\nWrote {args.out / name}.csv and .png")


def make_random_frames(rng, shape, feature_count, active_count):
    """Return bool (*shape, feature_count), with `active_count` active bits in each frame."""
    return rng.permuted(
        np.broadcast_to(np.arange(feature_count) < active_count, (*shape, feature_count)), axis=-1
    )


def move_active_bits(rng, frames, fraction):
    """Return `frames` with `fraction` of each frame's active bits moved to inactive indices."""
    flat = frames.reshape(-1, frames.shape[-1]).copy()
    for frame in flat:
        active_bits = np.flatnonzero(frame)
        inactive_bits = np.flatnonzero(~frame)
        count = round(fraction * len(active_bits))
        frame[rng.choice(active_bits, count, replace=False)] = False
        frame[rng.choice(inactive_bits, count, replace=False)] = True
    return flat.reshape(frames.shape)
