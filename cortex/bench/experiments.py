"""The experiments of the scaling studies: the built-in ones, and wider copies of any."""

from dataclasses import replace
from pathlib import Path

import av
import numpy as np

from cortex.bench.sampling import sample_input
from cortex.bench.workloads import build_mac_network, has_regular_grids
from cortex.engine.tiles import count_input_bytes
from cortex.experiment.config import Experiment, Settings
from cortex.experiment.data_sources.images import ImageData
from cortex.network import Network
from cortex.storage.files import translate_os_errors

_ENDLESS_STEP_COUNT = 10**9
_VIDEO_PIXEL_COUNT = 36 * 2**20  # a run would cache a shorter video, and decode it only once
_MIN_FRAME_COUNT, _MAX_FRAME_COUNT = 16, 4096
_BLOCK_SIZE = 4  # pixels a side


def build_mac_experiments(
    mac_count: int, input_path: Path | None, scratch_directory: Path
) -> dict[str, Experiment]:
    """Return the built-in experiments by name. They read `input_path`, or a video of noise."""
    networks = {
        "windows": build_mac_network(mac_count, lock_step=False),
        "lock-step": build_mac_network(mac_count, lock_step=True),
    }
    if input_path is None:
        input_path = scratch_directory / "noise.avi"
        with translate_os_errors(f"write {input_path}"):
            _write_noise_video(input_path, *networks["windows"].inputs[0].grid)
    data = ImageData(path=str(input_path.absolute()))
    settings = Settings(steps=_ENDLESS_STEP_COUNT)
    return {name: Experiment(network, data, settings) for name, network in networks.items()}


def can_widen(experiment: Experiment) -> bool:
    return has_regular_grids(experiment.network)


def widen_experiment(experiment: Experiment, factor: int, scratch_directory: Path) -> Experiment:
    """Return a copy with `factor` times as many columns in every grid, for weak scaling.

    It reads the first frames of the input, encoded and tiled, so each module's work is the same.
    """
    network = experiment.network
    batch, _ = sample_input(network, experiment.data.open(network), max_seconds=np.inf)
    batch = batch[: max(2, _VIDEO_PIXEL_COUNT // factor // count_input_bytes(network))]
    inputs = [
        replace(spec, shape=(*spec.shape[:-1], spec.shape[-1] * factor)) for spec in network.inputs
    ]
    levels = [
        replace(level, grid=(level.grid[0], level.grid[1] * factor)) for level in network.levels
    ]
    paths = {}
    for index, spec in enumerate(inputs):
        paths[spec.name] = path = str(scratch_directory.absolute() / f"wide-{index}.npy")
        frames = np.tile(batch.frames[spec.name], (1, 1, factor, 1))
        with translate_os_errors(f"write {path}"):
            np.save(path, frames.reshape(len(frames), *spec.frame_shape))
    settings = replace(experiment.settings, steps=_ENDLESS_STEP_COUNT)
    return Experiment(Network(inputs, levels, network.seed), ImageData(path=paths), settings)


def _write_noise_video(path: Path, height: int, width: int) -> None:
    """Write a pan across random black and white blocks, whose edges keep most macs active."""
    frame_count = min(
        max(_VIDEO_PIXEL_COUNT // (height * width), _MIN_FRAME_COUNT), _MAX_FRAME_COUNT
    )
    block_shape = height // _BLOCK_SIZE, (width + frame_count) // _BLOCK_SIZE + 1
    blocks = 255 * np.random.default_rng(0).integers(2, size=block_shape, dtype=np.uint8)
    scene = blocks.repeat(_BLOCK_SIZE, axis=0).repeat(_BLOCK_SIZE, axis=1)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=25)
        stream.cctx.height, stream.cctx.width = height, width
        stream.cctx.thread_count = 1  # so that a resumed benchmark writes the same file
        for offset in range(frame_count):
            pixels = np.ascontiguousarray(scene[:, offset : offset + width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="gray")))
        container.mux(stream.encode())
