"""The data source "objects": sensors that move over 3-D surfaces, for evidence modules."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np

from cortex import sensors
from cortex.engine.recording import Recording
from cortex.errors import ConfigError
from cortex.evidence.matches import Match, Quorum, find_match
from cortex.evidence.policy import LABEL_INPUT
from cortex.experiment.data_sources.base import DataReader, DataSource, resolve_path
from cortex.experiment.data_sources.episodes import (
    PART_LABEL_INPUT,
    Episode,
    EpisodeReader,
    check_network,
    get_scored_ports,
)
from cortex.network import Network
from cortex.protocol import Array, NonNegativeInt, Params, PositiveInt
from cortex.sensors.meshes import Units, find_mesh_files

_AGENT_CLASSES = {"distant": sensors.DistantAgent, "surface": sensors.SurfaceAgent}


class ObjectTest(Params):
    """The scored episodes that follow learning.

    Parameters
    ----------
    epochs : int, default 1
        The number of episodes per object.
    episode : int, default 100
        Steps per episode.
    unknown : tuple of str, default ()
        Additional objects, which are not learned.
    light : Light, default Light()
        The lighting, if there is an `agent`.
    quorum : int or float, default 0.5
        As for `evidence.Recognizer`.
    """

    epochs: PositiveInt = 1
    episode: PositiveInt = 100
    unknown: tuple[str, ...] = ()
    light: sensors.Light = sensors.Light()
    quorum: Quorum = 0.5


class ObjectData(DataSource):
    """Sensors on objects. An episode shows one object.

    Without `test`, each episode is an unlabelled walk in a random rotation. With it, each is a
    labelled, noise-free survey, and scored walks in random rotations follow.

    Parameters
    ----------
    path : str, optional
        A mesh file or a directory of them. By default the built-in shapes are used.
    names : tuple of str, optional
        The meshes or built-in shapes to learn. The default is all that no other key lists.
    units : str, optional
        The length unit of the mesh files, as for `cortex.sensors.load`.
    epochs : int, default 3
        The number of learning episodes per object.
    episode : int, default 1000
        Steps per learning episode.
    rig : Rig, default Rig()
        The sensor rig.
    material_colors : bool, default True
        As for `cortex.sensors.load`.
    agent : {"distant", "surface"}, optional
        Cameras with the layout and noise of `rig`, in place of its patches.
    test : ObjectTest, optional
        The scored episodes.
    parts : tuple of str, default ()
        With `test`: objects that are learned first, with the labels of the input "part_labels".
    vote : bool, default True
        Whether the modules apply the votes that they receive.
    shuffle_time : bool, default False
        With `test`: each sensor learns the objects in its own order, as a control for the links.
    """

    kind: ClassVar[str] = "objects"
    legacy_defaults: ClassVar[dict[str, Any]] = {"material_colors": False}

    path: str | None = None
    names: tuple[str, ...] | None = None
    units: Units | None = None
    epochs: NonNegativeInt = 3
    episode: PositiveInt = 1000
    rig: sensors.Rig = sensors.Rig()
    material_colors: bool = True
    agent: Literal["distant", "surface"] | None = None
    test: ObjectTest | None = None
    parts: tuple[str, ...] = ()
    vote: bool = True
    shuffle_time: bool = False

    def check(self) -> None:
        if self.test is None and (self.parts or self.shuffle_time or not self.epochs):
            raise ConfigError("parts, shuffle_time and epochs = 0 require a table test")
        if self.test and self.test.light != sensors.Light() and not self.agent:
            raise ConfigError("test.light requires an agent")

    def resolve_paths(self, base_directory: Path, input_path: Path | None) -> Self:
        if input_path is not None:
            return replace(self, path=str(input_path.absolute()))
        path = str(resolve_path(base_directory, self.path)) if self.path else None
        return replace(self, path=path)

    def get_required_ports(self, network: Network) -> Mapping[str, tuple[str, ...]]:
        return get_scored_ports(network, is_labelled=self.test is not None)

    def open(self, network: Network) -> DataReader:
        label_inputs = [LABEL_INPUT] if self.test else []
        if self.parts:
            label_inputs.append(PART_LABEL_INPUT)
        if check_network(network, label_inputs) != self.rig.modules:
            raise ConfigError(
                f"a rig of {self.rig.modules} modules needs inputs with "
                f"shape = [{self.rig.modules}]"
            )
        return _ObjectDataReader(self, network)


class _ObjectDataReader(EpisodeReader):
    def __init__(self, data: ObjectData, network: Network) -> None:
        self._data = data
        unknown_names = data.test.unknown if data.test else ()
        other_names = [*data.parts, *unknown_names]
        all_names = find_mesh_files(data.path) if data.path else sensors.SHAPES
        names = list(data.names or (name for name in all_names if name not in other_names))
        mesh_files = find_mesh_files(data.path, names + other_names) if data.path else {}
        self.files = list(mesh_files.values())
        self._surfaces = {
            name: sensors.load(mesh_files[name], data.units, material_colors=data.material_colors)
            if data.path
            else sensors.shape(name)
            for name in names + other_names
        }
        self._names = names
        if data.test is None:
            episodes = [Episode(name, "unlabelled", data.episode) for name in names * data.epochs]
            super().__init__(network, episodes, [], data.vote)
            return
        episodes = [Episode(name, "part", data.episode) for name in data.parts * data.epochs]
        episodes += [Episode(name, "learn", data.episode) for name in names * data.epochs]
        tested_names = [*names, *unknown_names] * data.test.epochs
        episodes += [Episode(name, "test", data.test.episode) for name in tested_names]
        super().__init__(network, episodes, [*names, *data.parts], data.vote)

    def observe_episode(self, index: int) -> Array:
        episode, rng = self.episodes[index], self._create_generator(index)
        rig = self._create_sensors(episode)
        if not episode.is_labelled:
            return rig.walk(self._surfaces[episode.name].tumbled(rng), episode.step_count, rng).rows
        labels = np.broadcast_to(self.get_labels(index), rig.modules)
        surveys = {
            label: rig.survey(self._surfaces[self.known_names[label]], episode.step_count, rng).rows
            for label in np.unique(labels).tolist()
        }
        return np.stack([surveys[label][:, module] for module, label in enumerate(labels)], axis=1)

    def get_labels(self, index: int) -> Array | int:
        label = super().get_labels(index)
        if not self._data.shuffle_time or self.episodes[index].kind == "part":
            return label
        epoch = (index - len(self._data.parts) * self._data.epochs) // len(self._names)
        orders = np.tile(np.arange(len(self._names)), (self._data.rig.modules, 1))
        return np.random.default_rng([self.network.seed, epoch, 1]).permuted(orders, axis=1)[
            :, label
        ]

    def get_rotation(self, index: int) -> Array:
        surface = self._surfaces[self.episodes[index].name]
        return surface.tumbled(self._create_generator(index)).rotation

    def find_match(self, index: int, recording: Recording, run_directory: Path) -> Match:
        assert self._data.test is not None
        batches = [(recording, self.observe_episode(index))]
        return find_match(batches, self.known_names, self._data.test.quorum)

    def _create_generator(self, index: int) -> np.random.Generator:
        return np.random.default_rng([self.network.seed, index])

    def _create_sensors(self, episode: Episode) -> sensors.Rig | sensors.CameraAgent:
        data = self._data
        rig = replace(data.rig, noise=None) if episode.is_labelled else data.rig
        if data.agent is None:
            return rig
        light = data.test.light if data.test and episode.kind == "test" else sensors.Light()
        return _AGENT_CLASSES[data.agent](rig.modules, rig.gap, rig.stride, rig.noise, light=light)
