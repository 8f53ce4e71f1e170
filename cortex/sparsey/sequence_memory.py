"""A memory of whole sequences, with a winner-take-all group for each input feature."""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike

from cortex.errors import InputError
from cortex.kernels.sequences import SequenceKernel
from cortex.protocol import Array, NonNegativeInt, Port
from cortex.protocol.group import derive_module_keys
from cortex.protocol.inputs import as_array, as_frames
from cortex.protocol.machine import require_memory
from cortex.protocol.params import validate_argument
from cortex.protocol.state import check_state_layout
from cortex.storage.module_file import Storable

Rule = Literal["thrifty", "1996"]

_FRAME_PORT = Port("bits")
_MAX_UNCHECKED_BYTES = 2**28


class SequenceMemoryRecord(Struct):
    features: int
    k: int
    seed: int
    rule: Rule
    weights: np.ndarray
    load: np.ndarray
    step_count: NonNegativeInt


class SequenceMemory(Storable[SequenceMemoryRecord]):
    """Stores a sequence of binary frames in one pass, and recalls it from its first code.

    Parameters
    ----------
    features : int, default 100
        Number of bits in a frame, from 2 to 16384.
    k : int, default 40
        Cells for each feature, from 2 to 4096. Capacity grows with its square.
    seed : int, default 0
        Seed of the random winners.
    rule : {"thrifty", "1996"}, default "thrifty"
        "thrifty" selects winners that need few new weights, and removes spurious cells in recall.
        "1996" is the rule of Rinkus's thesis, which has less than half the capacity.
    """

    _record_type = SequenceMemoryRecord

    def __init__(
        self, features: int = 100, k: int = 40, seed: int = 0, rule: Rule = "thrifty"
    ) -> None:
        self.features: int = validate_argument(
            "features", features, Annotated[int, Meta(ge=2, le=2**14)]
        )
        self.k: int = validate_argument("k", k, Annotated[int, Meta(ge=2, le=4096)])
        self.seed: int = validate_argument("seed", seed, NonNegativeInt)
        self.rule: Rule = validate_argument("rule", rule, Rule)
        group_bytes = -(-self.k // 8)
        shape = self.features, self.k, self.features - 1, group_bytes
        byte_count = self.features**2 * ((self.k + 2) * group_bytes + 8)
        require_memory("the memory", byte_count, "use fewer features or a smaller k")
        # `full` touches every page now, so that page faults do not slow down `learn`.
        self._weights = np.full(shape, 0, np.uint8)
        self._load = np.zeros((self.features, 8 * group_bytes), np.int32)
        self._key = int(derive_module_keys(self.seed, "sequences", np.zeros(1, np.int64))[0])
        self._step_count = 0
        self._kernel = SequenceKernel(self._weights, self._load)

    @property
    def weights(self) -> Array:
        """The weights: uint8 (features, k, features - 1, ceil(k / 8)), lowest bit first.

        The axes are a source's feature and cell, each other feature, and that feature's cells.
        Recall depends on nothing else, so assigning them to another memory copies its sequences.
        """
        return self._weights

    @weights.setter
    def weights(self, value: ArrayLike) -> None:
        weights = as_array(value)
        if weights.dtype != np.uint8 or weights.shape != self._weights.shape:
            raise InputError(
                f"weights must be uint8 of shape {self._weights.shape}, "
                f"got {weights.dtype} of shape {weights.shape}"
            )
        self._weights[...] = weights
        self._load.fill(0)
        for feature, rows in enumerate(self._weights):
            is_other_feature = np.arange(self.features) != feature
            self._load[is_other_feature] += np.unpackbits(rows, -1, bitorder="little").sum(
                0, np.int32
            )
        # Advance the random stream, or new sequences would receive the cues of stored ones.
        self._step_count += int(self._load.sum())

    @property
    def saturation(self) -> float:
        """The fraction of weights that are set."""
        weight_count = self.features * (self.features - 1) * self.k**2
        return int(np.bitwise_count(self._weights).sum()) / weight_count

    def learn(self, frames: ArrayLike) -> Array:
        """Store one sequence.

        Parameters
        ----------
        frames : bool array of shape (steps, features)
            Each active feature needs a different active feature in the previous frame. With the
            "1996" rule, all frames must have the same number of active features.

        Returns
        -------
        int16 array of shape (features,)
            The cue: each feature's winner in the first frame, or -1 if it is inactive.
        """
        flags = np.ascontiguousarray(as_frames(frames, (self.features,), _FRAME_PORT))
        self._check_storable(flags)
        cue = np.full(self.features, -1, np.int16)
        self._kernel.learn_sequence(
            flags.view(np.uint8), self._key, self._step_count, self.rule == "1996", cue
        )
        self._step_count += len(flags)
        return cue

    def recall(self, cue: ArrayLike, steps: int = 10) -> Array:
        """Recall one sequence.

        Parameters
        ----------
        cue : int array of shape (features,)
            The value that `learn` returned.
        steps : int, default 10
            Number of frames to return, including the first.

        Returns
        -------
        bool array of shape (steps, features)
        """
        code = as_array(cue)
        if code.shape != (self.features,) or code.dtype.kind not in "iu":
            raise InputError(
                f"cue must be a code from learn, int ({self.features},), "
                f"but is {code.dtype} of shape {code.shape}"
            )
        if code.min() < -1 or code.max() >= self.k:
            raise InputError(f"cue must hold winners from 0 to {self.k - 1}, or -1")
        steps = validate_argument("steps", steps, NonNegativeInt)
        if steps * self.features > _MAX_UNCHECKED_BYTES:
            require_memory("the frames", steps * self.features, "recall fewer steps")
        frames = np.zeros((steps, self.features), np.uint8)
        self._kernel.recall_sequence(code.astype(np.int16), self.rule == "1996", frames)
        return frames.view(bool)

    def _check_storable(self, flags: Array) -> None:
        counts = flags.sum(axis=1)
        if not len(counts):
            raise InputError("a sequence needs at least one frame")
        if self.rule == "1996" and counts.min() != counts.max():
            raise InputError('the "1996" rule needs the same number of features in every frame')
        if counts.min() > 1:
            return
        has_no_source = flags[1:] & (counts[:-1, None] == flags[:-1])
        if has_no_source.any():
            step, feature = np.argwhere(has_no_source)[0]
            raise InputError(
                f"feature {feature} of frame {step + 1} could never be recalled, since no other "
                f"feature is active in frame {step}; use at least two features in every frame"
            )

    def export_record(self) -> SequenceMemoryRecord:
        settings = self.features, self.k, self.seed, self.rule
        return SequenceMemoryRecord(*settings, self._weights, self._load, self._step_count)

    def _import_record(self, record: SequenceMemoryRecord) -> None:
        SequenceMemory.__init__(self, record.features, record.k, record.seed, record.rule)
        for key, target in (("weights", self._weights), ("load", self._load)):
            stored = getattr(record, key)
            check_state_layout("SequenceMemory", key, stored, target.dtype, target.shape)
            target[...] = stored
        self._step_count = record.step_count

    def __repr__(self) -> str:
        size = f"features={self.features} k={self.k} rule={self.rule!r}"
        return f"<SequenceMemory {size}, {self.saturation:.1%} saturated>"
