"""Evidence modules that learn named objects, and recognise them by a quorum."""

import json
import os
from collections.abc import Iterator
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from cortex.engine.recording import Record, Recording
from cortex.errors import ArgumentTypeError, ConfigError, InputError, StorageError
from cortex.evidence.images import ImageEpisode
from cortex.evidence.matches import MATCH_PORTS, Match, Name, Quorum, find_match
from cortex.evidence.networks import network
from cortex.evidence.policy import LEVEL_NAME, Exploration, inputs
from cortex.evidence.verification import ObjectModel, collect_models
from cortex.messages import encode_msgpack
from cortex.models.evidence import Evidence
from cortex.models.evidence.params import OBSERVATION
from cortex.protocol import Array, PositiveInt
from cortex.protocol.params import validate_argument
from cortex.sensors import CameraAgent, Observations, RgbdImage, Rig, Surface
from cortex.sensors.regions import survey_image
from cortex.simulator import Simulator
from cortex.simulator.placement import Actors
from cortex.simulator.wrapper import SimulatorWrapper
from cortex.storage.checkpoint import Checkpoint

# The bounds on the number of steps that `recognize` runs between checks for a quorum.
_MIN_BATCH_STEPS = 4
_MAX_BATCH_STEPS = 64
_DEFAULT_QUORUM = 0.5
NAMES_FILE = "names.json"  # in the directory of a run with labelled objects


