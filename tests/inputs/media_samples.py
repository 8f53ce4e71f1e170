"""Frames and media files that several test files use."""

from itertools import islice

import av
import numpy as np

from cortex.encoders.edges import Edges
from cortex.inputs.images import PhotoPan

SHAPE = (48, 64)
FRAMES = np.array(list(islice(PhotoPan().read(SHAPE), 0, None, 8)))  # 125 frames


def write_video(path, codec="h264", frames=FRAMES, options=(), muxer=(), matrix=None, times=None):
    with av.open(path, "w", options=dict(muxer)) as container:
        stream = container.add_stream(codec, 25, options={"g": "20", **dict(options)})
        stream.cctx.height, stream.cctx.width = frames.shape[1:3]
        has_alpha = frames.ndim == 4
        stream.cctx.pix_fmt = "rgba" if has_alpha else "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if matrix is not None:
            (xx, xy), (yx, yy) = np.multiply(matrix, 2**16).tolist()
            stream.set_display_matrix([xx, xy, 0, yx, yy, 0, 0, 0, 2**30])
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(image, format="rgba" if has_alpha else "gray")
            frame.pts = index if times is None else times[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_edges(source):
    return np.array([Edges()(frame) for frame in source.read(SHAPE, auto_exposure=True)])


def compute_overlap(actual, expected):
    """Return the intersection over union of two edge maps."""
    return (actual & expected).sum() / (actual | expected).sum()
