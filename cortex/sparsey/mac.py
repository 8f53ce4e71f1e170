"""One mac, without a network."""

from dataclasses import replace
from typing import Any, cast

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import ConfigError
from cortex.models.sparsey.group import UP_INDEX, MacGroup
from cortex.models.sparsey.params import Sparsey
from cortex.protocol import Array, Port
from cortex.protocol.inputs import as_array, as_frames
from cortex.sparsey.decoding import MIN_COVERAGE, RECALL_THRESHOLD, compute_coverage, pad_cue
from cortex.sparsey.standalone import RunnerRecord, StandaloneRunner
from cortex.storage.module_file import Storable

_DEFAULT_STORED_CODES = 2048


class MacRecord(msgspec.Struct):
    params: dict[str, Any]
    inputs: int
    recurrent: bool
    seed: int
    runner: RunnerRecord


class Mac(Storable[MacRecord]):
    """One Sparsey mac, which stores a binary input in one step and retrieves it in fixed time.

    Parameters
    ----------
    inputs : int
        Number of input bits.
    q : int, default 70
        Number of winner-take-all groups.
    k : int, default 20
        Cells in a group.
    recurrent : bool, default True
        Whether the previous code is lateral input to the next step, which stores sequence order.
    seed : int, default 0
        Seed of the random winners.
    **params
        Other parameters of `Sparsey`. Unless `freeze_at` is None or `decay` is set, `stored_codes`
        defaults to 2048, so that a frozen mac emits only stored codes.

    Attributes
    ----------
    model : Sparsey
        All of the mac's parameters.
    """

    _record_type = MacRecord

    def __init__(
        self,
        inputs: int,
        q: int = 70,
        k: int = 20,
        recurrent: bool = True,
        seed: int = 0,
        **params: Any,
    ) -> None:
        if params.get("freeze_at", Sparsey.freeze_at) is not None and not params.get("decay"):
            params.setdefault("stored_codes", _DEFAULT_STORED_CODES)
        self._build_runner(Sparsey(q=q, k=k, **params), inputs, recurrent, seed)

    def _build_runner(self, model: Sparsey, inputs: int, recurrent: bool, seed: int) -> None:
        self.model = model
        self._runner = StandaloneRunner(self.model, inputs, recurrent, seed)
        self.inputs = int(inputs)
        self.recurrent = bool(recurrent)
        self.seed = int(seed)
        self._recall_runner: StandaloneRunner | None = None
        self._group = cast(MacGroup, self._runner.group)
        # Touch every page now, so that page faults do not slow down later steps.
        for array in self._group.state.values():
            np.add(array, 0, out=np.asarray(array))

    def step(self, active: ArrayLike, learn: bool = True) -> Array:
        """Process one frame.

        Parameters
        ----------
        active : int array of shape (n,), or bool array of shape (inputs,)
            Indices of the n active input bits, or a flag (bool, or 0 or 1) for every bit.
        learn : bool, default True
            Whether novel inputs are stored.

        Returns
        -------
        int16 array of shape (q,)
            Each group's winner. All are -1 if n is outside [min_active, max_active].
        """
        self._runner.step_indices(active, learn)
        return self._runner.get_output("codes").copy()

    def run(self, frames: ArrayLike, learn: bool = True) -> Array:
        """Process consecutive frames, continuing the current sequence.

        Parameters
        ----------
        frames : bool array of shape (steps, inputs)
            The input bits.
        learn : bool, default True
            Whether novel inputs are stored.

        Returns
        -------
        int16 array of shape (steps, q)
            The code at each step, as for `step`.
        """
        return self._runner.run_frames(frames, learn, "codes")

    def reset(self) -> None:
        """End the current sequence. The weights are unchanged."""
        self._runner.reset_episode()

    def freeze(self) -> None:
        """Permanently stop learning in all bundles."""
        self._group.limits.fill(0)

    def decode(self, codes: ArrayLike) -> Array:
        """Reconstruct inputs from codes, through the bottom-up weights.

        Parameters
        ----------
        codes : int array of shape (q,) or (steps, q)
            Codes from `step` or `run`.

        Returns
        -------
        bool array of shape (inputs,) or (steps, inputs)
            True for the bits that have weights to at least 90% of the code's cells.
        """
        array = as_array(codes)
        port = Port("codes", self.model.q, self.model.k)
        rows = as_frames(array, (port.width,), port, one=array.ndim == 1)
        flags = compute_coverage(self._group.state["up"][0], rows) >= MIN_COVERAGE
        return flags.reshape(*array.shape[:-1], self.inputs)

    def recall(self, cue: ArrayLike, steps: int = 10) -> Array:
        """Recall the stored sequence whose start best matches `cue`. Requires `recurrent`.

        The sequence in progress is not affected.

        Parameters
        ----------
        cue : bool array of shape (inputs,) or (frames, inputs)
            The first frame or frames, which may be noisy.
        steps : int, default 10
            Number of frames to return, including those of the cue.

        Returns
        -------
        bool array of shape (steps, inputs)
            The frames as they were stored.
        """
        if not self.recurrent:
            raise ConfigError("recall() requires recurrent=True; this Mac has recurrent=False")
        frames = pad_cue(cue, (self.inputs,), steps)
        if self._recall_runner is None:
            self._recall_runner = self._create_recall_runner()
        self._recall_runner.reset_episode()
        return self.decode(self._recall_runner.run_frames(frames, False, "codes"))

    def _create_recall_runner(self) -> StandaloneRunner:
        """Return a free-running mac that shares this one's weights, but not its activity."""
        model = replace(self.model, free_run=self.model.free_run or RECALL_THRESHOLD)
        runner = StandaloneRunner(model, self.inputs, True, self.seed)
        group = runner.group
        private_state = {key: np.zeros_like(group.state[key]) for key in ("hold", "counts")}
        group.state = self._group.state | private_state
        group.attach(group.window)
        return runner

    @property
    def familiarity(self) -> float:
        """The familiarity G at the last step, from 0 to 1, after any back-off."""
        return float(self._runner.get_output("familiarity")[0])

    @property
    def strict_familiarity(self) -> float:
        """G before back-off, which also falls when known frames come in a new order."""
        return float(self._runner.get_output("strict_familiarity")[0])

    @property
    def hypotheses(self) -> int:
        """The approximate number of stored codes that fully matched the last step."""
        return int(self._runner.get_output("hypotheses")[0])

    @property
    def code_id(self) -> int:
        """The index of the last code in `stored`, or -1 if it is not stored."""
        return int(self._runner.get_output("code_id")[0]) if len(self.stored) else -1

    @property
    def stored(self) -> Array:
        """The stored codes, int (codes, q), oldest first. Read-only."""
        if not self.model.stored_codes:
            raise ConfigError("this Mac has stored_codes=None, so it keeps no list of its codes")
        state = self._group.state
        codes: Array = state["stored_codes"][0][: state["stored"][0]]
        codes.flags.writeable = False
        return codes

    @property
    def saturation(self) -> float:
        """The fraction of bottom-up weights that are set."""
        return float(self._group.weights_set[0, UP_INDEX] / self._group.weight_counts[0, UP_INDEX])

    @property
    def frozen(self) -> bool:
        """Whether the mac has stopped storing new codes."""
        return bool(self._group.is_frozen[0])

    def export_record(self) -> MacRecord:
        runner = self._runner.export_record()
        return MacRecord(self.model.to_table(), self.inputs, self.recurrent, self.seed, runner)

    def _import_record(self, record: MacRecord) -> None:
        model = Sparsey.from_table(record.params)
        self._build_runner(model, record.inputs, record.recurrent, record.seed)
        self._runner.import_record(record.runner)

    def __repr__(self) -> str:
        state = f"{self.saturation:.1%} saturated"
        if self.frozen:
            state += ", frozen"
        return f"<Mac q={self.model.q} k={self.model.k}, {state}>"
