"""Queries of the moments that a run has learned, and recall of what followed them."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import ConfigError, InputError
from cortex.experiment.data_sources.image_encoder import ImageEncoder
from cortex.experiment.data_sources.image_tracks import DEFAULT_SOURCE_NAME
from cortex.experiment.data_sources.images import ImageData, has_episodic_top
from cortex.experiment.moment_files import build_moment_index
from cortex.experiment.phase_directories import read_stored_experiment
from cortex.inputs.frame_sources import open_frame_source
from cortex.inputs.images import PhotoPan
from cortex.protocol import Array
from cortex.protocol.inputs import as_array
from cortex.simulator import Simulator
from cortex.sparsey import Matches, Recaller
from cortex.storage.checkpoint import Checkpoint, find_final_directory

_FRAMES_PER_QUERY = 256


class RunMemory:
    """The final state of the run in `directory`, loaded into this process. The run is unchanged."""

    def __init__(self, directory: Path) -> None:
        final_directory = find_final_directory(directory)
        experiment = read_stored_experiment(final_directory)
        network, data = experiment.network, experiment.data
        self._top_name = network.levels[-1].name
        if not has_episodic_top(network):
            raise ConfigError(
                f'{directory} cannot be queried: its last level, "{self._top_name}", must have '
                'model = "episodic-sparsey", as in examples/video.toml'
            )
        encoder = None
        if isinstance(data, ImageData) and len(network.inputs) == 1:
            encoder = ImageEncoder.select(network.inputs[0], data)
            self._pixels = data.pixels
        if encoder is None:
            raise ConfigError(f"{directory} cannot be queried: it must have one input of images")
        self._encoder = encoder
        self._input = network.inputs[0]
        saved = Checkpoint(final_directory)
        self._index = build_moment_index(final_directory, saved.clock.step)
        if not len(self._index):
            raise ConfigError(f'{directory} cannot be queried: "{self._top_name}" learned nothing')
        self._simulator = Simulator(saved)

    def prepare_images(self, frames: ArrayLike) -> Iterator[Array]:
        """Return uint8 `frames`, gray or colour and of any size, as the encoder takes them."""
        array = as_array(frames)
        has_image_shape = array.ndim == 3 or (array.ndim == 4 and 1 <= array.shape[3] <= 4)
        if array.dtype != np.uint8 or not has_image_shape or 0 in array.shape[1:]:
            raise InputError(
                "frames must be uint8 of shape (n, height, width), with an optional last axis for "
                f"RGB; got {array.dtype} of shape {array.shape}"
            )
        return map(self._encoder.prepare_image, array)

    def read_images(self, path: Path, start: int = 0) -> Iterator[Array]:
        """Return the frames of an image or a clip, as the encoder takes them."""
        source = open_frame_source(path, self._input.name, self._pixels)
        return source.read(self._encoder.image_shape, start, self._encoder.auto_exposure)

    def read_learned_image(self, source: str, frame: int) -> Array | None:
        """Return a frame of a learned clip for display, or None if its file is unavailable."""
        try:
            if source == DEFAULT_SOURCE_NAME:
                images = PhotoPan().read(self._encoder.image_shape, frame)
            else:
                images = self.read_images(Path(source), frame)
            return next(images, None)
        except InputError:
            return None

    def encode_image(self, image: Array) -> Array:
        return self._encoder.find_edges(image)

    def find_moments(self, images: Iterable[Array]) -> Matches:
        """Return the best match of each of `images`, on its own. They are read in batches."""
        frames = map(self.encode_image, images)
        parts = [
            self._index.query(self._simulator, np.array(batch))
            for batch in batched(frames, _FRAMES_PER_QUERY, strict=False)
        ]
        if not parts:
            return Matches(np.zeros(0, int), [], np.zeros(0, int), np.zeros(0), np.zeros(0))
        return Matches(
            moment=np.concatenate([part.moment for part in parts]),
            source=[name for part in parts for name in part.source],
            frame=np.concatenate([part.frame for part in parts]),
            familiarity=np.concatenate([part.familiarity for part in parts]),
            confidence=np.concatenate([part.confidence for part in parts]),
        )

    def recall_frames(self, moment: int, steps: int) -> Array:
        """Return the encoded frames after `moment`, at most `steps`, decoded from the weights."""
        codes = self._index.get_following_codes(moment, steps)
        if not len(codes):
            return np.zeros((0, *self._input.frame_shape), bool)
        return self._recaller.decode(self._top_name, codes)

    @cached_property
    def _recaller(self) -> Recaller:
        return Recaller(self._simulator)
