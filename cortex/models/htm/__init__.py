"""Hierarchical temporal memory (HTM) models: encoders, poolers, memories and decoders."""

from cortex.models.htm.attention import Attention
from cortex.models.htm.decoder import Decoder
from cortex.models.htm.detector import Detector
from cortex.models.htm.encoders import (
    CategoryEncoder,
    CoordinateEncoder,
    DateEncoder,
    RandomScalarEncoder,
    ScalarEncoder,
    encode_all,
)
from cortex.models.htm.joint import Joint
from cortex.models.htm.likelihood import Likelihood
from cortex.models.htm.pooler import Pooler
from cortex.models.htm.sequences import Sequences
from cortex.models.htm.steady_input import Steady
from cortex.models.htm.temporal_memory import Memory

__all__ = [
    "Attention",
    "CategoryEncoder",
    "CoordinateEncoder",
    "DateEncoder",
    "Decoder",
    "Detector",
    "Joint",
    "Likelihood",
    "Memory",
    "Pooler",
    "RandomScalarEncoder",
    "ScalarEncoder",
    "Sequences",
    "Steady",
    "encode_all",
]
