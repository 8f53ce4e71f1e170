"""The plain model of faults.toml. It can sleep, so that a run has reason to rebalance."""

import time

import numpy as np

import cortex


class CodeSum(cortex.PlainModel):
    """Sums the codes that it reads. Sleeping changes no result.

    The first `slow_modules` modules sleep for `sleep_seconds` in each step before `slow_steps`.
    """

    slow_modules: int = 0
    slow_steps: int = 0
    sleep_seconds: float = 0.0

    def ports(self, up):
        return {"total": cortex.Port("dense", number="int64")}

    def step_seconds(self, sources):
        return max(self.sleep_seconds, 2e-5)

    def initial(self, sources, rng):
        time.sleep(self.sleep_seconds)  # a rebalance builds new shards, and so takes a while
        return {"total": np.zeros((), np.int64), "step": np.zeros((), np.int64)}

    def commit(self, memory, view):
        if view.module < self.slow_modules and memory["step"] < self.slow_steps:
            time.sleep(self.sleep_seconds)
        memory["step"] += 1
        memory["total"] += view.read()[0]["codes"].sum()
        return {"total": memory["total"]}
