import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.samples import (
    ROOT,
    BitCounter,
    build_counter_network,
    build_mac_network,
    make_clip,
    run_all_modes,
)

import cortex
from cortex import sparsey
from cortex.kernels import AVAILABLE


@given(window=st.integers(1, 70), feedback=st.booleans())
def test_results_do_not_depend_on_the_window(window, feedback):
    expected = run_all_modes(cortex.Simulator(build_mac_network(feedback)), make_clip())
    assert (
        run_all_modes(cortex.Simulator(build_mac_network(feedback), window=window), make_clip())
        == expected
    )


def test_every_instruction_set_has_equal_digests_and_ray_is_not_imported():
    program = """
import sys
import cortex
from support.samples import build_mac_network, make_clip, run_all_modes
simulators = [cortex.Simulator(build_mac_network(feedback)) for feedback in (False, True)]
print([run_all_modes(simulator, make_clip(99))[1] for simulator in simulators])
print(cortex.kernels.sparsey.__file__.split("/")[-2], "ray" in sys.modules)
"""
    digests = [
        run_all_modes(cortex.Simulator(build_mac_network(feedback)), make_clip(99))[1]
        for feedback in (False, True)
    ]
    for simd in AVAILABLE:
        options = {"env": os.environ | {"CORTEX_SIMD": simd}, "cwd": ROOT / "tests", "text": True}
        stdout = subprocess.check_output([sys.executable, "-c", program], **options)
        assert stdout == f"{digests}\n{simd} False\n"


def test_step_reset_and_starts_agree():
    frames, stepped = make_clip(20), cortex.Simulator(build_mac_network(True))
    result = cortex.Simulator(build_mac_network(True)).run(frames, starts=[9])
    for step, frame in enumerate(frames):
        if step == 9:
            stepped.reset()
        np.testing.assert_array_equal(stepped.step(frame)["L2"].codes, result["L2"].codes[step])


def test_with_learning_off_nothing_changes_and_episodes_commute():
    sim = cortex.Simulator(sparsey.hierarchy((32, 32), 3, lateral=True, retrieval="probabilistic"))
    sim.run(make_clip())
    weights, first_episode, second_episode = sim.state("L2"), make_clip(10, 1), make_clip(10, 2)
    forward = sim.run(np.concatenate([first_episode, second_episode]), False, starts=[0, 10])[
        "L3"
    ].codes
    backward = sim.run(np.concatenate([second_episode, first_episode]), False, starts=[0, 10])[
        "L3"
    ].codes
    np.testing.assert_array_equal(forward, np.roll(backward, 10, axis=0))
    assert all((sim.state("L2")[name] == weights[name]).all() for name in ("up", "lateral"))


def test_only_the_listed_levels_learn():
    sim = cortex.Simulator(build_mac_network())
    sim.run(make_clip(), learn=["L1"])
    assert [sim.state(name)["up"].any() for name in ("L1", "L2", "L3")] == [True, False, False]


def test_recording_by_level_module_and_stride_changes_nothing():
    complete, strided = (
        cortex.Simulator(build_mac_network()),
        cortex.Simulator(build_mac_network(), window=7),
    )
    codes = complete.run(make_clip())["L1"].codes
    record = cortex.Record("L1", modules=[1, 5, 6], stride=4, ports=["codes"])
    parts = [strided.run(part, record=record) for part in np.split(make_clip(), [10])]
    assert list(parts[0]) == ["L1"] and parts[1]["L1"].steps[0] == 12
    np.testing.assert_array_equal(
        np.concatenate([part["L1"].codes for part in parts]), codes[::4, [1, 5, 6]]
    )
    assert strided.digest == complete.digest


def test_the_digest_depends_on_seed_and_input():
    digests = set()
    for seed, frames in ((0, make_clip()), (1, make_clip()), (0, make_clip(seed=1))):
        sim = cortex.Simulator(sparsey.hierarchy((32, 32), seed=seed))
        sim.run(frames, record=[])
        digests.add(sim.digest)
    assert len(digests) == 3


def test_state_can_be_shared_and_set():
    sim = cortex.Simulator(build_counter_network())
    sim.run([[0, 1]] * 3)
    sim.share("count", 1)
    assert sim.step([1, 0])["count"].seen.tolist() == [4, 3]
    sim.set_state("count", {"seen": [10, 20]})
    assert sim.step([1, 0])["count"].seen.tolist() == [11, 20]


@pytest.mark.parametrize(
    ("call", "builtin_type", "expected_message"),
    [
        (lambda sim: sim.run(np.zeros((3, 32, 31), bool)), ValueError, r"\(steps, 32, 32\)"),
        (lambda sim: sim.run(make_clip()[0]), ValueError, r"\(steps, 32, 32\)"),
        (lambda sim: sim.step(make_clip()), ValueError, r"expected \(32, 32\)"),
        (lambda sim: sim.run(make_clip() * 255), ValueError, "0 or 1"),
        (lambda sim: sim.run(make_clip() * np.nan), ValueError, "nan"),
        (lambda sim: sim.run({"pixel": make_clip()}), KeyError, 'did you mean "pixels"'),
        (lambda sim: sim.run(make_clip(), learn=["L9"]), KeyError, "L9"),
        (lambda sim: sim.run(make_clip(), learn=3), TypeError, "learn"),
        (lambda sim: sim.run(make_clip(), record=["l1"]), KeyError, 'did you mean "L1"'),
        (lambda sim: sim.run(make_clip(), starts=[60]), ValueError, "starts"),
    ],
)
def test_bad_arguments_are_rejected_without_changing_the_simulator(
    call, builtin_type, expected_message
):
    sim = cortex.Simulator(build_mac_network())
    with pytest.raises(cortex.CortexError, match=expected_message) as error:
        call(sim)
    assert isinstance(error.value, builtin_type)
    assert run_all_modes(sim, make_clip()) == run_all_modes(
        cortex.Simulator(build_mac_network()), make_clip()
    )


@pytest.mark.parametrize("options", [{"actors": -1}, {"actors": "all"}, {"cluster": "host:1"}])
def test_bad_placements_are_rejected(options):
    with pytest.raises(cortex.CortexError, match="actors"):
        cortex.Simulator(build_mac_network(), **options)


def test_a_network_that_exceeds_memory_is_rejected():
    with pytest.raises(MemoryError, match="memory"):
        cortex.Simulator(sparsey.hierarchy((8192, 8192), q=200, k=200))
    with pytest.raises(MemoryError, match="--actors"):
        cortex.Simulator(sparsey.hierarchy((4096, 4096), 1, q=2, k=2), actors="per-module")


class InterruptingCounter(BitCounter):
    def commit(self, memory, view):
        if view.module == 0 and memory["seen"] == 5:
            signal.raise_signal(signal.SIGINT)
        return super().commit(memory, view)


def test_ctrl_c_waits_for_the_window_and_loses_nothing():
    level = cortex.Level("count", InterruptingCounter(), (1, 2))
    sim = cortex.Simulator(cortex.Network(cortex.Input("x", (2,)), level), window=4)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        sim.run(np.ones((100, 2)))
    signal.signal(signal.SIGINT, previous_handler)
    assert sim.steps == 8
    assert sim.step([1, 1])["count"].seen.tolist() == [9, 9]
