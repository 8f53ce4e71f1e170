"""Find which learned moment an image or a clip is, and recall the frames that followed it."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from cortex.cli import _options
from cortex.cli._actions import InputPathAction, PathAction
from cortex.errors import ConfigError, InputError
from cortex.formatting import format_cell

if TYPE_CHECKING:
    from cortex.experiment.run_memory import RunMemory
    from cortex.sparsey import Matches

_MAX_PICTURE_STEPS = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _options.add_run_directory(parser)
    parser.add_argument(
        "query", action=InputPathAction, metavar="IMAGE_OR_CLIP", help="anything that --input takes"
    )
    parser.add_argument("--each-frame", action="store_true", help="report every frame on its own")
    parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    parser.add_argument(
        "--recall",
        action=PathAction,
        metavar="FILE.png|FILE.npy",
        help="write the frames that followed the query's last recognised frame",
    )
    parser.add_argument(
        "--steps", type=int, default=8, metavar="N", help="frames to recall (default: 8)"
    )
    _options.add_models(parser)


def run_command(args: argparse.Namespace) -> int:
    from cortex.cli._display import print_table
    from cortex.experiment.run_memory import RunMemory

    if args.recall:
        _check_recall_options(args)
    _options.load_models(args)
    memory = RunMemory(args.directory)
    matches = memory.find_moments(memory.read_images(args.query))
    clip = matches.locate_clip()
    rows: list[Any] = matches.table().to_dict("records") if args.each_frame else []
    for row, source in zip(rows, matches.source, strict=False):
        row["source"] = source  # a DataFrame replaces None with NaN
    if args.json:
        print(json.dumps(rows or clip._asdict(), indent=2))
    elif args.each_frame:
        print_table([{"query_frame": index, **row} for index, row in enumerate(rows)], len(rows))
    elif clip.is_known:
        print(f"{format_cell(clip.source)}, frame {clip.frame} (confidence {clip.confidence:.2f})")
    else:
        print(f"not seen (confidence {clip.confidence:.2f})")
    if args.recall:
        _write_recall(args, memory, matches)
    return 0


def _check_recall_options(args: argparse.Namespace) -> None:
    if args.recall.suffix not in (".png", ".npy"):
        raise ConfigError(f"--recall must name a .png or .npy file, got {args.recall}")
    if args.recall.exists():
        raise ConfigError(f"{args.recall} already exists; choose another --recall")
    if args.steps < 1:
        raise ConfigError(f"--steps must be at least 1, got {args.steps}")
    if args.recall.suffix == ".png" and args.steps > _MAX_PICTURE_STEPS:
        raise ConfigError(f"a picture holds at most --steps {_MAX_PICTURE_STEPS}; write an .npy")


def _write_recall(args: argparse.Namespace, memory: RunMemory, matches: Matches) -> None:
    import io

    import numpy as np

    from cortex.storage.files import replace_file

    known_indices = np.flatnonzero(matches.is_known).tolist()
    if not known_indices:
        raise InputError(f"{args.query} was not seen, so there is nothing to recall")
    index = known_indices[-1]
    buffer = io.BytesIO()
    if args.recall.suffix == ".npy":
        np.save(buffer, memory.recall_frames(int(matches.moment[index]), args.steps))
    else:
        from cortex.report.recognition import build_example, plot_examples

        image = next(memory.read_images(args.query, index))
        example = build_example(memory, f"frame {index}", image, args.steps)
        plot_examples([example]).savefig(buffer, format="png", dpi=150)
    replace_file(args.recall, buffer.getvalue())
