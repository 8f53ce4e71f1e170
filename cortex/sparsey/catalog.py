"""Named items, ranked by the overlap of their codes with a query."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from cortex.errors import InputError
from cortex.protocol import Array, Port, PositiveInt
from cortex.protocol.inputs import as_array, as_frames
from cortex.protocol.params import validate_argument
from cortex.storage.module_file import Storable, restore_tuples

_CODE_PORT = Port("codes", size=2**15 - 1)
_NO_MATCH = -2  # equals neither a winner nor the -1 of an inactive mac


def compute_overlaps(code: Array, stored_codes: Array) -> Array:
    """Return the cells that `code` shares with each stored code, over the larger cell count."""
    is_active = code >= 0
    shared_counts = np.count_nonzero(stored_codes == np.where(is_active, code, _NO_MATCH), axis=1)
    stored_sizes = np.count_nonzero(stored_codes >= 0, axis=1)
    return shared_counts / np.maximum(stored_sizes, max(int(is_active.sum()), 1))


class CatalogRecord(msgspec.Struct):
    names: list[Any]
    chunks: list[np.ndarray]
    start_rows: list[int]


class Catalog(Storable[CatalogRecord]):
    """The codes that named items received when they were learned, from one mac or a level.

    A mac needs no catalog to find its best match. Ranking takes time proportional to the number of
    items.

    Attributes
    ----------
    names : list
        The items' names, in the order in which they were added.
    """

    _record_type = CatalogRecord

    def __init__(self) -> None:
        self.names: list[Any] = []
        self._chunks: list[Array] = []
        self._start_rows = [0]

    def add(self, name: Any, codes: ArrayLike) -> None:
        """Add an item.

        Parameters
        ----------
        name : object
            The value that `rank` returns for this item.
        codes : int array of shape (q,), (steps, q) or (steps, macs, q)
            Its codes, with -1 for an inactive mac. Only `steps` may differ between items.
        """
        rows = self._validate_codes(codes).copy()
        self.names.append(name)
        self._chunks.append(rows)
        self._start_rows.append(self._start_rows[-1] + len(rows))

    def likelihoods(self, codes: ArrayLike) -> Array:
        """Score every item against a query.

        Parameters
        ----------
        codes : int array of shape (q,), (steps, q) or (steps, macs, q)
            The query. Steps with no active mac are skipped.

        Returns
        -------
        float array of shape (items,)
            From 0 to 1: each query step's best overlap with any step of the item, averaged.
        """
        rows = self._validate_codes(codes)
        if not self._chunks:
            return np.zeros(0)
        total = np.zeros(len(self))
        if len(self._chunks) > 1:
            self._chunks = [np.concatenate(self._chunks)]
        rows = rows[rows.reshape(len(rows), -1).max(axis=1) >= 0]
        for code in rows:
            overlaps = compute_overlaps(code.ravel(), self._chunks[0].reshape(-1, code.size))
            total += np.maximum.reduceat(overlaps, self._start_rows[:-1])
        return total / max(len(rows), 1)

    def rank(self, codes: ArrayLike, top: int | None = 5) -> list[tuple[Any, float]]:
        """Return the most likely items. Ties go to the item that was added first.

        Parameters
        ----------
        codes : int array of shape (q,), (steps, q) or (steps, macs, q)
            The query, as for `likelihoods`.
        top : int or None, default 5
            Maximum number of items. None returns all.

        Returns
        -------
        list of (name, float)
            Names and likelihoods, in descending order of likelihood.
        """
        likelihoods = self.likelihoods(codes)
        top = validate_argument("top", top, PositiveInt | None)
        order = np.argsort(-likelihoods, kind="stable")[:top]
        return [(self.names[index], float(likelihoods[index])) for index in order]

    def _validate_codes(self, codes: ArrayLike) -> Array:
        array = as_array(codes)
        if not array.size or array.dtype == bool:
            raise InputError(
                f"codes must contain winners, got {array.dtype} of shape {array.shape}"
            )
        rows = np.atleast_2d(array)
        step_shape = (self._chunks[0] if self._chunks else rows).shape[1:]
        return as_frames(rows, step_shape, _CODE_PORT)

    def export_record(self) -> CatalogRecord:
        return CatalogRecord(self.names, self._chunks, self._start_rows)

    def _import_record(self, record: CatalogRecord) -> None:
        self.names = list(map(restore_tuples, record.names))
        self._chunks = [chunk.copy() for chunk in record.chunks]
        self._start_rows = list(record.start_rows)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"<Catalog of {len(self):,} items>"
