"""The anomaly likelihood model."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.base import FLOAT64_PORT, HtmModel, Layout, SourceUse
from cortex.protocol import Port, Source


class Likelihood(HtmModel):
    """Measures how unusual recent raw anomalies are, under a normal fit to their history.

    It reads the `anomaly` port of its source, or else one float. Its ports are `anomaly` (on a
    log scale) and `likelihood`.

    Parameters
    ----------
    smoothing : int, default 10
        The number of raw anomalies that are averaged.
    window : int, default 8640
        The number of averages to which the distribution is fitted.
    warm_up : int, default 288
        The number of initial learning steps for which the likelihood is 0.5.
    min_mean : float, default 0.03
        The lower bound of the fitted mean.
    min_variance : float, default 0.0003
        The lower bound of the fitted variance.
    """

    model_name: ClassVar[str] = "htm.likelihood"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.LikelihoodKernel
    accepted_uses: ClassVar[tuple[SourceUse, ...]] = (SourceUse.VALUES,)

    smoothing: Annotated[int, Meta(ge=1, le=2**20)] = 10
    window: Annotated[int, Meta(ge=2, le=2**24)] = 8640
    warm_up: Annotated[int, Meta(ge=2, le=2**31 - 1)] = 288
    min_mean: Annotated[float, Meta(ge=0, le=1)] = 0.03
    min_variance: Annotated[float, Meta(ge=1e-12, le=1)] = 0.0003

    def reads(self, source: Source) -> Sequence[str]:
        return ["anomaly"] if "anomaly" in source.ports else super().reads(source)

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        if layout.values != 1:
            raise ConfigError(
                f"a likelihood reads one anomaly, but its sources provide {layout.values}"
            )
        return {"anomaly": Port("dense"), "likelihood": FLOAT64_PORT}

    def estimate_module_bytes(self, layout: Layout) -> int:
        return 4 * (self.window + self.smoothing)
