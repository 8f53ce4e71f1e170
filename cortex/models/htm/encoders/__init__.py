"""Encoders, which convert values to sparse codes."""

from cortex.models.htm.encoders.base import encode_all
from cortex.models.htm.encoders.date import DateEncoder
from cortex.models.htm.encoders.hashed import (
    CategoryEncoder,
    CoordinateEncoder,
    RandomScalarEncoder,
)
from cortex.models.htm.encoders.scalar import ScalarEncoder

__all__ = [
    "CategoryEncoder",
    "CoordinateEncoder",
    "DateEncoder",
    "RandomScalarEncoder",
    "ScalarEncoder",
    "encode_all",
]
