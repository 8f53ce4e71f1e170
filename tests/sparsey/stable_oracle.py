"""The steps of feature macs and episodic macs in plain NumPy. Cells have the shape (q, k)."""

import numpy as np

from cortex import sparsey

SCORE_SCALE = 1024


class OracleMac:
    """One mac. Inputs are bool vectors by role; a role without input is all False."""

    def __init__(self, model, source_counts, up_weights, store_limit):
        self.model, self.store_limit, self.stored_count = model, store_limit, 0
        self.weights = {
            role: np.zeros((count, model.q, model.k), bool) for role, count in source_counts.items()
        }
        self.weights["up"][:] = up_weights
        self.input_sizes = []
        self.groups = np.arange(model.q)

    def compute_match(self, role, bits):
        weights = self.weights[role]
        unset_count = np.maximum(len(bits) - weights.sum(axis=0), 1).astype(np.float32)
        misses = (~weights[bits]).sum(axis=0).astype(np.float32)
        return np.maximum(1 - misses * (np.float32(len(bits)) / int(bits.sum())) / unset_count, 0)

    def compute_context(self, inputs):
        roles = [role for role in inputs if role != "up" and inputs[role].any()]
        matches = [self.compute_match(role, inputs[role]) / len(roles) for role in roles]
        return sum(matches, np.zeros((self.model.q, self.model.k), np.float32))

    def set_weights(self, role, bits, code):
        self.weights[role][np.flatnonzero(bits)[:, None], self.groups, code] = True

    def learn_context(self, inputs, code):
        for role in inputs.keys() - {"up"}:
            if self.weights[role].mean() < self.model.freeze_at:
                self.set_weights(role, inputs[role], code)


class OracleFeatureMac(OracleMac):
    def step(self, inputs, learn):
        model, bits, weights = self.model, inputs["up"], self.weights["up"]
        size, active_count = len(bits), int(bits.sum())
        load, hits = weights.sum(axis=0), weights[bits].sum(axis=0)
        variances = np.maximum(load * (size - load), 1).astype(np.float32)
        variances *= max(active_count * (size - active_count), 1)
        correlations = (hits * size - active_count * load).astype(np.float32) / np.sqrt(variances)
        code = (correlations + model.context_weight * self.compute_context(inputs)).argmax(axis=1)
        familiarity = max(correlations.max(), 0)
        if learn and familiarity < model.familiar and self.stored_count < self.store_limit:
            cell, group = divmod(self.stored_count, model.q)
            weights[:, group, cell], code[group] = bits, cell
            self.stored_count += 1
        if learn:
            self.learn_context(inputs, code)
        return code, familiarity


class OracleEpisodicMac(OracleMac):
    def get_code(self, number):
        slope, offset = divmod(number, self.model.k)
        return (offset + self.groups * slope * self.model.code_stride) % self.model.k

    def step(self, inputs, learn):
        model = self.model
        matches = self.compute_match("up", inputs["up"])
        scores = matches + model.context_weight * self.compute_context(inputs)
        scores = (scores * SCORE_SCALE).astype(int)
        stored_codes = [self.get_code(number) for number in range(self.stored_count)]
        size = int(inputs["up"].sum())
        size_factors = size / np.maximum(self.input_sizes, size).astype(np.float32)
        code, familiarity = np.full(model.q, -1), 0
        if stored_codes:
            totals = scores[self.groups, stored_codes].sum(axis=1).astype(np.float32)
            best = (totals * size_factors).astype(int).argmax()
            code = stored_codes[best]
            familiarity = matches[self.groups, code].cumsum()[-1] / model.q * size_factors[best]
        is_novel = familiarity < model.familiar
        if learn and is_novel and self.stored_count < self.store_limit:
            code = self.get_code(self.stored_count)
            self.stored_count += 1
            self.input_sizes.append(size)
            self.set_weights("up", inputs["up"], code)
            self.learn_context(inputs, code)
        elif learn and not is_novel:
            self.learn_context(inputs, code)
        return code, familiarity


def run_mac(model, up_weights, store_limit, frames, learn, starts):
    """Return the codes and familiarities of one mac that has lateral input from itself."""
    source_counts = {"up": frames.shape[1], "lateral": model.cell_count}
    is_episodic = isinstance(model, sparsey.EpisodicSparsey)
    mac_class = OracleEpisodicMac if is_episodic else OracleFeatureMac
    mac = mac_class(model, source_counts, up_weights, store_limit)
    codes, familiarities = [], []
    code, familiarity, hold_steps = None, 0, 0
    for step, bits in enumerate(frames):
        if step == 0 or step in starts:
            code, hold_steps = np.full(model.q, -1), 0
        if hold_steps:
            hold_steps -= 1
        elif bits.sum() >= model.min_active:
            previous = (code[:, None] == np.arange(model.k)).ravel()
            code, familiarity = mac.step({"up": bits, "lateral": previous}, learn[step])
            hold_steps = model.persistence - 1 if code[0] >= 0 else 0
        else:
            code, familiarity = np.full(model.q, -1), 0
        codes.append(code)
        familiarities.append(familiarity)
    return np.array(codes), np.array(familiarities, np.float32)
