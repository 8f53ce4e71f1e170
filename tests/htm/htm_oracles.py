"""Reference implementations of the HTM kernels, and input codes for the tests."""

from dataclasses import dataclass, field

import numpy as np

UINT64_RANGE = 2**64
PROXIMAL_PERMANENCE_SCALE = 16000
DISTAL_PERMANENCE_SCALE = 4000


def make_disjoint_codes(count, seed=0, columns=2048, active=40):
    """Return `count` sorted codes that share no column."""
    order = np.random.default_rng(seed).permutation(columns)
    return np.sort(order[: count * active].reshape(count, active))


def derive_seed(key, counter):
    bits = (key + (counter + 1) * 0x9E3779B97F4A7C15) % UINT64_RANGE
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % UINT64_RANGE
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % UINT64_RANGE
    return bits ^ bits >> 31


class PoolerOracle:
    """A NumPy spatial pooler that starts from the permanences and tie ranks of `pooler`."""

    def __init__(self, pooler):
        self.model, self.ranks = pooler.model, pooler._kernel.state["ranks"].copy()
        self.permanences = np.round(pooler.permanences * PROXIMAL_PERMANENCE_SCALE)

    def step(self, active, boosts):
        model = self.model
        is_active = np.isin(np.arange(self.permanences.shape[1]), active)
        overlaps = (
            self.permanences[:, is_active] >= round(model.connected * PROXIMAL_PERMANENCE_SCALE)
        ).sum(axis=1)
        scores = overlaps * np.round(boosts * 256) * (overlaps >= model.stimulus_threshold)
        keys = scores * 2**20 + self.ranks
        is_neighbour = np.ones((model.column_count, model.column_count), bool)
        winner_limit = model.winner_count
        if model.inhibition_radius:
            for coordinates, side in zip(
                np.indices(model.grid_shape), model.grid_shape, strict=True
            ):
                distances = np.abs(coordinates.reshape(-1, 1) - coordinates.ravel())
                distances = np.minimum(distances, side - distances) if model.wrap else distances
                is_neighbour &= distances <= model.inhibition_radius
            winner_limit = np.maximum(1, np.floor(model.density * is_neighbour.sum(axis=1) + 0.5))
        winners = np.flatnonzero(
            ((is_neighbour & (keys > keys[:, None])).sum(1) < winner_limit) & (scores > 0)
        )
        deltas = np.round(
            np.where(is_active, model.increment, -model.decrement) * PROXIMAL_PERMANENCE_SCALE
        )
        self.permanences[winners] = np.clip(
            self.permanences[winners] + deltas, 0, PROXIMAL_PERMANENCE_SCALE
        )
        return winners


@dataclass
class Segment:
    cell: int
    last_used: int
    synapses: dict = field(default_factory=dict)  # permanence by source cell


def to_fixed_point(permanence):
    return round(permanence * DISTAL_PERMANENCE_SCALE)


