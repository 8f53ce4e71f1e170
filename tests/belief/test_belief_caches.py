"""The kernel reuses results while a node's inputs repeat. That must not change any output."""

import numpy as np
import pytest

from cortex import Simulator, belief

SHAPE = (16, 16)
STEP_COUNT = 40


def train_hierarchy(top_down):
    sim = Simulator(belief.hierarchy(SHAPE, top_down=top_down))
    movie = belief.movie(belief.drawings(), 300, SHAPE, seed=0)
    for level_name in sim.network.index:
        sim.run(movie.frames, learn=[level_name], record=[], starts=movie.starts)
    return sim


@pytest.mark.parametrize("top_down", [False, True])
def test_warm_caches_equal_cold_caches(top_down):
    moving_frames = belief.movie(belief.drawings(), STEP_COUNT, SHAPE, seed=1).frames
    frames = moving_frames[np.minimum(np.arange(STEP_COUNT), 6) + (np.arange(STEP_COUNT) > 30)]
    warm_sim = train_hierarchy(top_down)
    cold_sim = train_hierarchy(top_down)
    for step, frame in enumerate(frames):
        for level_name in cold_sim.network.index:  # binds a new kernel
            cold_sim.set_state(level_name, cold_sim.state(level_name))
        options = {"learn": step == 20, "starts": [0] if step in (0, 25) else []}
        actual = warm_sim.run(frame[None], **options)
        expected = cold_sim.run(frame[None], **options)
        for level_name in warm_sim.network.index:
            for port in warm_sim.network.ports[level_name]:
                np.testing.assert_array_equal(
                    getattr(actual[level_name], port), getattr(expected[level_name], port)
                )
