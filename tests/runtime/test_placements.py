"""Real Ray actors produce the same results as one process."""

import os
import signal

import numpy as np
import psutil
import pytest
from support.samples import build_counter_network, build_mac_network, make_clip, run_all_modes

import cortex
from cortex.engine.cost_model import compute_traffic
from cortex.engine.partition import partition_network
from cortex.engine.routes import assign_shards
from cortex.errors import ActorLostError, ClosedError, ModuleError

pytestmark = pytest.mark.usefixtures("ray_instance")


@pytest.mark.parametrize(
    ("feedback", "actors", "window"),
    [(False, 1, None), (False, 3, 7), (True, 2, 1), (True, 3, 7), (True, "per-module", 16)],
)
def test_codes_are_identical_and_a_checkpoint_loads_on_any_placement(
    tmp_path, feedback, actors, window
):
    in_process = cortex.Simulator(build_mac_network(feedback))
    in_process.run(make_clip(17))
    in_process.save(tmp_path)
    with cortex.Simulator.load(tmp_path, actors, window=window) as sim:
        assert len({pid for _, pid in sim.actors}) == (21 if actors == "per-module" else actors)
        assert run_all_modes(sim, make_clip()) == run_all_modes(in_process, make_clip())
        assert sim.summary() == in_process.summary()
        sim.save(tmp_path)
    assert run_all_modes(cortex.Simulator.load(tmp_path), make_clip()) == run_all_modes(
        in_process, make_clip()
    )


@pytest.mark.parametrize("overlap", [0, 1])
def test_stepping_the_interior_first_changes_no_result(overlap):
    feedback = {"lateral": True, "top_down": True}
    network = cortex.sparsey.hierarchy((224, 224), 3, overlap=overlap, q=8, k=8, **feedback)
    frames = np.random.default_rng(0).random((30, 224, 224)) < 0.12
    with cortex.Simulator(network, 3, window=7) as sim:
        assert run_all_modes(sim, frames) == run_all_modes(cortex.Simulator(network), frames)
        backend = sim.driver.backend
        future = backend.submit_function(0, lambda shard: bool(shard._runners[0].interior_split))
        assert backend.get_results([future]) == [True]


@pytest.mark.parametrize(("feedback", "actors"), [(False, 3), (True, 6)])
def test_plan_counts_the_messages_of_a_real_run(feedback, actors):
    network = build_mac_network(feedback)
    traffic = compute_traffic(network, assign_shards(network, partition_network(network, actors)))
    expected_count = traffic.count_messages(step_count=50, window_count=7)
    with cortex.Simulator(network, actors, window=8) as sim:
        sim.run(make_clip(50))
        assert sum(shard["messages"] for shard in sim.costs()) == expected_count > 0


def test_auto_migrates_to_actors_during_a_run_without_changing_results(monkeypatch):
    monkeypatch.setattr("cortex.simulator.simulator.PROFILING_SECONDS", 0.002)
    # A negative start-up cost makes migration always worthwhile.
    monkeypatch.setattr("cortex.simulator.rebalancing._RAY_STARTUP_SECONDS", -1e3)
    with cortex.Simulator(build_mac_network(), "auto", window=2) as sim:
        assert run_all_modes(sim, make_clip(600)) == run_all_modes(
            cortex.Simulator(build_mac_network()), make_clip(600)
        )
        assert sim.actors


def test_auto_stays_in_process_for_a_short_run():
    with cortex.Simulator(build_mac_network(), "auto") as sim:
        sim.run(make_clip())
        assert not sim.actors


def test_single_steps_between_other_calls_equal_a_run_in_process():
    network, frames = build_mac_network(True), make_clip(24)
    expected = (reference := cortex.Simulator(network)).run(frames)
    subset = [cortex.Record("L1", modules=[1, 2, 14], ports=["familiarity", "codes"]), "L3"]
    for actors in (0, 3):
        with cortex.Simulator(network, actors) as sim:
            for step in range(0, 24, 4):
                complete, partial = (
                    sim.step(frames[step]),
                    sim.step(frames[step + 1], record=subset),
                )
                sim.run(frames[step + 2 : step + 4])
                for name, recording in expected.items():
                    rows = {port: values[step] for port, values in recording.ports.items()}
                    np.testing.assert_equal(complete[name].ports, rows)
                assert list(partial) == ["L1", "L3"]
                assert (partial["L1"].codes == expected["L1"].codes[step + 1, [1, 2, 14]]).all()
            assert sim.digest == reference.digest


def test_a_modules_exception_in_a_single_step_reaches_the_driver():
    with cortex.Simulator(build_counter_network(fail_at=2), 2) as sim:
        sim.step([1, 1])
        with pytest.raises(ModuleError, match=r"count\[1\] at step 1: ZeroDivisionError"):
            sim.step([1, 1])


@pytest.mark.parametrize("actors", [0, 2])
def test_a_modules_exception_names_it_and_the_step(actors):
    with cortex.Simulator(build_counter_network(fail_at=6), actors) as sim:
        with pytest.raises(
            ModuleError, match=r"count\[1\] at step 5: ZeroDivisionError: on purpose"
        ):
            sim.run(np.ones((10, 2)))
        with pytest.raises(ClosedError):
            sim.step([0, 0])


def test_a_dead_actor_is_an_error_and_not_a_hang():
    with cortex.Simulator(build_mac_network(True), 2) as sim:
        os.kill(sim.actors[1][1], signal.SIGKILL)
        with pytest.raises(ActorLostError):
            sim.run(make_clip())


def test_everything_listens_and_connects_on_loopback_only():
    with cortex.Simulator(build_mac_network(True), 2):
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        pids = {process.pid for process in processes}
        connections = [
            connection for connection in psutil.net_connections() if connection.pid in pids
        ]
    hosts = {
        address.ip
        for connection in connections
        for address in (connection.laddr, connection.raddr)
        if address
    }
    assert hosts and hosts <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
