import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortex import sparsey
from cortex.engine.cost_model import compute_traffic
from cortex.engine.partition import estimate_work, partition_network
from cortex.engine.routes import assign_shards


@given(st.integers(8, 90), st.integers(8, 90), st.integers(1, 4), st.integers(1, 40))
def test_every_shard_gets_modules_and_routes_agree(rows, columns, level_count, shard_count):
    network = sparsey.hierarchy(
        (rows, columns), level_count, lateral=True, top_down=True, overlap=1, q=16, k=16
    )
    shard_count = min(shard_count, network.modules)
    owners = partition_network(network, shard_count)
    assert set(np.concatenate(owners)) == set(range(shard_count))
    assignments = assign_shards(network, owners)
    for assignment in assignments:
        for channel, modules_by_receiver in assignment.sends.items():
            for receiver, modules in modules_by_receiver.items():
                assert (owners[channel // 2][modules] == assignment.rank).all()
                assert (assignments[receiver].receives[channel][assignment.rank] == modules).all()


@pytest.mark.parametrize("shard_count", [2, 3, 7, 16])
def test_uneven_work_is_balanced(shard_count):
    network = sparsey.hierarchy((256, 256), 3, q=16, k=16)
    work = [seconds * np.linspace(0.01, 1, len(seconds)) ** 2 for seconds in estimate_work(network)]
    loads = np.bincount(
        np.concatenate(partition_network(network, shard_count, work)), np.concatenate(work)
    )
    assert loads.max() < 1.08 * loads.mean()


@pytest.mark.parametrize(("overlap", "expected_count"), [(0, 1), (1, 3)])
def test_only_overlapping_fields_need_exchanges_within_a_step(overlap, expected_count):
    feedback = {"lateral": True, "top_down": True}
    network = sparsey.hierarchy((512, 512), 3, overlap=overlap, q=16, k=16, **feedback)
    owners = partition_network(network, 7)
    traffic = compute_traffic(network, assign_shards(network, owners))
    assert traffic.count_exchanges() == expected_count
    loads = np.bincount(np.concatenate(owners), np.concatenate(estimate_work(network)))
    assert loads.max() < 1.04 * loads.mean()


def test_peers_do_not_grow_with_actors():
    network = sparsey.hierarchy((1024, 1024), 3, lateral=True, top_down=True, q=16, k=16)
    few_actors, many_actors = (
        compute_traffic(network, assign_shards(network, partition_network(network, actor_count)))
        for actor_count in (64, 1024)
    )
    assert 0 < np.median(many_actors.peers) <= np.median(few_actors.peers)
