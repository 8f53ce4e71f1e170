"""State moves from actor to actor without changing any result, and only when that saves time."""

import logging
import time

import numpy as np
import pytest
from support.families import list_family_cases
from support.samples import BitCounter, build_mac_network, make_clip, run_all_modes

import cortex
from cortex.engine.footprint import estimate_shard_bytes
from cortex.engine.partition import partition_network

pytestmark = pytest.mark.usefixtures("ray_instance")


def move_modules(sim, owners):
    sim.driver.backend.reserve_actors(estimate_shard_bytes(sim.network, owners))
    sim._recording_plans.clear()
    return sim.driver.move_modules(owners)


def test_only_modules_that_change_owner_move_and_actors_are_kept():
    network, frames = build_mac_network(True), make_clip()
    reference = cortex.Simulator(network)
    with cortex.Simulator(network, 2) as sim:
        assert run_all_modes(sim, frames) == run_all_modes(reference, frames)
        actors, previous_owners = sim.actors, np.concatenate(sim.driver.owners)
        owners = partition_network(network, 3)
        assert 0 < move_modules(sim, owners) == (np.concatenate(owners) != previous_owners).sum()
        assert sim.actors[:2] == actors and len(sim.actors) == 3
        np.testing.assert_array_equal(  # the episode continues, from the last step's outputs
            sim.run(frames[:3])["L1"].codes, reference.run(frames[:3])["L1"].codes
        )
        assert run_all_modes(sim, frames) == run_all_modes(reference, frames)


def test_state_that_grows_moves_too():
    network, frames = {name: rest for name, *rest in list_family_cases()}["evidence"]
    reference = cortex.Simulator(network)
    reference.run(np.concatenate([frames, frames]))
    with cortex.Simulator(network, 2) as sim:
        sim.run(frames)
        assert move_modules(sim, [1 - ranks for ranks in sim.driver.owners]) == 2
        sim.run(frames)
        assert sim.digest == reference.digest


class UnevenCounter(BitCounter):
    def commit(self, memory, view):
        time.sleep(0.05 if view.module < 2 else 0)
        return super().commit(memory, view)


def test_a_rebalance_happens_only_if_it_is_repaid_and_is_logged(caplog):
    network = cortex.Network(cortex.Input("x", (4,)), cortex.Level("n", UnevenCounter(), (1, 4)))
    with cortex.Simulator(network, 2) as sim, caplog.at_level(logging.INFO, "cortex"):
        sim.driver.backend.core_count = 2
        for _ in range(5):
            sim.step(np.ones(4))
        sim.rebalance(remaining_steps=0)
        assert sim.driver.owners[0].tolist() == [0, 0, 1, 1] and not caplog.text
        sim.rebalance(remaining_steps=10**6)
        assert sim.driver.owners[0].tolist() == [0, 1, 1, 1]
        assert "rebalanced in" in caplog.text and "1 modules moved" in caplog.text
        assert sim.step(np.ones(4))["n"].seen.tolist() == [6] * 4
