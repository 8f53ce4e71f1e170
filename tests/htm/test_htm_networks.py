"""HTM modules as levels: stacked, voting, saved, and on Ray actors."""

import numpy as np
import pytest

from cortex import Input, Level, Network, Simulator, Subscription, htm
from cortex.anomaly import AnomalyDetector, Detector, score_series
from cortex.errors import ConfigError
from cortex.models.voting import Voting

VALUES = np.tile([0.0, 10, 20, 20, 30, 40, 50, 60], 30)
FRAMES = VALUES[:, None] + [0, 1]


def build_stack():
    pair, gated = (1, 2), Subscription("gate")
    levels = [
        Level("bits", htm.ScalarEncoder(0, 61), pair),
        Level("pooler", htm.Pooler(512, density=0.04, boost_strength=1), pair, votes=1),
        Level("gate", htm.Attention(patterns=16), pair),
        Level("memory", htm.Memory(8), pair, "pooler", lateral=1, also=gated),
        Level("likelihood", htm.Likelihood(warm_up=20), pair),
        Level("sequences", htm.Sequences(contexts=1024, patterns=64), pair, "pooler"),
        Level("decoder", htm.Decoder(1), pair, "memory", also=Subscription("value")),
        Level("above", htm.Pooler(64, density=0.1, steady="dropout"), (1, 1), "memory"),
        Level("detector", Detector(warm_up=70), pair, "value"),
    ]
    return Network(Input("value", (2,), "dense"), levels)


def test_stack_learns_its_input():
    with Simulator(build_stack()) as sim:
        outputs = sim.run(FRAMES)
        assert sim.summary()["memory"]["segments"] > 0
    assert outputs["sequences"].anomaly[-16:].max() < 0.1
    assert (outputs["decoder"].label[-9:-1] == FRAMES[-8:]).mean() >= 0.75


def test_actors_and_checkpoint_preserve_results(ray_instance, tmp_path):
    with Simulator(build_stack()) as sim:
        expected = sim.run(FRAMES, starts=[200])
    with Simulator(build_stack(), actors=2) as first:
        first.run(FRAMES[:99])
        first.save(tmp_path)
    with Simulator.load(tmp_path, window=7) as second:
        resumed = second.run(FRAMES[99:], starts=[101])
    assert second.digest == sim.digest
    assert (resumed["sequences"].expected == expected["sequences"].expected[99:]).all()


def test_score_series_on_actors_matches_standalone_detector(ray_instance):
    series = [np.random.default_rng(n).normal(size=n) for n in (300, 0, 700)]
    for values, scores in zip(series, score_series(series, actors=2), strict=True):
        assert (scores == AnomalyDetector().run(values)).all()


def test_votes_restore_code_of_pooler_with_random_input():
    rng = np.random.default_rng(0)
    views = rng.random((6, 3, 200)) < 0.1
    noisy = views.copy()
    noisy[:, 0] = rng.random((6, 200)) < 0.1

    def measure_code_overlap(mode):
        pooler = htm.Pooler(500, voting=Voting(mode, fan=64), vote_weight=2)
        level = Level("poolers", pooler, (1, 3), votes=2)
        with Simulator(Network(Input("views", (3,), width=200), level)) as sim:
            sim.run(np.tile(views, (20, 1, 1)))
            clean, actual = (
                sim.run(frames, False)["poolers"].columns[:, 0] for frames in (views, noisy)
            )
        return np.mean([np.isin(*pair) for pair in zip(clean, actual, strict=True)])

    assert measure_code_overlap("associative") > 0.9
    assert measure_code_overlap("none") < 0.3


def test_memory_with_too_few_active_bits_is_rejected():
    levels = [Level("bits", htm.ScalarEncoder(0, 1, active=4)), Level("memory", htm.Memory())]
    with pytest.raises(ConfigError, match="at most 4 bits are active"):
        Network(Input("value", (1,), "dense"), levels)
