"""A plain NumPy mac, with one byte per weight, that the kernel must equal."""

from typing import NamedTuple

import numpy as np

BOOSTS = {1: 64, 2: 104, 3: 138, 4: 169}


class ActiveSource(NamedTuple):
    rows: list
    hypothesis_count: int
    is_self: bool


def multiply_high(a, b):
    return a * b >> 16


def compute_familiarity(support):
    return np.float32((((support >> 2).max(axis=0) + 8) >> 4).sum()) / np.float32(
        support.shape[1] * 1024
    )


def draw_uniforms(key, counter, count):
    state = (int(key) + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> shift) * factor % 2**64
    high, low = map(np.uint32, divmod(state ^ state >> 31, 2**32))
    state = low + np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B9)
    state = (state ^ state >> 16) * np.uint32(0x85EBCA6B)
    state = (state ^ state >> 13 ^ high) * np.uint32(0xC2B2AE35)
    return ((state ^ state >> 16) >> 8).astype(np.float32) / np.float32(2**24)


class OracleMac:
    """`row_counts` lists each bundle's source bits. A bundle's input is a list of ActiveSource."""

    def __init__(self, model, key, row_counts):
        self.model, self.key = model, key
        self.weights = [np.zeros((size, model.k, model.q), bool) for size in row_counts]
        self.code, self.hypotheses, self.familiarity, self.hold_steps = None, 0, 0, 0

    def is_frozen(self, bundle):
        weights = self.weights[bundle]
        return weights.sum() >= np.ceil(weights.size * (self.model.freeze_at or 2))

    def compute_term(self, bundle, inputs):
        model, weights = self.model, self.weights[bundle]
        link_count = sum(len(rows) - is_self for rows, _, is_self in inputs)
        misses = np.full((model.k, model.q), link_count)
        for hypothesis_count, boost in BOOSTS.items():
            rows = [
                row
                for source_rows, source_hypotheses, _ in inputs
                if source_hypotheses == hypothesis_count
                for row in source_rows
            ]
            for start in range(0, len(rows), 255):
                misses -= weights[rows[start : start + 255]].sum(axis=0) * boost >> 6
        load = weights.sum(axis=0) * model.discount_load
        penalty = np.float32(4096 * len(weights)) / np.maximum(len(weights) - load, 1).astype(
            np.float32
        )
        bit_count = link_count.bit_length()
        miss_fraction = multiply_high(
            misses.clip(0) << 16 - bit_count, (2 ** (15 + bit_count) - 1) // link_count
        )
        deficit = multiply_high(miss_fraction, penalty.clip(0, 65535).astype(int))
        match = 2048 - deficit
        (low, high) = (int(cut * 2048) for cut in model.cutoffs)
        clipped_match = np.where(match > high, 65535, np.where(match > low, match << 5, 0))
        square = multiply_high(clipped_match, clipped_match)
        powers = (
            clipped_match,
            square,
            multiply_high(square, clipped_match),
            multiply_high(square, square),
        )
        return powers[model.exponents[bundle] - 1], (4096 - deficit).clip(0) >> 2

    def sample_winners(self, support, current_familiarity, counter):
        model = self.model
        floor = np.float32(model.familiarity_floor)
        slope = np.float32(model.slope)
        excess = max(current_familiarity - floor, np.float32(0)) / (1 - floor)
        power = (
            1
            + np.float32(model.centre) * slope / 256
            - support.astype(np.float32) * (slope / 2**24)
        )
        for _ in range(8):
            power *= power
        odds = 1 + excess * excess * (np.float32(model.chi) * model.k) / (1 + power)
        remaining = odds.cumsum(axis=0)[-1] * draw_uniforms(self.key, counter, model.q)
        return (np.subtract.accumulate([remaining, *odds[:-1]])[1:] >= 0).sum(axis=0)

    def run_step(self, bundles, feature_count, learn, step, age):
        model = self.model
        if self.hold_steps and age:
            self.hold_steps -= 1
            return
        if not model.min_active <= feature_count <= (model.max_active or feature_count):
            self.code, self.hypotheses, self.familiarity, self.hold_steps = None, 0, 0, 0
            return
        terms = {i: self.compute_term(i, inputs) for i, inputs in enumerate(bundles) if inputs}
        can_store = learn and not self.is_frozen(0)
        strict_familiarity = None
        for dropped in ((), (2,), (1,), (1, 2)):
            support = terms[0][0]
            for index in sorted(terms.keys() - {0, *dropped}):
                support = multiply_high(support, terms[index][0])
            current_familiarity = compute_familiarity(support)
            strict_familiarity = (
                current_familiarity if strict_familiarity is None else strict_familiarity
            )
            if can_store or current_familiarity >= np.float32(
                model.back_off or 0
            ) * compute_familiarity(terms[0][0]):
                break
        self.code = ((support >> 2) + terms[0][1]).argmax(axis=0)
        if (
            current_familiarity < np.float32(model.familiar)
            if can_store
            else model.retrieval == "probabilistic"
        ):
            self.code = self.sample_winners(support, current_familiarity, step if learn else age)
        supported_count = (support >> 2 > 8 * int(model.cutoffs[1] * 2048)).sum()
        self.hypotheses = max(1, int(supported_count / model.q + 0.5))
        self.familiarity, self.hold_steps = current_familiarity, model.persistence - 1
        for index in terms:
            if (
                learn
                and strict_familiarity < np.float32(model.familiar)
                and not self.is_frozen(index)
            ):
                for rows, _, is_self in bundles[index]:
                    for group, row in enumerate(rows):
                        groups = np.arange(model.q)
                        if is_self:  # no cell has a weight from its own group
                            groups = np.delete(groups, group)
                        self.weights[index][row, self.code[groups], groups] = True


