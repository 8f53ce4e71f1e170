"""The critical period, in which the lower levels learn their features before the top stores."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import ConfigError, InputError
from cortex.models.sparsey import FeatureSparsey
from cortex.models.sparsey.group import UP_INDEX
from cortex.network import Level, Network
from cortex.protocol import Array
from cortex.simulator import Simulator
from cortex.sparsey.levels import get_mac_model, get_up_links

_CHUNK_FRAMES = 32
_MAX_FRAMES_PER_CELL = 2  # ends a level's critical period if some macs see few novel inputs
_TRAINED_KEYS = ("up", "up_load", "stored", "weights_set")


def sample_photographs(shape: tuple[int, int], seed: int = 0) -> Iterator[Array]:
    """Yield random views of two built-in photographs indefinitely.

    Parameters
    ----------
    shape : (int, int)
        The height and width of a view.
    seed : int, default 0
        The seed of the positions, scales and angles.

    Yields
    ------
    uint8 array of `shape`
    """
    # Imported on use, because they load OpenCV and FFmpeg.
    from cortex.inputs.image_files import read_8_bit_image
    from cortex.inputs.images import PhotoPan
    from cortex.inputs.wander import wander

    clips = [read_8_bit_image(path)[None] for path in PhotoPan().files]
    return chain.from_iterable(wander(clips, shape, 1, seed))


def run_critical_period(sim: Simulator, frames: Iterable[ArrayLike]) -> None:
    """Train the levels of feature macs one at a time from the bottom, and freeze each.

    Other levels, the step count and the digest are unchanged. A network without feature macs is
    left as it is. The training runs in this process, whatever the placement of `sim`.

    Parameters
    ----------
    sim : Simulator
        A simulator at step 0, whose feature macs read its first input, directly or through other
        feature macs.
    frames : iterable of arrays of shape frame_shape
        Varied samples of encoded input, such as `map(encoder, sample_photographs(shape))`. A level
        reads at most `2 * q * k` of them. If they run out, the next level reads them again, and
        the remaining cells keep their initial weights.
    """
    levels = _list_feature_levels(sim.network)
    if not levels:
        return
    if sim.steps:
        raise ConfigError(
            f"the simulator is at step {sim.steps:,}; a critical period must precede step 0, "
            "because it changes the codes that the upper levels have stored"
        )
    chunks = _FrameChunks(frames)
    with Simulator(Network(sim.network.inputs[0], levels, sim.network.seed)) as trainer:
        for level in levels:
            _train_level(trainer, level, chunks)
        for level in levels:
            trained: dict[str, Any] = trainer.state(level.name)
            limits: Any = sim.state(level.name)["limits"]
            limits[:, UP_INDEX] = 0
            entries = {key: trained[key] for key in _TRAINED_KEYS}
            sim.set_state(level.name, entries | {"limits": limits})


def _list_feature_levels(network: Network) -> list[Level]:
    """Return the levels of feature macs, learning online and with only bottom-up input."""
    levels = []
    source_names = {network.inputs[0].name}
    for level in network.levels:
        if not isinstance(level.model, FeatureSparsey):
            continue
        source_name = get_up_links(network, level.name)[0].source.name
        if source_name not in source_names:
            raise ConfigError(
                f'level "{level.name}" reads "{source_name}"; in a critical period, feature macs '
                "must read the first input or other feature macs"
            )
        source_names.add(level.name)
        also = tuple(subscription for subscription in level.also if subscription.role == "up")
        source = None if also else source_name
        model = replace(level.model, learns_online=True)
        levels.append(
            replace(level, model=model, source=source, lateral=None, top_down=False, also=also)
        )
    return levels


class _FrameChunks:
    """Frames in chunks. Every iteration starts at the first frame."""

    def __init__(self, frames: Iterable[ArrayLike]) -> None:
        self._frames = iter(frames)
        self._chunks: list[list[ArrayLike]] = []

    def __iter__(self) -> Iterator[list[ArrayLike]]:
        yield from self._chunks
        while chunk := list(islice(self._frames, _CHUNK_FRAMES)):
            self._chunks.append(chunk)
            yield chunk
        if not self._chunks:
            raise InputError("a critical period needs at least one frame")


def _train_level(trainer: Simulator, level: Level, chunks: _FrameChunks) -> None:
    cell_count = get_mac_model(trainer.network, level.name).cell_count
    for chunk in islice(chunks, -(-_MAX_FRAMES_PER_CELL * cell_count // _CHUNK_FRAMES)):
        trainer.run(np.array(chunk), [level.name], record=[], starts=np.arange(len(chunk)))
        if trainer.summary()[level.name]["frozen"] == 1:
            break
