"""The evidence learning module: 3-D object models, and hypotheses of object and pose."""

from cortex.models.evidence.group import Status
from cortex.models.evidence.params import Evidence

__all__ = ["Evidence", "Status"]
