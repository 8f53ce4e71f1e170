"""Three families of modules in one network, on Ray actors.

Macs encode the patches of noisy clips. An HTM spatial pooler maps their codes to columns, and a
temporal memory learns the sequences of columns. A belief node reads the same columns, and
discovers without labels which of them belong to one clip.
"""

import argparse

import numpy as np
from sklearn.metrics import adjusted_rand_score

from cortex import Input, Level, Network, Simulator
from cortex.belief import Belief
from cortex.htm import Memory, Pooler
from cortex.sparsey import Sparsey

FRAME_SHAPE = (32, 32)
CLIP_COUNT = 4
CLIP_LENGTH = 8
EPISODE_COUNT = 100
SCORED_EPISODE_COUNT = 20  # the last episodes

NETWORK = Network(
    Input("pixels", FRAME_SHAPE),
    [
        Level("macs", Sparsey(), (4, 4)),
        Level("columns", Pooler()),
        Level("order", Memory()),
        Level("causes", Belief(groups=CLIP_COUNT, radius=5, sigma=2), source="columns"),
    ],
)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=2)
    args = parser.parse_args(arguments)

    rng = np.random.default_rng(0)
    clips = rng.random((CLIP_COUNT, CLIP_LENGTH, *FRAME_SHAPE)) < 0.12
    clip_indices = rng.integers(CLIP_COUNT, size=EPISODE_COUNT)
    frames = np.concatenate(clips[clip_indices])
    frames ^= rng.random(frames.shape) < 0.002

    with Simulator(NETWORK, args.actors) as sim:
        result = sim.run(frames, starts=np.arange(0, len(frames), CLIP_LENGTH))
        # The first frame of an episode cannot be predicted.
        anomaly = result["order"].anomaly.reshape(EPISODE_COUNT, CLIP_LENGTH)[:, 1:]
        final_anomaly = anomaly[-SCORED_EPISODE_COUNT:].mean()
        true_causes = clip_indices[-SCORED_EPISODE_COUNT:].repeat(CLIP_LENGTH)
        inferred_causes = result["causes"].cause[-len(true_causes) :].ravel()
        rand_index = adjusted_rand_score(true_causes, inferred_causes)
        print(sim)
        print(f"anomaly: {anomaly[:5].mean():.2f} at first, {final_anomaly:.2f} later")
        print(f"causes match clips: {rand_index:.2f} (adjusted Rand index)")
        print(f"digest {sim.digest}")


if __name__ == "__main__":
    main()
