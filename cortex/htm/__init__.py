"""HTM as standalone classes (`SpatialPooler`) and as models for a level (`Pooler`)."""

from cortex.htm.attention import AttentionGate
from cortex.htm.decoders import Classifier, Predictor
from cortex.htm.likelihood import AnomalyLikelihood
from cortex.htm.memory import TemporalMemory
from cortex.htm.pooler import SpatialPooler
from cortex.htm.sequences import SequencePredictor
from cortex.models.htm import (
    Attention,
    CategoryEncoder,
    CoordinateEncoder,
    DateEncoder,
    Decoder,
    Likelihood,
    Memory,
    Pooler,
    RandomScalarEncoder,
    ScalarEncoder,
    Sequences,
    Steady,
    encode_all,
)

__all__ = [
    "AnomalyLikelihood",
    "Attention",
    "AttentionGate",
    "CategoryEncoder",
    "Classifier",
    "CoordinateEncoder",
    "DateEncoder",
    "Decoder",
    "Likelihood",
    "Memory",
    "Pooler",
    "Predictor",
    "RandomScalarEncoder",
    "ScalarEncoder",
    "SequencePredictor",
    "Sequences",
    "SpatialPooler",
    "Steady",
    "TemporalMemory",
    "encode_all",
]
