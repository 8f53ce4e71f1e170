"""An index from top-level codes to the moments at which they occurred."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from cortex.engine.recording import Record
from cortex.errors import ConfigError, InputError
from cortex.protocol import Array, NonNegativeInt, Port
from cortex.protocol.inputs import as_array, as_frames
from cortex.protocol.params import validate_argument
from cortex.simulator import Simulator
from cortex.sparsey.matches import Calibration, Matches
from cortex.storage.module_file import Storable

_CODE_PORT = Port("codes", size=2**15 - 1)
_MAX_CANDIDATES = 16  # moments that are compared with a query in full


class Segment(msgspec.Struct):
    """Moments that are consecutive frames of one source."""

    first_moment: NonNegativeInt
    source: str
    first_frame: NonNegativeInt


class MomentIndexRecord(msgspec.Struct):
    segments: list[Segment]
    codes: np.ndarray
    calibration: tuple[float, float]


class MomentIndex(Storable[MomentIndexRecord]):
    """Maps the codes of a top level to the source and frame at which they first occurred.

    It holds codes and no frames. A query is one hash lookup for each mac of the top level, so its
    time does not depend on the number of moments.

    Parameters
    ----------
    calibration : Calibration or (float, float), default Calibration()
        The midpoint and slope of the curve from familiarity to confidence.
    """

    _record_type = MomentIndexRecord

    def __init__(self, calibration: tuple[float, float] = Calibration()) -> None:
        positive_float = Annotated[float, msgspec.Meta(gt=0)]
        values = validate_argument("calibration", calibration, tuple[float, positive_float])
        self.calibration = Calibration(*values)
        self._segments: list[Segment] = []
        self._buffer = np.zeros((0, 0, 0), np.int16)  # (allocated moments, macs, q)
        self._moment_count = 0
        self._first_moments: dict[bytes, int] = {}  # by each key from `_make_keys`

    def add(self, codes: ArrayLike, source: str = "", first_frame: int = 0) -> None:
        """Add consecutive frames of one source.

        Parameters
        ----------
        codes : int array of shape (steps, macs, q)
            The top level's codes while it learned those frames.
        source : str, default ""
            The name that queries return, such as a file name.
        first_frame : int, default 0
            The index of the first frame in that source. A call that continues the previous one
            extends its sequence.
        """
        rows = self._validate_codes(codes)
        source = validate_argument("source", source, str)
        first_frame = validate_argument("first_frame", first_frame, NonNegativeInt)
        if not len(rows):
            return
        if not self._segments or self._get_position(len(self)) != (source, first_frame):
            self._segments.append(Segment(len(self), source, first_frame))
        self._append_codes(rows)

    def query(self, sim: Simulator, frames: ArrayLike) -> Matches:
        """Find each frame, as an episode of its own and with learning off.

        Parameters
        ----------
        sim : Simulator
            The network that learned the moments. Its last level is the top. Its current episode
            ends.
        frames : array of shape (n, *frame_shape)
            Encoded frames.

        Returns
        -------
        Matches
        """
        top = sim.network.levels[-1].name
        if not {"codes", "familiarity"} <= sim.network.ports[top].keys():
            raise ConfigError(f'the last level, "{top}", must be a level of macs')
        frames = as_array(frames)
        record = Record(top, ports=("codes", "familiarity"))
        outputs = sim.run(frames, False, record, np.arange(len(np.atleast_1d(frames))))[top]
        sim.reset()
        return self.find(outputs.codes, outputs.familiarity)

    def find(self, codes: ArrayLike, familiarity: ArrayLike) -> Matches:
        """Look up outputs of the top level.

        Parameters
        ----------
        codes : int array of shape (n, macs, q)
            Its port `codes`.
        familiarity : float array of shape (n, macs)
            Its port `familiarity`.

        Returns
        -------
        Matches
        """
        rows = self._validate_codes(codes)
        mac_familiarities = as_frames(familiarity, rows.shape[1:2], Port("dense"))
        if len(mac_familiarities) != len(rows):
            raise InputError(f"got {len(rows)} codes, but {len(mac_familiarities)} familiarities")
        moments, scores = np.full(len(rows), -1), np.zeros(len(rows))
        for index, row in enumerate(rows):
            moments[index], scores[index] = self._find_moment(row, mac_familiarities[index])
        positions = [self._get_position(moment) for moment in moments.tolist()]
        sources = [source for source, _ in positions]
        frames = np.array([frame for _, frame in positions], np.int64)
        confidence = self.calibration.compute_confidence(scores) * (moments >= 0)
        return Matches(moments, sources, frames, scores, confidence)

    def get_following_codes(self, moment: int, steps: int = 8) -> Array:
        """Return the codes after `moment`, which `Recaller.decode` converts to frames.

        Parameters
        ----------
        moment : int
            A value of `Matches.moment`.
        steps : int, default 8
            The number of frames. Fewer are returned if the source ends sooner.

        Returns
        -------
        int16 array of shape (at most steps, macs, q)
        """
        moment = validate_argument("moment", moment, NonNegativeInt)
        steps = validate_argument("steps", steps, NonNegativeInt)
        if moment >= len(self):
            raise ConfigError(f"moment {moment:,} does not exist; the index has {len(self):,}")
        next_index = self._find_segment(moment) + 1
        is_last = next_index == len(self._segments)
        stop = len(self) if is_last else self._segments[next_index].first_moment
        return self._buffer[moment + 1 : min(moment + 1 + steps, stop)].copy()

    def _find_moment(self, row: Array, familiarity: Array) -> tuple[int, float]:
        """Return the best of the moments that `row` or one of its macs points to, and its score."""
        is_active = row[:, 0] >= 0
        candidates = [
            self._first_moments[key] for key in _make_keys(row) if key in self._first_moments
        ]
        if not candidates:
            return -1, 0.0
        candidates = [moment for moment, _ in Counter(candidates).most_common(_MAX_CANDIDATES)]
        scores = (self._buffer[candidates] == row).all(axis=2) @ (familiarity * is_active)
        return candidates[scores.argmax()], float(scores.max() / is_active.sum())

    def _find_segment(self, moment: int) -> int:
        return bisect_right(self._segments, moment, key=lambda segment: segment.first_moment) - 1

    def _get_position(self, moment: int) -> tuple[str | None, int]:
        if moment < 0:
            return None, -1
        segment = self._segments[self._find_segment(moment)]
        return segment.source, segment.first_frame + moment - segment.first_moment

    def _append_codes(self, rows: Array) -> None:
        start, stop = len(self), len(self) + len(rows)
        if stop > len(self._buffer):
            self._buffer = np.resize(self._buffer, (max(stop, 2 * start), *rows.shape[1:]))
        self._buffer[start:stop] = rows
        self._moment_count = stop
        for moment, row in enumerate(rows, start):
            for key in _make_keys(row):
                self._first_moments.setdefault(key, moment)

    def _validate_codes(self, codes: ArrayLike) -> Array:
        array = as_array(codes)
        if array.ndim != 3 or array.dtype == bool or 0 in array.shape[1:]:
            raise InputError(
                f"codes must be int of shape (steps, macs, q), got {array.dtype} of {array.shape}"
            )
        return as_frames(array, (self._buffer if len(self) else array).shape[1:], _CODE_PORT)

    def export_record(self) -> MomentIndexRecord:
        midpoint, slope = self.calibration
        return MomentIndexRecord(self._segments, self._buffer[: len(self)], (midpoint, slope))

    def _import_record(self, record: MomentIndexRecord) -> None:
        MomentIndex.__init__(self, record.calibration)
        self._segments = list(record.segments)
        if len(record.codes):
            self._append_codes(self._validate_codes(record.codes))

    def __len__(self) -> int:
        return self._moment_count

    def __repr__(self) -> str:
        return f"<MomentIndex of {len(self):,} moments>"


def _make_keys(row: Array) -> Iterator[bytes]:
    """Yield keys for `row`, (macs, q): one for all its codes, then one for each active mac's."""
    active_macs = [mac for mac, winner in enumerate(row[:, 0].tolist()) if winner >= 0]
    if active_macs:
        yield row.tobytes()
    if len(row) > 1:
        for mac in active_macs:
            yield mac.to_bytes(4) + row[mac].tobytes() + b"\0"  # an odd length, unlike a row's
