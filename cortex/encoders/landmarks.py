"""Fitting k-means landmarks to rows of scaled features, and ranking them by distance."""

import numpy as np

from cortex.protocol import Array

_KMEANS_ITERATIONS = 10
_ROWS_PER_BLOCK = 256  # keeps a block of distances in cache
_INDEX_BITS = 32


def fit_landmarks(scaled: Array, max_count: int, rng: np.random.Generator) -> Array:
    """Return up to `max_count` k-means centers, initialized with the first distinct rows.

    `scaled` has no NaN. The result is that of SciPy's `kmeans2`.
    """
    from scipy.sparse import csr_array

    projections = scaled @ rng.random(scaled.shape[1:])  # equal only for equal rows
    _, distinct_rows = np.unique(projections, return_index=True)
    centers: Array = scaled[np.sort(distinct_rows)[:max_count]]
    rows = np.ascontiguousarray(scaled)
    row_count = len(rows)
    homogeneous_rows = np.column_stack([rows, np.ones(row_count)]).astype(np.float32)
    for _ in range(_KMEANS_ITERATIONS):
        labels = _find_nearest_centers(rows, homogeneous_rows, centers)
        membership = csr_array(
            (np.ones(row_count), labels, np.arange(row_count + 1)), (row_count, len(centers))
        )
        sizes = np.bincount(labels, minlength=len(centers))[:, None]
        centers = np.where(sizes > 0, (membership.T @ rows) / np.maximum(sizes, 1), centers)
    return centers


def rank_landmarks(distances: Array, count: int) -> Array:
    """Return each row's `count` nearest landmarks, by float32 distance and then by index."""
    # Sorting unique integer keys is stable, and much faster than a stable argsort.
    bits = distances.astype(np.float32).view(np.int32)
    if bits.min(initial=0) < 0:  # rounding can make a distance negative
        bits = np.where(bits < 0, -(bits & np.iinfo(np.int32).max), bits)
    keys = np.left_shift(bits, _INDEX_BITS, dtype=np.int64)
    keys |= np.arange(keys.shape[1])
    if count < keys.shape[1]:
        keys.partition(count, axis=1)
    return np.sort(keys[:, :count], axis=1) & (2**_INDEX_BITS - 1)


def _find_nearest_centers(rows: Array, homogeneous_rows: Array, centers: Array) -> Array:
    """Search in float32, and repeat the search in float64 for rows with a near tie."""
    from scipy.cluster.vq import vq

    norms = (centers**2).sum(axis=1)
    projection = np.vstack([-2 * centers.T, norms]).astype(np.float32)
    labels = np.empty(len(rows), np.intp)
    margins = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _ROWS_PER_BLOCK):
        block = slice(start, start + _ROWS_PER_BLOCK)
        distances = homogeneous_rows[block] @ projection  # less the constant norm of each row
        row_indices = np.arange(len(distances))
        labels[block] = distances.argmin(axis=1)
        nearest = distances[row_indices, labels[block]]
        distances[row_indices, labels[block]] = np.inf
        margins[block] = distances[row_indices, distances.argmin(axis=1)] - nearest
    rounding_bound = 4 * len(projection) * np.finfo(np.float32).eps * norms.max()
    is_near_tie = margins <= rounding_bound
    if is_near_tie.any():
        labels[is_near_tie] = vq(rows[is_near_tie], centers, check_finite=False)[0]
    return labels
