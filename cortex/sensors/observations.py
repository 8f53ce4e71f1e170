"""Streams of observations from sensor patches, and a noise model for them."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike

from cortex.errors import ArgumentTypeError, InputError, prefix_errors
from cortex.models.evidence.params import OBSERVATION
from cortex.protocol import Array, Params
from cortex.protocol.inputs import as_array

MAX_EXTENT = 10.0  # metres; a larger extent is assumed to be in other units
_MAX_COORDINATE = 1000  # metres
_FIELD_SHAPES = {"location": (3,), "frame": (3, 3), "curvature": (2,), "hsv": (3,)}

StandardDeviation = Annotated[float, Meta(ge=0, le=1e3)]


class Observations:
    """A surface location and its features, for each step and module.

    Parameters
    ----------
    location : array_like of shape (steps, modules, 3)
        Metres, in one frame for all modules. NaN marks a sensor that is off the object.
    frame : array_like of shape (steps, modules, 3, 3)
        The rows are the outward normal and the two principal directions, with either sign.
    curvature : array_like of shape (steps, modules, 2)
        The principal curvatures in 1/m: k1 >= k2, negative where convex, NaN if unknown.
    hsv : array_like of shape (steps, modules, 3), optional
        Hue, saturation and value, from 0 to 1. NaN or None for a sensor without colour.

    Attributes
    ----------
    rows : float32 ndarray of shape (steps, modules, 17)
        All four fields, concatenated. This is the input of a network.
    """

    def __init__(
        self,
        location: ArrayLike,
        frame: ArrayLike,
        curvature: ArrayLike,
        hsv: ArrayLike | None = None,
    ) -> None:
        columns: list[Array] = []
        for name, array_like in zip(_FIELD_SHAPES, (location, frame, curvature, hsv), strict=True):
            if array_like is None:
                array_like = np.full(columns[0].shape, np.nan) if name == "hsv" else []
            with prefix_errors(name):
                columns.append(
                    _flatten_field(array_like, _FIELD_SHAPES[name], columns[0] if columns else None)
                )
        self.rows = np.concatenate(columns, axis=2)
        self.rows[~np.isfinite(self.rows)] = np.nan
        self._check_ranges()

    @classmethod
    def from_rows(cls, rows: Array) -> Self:
        """Wrap `rows`, float32 of shape (steps, modules, 17), without validation or a copy."""
        observations = cls.__new__(cls)
        observations.rows = rows
        return observations

    @classmethod
    def chain(cls, parts: Sequence[Observations]) -> Self:
        """Concatenate streams in time.

        Parameters
        ----------
        parts : sequence of Observations
            Streams with equal module counts.

        Returns
        -------
        Observations
            The steps of all parts, in order.
        """
        if len(module_counts := {part.modules for part in parts}) != 1:
            raise InputError(
                f"the parts must have equal module counts, not {sorted(module_counts)}"
            )
        return cls.from_rows(np.concatenate([part.rows for part in parts]))

    @classmethod
    def beside(cls, parts: Sequence[Observations]) -> Self:
        """Concatenate streams along the module axis.

        Parameters
        ----------
        parts : sequence of Observations
            Shorter streams are padded with NaN.

        Returns
        -------
        Observations
            The modules of all parts, in order.
        """
        step_count = max(map(len, parts))
        padded = [
            np.pad(part.rows, [(0, step_count - len(part)), (0, 0), (0, 0)], constant_values=np.nan)
            for part in parts
        ]
        return cls.from_rows(np.concatenate(padded, axis=1))

    @property
    def location(self) -> Array:
        """Locations in metres, of shape (steps, modules, 3)."""
        return self.rows[..., :3]

    @property
    def frame(self) -> Array:
        """The normal and the principal directions, of shape (steps, modules, 3, 3)."""
        return self.rows[..., 3:12].reshape(*self.rows.shape[:2], 3, 3)

    @property
    def curvature(self) -> Array:
        """Principal curvatures in 1/m, of shape (steps, modules, 2)."""
        return self.rows[..., 12:14]

    @property
    def hsv(self) -> Array:
        """Colours from 0 to 1, of shape (steps, modules, 3)."""
        return self.rows[..., 14:]

    @property
    def is_on_object(self) -> Array:
        """A bool array of shape (steps, modules): True where location and normal are known."""
        return ~np.isnan(self.rows[..., :6]).any(axis=2)

    @property
    def modules(self) -> int:
        """The number of modules."""
        return int(self.rows.shape[1])

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: slice | Array | tuple[slice | Array, slice | Array]) -> Self:
        """Select steps, or steps and modules, with slices or index arrays."""
        rows = self.rows[index]
        if rows.ndim != 3 or rows.shape[2] != OBSERVATION.width:
            raise ArgumentTypeError(
                "index steps and modules with slices, as in observations[:10, 2:3]"
            )
        return self.from_rows(rows)

    def __repr__(self) -> str:
        on_object_fraction = np.count_nonzero(self.is_on_object) / max(self.is_on_object.size, 1)
        return (
            f"<Observations: {len(self):,} steps, {self.modules} modules, "
            f"{on_object_fraction:.0%} on objects>"
        )

    def _check_ranges(self) -> None:
        valid_rows = self.rows[self.is_on_object]
        if not len(valid_rows):
            return
        if (extent := np.ptp(valid_rows[:, :3], axis=0).max()) > MAX_EXTENT:
            raise InputError(
                f"the locations span {extent:,.0f}, but must be in metres and within "
                f"{MAX_EXTENT:.0f} m of one another; divide millimetres by 1000, and mark steps "
                "off the object with NaN"
            )
        if (max_coordinate := np.abs(valid_rows[:, :3]).max()) > _MAX_COORDINATE:
            raise InputError(
                f"a location is {max_coordinate:,.0f} m from the origin; "
                f"the limit is {_MAX_COORDINATE:,} m"
            )
        if np.median(np.abs(np.linalg.norm(valid_rows[:, 3:6], axis=1) - 1)) > 0.3:
            raise InputError("the first row of each frame must be the unit normal")
        # The tolerance admits noise, but not a range of 0 to 255 or hues in degrees.
        if (is_out_of_range := np.abs(valid_rows[:, 14:] - 0.5) > 2.5).any():
            raise InputError(
                f"hsv holds {valid_rows[:, 14:][is_out_of_range][0]:g}, but must be from 0 to 1"
            )


def _flatten_field(array_like: ArrayLike, shape: tuple[int, ...], locations: Array | None) -> Array:
    values = as_array(array_like)
    if values.shape[2:] != shape:
        expected = ", ".join(map(str, shape))
        raise InputError(f"its shape is {values.shape}; expected (steps, modules, {expected})")
    if locations is not None and values.shape[:2] != locations.shape[:2]:
        raise InputError(
            f"it has {len(values)} steps of {values.shape[1]} modules, but location has "
            f"{len(locations)} of {locations.shape[1]}; fill a shorter stream with NaN"
        )
    with np.errstate(over="ignore"):
        return values.reshape(*values.shape[:2], np.prod(shape)).astype(np.float32)


class Noise(Params):
    """Standard deviations of Gaussian sensor noise. The defaults are those of Monty's benchmarks.

    Parameters
    ----------
    location : float, default 0.002
        In metres, on each axis.
    frame : float, default 2.0
        In degrees, about each axis.
    curvature : float, default 0.1
        On sign(k) * log(1 + |k|).
    hsv : float, default 0.1
        On each channel.
    """

    location: StandardDeviation = 0.002
    frame: StandardDeviation = 2.0
    curvature: StandardDeviation = 0.1
    hsv: StandardDeviation = 0.1

    def apply_to(self, observations: Observations, rng: np.random.Generator) -> Observations:
        """Add noise to observations.

        Parameters
        ----------
        observations : Observations
            The input, which is not modified.
        rng : numpy.random.Generator
            The source of randomness.

        Returns
        -------
        Observations
            A noisy copy.
        """
        from scipy.spatial.transform import Rotation

        noisy = Observations.from_rows(observations.rows.copy())
        noisy.location[:] += rng.normal(0, self.location, observations.location.shape)
        rotations = Rotation.from_rotvec(
            rng.normal(0, self.frame, (observations.is_on_object.size, 3)), degrees=True
        )
        frames = observations.frame.reshape(-1, 3, 3) @ rotations.as_matrix()
        noisy.rows[..., 3:12] = frames.reshape(len(observations), observations.modules, 9)
        log_curvatures = np.sign(observations.curvature) * np.log1p(np.abs(observations.curvature))
        log_curvatures = log_curvatures + rng.normal(0, self.curvature, log_curvatures.shape)
        noisy.curvature[:] = np.sign(log_curvatures) * np.expm1(np.abs(log_curvatures))
        hsv = observations.hsv + rng.normal(0, self.hsv, observations.hsv.shape)
        hsv[..., 0] %= 1
        noisy.hsv[:] = hsv.clip(0, 1)
        return noisy
