"""The rules for learning from input that does not change."""

from typing import Literal

from cortex.models.htm.attention import Attention
from cortex.protocol import Params, UnitInterval


class Steady(Params):
    """The learning rule for a segment that would learn in two consecutive steps.

    Parameters
    ----------
    rule : {"none", "synapse", "segment", "dropout", "attention"}, default "none"
        "none" learns in every step. "synapse" updates only the synapses whose input changed.
        "segment" skips the update unless more than `tolerance` of the active inputs changed.
        "dropout" is like "segment", but still updates a random subset. "attention" inhibits the
        module with `gate`.
    tolerance : float, default 0.1
        The fraction of changed inputs up to which the input counts as steady.
    dropout : float, default 0.1
        The probability that a synapse is updated under the rule "dropout".
    gate : Attention, default Attention()
        The gate of the rule "attention".
    """

    rule: Literal["none", "synapse", "segment", "dropout", "attention"] = "none"
    tolerance: UnitInterval = 0.1
    dropout: UnitInterval = 0.1
    gate: Attention = Attention()

    @classmethod
    def from_table(cls, table: object) -> Steady:
        """Create from a table of parameters, or from the name of a rule."""
        if table is None or isinstance(table, str):
            table = {"rule": table or "none"}
        return super().from_table(table)