class MemoryOracle:
    """The standard temporal memory, on dicts and lists."""

    def __init__(self, model, random_key):
        self.model = model
        self.random_key = random_key
        self.learning_step = 0
        self.segments = {}
        self.free_indices = []
        self.active = []
        self.winners = []
        self.columns = []
        self.repeat_count = 0

    def count_overlap(self, index, context, min_permanence=0):
        synapses = self.segments[index].synapses
        return sum(synapses[cell] >= min_permanence for cell in synapses if cell in context)

    def find_active_segments(self, context):
        connected = to_fixed_point(self.model.connected)
        return [
            index
            for index in sorted(self.segments)
            if self.count_overlap(index, context, connected) >= self.model.activation_threshold
        ]

    def get_column(self, index):
        return self.segments[index].cell // self.model.cells

    def list_segments(self, cell):
        return [index for index in sorted(self.segments) if self.segments[index].cell == cell]

    def step(self, columns, learn, external=()):
        model = self.model
        self.repeat_count = self.repeat_count + 1 if columns == self.columns else 0
        self.columns = columns
        context = {*self.active, *external}
        sources = [*self.winners, *external]
        active_segments = self.find_active_segments(context)
        predictive_cells = {self.segments[index].cell for index in active_segments}
        overlaps = {index: self.count_overlap(index, context) for index in sorted(self.segments)}
        matching = [index for index in overlaps if overlaps[index] >= model.min_threshold]
        reinforced = [index for index in active_segments if self.get_column(index) in columns]
        self.active, self.winners, growing_cells = [], [], []
        burst_count = 0
        for column in columns:
            cells = range(column * model.cells, (column + 1) * model.cells)
            if predicted := sorted(predictive_cells.intersection(cells)):
                self.active += predicted
                self.winners += predicted
                continue
            burst_count += 1
            self.active += cells
            if candidates := [index for index in matching if self.get_column(index) == column]:
                best = min(candidates, key=lambda i: (-overlaps[i], self.segments[i].cell, i))
                reinforced.append(best)
                self.winners.append(self.segments[best].cell)
            else:
                winner = min(cells, key=lambda cell: len(self.list_segments(cell)))
                self.winners.append(winner)
                growing_cells.append(winner)
        self.anomaly = burst_count / max(len(columns), 1)
        if not learn:
            return
        self.step_seed = derive_seed(self.random_key, self.learning_step)
        self.learning_step += 1
        for index in reinforced:
            self.segments[index].last_used = self.learning_step
            self.update_permanences(index, context, model.increment, -model.decrement)
            self.grow_synapses(index, model.new_synapses - overlaps[index], sources)
        for index in matching:
            if model.predicted_decrement and self.get_column(index) not in columns:
                self.update_permanences(index, context, -model.predicted_decrement, 0)
                if not self.segments[index].synapses:
                    self.destroy_segment(index)
        if sources:
            for cell in growing_cells:
                self.grow_synapses(self.create_segment(cell), model.new_synapses, sources)
        if self.repeat_count >= 4 and not burst_count:
            self.sustain_hold()

    def sustain_hold(self):
        predicted = {*map(self.get_column, self.find_active_segments(set(self.active)))}
        for cell in self.winners:
            if cell // self.model.cells not in predicted:
                index = self.create_segment(cell)
                self.grow_synapses(index, self.model.new_synapses, self.winners)
                synapses = self.segments[index].synapses
                synapses.update(dict.fromkeys(synapses, to_fixed_point(self.model.connected)))

    def get_strength(self, index):
        segment = self.segments[index]
        strongest = max(segment.synapses.values(), default=0)
        return strongest >= to_fixed_point(self.model.connected), segment.last_used

    def create_segment(self, cell):
        existing = self.list_segments(cell)
        if len(existing) >= self.model.segments_per_cell:
            self.destroy_segment(min(existing, key=self.get_strength))
        index = self.free_indices.pop() if self.free_indices else len(self.segments)
        self.segments[index] = Segment(cell, self.learning_step)
        return index

    def destroy_segment(self, index):
        del self.segments[index]
        self.free_indices.append(index)

    def update_permanences(self, index, context, active_delta, inactive_delta):
        synapses = self.segments[index].synapses
        for cell in list(synapses):
            delta = to_fixed_point(active_delta if cell in context else inactive_delta)
            synapses[cell] = min(synapses[cell] + delta, DISTAL_PERMANENCE_SCALE)
            if synapses[cell] <= 0:
                del synapses[cell]

    def grow_synapses(self, index, new_count, sources):
        synapses = self.segments[index].synapses
        limit = self.model.synapses_per_segment
        candidates = [cell for cell in sources if cell not in synapses]
        new_count = min(new_count, len(candidates))
        weakest = sorted((synapses[cell], cell) for cell in synapses if cell not in sources)
        for _, cell in weakest[: max(len(synapses) + new_count - limit, 0)]:
            del synapses[cell]
        seed = derive_seed(self.step_seed, index)
        for draw in range(min(new_count, limit - len(synapses))):
            choice = (derive_seed(seed, draw) >> 32) * len(candidates) >> 32
            synapses[candidates[choice]] = to_fixed_point(self.model.initial_permanence)
            candidates[choice] = candidates[-1]
            candidates.pop()
