"""A custom model in plain Python, with one Ray actor per module.

Each of four modules reads a quarter of a scene and learns the running mean of its pixels. Its
anomaly score is the mean absolute deviation from that.
"""

import argparse

import numpy as np

import cortex

WARMUP_STEPS = 100


class RunningMean(cortex.PlainModel):
    rate: float = 0.05  # a parameter: validated, saved, and settable from TOML

    def ports(self, up):
        return {"anomaly": cortex.Port("dense")}

    def initial(self, sources, rng):
        return {"mean": np.zeros(sources[0].fan_in)}

    def commit(self, memory, view):
        pixels = view.read("up")[0]["bits"][:, 0]
        deviation = pixels - memory["mean"]
        if view.learn:
            memory["mean"] += self.rate * deviation
        return {"anomaly": np.abs(deviation).mean()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, help="default: one per module")
    actors = parser.parse_args(arguments).actors

    level = cortex.Level("L1", RunningMean(), (2, 2))
    network = cortex.Network(cortex.Input("pixels", (16, 16)), level)
    frames = np.tile(np.eye(16, dtype=bool), (200, 1, 1))
    frames[150, 10:14, 2:6] = True  # an outlier in the lower left quarter

    with cortex.Simulator(network, "per-module" if actors is None else actors) as sim:
        anomaly = sim.run(frames)["L1"].anomaly[WARMUP_STEPS:]
        step, module = np.unravel_index(anomaly.argmax(), anomaly.shape)
        print(sim)
        print(f"module {module} had the highest anomaly, at step {WARMUP_STEPS + step}")
        print(f"digest {sim.digest}")


if __name__ == "__main__":
    main()
