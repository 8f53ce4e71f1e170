"""Encoding of dense feature vectors as sparse indices, such that similar rows overlap."""

from collections.abc import Iterator
from copy import copy
from typing import Any, Self

import msgspec
import numpy as np

from cortex.encoders.landmarks import fit_landmarks, rank_landmarks
from cortex.encoders.scaling_curves import compute_excess, extend_scaling_curve, fit_scaling_curve
from cortex.errors import ConfigError, InputError
from cortex.protocol import Array, Port
from cortex.protocol.state import check_state_range
from cortex.storage.module_file import Storable

# The index range is split into planes of one index per landmark. Each of the first three lists a
# row's nearest landmarks, for a larger neighborhood than the last. The fourth marks outliers.
PLANE_COUNT = 4
_NEIGHBORHOOD_FRACTIONS = np.array([1, 3, 8]) / 12  # of a row's indices
_INDICES_PER_LANDMARK = 0.12
# Squared distances to the nearest landmark, in units of the training sample's 99th percentile.
# Between the two, the fraction of indices that are kept falls linearly from 1 to 1/8.
_OUTLIER_RAMP = (1.25, 2.25)
_MIN_INLIER_DISTANCE_PER_FEATURE = 0.002
_MIN_CALIBRATION_ROWS = 50  # from which `extend` estimates that percentile again
_NOISE_ROW_COUNT = 256
_NOISE_QUANTILE = 0.005  # the fraction of noise that `novelty_threshold` should accept
_MAX_FIT_VALUES = 2**23  # a larger sample is subsampled
_MAX_FIT_ROWS = 30_000
_ROWS_PER_SCALING_BLOCK = 4096  # bounds the size of temporaries
_ROWS_PER_DISTANCE_BLOCK = 128  # keeps a block of distances in cache


def feature_port(landmarks: int) -> Port:
    """Return the port for a `FeatureEncoder` with up to `landmarks` landmarks.

    Parameters
    ----------
    landmarks : int
        The maximum number of k-means centers.

    Returns
    -------
    Port
        A port of kind "indices", of size 4 * landmarks and width about 0.12 * landmarks.
    """
    width = max(3, round(_INDICES_PER_LANDMARK * landmarks))
    return Port("indices", width, PLANE_COUNT * max(landmarks, 2))


class FeatureEncoderRecord(msgspec.Struct):
    port: dict[str, Any]
    feature_count: int
    used_columns: np.ndarray
    curves: list[tuple[np.ndarray, np.ndarray]]
    landmarks: np.ndarray
    neighborhood_sizes: np.ndarray
    inlier_distance: float
    extension_starts: list[int] = []  # the first landmark of each `extend`
    novelty_threshold: float = _OUTLIER_RAMP[1]


