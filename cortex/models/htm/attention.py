"""The attention gate model."""

from typing import Annotated, ClassVar

from msgspec import Meta

from cortex.kernels import htm as kernels
from cortex.models.htm.base import HtmModel, Layout, SourceUse
from cortex.protocol import Port, PositiveInt

PatternCount = Annotated[int, Meta(ge=4, le=2**20)]
Similarity = Annotated[float, Meta(gt=0, le=1)]


class Attention(HtmModel):
    """A gate that inhibits a pooler or memory for new and for habituated input patterns.

    Each stored pattern has a habituation level, which increases by 1 per match and decays
    exponentially. The uint8 port `inhibition` is 2 (skip the step) for a habituated pattern, 1
    (do not learn) for a new one, and 0 otherwise.

    Parameters
    ----------
    span : float, default 4.0
        The time constant of the decay, in steps.
    patience : float, default 2.0
        The level above which a pattern is habituated.
    sightings : int, default 2
        The number of matches from which a pattern is no longer new.
    patterns : int, default 4096
        The maximum number of stored patterns. Beyond it, rarely matched ones are evicted.
    similarity : float, default 0.55
        The minimum fraction of shared active bits for an input to match a pattern.
    """

    model_name: ClassVar[str] = "htm.attention"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.AttentionKernel
    accepted_uses: ClassVar[tuple[SourceUse, ...]] = (SourceUse.INPUT,)

    span: Annotated[float, Meta(ge=1, le=1e9)] = 4.0
    patience: Annotated[float, Meta(ge=1, le=1e9)] = 2.0
    sightings: PositiveInt = 2
    patterns: PatternCount = 4096
    similarity: Similarity = 0.55

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        return {"inhibition": Port("dense", number="uint8")}

    def estimate_module_bytes(self, layout: Layout) -> int:
        return self.patterns * (layout.inputs // 4 + 64)
