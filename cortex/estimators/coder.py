"""The model-specific part of `ImageClassifier`: its network, input encoding and features."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from cortex.engine.recording import Record, Result
from cortex.errors import UnknownNameError
from cortex.network import Network
from cortex.protocol import Array, Params, Port
from cortex.simulator import Simulator
from cortex.simulator.arguments import Frames, Learn, Records

type Features = Any  # (samples, features): a dense array or a SciPy sparse one

_BATCH_PIXELS = 2**20


CODERS = {
    "sparsey": "cortex.estimators.coders.sparsey:SparseyCoder",
    "htm": "cortex.estimators.coders.htm:HtmCoder",
    "belief": "cortex.estimators.coders.belief:BeliefCoder",
}


class ImageCoder(Params, ABC):
    """Base class that converts images to features with a cortex network.

    `ImageClassifier(model=name)` creates the subclass that `CODERS` lists under `name`, with
    `params` as its fields. In every method, `images` is a uint8 array of shape
    (samples, height, width), and `simulator` runs the result of `build_network`.
    """

    name: ClassVar[str]  # its key in `CODERS`
    ridge: ClassVar[float] = 0.1  # the default `ridge` of the readout

    @abstractmethod
    def build_network(self, shape: tuple[int, int], seed: int) -> Network:
        """Return the network for images whose (height, width) is `shape`, seeded with `seed`."""

    @abstractmethod
    def frames(self, images: Array) -> Frames:
        """Return one step of network input per image."""

    def list_records(self, network: Network) -> list[Record]:
        """Return the ports that become features: by default, the first port of each level."""
        return [Record(name, ports=tuple(network.ports[name])[:1]) for name in network.index]

    def train_network(self, simulator: Simulator, images: Array) -> None:
        """Run one pass over `images` with learning on and nothing recorded."""
        for batch in split_into_batches(images):
            self.run_batch(simulator, batch, learn=True, record=[])

    def run_batch(
        self, simulator: Simulator, images: Array, learn: Learn, record: Records
    ) -> Result:
        """Run each image as a one-step episode. `learn` and `record` go to `Simulator.run`."""
        return simulator.run(self.frames(images), learn, record, starts=np.arange(len(images)))

    def compute_features(self, simulator: Simulator, images: Array) -> Features:
        """Return (samples, features) for one batch of `images`, with learning off."""
        records = self.list_records(simulator.network)
        result = self.run_batch(simulator, images, learn=False, record=records)
        port_features = [
            convert_to_features(rows, simulator.network.ports[level][name])
            for level, recording in result.items()
            for name, rows in recording.ports.items()
        ]
        if len(port_features) == 1:
            return port_features[0]
        if all(map(sparse.issparse, port_features)):
            return sparse.hstack(port_features, format="csr")
        return np.hstack(
            [
                features.toarray() if sparse.issparse(features) else features
                for features in port_features
            ]
        )


def compute_grid(shape: tuple[int, int], field: tuple[int, int], stride: int) -> tuple[int, int]:
    """Return the rows and columns of fields, at most `stride` apart, that cover `shape`."""
    row_count = 1 + ceil((shape[0] - field[0]) / stride)
    column_count = 1 + ceil((shape[1] - field[1]) / stride)
    return row_count, column_count


def split_into_batches(images: Array) -> Iterator[Array]:
    size = max(1, _BATCH_PIXELS // images[0].size)
    return (images[start : start + size] for start in range(0, len(images), size))


def convert_to_features(rows: Array, port: Port) -> Features:
    """Convert a recorded port, (steps, modules, ...), to one column per cell or dense value."""
    values = rows.reshape(len(rows), -1)
    if port.kind == "dense":
        return values.astype(np.float32, copy=False)
    if port.kind == "bits":
        return sparse.csr_array(values)
    # Each slot has `port.size` columns. A slot is one entry of a code, or one module's indices.
    entries_per_slot = 1 if port.kind == "codes" else port.width
    slot_indices = np.arange(values.shape[1], dtype=np.int32) // entries_per_slot
    is_active = values >= 0
    columns = (values + slot_indices * np.int32(port.size))[is_active]
    row_offsets = np.append(0, np.count_nonzero(is_active, axis=1).cumsum()).astype(np.int32)
    shape = len(rows), rows.shape[1] * port.bits
    return sparse.csr_array((np.ones(len(columns), bool), columns, row_offsets), shape=shape)


def stack_features(batches: Sequence[Features]) -> Features:
    """Concatenate the rows of `batches`, which are all sparse or all dense."""
    if sparse.issparse(batches[0]):
        return sparse.vstack(batches, format="csr")
    return np.vstack(batches)


def find_coder(name: str) -> type[ImageCoder]:
    if name not in CODERS:
        raise UnknownNameError("model", name, CODERS)
    return pkgutil.resolve_name(CODERS[name])
