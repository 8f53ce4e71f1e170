"""A recognizer on a Ray cluster."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from evidence_cases import train_recognizer, walk_shape
from local_nodes import LocalNodes

import cortex
from cortex import evidence

PROGRAM = """
import sys
test_directory, address, directory = sys.argv[1:]
sys.path.insert(0, test_directory)
from evidence_cases import train_recognizer, walk_shape
from cortex import evidence
with train_recognizer(2, ["can", "bracket"], actors=1, cluster=address) as recognizer:
    recognizer.save(directory)
    with evidence.Recognizer.load(directory, "auto", cluster=address, nodes=1) as loaded:
        match = loaded.recognize(walk_shape("bracket", 0, 2)[1])
        print("result", len(recognizer.sim.actors), len(loaded.sim.actors) > 0, match)
"""


def test_recognizer_is_created_and_loaded_on_a_cluster(tmp_path):
    with LocalNodes(1, cpus_per_node=2) as nodes:
        arguments = [Path(__file__).parent, nodes.address, tmp_path]
        output = subprocess.check_output(
            [sys.executable, "-c", PROGRAM, *arguments],
            env=os.environ | nodes.driver_environment,
            text=True,
        )
    expected = train_recognizer(2, ["can", "bracket"]).recognize(walk_shape("bracket", 0, 2)[1])
    assert expected.name == "bracket"
    assert f"result 1 True {expected}" in output


def test_invalid_cluster_arguments_are_rejected(tmp_path):
    evidence.Recognizer(1).save(tmp_path)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(cortex.CortexError, match=address):
            evidence.Recognizer.load(tmp_path, 1, cluster=address)
        with pytest.raises(cortex.CortexError, match="a cluster needs actors"):
            evidence.Recognizer(1, actors=0, cluster=address)
