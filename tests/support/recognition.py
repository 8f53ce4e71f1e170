"""A small hierarchy that remembers frames, and clips for it."""

import av
import numpy as np

from cortex.inputs.images import PhotoPan
from support.samples import ROOT, run_cli

MAIN_EXAMPLE, FEEDBACK_EXAMPLE = ROOT / "examples/video.toml", ROOT / "examples/feedback.toml"
TEST_PHASES = """
[[phase]]
name = "train"
[[phase]]
name = "replay"
score = "replay"
data = { noise = 4 }
[[phase]]
name = "unseen"
score = "unseen"
data = { upside_down = true }
"""


def read_photographs(start, frame_count, stride=4):
    """Return uint8 (frame_count, 64, 64): distinct views of the built-in photographs."""
    frames = PhotoPan().read((64, 64), start)
    return np.array([next(frames) for _ in range(frame_count * stride)][::stride])


def write_clip(path, frames, codec="ffv1"):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 25)
        stream.cctx.height, stream.cctx.width = frames.shape[1:]
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray")))
        container.mux(stream.encode())
    return path


def write_experiment(path, phases=""):
    """Write examples/feedback.toml with a small top level, followed by `phases`."""
    text = FEEDBACK_EXAMPLE.read_text().replace("capacity = 4096", "capacity = 256")
    path.write_text(f"actors = 0\n{text}{phases}")
    return path


def run_experiment(experiment, directory, *options):
    assert run_cli("run", experiment, "--out", directory, *options) == 0
    return directory