class Recognizer(SimulatorWrapper):
    """Evidence modules that learn named objects, and recognise them by a quorum.

    Parameters
    ----------
    modules : int, default 5
        The number of modules, each with one sensor.
    seed : int, default 0
        The network's seed.
    actors : int or str, default 0
        The placement, as for `Simulator`. With 0 the modules run in this process.
    cluster : str, optional
        The address of a Ray cluster, as for `Simulator`.
    quorum : int or float, default 0.5
        The number of modules that must match one name or, as a float, the fraction of the live
        modules that they must exceed. A module is live if its sensor had a new observation in the
        last 8 steps.
    **params
        `neighbours` and `levels`, as for `evidence.network`, and the parameters of `Evidence`.

    Attributes
    ----------
    names : list of str or int
        The learned names. A name's index is its value in the `label` port.
    quorum : int or float
        As above. It may be assigned.
    sim : Simulator
        The underlying simulator.
    """

    quorum: Quorum = _DEFAULT_QUORUM
    _image_models: dict[int, list[ObjectModel]] | None = None  # built on use
    _image_models_step = -1  # `sim.steps` when `_image_models` was last known to be current

    def __init__(
        self,
        modules: int = 5,
        seed: int = 0,
        actors: Actors = 0,
        cluster: str | None = None,
        quorum: Quorum = _DEFAULT_QUORUM,
        **params: Any,
    ) -> None:
        self.quorum = _validate_quorum(quorum, validate_argument("modules", modules, PositiveInt))
        self.sim = Simulator(network(modules, seed, **params), actors, cluster)
        self.names: list[Name] = []

    @classmethod
    def load(cls, folder: str | os.PathLike[str], actors: Actors = 0, **options: Any) -> Self:
        """Restore a saved recognizer.

        Parameters
        ----------
        folder : str or path-like
            A directory that `save` wrote, or that of a finished run with labelled objects.
        actors : int or str, default 0
            The placement, as for `Simulator`. With 0 the modules run in this process.
        **options
            `cluster`, `window` and `nodes`, as for `Simulator`.

        Returns
        -------
        Recognizer
            It continues exactly as the saved one would.
        """
        checkpoint = Checkpoint(folder)
        recognizer = cls.__new__(cls)
        recognizer._import_attachments(checkpoint)
        recognizer.sim = Simulator(checkpoint, actors, **options)
        return recognizer

    def _export_attachments(self) -> dict[str, bytes]:
        return {"names": encode_msgpack(self.names), "quorum": encode_msgpack(self.quorum)}

    def _import_attachments(self, checkpoint: Checkpoint) -> None:
        names_path = checkpoint.path.parent.parent / NAMES_FILE
        has_layout = set(checkpoint.network.grids) >= {LEVEL_NAME, *inputs(np.empty((0, 0)))}
        if checkpoint.has_attachment("names"):
            self.names = checkpoint.read_attachment("names", list[Name])
        elif has_layout and names_path.is_file():
            self.names = json.loads(names_path.read_bytes())
        else:
            raise StorageError(
                f"{checkpoint.path} was not saved by a Recognizer, nor by a finished run of "
                "labelled objects with the inputs and levels of evidence.network"
            )
        if checkpoint.has_attachment("quorum"):
            self.quorum = checkpoint.read_attachment("quorum", cast(type[Any], Any))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state["attributes"].pop("_image_models", None)
        return state

    @property
    def modules(self) -> int:
        """The number of modules in a level, which is the number of sensors."""
        return self.sim.network.get_level(LEVEL_NAME).modules

    def learn(self, name: Name, seen: Observations) -> None:
        """Learn an object, or extend a known one from a view in any pose.

        Parameters
        ----------
        name : str or int
            The object's name.
        seen : Observations
            One stream for each module.
        """
        self._learn_level(name, seen, LEVEL_NAME)

    def learn_part(self, name: Name, seen: Observations, level: int = 1) -> None:
        """Learn a part, in a recognizer with `levels` above 1. Parts come before their objects.

        Parameters
        ----------
        name : str or int
            The part's name.
        seen : Observations
            One stream for each module, of the part alone.
        level : int, default 1
            The level that learns it; 1 is the lowest.
        """
        levels = self.sim.network.levels
        if validate_argument("level", level, PositiveInt) >= len(levels):
            raise ConfigError(
                f"a part of level {level} requires a Recognizer with levels={level + 1} or more, "
                f"not {len(levels)}"
            )
        self._learn_level(name, seen, levels[level - 1].name)

    def learn_image(
        self,
        name: Name,
        depth: ArrayLike,
        rgb: ArrayLike | None,
        intrinsics: ArrayLike,
        mask: ArrayLike | None = None,
        pose: ArrayLike | None = None,
    ) -> None:
        """Learn the visible surface of an object from one RGB-D image.

        Parameters
        ----------
        name : str or int
            The object's name.
        depth, rgb, intrinsics, mask, pose
            As for `sensors.RgbdImage`. With poses, overlapping views join into one model.
        """
        image = RgbdImage(depth, rgb, intrinsics, mask, pose)
        rng = np.random.default_rng(self.sim.network.seed)
        self.learn(name, survey_image(image, self.modules, rng))

    def _learn_level(self, name: Name, seen: Observations, level_name: str) -> None:
        name = validate_argument("name", name, Name)
        rows = self._validate_observations(seen)
        if not seen.is_on_object.any():
            raise InputError(f'no sensor is ever on "{name}": every location or normal is NaN')
        if name not in self.names:
            if len(self.names) >= self._model.max_models:
                raise InputError(f"{len(self.names)} objects are learned already; raise max_models")
            self.names.append(name)
        self.sim.run(inputs(rows, self.names.index(name)), level_name, (), starts=[0])
        self._end_visit(level_name)

    def recognize(self, seen: Observations, vote: bool = True) -> Match:
        """Process observations, without learning, until a quorum matches one object.

        Parameters
        ----------
        seen : Observations
            One stream for each module.
        vote : bool, default True
            Whether the modules apply the votes that they receive.

        Returns
        -------
        Match
            The result. Its `name` is None if no quorum was reached.
        """
        frames = inputs(
            self._validate_observations(seen), vote=validate_argument("vote", vote, bool)
        )

        def run_batches() -> Iterator[tuple[Recording, Array]]:
            start = 0
            while start < len(seen):
                stop = start + min(max(start // 2, _MIN_BATCH_STEPS), _MAX_BATCH_STEPS)
                batch = {name: rows[start:stop] for name, rows in frames.items()}
                yield self._run_inference(batch), seen.rows[start:stop]
                start = stop

        self.sim.reset()
        return find_match(run_batches(), self.names, _validate_quorum(self.quorum, self.modules))

    def recognize_image(
        self,
        depth: ArrayLike,
        rgb: ArrayLike | None,
        intrinsics: ArrayLike,
        mask: ArrayLike | None = None,
        pose: ArrayLike | None = None,
    ) -> Match:
        """Recognise the object in a region of an RGB-D image. docs/cameras.md has the method.

        Parameters
        ----------
        depth : array_like of shape (height, width)
            Metres; 0 or NaN where missing.
        rgb : uint8 array_like of shape (height, width, 3), or None
            Colours, aligned with `depth`.
        intrinsics : array_like of shape (3, 3)
            [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], in pixels.
        mask : bool array_like of shape (height, width), optional
            The region to explore, which may be rough. The default is the most central object.
        pose : array_like of shape (4, 4), optional
            The transform from the camera to the world. The default is the identity.

        Returns
        -------
        Match
            The result. Its `name` is None if `confidence` is below 0.5.
        """
        if len(self.sim.network.levels) > 1:
            raise ConfigError("recognize_image() requires a Recognizer with levels=1")
        image = RgbdImage(depth, rgb, intrinsics, mask, pose)
        episode = ImageEpisode(image, self.modules, self.sim.network.seed)
        if self._image_models is None or self._image_models_step != self.sim.steps:
            self._image_models = collect_models(self.sim.state(LEVEL_NAME))
            self._image_models_step = self.sim.steps
        self.sim.reset()
        return episode.find_match(
            lambda steps: self._run_inference(inputs(episode.observations.rows[steps])),
            self._image_models,
            self.names,
        )

    def explore(
        self,
        surface: Surface,
        rig: Rig | CameraAgent | None = None,
        steps: int = 500,
        **options: Any,
    ) -> Match:
        """Recognise an object in a closed loop with an `Exploration`.

        Parameters
        ----------
        surface : Surface
            The object, in its pose.
        rig : Rig, DistantAgent or SurfaceAgent, optional
            The sensors. The default is `Rig(self.modules)`.
        steps : int, default 500
            The maximum number of steps.
        **options
            `jump_every` and `vote`, as for `Exploration`. Jumps require `goals=True`.

        Returns
        -------
        Match
            The result. Its `name` is None if no quorum was reached.
        """
        world = Exploration(surface, rig or Rig(self.modules), **options)
        if world.jump_every and not self._model.goals:
            raise ConfigError("explore() with jump_every requires a Recognizer with goals=True")
        self.sim.reset()

        def run_steps() -> Iterator[tuple[Recording, Array]]:
            for result in self.sim.play(world, steps, learn=False):
                ports = {name: row[None] for name, row in result[LEVEL_NAME].ports.items()}
                yield Recording(range(1), ports), world.previous_rows[None]

        return find_match(run_steps(), self.names, _validate_quorum(self.quorum, self.modules))

    def trace(
        self, seen: Observations, learn: bool = False, vote: bool = True, starts: ArrayLike = (0,)
    ) -> Recording:
        """Process all observations, and record every port.

        Parameters
        ----------
        seen : Observations
            One stream for each module.
        learn : bool, default False
            Whether the modules learn, without labels.
        vote : bool, default True
            Whether the modules apply the votes that they receive.
        starts : array_like of int, default (0,)
            The steps at which an episode starts.

        Returns
        -------
        Recording
            Each port as an array of shape (steps, modules, ...).
        """
        frames = inputs(
            self._validate_observations(seen), vote=validate_argument("vote", vote, bool)
        )
        recording = self.sim.run(frames, learn, starts=starts if len(seen) else ())[LEVEL_NAME]
        if learn:
            self._end_visit()
        return recording

    def __repr__(self) -> str:
        return f"<Recognizer of {self.modules} modules that know {len(self.names)} named objects>"

    @property
    def _model(self) -> Evidence:
        model = self.sim.network.get_level(LEVEL_NAME).model
        assert isinstance(model, Evidence)
        return model

    def _validate_observations(self, seen: Observations) -> Array:
        if not isinstance(seen, Observations):
            raise ArgumentTypeError(f"seen must be evidence.Observations, not {seen!r:.60}")
        if seen.modules != self.modules:
            raise InputError(f"the observations are of {seen.modules} modules, not {self.modules}")
        return seen.rows

    def _run_inference(self, frames: dict[str, Array]) -> Recording:
        ports = tuple(name for name in MATCH_PORTS if name in self.sim.network.ports[LEVEL_NAME])
        has_current_models = self._image_models_step == self.sim.steps
        recording = self.sim.run(frames, False, Record(LEVEL_NAME, ports=ports))[LEVEL_NAME]
        if has_current_models:
            self._image_models_step = self.sim.steps
        return recording

    def _end_visit(self, learn: bool | str = True) -> None:
        """Start an empty episode, which makes the modules merge their buffered samples."""
        off_object = np.full((1, self.modules, OBSERVATION.width), np.nan, np.float32)
        self.sim.run(inputs(off_object), learn, (), starts=[0])


def _validate_quorum(quorum: object, module_count: int) -> Quorum:
    validated: Quorum = validate_argument("quorum", quorum, Quorum)
    if validated > module_count:
        raise ConfigError(f"quorum is {validated}, but there are only {module_count} modules")
    return validated
