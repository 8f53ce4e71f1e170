"""The data source "rgbd": directories of RGB-D frames, for evidence modules to learn and test."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from cortex.engine.recording import Recording
from cortex.errors import ConfigError, InputError, prefix_errors
from cortex.evidence.images import STEP_COUNT, ImageEpisode
from cortex.evidence.matches import Match
from cortex.evidence.policy import LABEL_INPUT
from cortex.evidence.verification import ObjectModel, collect_models
from cortex.experiment.data_sources.base import DataReader, DataSource, resolve_path
from cortex.experiment.data_sources.episodes import (
    Episode,
    EpisodeReader,
    check_network,
    get_scored_ports,
)
from cortex.inputs.rgbd import list_frames
from cortex.network import Network
from cortex.protocol import Array, PositiveInt
from cortex.sensors import RgbdImage
from cortex.sensors.regions import survey_image
from cortex.simulator import Simulator


class RgbdData(DataSource):
    """An episode for each frame: first those to learn, then those to test. See docs/cameras.md.

    Parameters
    ----------
    path : str
        The directory of the frames to learn. Its subdirectories name the known objects.
    test_path : str, optional
        The directory of the frames to test.
    episode : int, default 1000
        Steps per learned frame.
    vote : bool, default True
        Whether the modules apply the votes that they receive.
    """

    kind: ClassVar[str] = "rgbd"

    path: str = ""
    test_path: str | None = None
    episode: PositiveInt = 1000
    vote: bool = True

    def resolve_paths(self, base_directory: Path, input_path: Path | None) -> Self:
        if input_path is None and not self.path:
            raise ConfigError('the kind "rgbd" requires a path, or --input')
        path = input_path.absolute() if input_path else resolve_path(base_directory, self.path)
        test_path = self.test_path and str(resolve_path(base_directory, self.test_path))
        return replace(self, path=str(path), test_path=test_path)

    def get_required_ports(self, network: Network) -> Mapping[str, tuple[str, ...]]:
        return get_scored_ports(network, is_labelled=True)

    def open(self, network: Network) -> DataReader:
        if len(network.levels) > 1:
            raise ConfigError(f'the kind "rgbd" requires one level, not {len(network.levels)}')
        return _RgbdReader(self, network, check_network(network, [LABEL_INPUT]))


class _RgbdReader(EpisodeReader):
    def __init__(self, data: RgbdData, network: Network, module_count: int) -> None:
        learned = list_frames(Path(data.path))
        tested = list_frames(Path(data.test_path)) if data.test_path else []
        episodes = [Episode(frame.name, "learn", data.episode) for frame in learned]
        episodes += [Episode(frame.name, "test", STEP_COUNT) for frame in tested]
        super().__init__(network, episodes, sorted({frame.name for frame in learned}), data.vote)
        self._frames = learned + tested
        self._module_count = module_count
        self._models: dict[int, list[ObjectModel]] | None = None
        self.files = list(dict.fromkeys(path for frame in self._frames for path in frame.paths))
        self._read_image(0)  # a wrong camera file is reported before the run starts

    def observe_episode(self, index: int) -> Array:
        episode, image = self.episodes[index], self._read_image(index)
        if episode.kind == "test":
            return ImageEpisode(image, self._module_count, self.network.seed).observations.rows
        rng = np.random.default_rng([self.network.seed, index])
        observations = survey_image(image, self._module_count, rng, episode.step_count)
        if not observations.is_on_object.any():
            raise InputError(f"{self._frames[index].depth} has no depth on the object to learn")
        return observations.rows

    def find_match(self, index: int, recording: Recording, run_directory: Path) -> Match:
        if self._models is None:
            with Simulator.load(run_directory) as simulator:
                self._models = collect_models(simulator.state(self.network.levels[0].name))
        episode = ImageEpisode(self._read_image(index), self._module_count, self.network.seed)

        def select_steps(steps: slice) -> Recording:
            ports = {name: rows[steps] for name, rows in recording.ports.items()}
            return Recording(recording.steps[steps], ports)

        return episode.find_match(select_steps, self._models, self.known_names)

    def _read_image(self, index: int) -> RgbdImage:
        frame = self._frames[index]
        arrays = frame.read_arrays()
        with prefix_errors(str(frame.depth)):
            return RgbdImage(*arrays)