def run_network(network, keys, frames, learn, starts):
    """Step every mac of `network`. Return [codes, familiarity] for each level."""
    fields, macs = {}, {}
    for level in network.levels:
        macs[level.name] = []
        for module in range(level.modules):
            field = fields[level.name, module] = {"up": [], "lateral": [], "down": []}
            for link in network.subscriptions[level.name]:
                units = link.wiring.build_table(np.array([module]))[0]
                field[link.source.role] += [(link.source, unit) for unit in units[units >= 0]]
            row_counts = [sum(source.port.bits for source, _ in units) for units in field.values()]
            macs[level.name].append(OracleMac(level.model, keys[level.name][module], row_counts))
    history, age, previous = {name: [] for name in macs}, 0, {}
    for step, frame in enumerate(frames):
        age, current = 0 if step in starts else age, {}
        for name, level in macs.items():
            for module, mac in enumerate(level):
                bundles = []
                for role, units in fields[name, module].items():
                    inputs, first_row = [], 0
                    for source, unit in units:
                        if source.name not in macs:
                            if frame.flat[unit]:
                                inputs.append(ActiveSource([first_row], 1, False))
                        elif role == "up" or age:
                            code, source_hypotheses = (current if role == "up" else previous)[
                                source.name, unit
                            ]
                            if code is not None and source_hypotheses <= mac.model.mute_above:
                                rows = first_row + np.arange(len(code)) * source.port.size + code
                                is_self = bool(source.is_own_level and unit == module)
                                inputs.append(ActiveSource(rows, source_hypotheses, is_self))
                        first_row += source.port.bits
                    bundles.append(inputs)
                mac.run_step(bundles, len(bundles[0]), learn[step], step, age)
                current[name, module] = mac.code, mac.hypotheses
            inactive_code = np.full(level[0].model.q, -1)
            codes = [inactive_code if mac.code is None else mac.code for mac in level]
            history[name].append((codes, [mac.familiarity for mac in level]))
        age, previous = age + 1, current
    return {
        name: [np.array(port_rows) for port_rows in zip(*rows, strict=True)]
        for name, rows in history.items()
    }