class FeatureEncoder(Storable[FeatureEncoderRecord]):
    """Encodes a row of features as the indices of its nearest landmarks.

    Each feature is scaled to [0, 1], half by rank and half by standard score, which removes the
    effect of units and outliers. The landmarks are k-means centers of the scaled sample. A row
    lists its nearest landmarks for three neighborhood sizes. If it is far from all of them, most
    indices are replaced by pseudo-random ones, so that it overlaps little with learned inputs.

    Parameters
    ----------
    sample : array of shape (samples, features)
        The rows to fit. NaN and infinity are missing values, which distances ignore.
    port : Port
        The output port, of kind "indices". See `feature_port`.
    seed : int, default 0
        The seed of subsampling and of the k-means initialization.

    Attributes
    ----------
    port : Port
        The output port.
    feature_count : int
        The number of columns of `sample`.
    novelty_threshold : float
        The `compute_novelty`, from 1.25 to 2.25, that separates fitted rows from noise.
    """

    _record_type = FeatureEncoderRecord

    def __init__(self, sample: Array, port: Port, seed: int = 0) -> None:
        self.port = port
        self.feature_count = sample.shape[1]
        self._plane_size = port.size // PLANE_COUNT
        if port.kind != "indices" or not 3 <= port.width <= 1.5 * self._plane_size:
            raise ConfigError(
                'features need an input of kind "indices" with a width of at least 3 and a size '
                "of about 32 times that, such as width = 32 and size = 1024"
            )
        rng = np.random.default_rng(seed)
        sample = self._draw_subsample(sample, rng)
        self._used_columns = _select_columns(sample)
        sample = sample[:, self._used_columns]
        self._curves = [fit_scaling_curve(column) for column in sample.T]
        scaled = self._scale_columns(sample)
        landmark_count = min(self._plane_size, max(len(scaled) // 4, 8))
        self._landmarks = fit_landmarks(_impute_means(scaled), landmark_count, rng)
        self._extension_starts: list[int] = []
        self._neighborhood_sizes = self._compute_neighborhood_sizes()
        self._inlier_distance = self._compute_inlier_distance(scaled, self.landmark_count)
        self.novelty_threshold = self._calibrate_threshold(scaled, rng)

    def __call__(self, rows: Array) -> Array:
        """Encode rows of features.

        Parameters
        ----------
        rows : array of shape (samples, features)
            The rows to encode. A row without a finite value gets no indices.

        Returns
        -------
        int32 array of shape (samples, port.width)
            Active indices, padded with -1.
        """
        indices = np.full((len(rows), self.port.width), -1, np.int32)
        # An output slot holds the landmark of a fixed rank, offset into a fixed plane.
        sizes = self._neighborhood_sizes
        slot_ranks = np.concatenate([np.arange(size) for size in sizes])
        slot_offsets = np.repeat(np.arange(len(sizes)), sizes) * self._plane_size
        for row_indices, distances in self._iterate_distances(rows):
            self._exclude_later_landmarks(distances)
            active = rank_landmarks(distances, sizes.max())[:, slot_ranks] + slot_offsets
            novelty = distances.min(axis=1) / self._inlier_distance
            is_outlier = novelty > _OUTLIER_RAMP[0]
            if is_outlier.any():
                active[is_outlier] = self._mark_outliers(
                    active[is_outlier], distances[is_outlier], novelty[is_outlier]
                )
            indices[row_indices, : len(slot_ranks)] = active
        return indices

    def compute_novelty(self, rows: Array) -> Array:
        """Measure how far rows are from everything that was fitted.

        Parameters
        ----------
        rows : array of shape (samples, features)
            The rows to measure.

        Returns
        -------
        float64 array of shape (samples,)
            The squared distance to the nearest landmark, in units of its expected 99th percentile.
            A value outside its feature's fitted range adds to it. NaN for a row without a value.
        """
        distances = np.full(len(rows), np.nan)
        for row_indices, block in self._iterate_distances(rows):
            distances[row_indices] = block.min(axis=1)
        for column, (knots, _) in zip(self._used_columns, self._curves, strict=True):
            values = np.where(np.isfinite(rows[:, column]), rows[:, column], knots[0])
            distances += np.minimum(np.abs(compute_excess(values, knots)), 1) ** 2
        return distances / self._inlier_distance

    @property
    def landmark_count(self) -> int:
        """The number of landmarks."""
        return len(self._landmarks)

    def extend(self, sample: Array, landmark_count: int, seed: int = 0) -> Self:
        """Return a copy with more landmarks.

        A row in the fitted range whose nearest landmark is an existing one keeps its neighborhoods.

        Parameters
        ----------
        sample : array of shape (samples, features)
            The rows to which the new landmarks are fitted.
        landmark_count : int
            The maximum number of new landmarks.
        seed : int, default 0
            The seed of subsampling and of the k-means initialization.

        Returns
        -------
        FeatureEncoder
            Its port has the same width, and a larger size if the landmarks require it.
        """
        rng = np.random.default_rng(seed)
        sample = self._draw_subsample(sample, rng)[:, self._used_columns]
        encoder = copy(self)
        encoder._curves = list(map(extend_scaling_curve, self._curves, sample.T, strict=True))
        scaled = _impute_means(encoder._scale_columns(sample))
        landmarks = fit_landmarks(scaled, landmark_count, rng)
        encoder._extension_starts = [*self._extension_starts, self.landmark_count]
        encoder._landmarks = np.vstack([self._landmarks, landmarks])
        if len(scaled) >= max(_MIN_CALIBRATION_ROWS, 3 * len(landmarks)):
            distance = encoder._compute_inlier_distance(scaled, len(landmarks))
            encoder._inlier_distance = max(self._inlier_distance, distance)
            encoder.novelty_threshold = encoder._calibrate_threshold(scaled, rng)
        return encoder.resize(max(self.port.size, PLANE_COUNT * encoder.landmark_count))

    def resize(self, size: int) -> Self:
        """Return a copy whose port has a larger `size`, which moves each plane of indices.

        Parameters
        ----------
        size : int
            The new `port.size`. It must be at least the current one.

        Returns
        -------
        FeatureEncoder
        """
        if size < self.port.size:
            raise ConfigError(f"size {size} is less than the current size {self.port.size}")
        encoder = copy(self)
        encoder.port = Port("indices", self.port.width, size)
        encoder._plane_size = size // PLANE_COUNT
        return encoder

    def export_record(self) -> FeatureEncoderRecord:
        return FeatureEncoderRecord(
            self.port.to_table(),
            self.feature_count,
            self._used_columns,
            self._curves,
            self._landmarks,
            self._neighborhood_sizes,
            self._inlier_distance,
            self._extension_starts,
            self.novelty_threshold,
        )

    def _import_record(self, record: FeatureEncoderRecord) -> None:
        self.port = Port.from_table(record.port)
        self.feature_count = record.feature_count
        self._plane_size = self.port.size // PLANE_COUNT
        self._used_columns = record.used_columns
        self._curves = record.curves
        self._landmarks = record.landmarks.copy()  # aligned, so that BLAS rounds as before
        self._neighborhood_sizes = sizes = record.neighborhood_sizes
        max_size = min(self.port.width, len(self._landmarks))
        check_state_range("FeatureEncoder", "neighborhood_sizes", "size", sizes, 0, max_size + 1)
        self._inlier_distance = record.inlier_distance
        self._extension_starts = record.extension_starts
        self.novelty_threshold = record.novelty_threshold

    def _iterate_distances(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of the indices of rows with a finite value, with their distances."""
        valid_rows = np.flatnonzero(np.isfinite(rows)[:, self._used_columns].any(axis=1))
        for row_indices in _split_into_blocks(valid_rows, _ROWS_PER_SCALING_BLOCK):
            scaled = self._scale_columns(rows[row_indices][:, self._used_columns])
            for start in range(0, len(scaled), _ROWS_PER_DISTANCE_BLOCK):
                block = slice(start, start + _ROWS_PER_DISTANCE_BLOCK)
                yield row_indices[block], self._compute_distances(scaled[block])

    def _exclude_later_landmarks(self, distances: Array) -> None:
        """Set to infinity the distances to landmarks that were added after a row's nearest one."""
        if self._extension_starts:
            stops = np.array([*self._extension_starts, self.landmark_count])
            row_stops = stops[np.searchsorted(stops, distances.argmin(axis=1), "right")]
            distances[np.arange(self.landmark_count) >= row_stops[:, None]] = np.inf

    def _mark_outliers(self, active: Array, distances: Array, novelty: Array) -> Array:
        """Replace the last indices of each row, more with higher novelty, by pseudo-random ones."""
        slots = np.arange(active.shape[1])
        kept_counts = np.interp(novelty, _OUTLIER_RAMP, (len(slots), max(1, len(slots) / 8)))
        ranking = rank_landmarks(distances, self.landmark_count)
        ranking_hash = ranking[:, ::3].sum(axis=1, keepdims=True)
        outlier_offset = (PLANE_COUNT - 1) * self._plane_size
        outlier_indices = outlier_offset + (ranking_hash + slots) % self._plane_size
        is_replaced = (slots >= kept_counts[:, None]) & (slots < self._plane_size)
        return np.where(is_replaced, outlier_indices, active)

    def _scale_columns(self, rows: Array) -> Array:
        """Map each column to [0, 1] by its monotonic, piecewise linear curve."""
        scaled = np.empty(rows.shape[::-1])
        for output, column, (knots, levels) in zip(scaled, rows.T, self._curves, strict=True):
            output[:] = np.where(np.isfinite(column), np.interp(column, knots, levels), np.nan)
        return scaled.T

    def _draw_subsample(self, sample: Array, rng: np.random.Generator) -> Array:
        """Return shuffled float64 rows that have a finite value, with infinity replaced by NaN."""
        row_limit = max(4 * self._plane_size, _MAX_FIT_VALUES // self.feature_count)
        row_indices = rng.permutation(np.flatnonzero(np.isfinite(sample).any(axis=1)))
        subsample = sample[row_indices[: min(_MAX_FIT_ROWS, row_limit)]].astype(np.float64)
        subsample[~np.isfinite(subsample)] = np.nan
        return subsample

    def _compute_neighborhood_sizes(self) -> Array:
        """Divide a row's indices among the planes. With fewer landmarks, a row has fewer."""
        landmark_count = len(self._landmarks)
        scaled_width = round(self.port.width * landmark_count / self._plane_size)
        slot_count = min(self.port.width, max(3, scaled_width))
        # Subtracting 0.01 keeps rounding error from raising an integer boundary.
        boundaries = np.ceil(np.cumsum([0, *_NEIGHBORHOOD_FRACTIONS]) * slot_count - 0.01)
        return np.minimum(np.diff(boundaries), landmark_count).astype(int)

    def _compute_inlier_distance(self, scaled: Array, landmark_count: int) -> float:
        """Estimate the 99th percentile of a new row's squared distance to its nearest landmark.

        `landmark_count` landmarks were fitted to `scaled`.
        """
        blocks = _split_into_blocks(scaled, _ROWS_PER_DISTANCE_BLOCK)
        nearest_distances = np.concatenate(
            [self._compute_distances(block).min(axis=1) for block in blocks]
        )
        # Training rows are nearer to the landmarks than new rows will be.
        row_count = len(scaled)
        bias_correction = (row_count + landmark_count) / max(row_count - landmark_count, 1)
        distance = float(np.quantile(nearest_distances, 0.99)) * bias_correction
        return max(distance, _MIN_INLIER_DISTANCE_PER_FEATURE * len(self._used_columns))

    def _calibrate_threshold(self, scaled: Array, rng: np.random.Generator) -> float:
        """Return the highest novelty that rejects rows whose features are drawn independently.

        If most such rows are inliers, a low threshold would not reject them, so it is the maximum.
        """
        row_indices = rng.integers(len(scaled), size=(_NOISE_ROW_COUNT, scaled.shape[1]))
        noise = np.take_along_axis(scaled, row_indices, axis=0)
        novelty = self._compute_distances(noise).min(axis=1) / self._inlier_distance
        if np.quantile(novelty, 0.25) < _OUTLIER_RAMP[0]:
            return _OUTLIER_RAMP[1]
        return float(np.clip(np.quantile(novelty, _NOISE_QUANTILE), *_OUTLIER_RAMP))

    def _compute_distances(self, scaled: Array) -> Array:
        """Return (rows, landmarks) squared distances over non-NaN features, rescaled to all."""
        landmarks = self._landmarks
        is_present = ~np.isnan(scaled)
        values = np.where(is_present, scaled, 0)
        distances: Array = -2 * values @ landmarks.T
        distances += (values**2).sum(axis=1, keepdims=True)
        if is_present.all():
            distances += (landmarks**2).sum(axis=1)
        else:
            distances += is_present @ (landmarks**2).T
            distances *= scaled.shape[1] / np.maximum(is_present.sum(axis=1, keepdims=True), 1)
        return distances


def _select_columns(sample: Array) -> Array:
    """Return the indices of the columns that vary or, if none does, of one constant column."""
    maxima = np.fmax.reduce(sample, initial=-np.inf)
    minima = np.fmin.reduce(sample, initial=np.inf)
    columns = np.flatnonzero(maxima > minima)
    if not len(columns):
        columns = np.flatnonzero(maxima == minima)[:1]
    if not len(columns):
        raise InputError("sample has no finite value, so there is nothing to learn")
    return columns


def _impute_means(scaled: Array) -> Array:
    """Replace NaN by the column's mean, or by the middle of the scale if the column is all NaN."""
    is_missing = np.isnan(scaled)
    means = np.nanmean(np.where(is_missing.all(axis=0), 0.5, scaled), axis=0)
    return np.where(is_missing, means, scaled)


def _split_into_blocks(rows: Array, size: int) -> list[Array]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
