"""The results of querying a `MomentIndex`, and their confidence."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cortex.protocol import Array

if TYPE_CHECKING:
    import pandas as pd

_CLIP_TOLERANCE = 1  # frames by which the offsets of one clip's matches may differ


class Calibration(NamedTuple):
    """A logistic curve from the top level's familiarity to the probability of a correct match.

    The defaults were fitted on the network of examples/video.toml, with as many seen as unseen
    queries.
    """

    midpoint: float = 0.37
    slope: float = 22.0

    def compute_confidence(self, familiarity: Array) -> Array:
        """Return the probabilities for an array of familiarities."""
        confidence: Array = (1 + np.tanh(self.slope * (familiarity - self.midpoint) / 2)) / 2
        return confidence


class ClipMatch(NamedTuple):
    """The source and frame at which a clip starts, with a confidence from 0 to 1."""

    source: str | None
    frame: int
    confidence: float
    is_known: bool


@dataclass(frozen=True)
class Matches:
    """The best match for each of n frames. Without one, `moment` and `frame` are -1.

    Attributes
    ----------
    moment : int64 array of shape (n,)
        The index among all the frames that were added to the `MomentIndex`.
    source : list of str or None
        The name under which the moment was added.
    frame : int64 array of shape (n,)
        Its index in that source.
    familiarity : float array of shape (n,)
        The top level's familiarity, averaged over its active macs. A mac whose code differs from
        the moment's counts as 0.
    confidence : float array of shape (n,)
        The probability that the frame was seen, and is this moment.
    """

    moment: Array
    source: list[str | None]
    frame: Array
    familiarity: Array
    confidence: Array

    @property
    def is_known(self) -> Array:
        """Bool (n,): whether `confidence` is at least 0.5."""
        return self.confidence >= 0.5

    def table(self) -> pd.DataFrame:
        """Return a row for each frame, with the columns source, frame, confidence and is_known."""
        import pandas as pd

        columns = "source", "frame", "confidence", "is_known"
        return pd.DataFrame({name: getattr(self, name) for name in columns})

    def locate_clip(self) -> ClipMatch:
        """Return where the frames start, if they are consecutive frames of one clip.

        Each frame votes with its confidence for the start that its match implies. The clip's
        confidence is the mean over its frames, with 0 for those that match another source or none.
        """
        votes: Counter[tuple[str | None, int]] = Counter()
        matched_indices = np.flatnonzero(self.moment >= 0)
        for index in matched_indices:
            start = int(self.frame[index] - index)
            for offset in range(-_CLIP_TOLERANCE, _CLIP_TOLERANCE + 1):
                weight = self.confidence[index] / (1 + abs(offset))
                votes[self.source[index], start + offset] += weight
        if not votes:
            return ClipMatch(None, -1, 0.0, False)
        (source, start), _ = votes.most_common(1)[0]
        is_same_source = np.array([name == source for name in self.source])
        confidence = float((self.confidence * is_same_source).mean())
        return ClipMatch(source, max(start, 0), confidence, confidence >= 0.5)
