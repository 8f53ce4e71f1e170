"""The model that decodes labels and measurements from sparse codes."""

from typing import Annotated, ClassVar

from msgspec import Meta

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.base import FLOAT64_PORT, HtmModel, Layout, SourceUse
from cortex.protocol import Port


class Decoder(HtmModel):
    """Online softmax regression from a sparse input to the value `steps` steps later.

    It reads sparse sources and one float, a label or a measurement. Its float64 ports are
    `label` (the most probable one), `chance` (its probability) and `median`.

    Parameters
    ----------
    steps : int, default 0
        The prediction horizon. With 0 it classifies the current input.
    rate : float, default 2.0
        The learning rate, which is divided by the number of active bits.
    resolution : float or None, default None
        The bucket width for measurements. With None, each distinct value is a label.
    blur : int, default 1
        With a `resolution`, the number of buckets on each side that share the training target.
    max_labels : int, default 10000
        The maximum number of labels or buckets. Exceeding it raises `InputError`.
    """

    model_name: ClassVar[str] = "htm.decoder"
    kernel_class: ClassVar[type[kernels.Module]] = kernels.DecoderKernel
    accepted_uses: ClassVar[tuple[SourceUse, ...]] = (
        SourceUse.INPUT,
        SourceUse.VALUES,
        SourceUse.INHIBITION,
    )

    steps: Annotated[int, Meta(ge=0, le=10_000)] = 0
    rate: Annotated[float, Meta(gt=0, le=1000)] = 2.0
    resolution: Annotated[float, Meta(ge=1e-300, le=1e300)] | None = None
    blur: Annotated[int, Meta(ge=0, le=100)] = 1
    max_labels: Annotated[int, Meta(ge=2, le=2**20)] = 10_000

    def create_ports(self, layout: Layout) -> dict[str, Port]:
        if layout.values != 1:
            raise ConfigError(
                f"a decoder reads one label per step, but its sources provide {layout.values}"
            )
        return {"label": FLOAT64_PORT, "chance": FLOAT64_PORT, "median": FLOAT64_PORT}

    def estimate_module_bytes(self, layout: Layout) -> int:
        return layout.inputs * (64 + self.steps)
