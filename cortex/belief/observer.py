"""A belief hierarchy over images, with one method per task."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from cortex.belief.networks import hierarchy
from cortex.engine.recording import Record, Result
from cortex.errors import ConfigError, InputError, prefix_errors
from cortex.protocol import Array, NonNegativeInt, Port, PositiveInt
from cortex.protocol.inputs import as_array, as_frames
from cortex.protocol.params import validate_argument
from cortex.simulator import Simulator
from cortex.simulator.arguments import Learn, Records, get_learn_flags
from cortex.simulator.placement import Actors
from cortex.simulator.wrapper import SimulatorWrapper

_INPUT_NAMES = ["pixels", "attention", "labels"]
_MAX_GREY_VALUE = 16  # a higher value indicates pixels in [0, 255]


class Observer(SimulatorWrapper):
    """Discovers the causes of moving images, infers them, and predicts and generates images.

    Every method call starts a new episode, and only `discover` learns. Frames are bool, or floats
    in [0, 1] with grey=True.

    Parameters
    ----------
    shape : (int, int), default (32, 32)
        The height and width of a frame.
    levels : int, default 3
        The number of levels.
    seed : int, default 0
        The network's seed.
    actors : int or str, default 0
        The placement, as for `Simulator`. 0 runs in this process.
    cluster : str or None, default None
        The Ray cluster, as for `Simulator`.
    **options
        `patch`, `overlap`, `grey`, `top_down` and parameters of `Belief`, as for `hierarchy`.

    Attributes
    ----------
    sim : Simulator
    """

    def __init__(
        self,
        shape: tuple[int, int] = (32, 32),
        levels: int = 3,
        seed: int = 0,
        *,
        actors: Actors = 0,
        cluster: str | None = None,
        **options: Any,
    ) -> None:
        network = hierarchy(shape, levels, seed, attention=True, labels=True, **options)
        self.sim = Simulator(network, actors, cluster)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], actors: Actors = 0, **options: Any) -> Self:
        """Restore a saved observer.

        Parameters
        ----------
        folder : str or path
            The directory that was passed to `save`.
        actors : int or str, default 0
            The placement, as for `Simulator`.
        **options
            Further arguments of `Simulator.load`.

        Returns
        -------
        Observer
        """
        observer = cls.__new__(cls)
        observer.sim = Simulator.load(folder, actors, **options)
        if [source.name for source in observer.sim.network.inputs] != _INPUT_NAMES:
            observer.close()
            raise InputError(f"{folder} was not saved by an Observer")
        return observer

    @property
    def top(self) -> str:
        """The name of the top level."""
        return self.sim.network.levels[-1].name

    def discover(
        self,
        frames: ArrayLike,
        starts: ArrayLike = (),
        levels: Learn = True,
        *,
        together: bool = False,
        share: bool = True,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Learn from a movie.

        Parameters
        ----------
        frames : array of shape (steps, height, width)
            In time order.
        starts : sequence of int, default ()
            The steps at which an episode starts.
        levels : bool, str or sequence of str, default True
            The levels that learn; True selects all. The others are frozen.
        together : bool, default False
            Whether the levels learn in one pass. If False, each has its own, from the bottom up.
        share : bool, default True
            Whether, after its own pass, a level copies the node with the most points to the rest.
        labels : int array of shape (steps,) or None, default None
            The top node's group for each frame.

        Returns
        -------
        Observer
            This observer.
        """
        network = self.sim.network
        inputs = self._build_inputs(frames, labels=labels)
        learn_flags = zip(network.index, get_learn_flags(network, levels), strict=True)
        level_names = [name for name, is_learning in learn_flags if is_learning]
        share = validate_argument("share", share, bool)
        if validate_argument("together", together, bool):
            self._reset_and_run(inputs, starts, record=[], learn=level_names)
            return self
        for name in level_names:
            self._reset_and_run(inputs, starts, record=[], learn=[name])
            if share and network.get_level(name).modules > 1:
                point_counts = np.count_nonzero(np.asarray(self.sim.state(name)["visits"]), axis=1)
                self.sim.share(name, int(point_counts.argmax()))
        return self

    def infer(
        self,
        frames: ArrayLike,
        starts: ArrayLike = (),
        attend: ArrayLike | None = None,
        record: Records = None,
    ) -> Result:
        """Infer the causes of a movie at every level.

        Parameters
        ----------
        frames : array of shape (steps, height, width)
        starts : sequence of int, default ()
            The steps at which an episode starts.
        attend : bool array of shape (height, width) or (steps, height, width), optional
            False at the pixels to treat as unobserved. By default all are observed.
        record : Record or sequence of Record, optional
            By default, the ports `belief`, `cause` and `anomaly` of every level.

        Returns
        -------
        Result
            The recordings, by level name.
        """
        if record is None:
            ports = ("belief", "cause", "anomaly")
            record = [Record(name, ports=ports) for name in self.sim.network.index]
        return self._reset_and_run(self._build_inputs(frames, attend), starts, record)

    def recognize(self, images: ArrayLike, attend: ArrayLike | None = None) -> Array:
        """Return the top node's most probable group for each still image.

        Parameters
        ----------
        images : array of shape (count, height, width)
        attend : bool array of shape (height, width) or (count, height, width), optional
            False at the pixels to treat as unobserved. By default all are observed.

        Returns
        -------
        int array of shape (count,)
            -1 where no pixel was observed, or if the top node has learned nothing.
        """
        inputs = self._build_inputs(images, attend)
        starts = np.arange(len(inputs["pixels"]))
        result = self._reset_and_run(inputs, starts, Record(self.top, ports=("favourite",)))
        return result[self.top].favourite[:, 0, 0]

    def fill_in(self, images: ArrayLike, attend: ArrayLike) -> Array:
        """Replace the unobserved pixels of still images by their posterior means.

        Parameters
        ----------
        images : array of shape (count, height, width)
            NaN pixels are unobserved.
        attend : bool array of shape (height, width) or (count, height, width)
            False at the pixels to fill in.

        Returns
        -------
        float array of shape (count, height, width)
        """
        self._check_generative("fill_in")
        inputs = self._build_inputs(images, attend)
        pixels = inputs["pixels"]
        repeat_count = len(self.sim.network.levels)  # a message descends one level per step
        repeated = {name: np.repeat(data, repeat_count, axis=0) for name, data in inputs.items()}
        starts = np.arange(len(pixels)) * repeat_count
        last_steps = slice(repeat_count - 1, None, repeat_count)
        with self._disable_temporal_inference():
            estimates = self._render_port("imagined", repeated, starts, last_steps)
        return np.where(inputs["attention"] & ~np.isnan(pixels), pixels, estimates)

    def expect(self, frames: ArrayLike, starts: ArrayLike = ()) -> Array:
        """Return the prediction of each frame from the frames before it.

        Parameters
        ----------
        frames : array of shape (steps, height, width)
        starts : sequence of int, default ()
            The steps at which an episode starts.

        Returns
        -------
        float32 array of shape (steps, height, width)
        """
        self._check_generative("expect")
        return self._render_port("expected", self._build_inputs(frames), starts, slice(None))

    def predict(self, frames: ArrayLike, steps: int = 1) -> Array:
        """Predict the frames that follow a movie.

        Parameters
        ----------
        frames : array of shape (count, height, width)
        steps : int, default 1
            The number of frames to predict.

        Returns
        -------
        float32 array of shape (steps, height, width)
        """
        self._check_generative("predict")
        past = self._build_inputs(frames)
        future = self._build_unobserved_inputs(validate_argument("steps", steps, PositiveInt))
        inputs = {name: np.concatenate([past[name], future[name]]) for name in past}
        return self._render_port("imagined", inputs, (), slice(-steps, None))

    def imagine(self, cause: int, steps: int = 1) -> Array:
        """Generate a movie of one cause, without any input.

        Parameters
        ----------
        cause : int
            A non-empty group of the top node, such as one that `recognize` returned.
        steps : int, default 1
            The number of frames.

        Returns
        -------
        float32 array of shape (steps, height, width)
        """
        self._check_generative("imagine")
        state = self.sim.state(self.top)
        known_causes = np.unique(state["group"][0][state["visits"][0] > 0]).tolist()
        if validate_argument("cause", cause, NonNegativeInt) not in known_causes:
            raise ConfigError(f"the top level has no cause {cause}; its causes are {known_causes}")
        delay = len(self.sim.network.levels) - 1  # until the label's effect reaches L1
        step_count = validate_argument("steps", steps, PositiveInt) + delay
        inputs = self._build_unobserved_inputs(step_count)
        inputs["labels"] = np.full(step_count, cause)
        return self._render_port("imagined", inputs, (), slice(delay, None))

    def _check_generative(self, method_name: str) -> None:
        if "imagined" not in self.sim.network.ports["L1"]:
            raise ConfigError(
                f"{method_name}() requires a generative L1; "
                "this Observer was created with top_down=False or generative=False"
            )

    def _build_inputs(
        self, frames: ArrayLike, attend: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> dict[str, Array]:
        pixel_input = self.sim.network.inputs[0]
        pixels = as_frames(frames, pixel_input.shape, pixel_input.port)
        if pixel_input.kind == "dense":
            max_value = pixels[np.isfinite(pixels)].max(initial=0)
            if max_value > _MAX_GREY_VALUE:
                raise InputError(f"grey pixels must be in [0, 1], got {max_value:g}; divide by 255")
        masks = np.ones(pixel_input.shape, bool) if attend is None else as_array(attend)
        with prefix_errors("attend"):
            masks = as_frames(masks, pixel_input.shape, Port("bits"), one=masks.ndim == 2)
            if len(masks) not in (1, len(pixels)):
                raise InputError(f"got {len(masks)} masks for {len(pixels)} frames")
        return {
            "pixels": pixels,
            "attention": np.broadcast_to(masks, pixels.shape),
            "labels": np.full(len(pixels), -1) if labels is None else as_array(labels),
        }

    def _build_unobserved_inputs(self, step_count: int) -> dict[str, Array]:
        zeros = np.zeros((step_count, *self.sim.network.inputs[0].shape), bool)
        return self._build_inputs(zeros, attend=zeros)

    def _reset_and_run(
        self, inputs: dict[str, Array], starts: ArrayLike, record: Records, learn: Learn = False
    ) -> Result:
        self.sim.reset()
        return self.sim.run(inputs, learn, record, starts)

    def _render_port(
        self, port_name: str, inputs: dict[str, Array], starts: ArrayLike, steps: slice
    ) -> Array:
        """Run `inputs`, and assemble L1's patches at `steps` into images, averaging overlaps."""
        network = self.sim.network
        result = self._reset_and_run(inputs, starts, Record("L1", ports=(port_name,)))
        patches = result["L1"].ports[port_name][steps]
        fields = network.subscriptions["L1"][0].wiring.build_table(
            np.arange(network.levels[0].modules)
        )
        overlap_counts = np.bincount(fields.ravel())
        images = np.zeros((len(patches), len(overlap_counts)), np.float32)
        for node_index, pixel_indices in enumerate(fields):
            node_patches = patches[:, node_index].reshape(-1, len(pixel_indices))
            images[:, pixel_indices] += node_patches / overlap_counts[pixel_indices]
        return images.reshape(len(patches), *network.inputs[0].shape)

    @contextmanager
    def _disable_temporal_inference(self) -> Iterator[None]:
        """Disable the learned transitions, which a repeated still image does not follow."""
        saved_flags = {name: self.sim.state(name)["temporal"] for name in self.sim.network.index}
        try:
            for name, flags in saved_flags.items():
                self.sim.set_state(name, {"temporal": np.zeros_like(flags)})
            yield
        finally:
            for name, flags in saved_flags.items():
                self.sim.set_state(name, {"temporal": flags})
