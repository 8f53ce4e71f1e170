"""Three nodes, in network namespaces where permitted, and a few runs of the fault study."""

import random
import shutil
import socket
from pathlib import Path

import fault_study
import numpy as np
import pytest
from local_nodes import LocalNodes, can_isolate
from support.samples import FEEDBACK, ROOT, VIDEO, make_clip, read_summary, run_cli, wait_for_output

import cortex
from cortex import voting


@pytest.fixture(scope="module")
def head_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("only-the-driver-sees-this")


@pytest.fixture(scope="module")
def cluster(head_directory):
    with LocalNodes(3, isolate=can_isolate(), head_only_directory=head_directory) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def expected(head_directory):
    return fault_study.run_without_fault(head_directory / "reference")


@pytest.mark.parametrize("fault", ["reader", "mid-chunk", "mid-rebalance", "node", "everything"])
def test_a_run_on_three_nodes_survives_a_fault(cluster, head_directory, expected, fault):
    assert (
        fault_study.run_with_fault(fault, cluster, head_directory / fault, random.Random(0))
        == expected
    )


def test_links_are_learned_identically_on_three_nodes_and_after_a_kill(cluster, head_directory):
    experiment = fault_study.Experiment(ROOT / "examples/evidence/objects.toml", 3000, 150)
    run_directories = head_directory / "fault-free", head_directory / "killed"
    expected_outcome = fault_study.run_without_fault(run_directories[0], experiment)
    rng = random.Random(0)
    assert (
        fault_study.run_with_fault("mid-checkpoint", cluster, run_directories[1], rng, experiment)
        == expected_outcome
    )
    assert read_summary(run_directories[1])["nodes"] > 1
    first, second = (
        voting.links(cortex.Simulator.load(directory), "modules") for directory in run_directories
    )
    assert first.passes.any() and first.equals(second)


def test_a_node_that_does_not_see_the_input_gets_a_copy(cluster, head_directory):
    if not can_isolate():
        pytest.skip("without namespaces, all nodes see the same files")
    np.save(head_directory / "gray.npy", make_clip(2100).astype(np.uint8) * 200)
    options = "--input", head_directory / "gray.npy", "--set=input.pixels.shape=[128, 128]"
    options += "--set=level.L1.params.q=2", "--set=level.L1.params.k=2", "--set=record=[]"
    assert run_cli("run", FEEDBACK, *options, "--actors=0", "--out", head_directory / "one") == 0
    driver = fault_study.start_driver(
        cluster, "run", FEEDBACK, *options, "--actors=2", "--out", head_directory / "copied"
    )
    log = driver.communicate()[0]
    assert driver.returncode == 0 and "copying the input to 1 nodes" in log, log
    actual, expected = (read_summary(head_directory / name) for name in ("copied", "one"))
    assert (actual["readers"], actual["digest"]) == (2, expected["digest"])


def test_a_cluster_without_cores_is_asked_for_them(tmp_path):
    with LocalNodes(1, cpus_per_node=0) as nodes:
        options = "--steps=20", "--actors=1", "--out", tmp_path
        driver = fault_study.start_driver(nodes, "run", FEEDBACK, *options)
        wait_for_output(driver, "asking its autoscaler for 1")
        nodes._cpus_per_node = 1
        nodes.add_node()
        log = driver.communicate()[0]
    assert driver.returncode == 0, log
    assert read_summary(tmp_path)["actors"] == 1


def test_a_sweep_collects_its_runs_from_every_node(cluster, head_directory):
    options = "--seeds=4", "--steps=40", "--out", head_directory / "sweep"
    driver = fault_study.start_driver(cluster, "sweep", FEEDBACK, *options)
    log = driver.communicate()[0]
    assert driver.returncode == 0, log
    assert (
        len({cortex.Simulator.load(run).digest for run in head_directory.glob("sweep/run-*")}) == 4
    )


def test_a_node_with_another_build_is_rejected_by_name(cluster, head_directory, tmp_path):
    package_copy = shutil.copytree(Path(cortex.__file__).parent, tmp_path / "cortex")
    (package_copy / "extra.py").write_text("EXTRA = 1\n")
    node_index = cluster.add_node({"PYTHONPATH": str(tmp_path)})
    driver = fault_study.start_driver(
        cluster, "run", FEEDBACK, "--actors=4", "--out", head_directory / "refused"
    )
    log = driver.communicate()[0]
    assert driver.returncode and "different cortex build" in log, log
    assert f"node-{cluster.nodes[node_index].pid}" in log


def test_an_address_where_nothing_listens_is_rejected(tmp_path, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert run_cli("run", VIDEO, "--cluster", address, "--out", tmp_path) == 1
    assert address in capsys.readouterr().err
