"""The decision of a level of evidence modules: a quorum of the live ones, and its confidence."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from msgspec import Meta

from cortex.engine.recording import Recording
from cortex.kernels.evidence import CANDIDATE_DTYPE
from cortex.models.evidence import Status
from cortex.protocol import Array, PositiveInt

Name = str | int
# A number of modules, or the fraction of the live modules that a quorum must exceed.
Quorum = PositiveInt | Annotated[float, Meta(ge=0, lt=1)]
MATCH_PORTS = ("status", "label", "evidence", "margin", "pose", "symmetric", "candidates")
LIVENESS_TIMEOUT = 8  # steps without a new observation
# A logistic regression of "the guess is right" on `compute_confidence_features`, by
# examples/evidence/calibration.py.
CONFIDENCE_WEIGHTS = np.array([-5.09, 1.05, 0.64, 1.37, 1.47, -35.74, 0.43])
_TYPICAL_CANDIDATE = {"fit": 2.0, "explored": 0.4, "hue_bias": 0.015}


@dataclass(frozen=True)
class Match:
    """The result of a recognition episode.

    Attributes
    ----------
    name : str, int or None
        The name that a quorum of the modules matched, or None.
    steps : int
        The number of steps until the match, or all steps if there was none.
    rotation, position : ndarray of shape (3, 3) and (3,), or None
        The transform from the object as it was learned to the world.
    symmetric : bool
        Whether another rotation explained the observations equally well.
    guess : str, int or None
        The name with the most evidence, with or without a match.
    confidence : float
        The estimated probability that `guess` is right, from 0 to 1; 0 without a guess.
    """

    name: Name | None
    steps: int
    rotation: Array | None = field(default=None, repr=False)
    position: Array | None = field(default=None, repr=False)
    symmetric: bool = False
    guess: Name | None = None
    confidence: float = 0.0


class LivenessTracker:
    """A sensor is live if it was on an object, with a changed observation, in the last steps."""

    def __init__(self, module_count: int) -> None:
        self._previous = np.full((module_count, 6), np.nan, np.float32)
        self._ages = np.full(module_count, LIVENESS_TIMEOUT)

    def update(self, rows: Array) -> Array:
        """Take one step's observations, of shape (modules, 17), and return the live modules."""
        current = rows[:, :6]
        is_new = ~np.isnan(current).any(axis=1) & (current != self._previous).any(axis=1)
        self._previous = current
        self._ages = np.where(is_new, 0, self._ages + 1)
        return self._ages < LIVENESS_TIMEOUT


def find_match(
    batches: Iterable[tuple[Recording, Array]], names: Sequence[Name], quorum: Quorum
) -> Match:
    """Consume `batches` up to the first step at which a quorum matches one name.

    A batch is a recording of `MATCH_PORTS`, and the observations of its steps.
    """
    step_count = 0
    liveness = None
    last_step: tuple[Recording, int, Array] | None = None
    for batch, observations in batches:
        liveness = liveness or LivenessTracker(observations.shape[1])
        is_matched = (batch.status == Status.MATCHED.value) & (batch.label >= 0)
        for row, rows in enumerate(observations):
            step_count += 1
            is_live = liveness.update(rows)
            if not is_live.any():
                continue
            last_step = batch, row, is_live
            is_voting = is_matched[row] & is_live
            required_count = quorum if isinstance(quorum, int) else int(quorum * is_live.sum()) + 1
            if is_voting.sum() < required_count:
                continue
            counts = np.bincount(batch.label[row, is_voting])
            if counts.max() < required_count or np.count_nonzero(counts == counts.max()) > 1:
                continue
            label = int(counts.argmax())
            agrees = is_voting & (batch.label[row] == label)
            pose = _select_medoid_pose(batch.pose[row, agrees].astype(float))
            return Match(
                name=names[label],
                steps=step_count,
                rotation=pose[:9].reshape(3, 3),
                position=pose[9:],
                symmetric=bool(batch.symmetric[row, agrees].any()),
                guess=names[label],
                confidence=_compute_confidence(batch, row, is_live, label),
            )
    if last_step is None or (guess := guess_label(*last_step)) < 0:
        return Match(None, step_count)
    confidence = _compute_confidence(*last_step, guess)
    return Match(None, step_count, guess=names[guess], confidence=confidence)


def guess_label(batch: Recording, row: int, is_live: Array) -> int:
    """Return the label with the highest total evidence if that is positive, else -1."""
    has_label = is_live & (batch.label[row] >= 0)
    totals = np.bincount(batch.label[row, has_label], batch.evidence[row, has_label], minlength=1)
    return int(totals.argmax()) if totals.max() > 0 else -1


def compute_confidence_features(batch: Recording, row: int, is_live: Array, label: int) -> Array:
    """Describe the live modules that favour `label`, of which there must be at least one."""
    agrees = is_live & (batch.label[row] == label)
    means = _TYPICAL_CANDIDATE
    if "candidates" in batch.ports:
        best = batch.candidates[row, agrees].view(CANDIDATE_DTYPE)[:, 0]
        means = {name: float(best[name].mean()) for name in means}
    return np.array(
        [
            1,
            agrees.sum() / is_live.sum(),
            math.log1p(max(batch.margin[row, agrees].mean(), 0)),
            min(means["fit"], 2.5),
            means["explored"],
            abs(means["hue_bias"]),
            (batch.status[row, agrees] == Status.MATCHED.value).mean(),
        ]
    )


def _compute_confidence(batch: Recording, row: int, is_live: Array, label: int) -> float:
    logit = compute_confidence_features(batch, row, is_live, label) @ CONFIDENCE_WEIGHTS
    return 0.5 + 0.5 * math.tanh(logit / 2)


def _select_medoid_pose(poses: Array) -> Array:
    """Return the pose whose rotation is nearest the others. A mean would blend symmetric poses."""
    rotations = poses[:, :9]
    similarities = (rotations * rotations.sum(axis=0)).sum(axis=1)
    return poses[similarities.argmax()]
