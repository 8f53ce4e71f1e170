"""Tracking of one mac's basis: the inputs that it stored, which its weights superimpose."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cortex.engine.recording import Result
from cortex.network import Network
from cortex.protocol import Array, Port, Source
from cortex.sparsey.levels import get_mac_model, get_up_links


def pack_rows(rows: Array, port: Port) -> Array:
    """Pack `rows` of a sparse port, (steps, units, width), into uint64 (steps, words)."""
    flags = rows
    if port.size:
        flags = np.zeros((*rows.shape[:2], port.bits + 1), bool)  # the extra bit receives each -1
        offsets = np.arange(port.width) * (port.size if port.kind == "codes" else 0)
        np.put_along_axis(flags, np.where(rows < 0, -1, rows + offsets), True, axis=2)
        flags = flags[..., :-1]
    packed = np.packbits(flags.reshape(len(rows), flags.shape[1] * port.bits), axis=1)
    return np.ascontiguousarray(np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))).view(np.uint64)


class Basis:
    """Stored inputs and their codes, oldest first."""

    def __init__(self) -> None:
        self._chunks: list[tuple[Array, Array, Array]] = []
        self.size = 0

    def add(self, inputs: Array, codes: Array) -> None:
        if len(inputs):
            self._chunks.append((inputs, np.bitwise_count(inputs).sum(axis=1), codes))
            self.size += len(inputs)

    def compute_fidelity(self, words: Array, code: Array, size: int) -> tuple[float, float]:
        """Return an input's match with the nearest and the chosen of the first `size` inputs.

        A match is the number of shared bits over the number of bits in the larger input.
        """
        if not size:
            return 0, 0
        if len(self._chunks) > 1:
            inputs, bit_counts, codes = map(np.concatenate, zip(*self._chunks, strict=True))
            self._chunks = [(inputs, bit_counts, codes)]
        inputs, bit_counts, codes = (array[:size] for array in self._chunks[0])
        nonzero_words = np.flatnonzero(words)
        shared_counts = np.bitwise_count(inputs[:, nonzero_words] & words[nonzero_words]).sum(
            axis=1
        )
        matches = shared_counts / np.maximum(bit_counts, np.bitwise_count(words).sum())
        code_overlaps = np.count_nonzero(codes == code, axis=1)
        # Several inputs may share the chosen code; their matches are averaged.
        return float(matches.max()), float(matches[code_overlaps == code_overlaps.max()].mean())


@dataclass(frozen=True)
class RecordedSteps:
    """The inputs of consecutive steps, and the outputs of the modules in `recorded_units`."""

    network: Network
    inputs: dict[str, Array]
    recorded: Result
    recorded_units: dict[str, list[int]]

    def read_port(self, name: str, port: str, steps: Array | slice, units: list[int]) -> Array:
        """Return (steps, units, width) from the input or level `name`."""
        is_input = name in self.inputs
        rows = self.inputs[name] if is_input else self.recorded[name].ports[port]
        rows = rows.reshape(len(rows), -1, self.network.ports[name][port].width)[steps]
        return rows[:, units if is_input else np.searchsorted(self.recorded_units[name], units)]


class FidelitySample(NamedTuple):
    """An input's matches with stored inputs. If it was stored itself, the first two are 1."""

    nearest: float
    chosen: float  # with the stored input whose code the mac chose
    nearest_earlier: float


class Probe:
    """Keeps the basis of one mac, and samples the fidelity of its choices."""

    def __init__(self, network: Network, level: str, mac: int) -> None:
        self.level, self.mac = level, mac
        self.basis = Basis()
        self.fields: list[tuple[Source, list[int]]] = []
        for link in get_up_links(network, level):
            units = link.wiring.build_table(np.array([mac]))[0]
            self.fields.append((link.source, units[units >= 0].tolist()))
        self.samples: list[FidelitySample] = []
        self._persistence = get_mac_model(network, level).persistence
        self._active_steps = 0

    def observe_steps(
        self,
        recorded_steps: RecordedSteps,
        is_episode_start: Array,
        rng: np.random.Generator,
        sample_rate: float,
    ) -> None:
        """Add the stored inputs to the basis, and take about `sample_rate` samples per step."""
        codes = recorded_steps.read_port(self.level, "codes", slice(None), [self.mac])[:, 0]
        is_new = recorded_steps.read_port(self.level, "new", slice(None), [self.mac]).ravel()
        basis_sizes = self.basis.size + is_new.cumsum()
        self.basis.add(self._read_inputs(recorded_steps, is_new), codes[is_new])
        choices = self._find_choice_steps(codes[:, 0] >= 0, is_episode_start)
        steps = choices[rng.random(len(choices)) < sample_rate * len(codes) / max(len(choices), 1)]
        for step, words in zip(steps, self._read_inputs(recorded_steps, steps), strict=True):
            nearest, chosen = self.basis.compute_fidelity(
                words, codes[step], basis_sizes[step] - is_new[step]
            )
            if is_new[step]:
                self.samples.append(FidelitySample(1, 1, nearest))
            else:
                self.samples.append(FidelitySample(nearest, chosen, nearest))

    def _find_choice_steps(self, is_active: Array, is_episode_start: Array) -> Array:
        """Return the steps at which the mac chose a code, as opposed to holding one."""
        steps = np.arange(len(is_active))
        onsets = np.where(
            is_active, np.where(is_episode_start, steps, -self._active_steps), steps + 1
        )
        ages = steps - np.maximum.accumulate(onsets)
        self._active_steps = int(ages[-1]) + 1
        return steps[is_active & (ages % self._persistence == 0)]

    def _read_inputs(self, recorded_steps: RecordedSteps, steps: Array) -> Array:
        parts = [
            (recorded_steps.read_port(source.name, source.port_name, steps, units), source.port)
            for source, units in self.fields
        ]
        return np.hstack([pack_rows(*part) for part in parts])
