"""The base class of the HTM models, which maps a level's sources to a module's inputs."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar

import numpy as np

from cortex.errors import ConfigError
from cortex.kernels import htm as kernels
from cortex.models.htm.group import HtmGroup
from cortex.protocol import Array, Group, Model, Port, Site, Source

FLOAT64_PORT = Port("dense", number="float64")


class SourceUse(IntEnum):
    """What a module uses a source for."""

    INPUT = kernels.USE_INPUT
    EXTERNAL = kernels.USE_EXTERNAL
    VALUES = kernels.USE_VALUES
    INHIBITION = kernels.USE_INHIBITION


@dataclass(frozen=True)
class Layout:
    """The sizes of one module's inputs. Saved files store these field names."""

    inputs: int = 0  # input bits
    external: int = 0  # bits of external context
    values: int = 0  # dense values
    active: int | None = None  # the maximum number of active input bits, if known


class HtmModel(Model):
    """Sparse sources are input bits, float sources are values, and uint8 sources inhibit."""

    kernel_class: ClassVar[type[kernels.Module]]
    accepted_uses: ClassVar[tuple[SourceUse, ...]] = (SourceUse.INPUT, SourceUse.INHIBITION)

    @abstractmethod
    def create_ports(self, layout: Layout) -> dict[str, Port]:
        """Return the ports in the kernel's output order. Raise `ConfigError` for a bad `layout`."""

    @abstractmethod
    def estimate_module_bytes(self, layout: Layout) -> int:
        """Return the approximate memory use of one module before it has grown."""

    def count_totals(self, state: dict[str, Array]) -> dict[str, int]:
        """Return the counts in one module's `state` that `summary` reports."""
        return {}

    def classify_source(self, source: Source) -> SourceUse:
        """Return what a module uses `source` for."""
        if source.port.kind == "dense":
            return SourceUse.INHIBITION if source.port.number == "uint8" else SourceUse.VALUES
        if source.role != "up" and SourceUse.EXTERNAL in self.accepted_uses:
            return SourceUse.EXTERNAL
        return SourceUse.INPUT

    def compute_layout(self, sources: Sequence[Source]) -> Layout:
        """Return the input sizes of a module that reads `sources`."""
        widths = dict.fromkeys(SourceUse, 0)
        max_active_bits = 0
        for source in sources:
            if source.role == "vote":
                continue
            use = self.classify_source(source)
            widths[use] += source.fan_in * source.port.bits
            if use == SourceUse.INPUT:
                max_active_bits += source.fan_in * source.port.width
        if SourceUse.INPUT in self.accepted_uses and not widths[SourceUse.INPUT]:
            raise ConfigError(f"{self.model_name} needs a source of sparse input; add an encoder")
        return Layout(
            inputs=widths[SourceUse.INPUT],
            external=widths[SourceUse.EXTERNAL],
            values=widths[SourceUse.VALUES],
            active=max_active_bits,
        )

    def reads(self, source: Source) -> Sequence[str]:
        use = self.classify_source(source)
        port = source.port
        if use not in self.accepted_uses or (use == SourceUse.VALUES and port.dtype.kind != "f"):
            reads_values = SourceUse.VALUES in self.accepted_uses
            expected = "float32 or float64 values" if reads_values else "sparse input"
            raise ConfigError(
                f'{self.model_name} reads {expected}, but "{source.name}" has a {port.kind} port '
                f"of dtype {port.dtype}"
            )
        return [source.port_name]

    def ports(self, up: Sequence[Source]) -> dict[str, Port]:
        return self.create_ports(self.compute_layout(up))

    def state_bytes(self, sources: Sequence[Source]) -> int:
        return self.estimate_module_bytes(self.compute_layout(sources))

    def step_seconds(self, sources: Sequence[Source]) -> float:
        return 1e-5

    def build(self, site: Site) -> Group:
        return HtmGroup(self, site)


def check_permanence_resolution(model: HtmModel, names: Sequence[str], scale: int) -> None:
    """Raise `ConfigError` if one of the parameters `names` is positive but below 1 / `scale`."""
    resolution = 1 / scale
    for name in names:
        value = getattr(model, name)
        if 0 < value < resolution:
            raise ConfigError(f"{name} is {value}, but permanences change in steps of {resolution}")


def read_counter(array: Array, dtype: np.dtype[np.void], field: str) -> int:
    """Return `field` of a state array that holds one struct of `dtype`."""
    return int(array.view(dtype)[field].item())
