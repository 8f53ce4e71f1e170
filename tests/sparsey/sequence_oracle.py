"""A plain NumPy sequence memory, with one byte per weight, that the kernel must equal."""

import numpy as np
from mac_oracle import draw_uniforms


class OracleMemory:
    def __init__(self, feature_count, k, key, uses_1996_rule):
        self.feature_count = feature_count
        self.k = k
        self.key = key
        self.uses_1996_rule = uses_1996_rule
        self.step_count = 0
        self.weights = np.zeros((feature_count * k, feature_count * k), bool)
        self.cell_groups = np.arange(feature_count * k) // k

    def find_missing_weights(self, active):
        is_linked = self.cell_groups[active, None] != self.cell_groups
        return ~self.weights[active] & is_linked | ~is_linked.any(axis=0)

    def learn_sequence(self, frames):
        codes, k = [], self.k
        for frame in frames:
            noise = draw_uniforms(self.key, self.step_count, self.feature_count * k)
            winners = (noise[: self.feature_count] * np.float32(k)).astype(int)
            if codes and not self.uses_1996_rule:
                input_count = np.float32(len(codes[-1]))
                misses = (
                    self.find_missing_weights(codes[-1]).sum(0).reshape(-1, k).astype(np.float32)
                )
                mean = misses.sum(axis=1, keepdims=True) / np.float32(k)
                is_outlier = misses < mean - 3 * np.sqrt(mean * (input_count - mean) / input_count)
                load = self.weights.sum(axis=0).reshape(-1, k).astype(np.float32)
                costs = (
                    misses
                    + input_count * is_outlier
                    + 5 * input_count / np.float32(self.feature_count * k) * load
                )
                winners = (costs * (4 * mean <= 3 * input_count) * 2 + noise.reshape(-1, k)).argmin(
                    axis=1
                )
            code = np.flatnonzero(frame) * k + winners[frame]
            if codes:
                links = self.cell_groups[codes[-1], None] != self.cell_groups[code]
                self.weights[np.ix_(codes[-1], code)] |= links
            codes.append(code)
            self.step_count += 1
        return codes[0]

    def find_spurious_cells(self, missing_weights):
        candidates = np.argsort(missing_weights.sum(axis=0), kind="stable")[
            : 2 * len(missing_weights)
        ]
        blocking = missing_weights[:, candidates].astype(int)
        removed = []
        scores = []
        for removed_count in range(min(len(missing_weights) // 4, 15) + 1):
            remaining_misses = blocking.sum(axis=0)
            scores.append((remaining_misses == 0).sum() - 3 * removed_count)
            removed.append(
                (
                    blocking @ (128 >> (remaining_misses - remaining_misses.min()).clip(0, 7))
                ).argmax()
            )
            blocking[removed[-1]] = 0
        return removed[: np.argmax(scores)]

    def recall_sequence(self, cue, steps):
        frames = np.zeros((steps, self.feature_count), bool)
        active = cue
        for step in range(steps):
            if not len(active):
                break
            if self.uses_1996_rule:
                sums = self.weights[active].sum(axis=0).reshape(-1, self.k)
                firing = np.flatnonzero(sums.max(axis=1) >= len(cue) - 1)
                next_active = firing * self.k + sums.argmax(axis=1)[firing]
            else:
                kept = np.delete(
                    active, self.find_spurious_cells(self.find_missing_weights(active))
                )
                next_active = np.flatnonzero(~self.find_missing_weights(kept).any(axis=0))[
                    : 2 * self.feature_count
                ]
                active = kept if step else active
            frames[step, self.cell_groups[active]], active = True, next_active
        return frames
