"""A group is one level's modules on one shard. The engine steps groups, never single modules."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from cortex.kernels.hashing import derive_keys
from cortex.protocol.ports import Array, Source

# Each entry has one item per module: an array's first axis, or a list of arrays that may grow.
State = dict[str, Array | list[Array]]


@dataclass
class Feed:
    """One subscription, as a group reads it.

    Attributes
    ----------
    source : Source
        The role and ports of the subscription.
    table : int32 array (modules, fan_in)
        The units of `data` that each module reads, in source order; -1 pads a row.
    slots : int64 array (modules, fan_in) or None
        For top-down feeds, the module's index in the field of each unit that it reads.
    data : mapping of str to array (rows, units, width)
        The source's buffers, by port.
    """

    source: Source
    table: NDArray[np.int32]
    slots: NDArray[np.int64] | None = None
    data: Mapping[str, Array] = field(default_factory=dict)

    def read(self, window: Window, row: int, module: int) -> dict[str, Array]:
        """Return a copy of what the group's `module` reads in `row`: (units, width) by port."""
        units = self.table[module]
        has_input = window.ages[row] >= self.source.delay
        units = units[units >= 0] if has_input else units[:0]
        source_row = 0 if self.source.role == "vote" else row - self.source.delay
        return {name: self.data[name][source_row, units] for name in self.source.ports}


@dataclass(frozen=True)
class Site:
    """The modules of a group, and their subscriptions.

    Attributes
    ----------
    level : str
        The level's name.
    modules : int64 array (modules,)
        The modules' indices in the level, ascending.
    keys : uint64 array (modules,)
        Each module's key, which is its only source of randomness.
    feeds : sequence of Feed
        One per subscription, bottom-up first.
    """

    level: str
    modules: NDArray[np.int64]
    keys: NDArray[np.uint64]
    feeds: Sequence[Feed]


@dataclass(frozen=True)
class Window:
    """The buffers for consecutive steps. Rows from 1 are those steps; row 0 is the previous step.

    A group's modules are the first units of `outputs` and `votes`. It writes their complete rows
    at every step, and must not write to other units.

    Attributes
    ----------
    steps : int64 array (rows,)
        The steps since the network was built.
    ages : int64 array (rows,)
        The steps since the episode began. Activity is cleared where it is 0.
    outputs : mapping of str to array (rows, units, width)
        The level's output buffers, by port.
    votes : mapping of str to array (1, units, width)
        The level's vote buffers, by port.
    """

    steps: NDArray[np.int64]
    ages: NDArray[np.int64]
    outputs: Mapping[str, Array]
    votes: Mapping[str, Array] = field(default_factory=dict)

    def clock(self, row: int, learn: bool) -> int:
        """Return the counter that seeds randomness in `row`: the step if `learn`, else the age."""
        return int(self.steps[row] if learn else self.ages[row])


class Group(ABC):
    """Modules of one model that are stepped together.

    Parameters
    ----------
    site : Site
        The modules and their subscriptions.

    Attributes
    ----------
    state : dict of str to array (modules, ...) or list of arrays
        Everything that the modules remember. The engine saves, restores and moves it.
    window : Window
        The current buffers, set by `attach`.
    effort : int64 array (modules,)
        Each module's relative work, if the group counts it. The engine balances shards with it.
    """

    window: Window

    def __init__(self, site: Site) -> None:
        self.site = site
        self.state: State = {}
        self.effort = np.zeros(len(site.modules), np.int64)

    def attach(self, window: Window) -> None:
        """Bind to `window`. Called before the first step, and after buffers or state change."""
        self.window = window

    @abstractmethod
    def run(self, first: int, stop: int, learn: bool) -> None:
        """Step every module through the rows in [first, stop), without votes.

        If a feed reads the group's own level, each row must be complete before the next starts.
        """

    def run_ranges(self, ranges: NDArray[np.int64], row: int, learn: bool) -> None:
        """Step only some modules through `row`. Required if the model sets `can_run_ranges`.

        `ranges` has shape (ranges, 2): the start and stop indices of modules in the group.
        """
        raise NotImplementedError

    def totals(self) -> dict[str, int]:
        """Return counters that the engine sums over shards and passes to `Model.summary`."""
        return {}


class PhasedGroup(Group):
    """A group whose step is split into phases, so that it can vote between them.

    In every phase, `row` is the step's row in `window`, and `learn` is whether the level learns.
    """

    def run(self, first: int, stop: int, learn: bool) -> None:
        for row in range(first, stop):
            self.begin(row, learn)
            self.commit(row, learn)

    def begin(self, row: int, learn: bool) -> None:
        """Run the phases that precede voting."""
        if self.window.ages[row] == 0:
            self.clear(row)
        self.sense(row, learn)

    @abstractmethod
    def clear(self, row: int) -> None:
        """Reset activity at the start of an episode, and keep learned state."""

    @abstractmethod
    def sense(self, row: int, learn: bool) -> None:
        """Read the feeds, without learning."""

    def offer(self, row: int, learn: bool) -> None:
        """Write this round's votes to `window.votes`."""

    def hear(self, row: int, learn: bool) -> None:
        """Read this round's votes from the feeds whose role is "vote"."""

    @abstractmethod
    def commit(self, row: int, learn: bool) -> None:
        """Learn if `learn`, and write `row` of `window.outputs`."""


def derive_module_keys(seed: int, level: str, modules: NDArray[np.int64]) -> NDArray[np.uint64]:
    """Return a key per module that depends only on `seed`, the level's name and its index."""
    keys = np.empty(len(modules), np.uint64)
    derive_keys(xxh3_64_intdigest(level.encode(), seed), modules, keys)
    return keys
