"""Every port and state entry of every model equals its hash in golden_hashes.json.

To regenerate the hashes, run `python tests/contract/write_golden_hashes.py`.
"""

import pytest
from cases import CASE_NAMES, get_case, run_case
from hashing import GOLDEN_HASHES_PATH, assert_hashes_equal, load_hashes
from standalone_cases import STANDALONE_CASES, hash_standalone_case


@pytest.mark.parametrize("name", CASE_NAMES)
def test_network_matches_golden_hashes(name):
    assert_hashes_equal(run_case(name)[1], load_hashes(GOLDEN_HASHES_PATH)[name])


@pytest.mark.parametrize("name", STANDALONE_CASES)
def test_standalone_class_matches_golden_hashes(name):
    assert_hashes_equal(hash_standalone_case(name), load_hashes(GOLDEN_HASHES_PATH)[name])


def test_every_golden_hash_has_a_case():
    assert set(load_hashes(GOLDEN_HASHES_PATH)) == {*CASE_NAMES, *STANDALONE_CASES}


def test_every_port_of_every_model_varies_in_some_case():
    all_ports, varying_ports = set(), set()
    for name in CASE_NAMES:
        models = {level.name: type(level.model).__name__ for level in get_case(name).levels}
        for (level, port), rows in run_case(name)[0].items():
            key = models[level], "to_<level>" if port.startswith("to_") else port
            all_ports.add(key)
            if len({row.tobytes() for row in rows}) > 1:
                varying_ports.add(key)
    assert all_ports == varying_ports
