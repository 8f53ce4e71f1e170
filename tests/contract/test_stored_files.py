"""Files that the released build wrote still load, and continue as in stored_hashes.json.

write_stored_files.py describes the archive. Never replace it: add a migration.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hashing import STORED_HASHES_PATH, assert_hashes_equal, load_hashes
from stored_cases import extract_archives, list_stored_cases

STORED_CASES = list_stored_cases()
CASE_NAME_BY_PATH = {path: name for name, case in STORED_CASES.items() for path in case.paths}

# All pickles are loaded before any other import, so they must import what they need themselves.
UNPICKLE_PROGRAM = """
import pickle, sys
test_directory, *paths = sys.argv[1:]
instances = {}
for path in paths:
    with open(path, "rb") as file:
        instances[path] = pickle.load(file)

import json
sys.path.insert(0, test_directory)
from stored_cases import list_stored_cases
cases = {path: case for case in list_stored_cases().values() for path in case.paths}
print(json.dumps({path: cases[path].hash_continuation(instances[path]) for path in paths}))
"""


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stored")
    extract_archives(directory)
    return directory


@pytest.mark.parametrize(("path", "name"), CASE_NAME_BY_PATH.items(), ids=list(CASE_NAME_BY_PATH))
def test_stored_file_continues_with_golden_hashes(stored_directory, path, name):
    case = STORED_CASES[name]
    hashes = case.hash_continuation(case.load_path(stored_directory / path))
    assert_hashes_equal(hashes, load_hashes(STORED_HASHES_PATH)[name])


def test_pickles_load_in_a_fresh_interpreter(stored_directory):
    paths = [path for path in CASE_NAME_BY_PATH if path.endswith(".pickle")]
    command = [sys.executable, "-c", UNPICKLE_PROGRAM, str(Path(__file__).parent), *paths]
    hashes = json.loads(subprocess.check_output(command, cwd=stored_directory))
    for path in paths:
        assert_hashes_equal(hashes[path], load_hashes(STORED_HASHES_PATH)[CASE_NAME_BY_PATH[path]])


def test_every_stored_file_and_hash_has_a_case(stored_directory):
    paths = {path.relative_to(stored_directory).as_posix() for path in stored_directory.glob("*/*")}
    assert paths == set(CASE_NAME_BY_PATH)
    assert set(load_hashes(STORED_HASHES_PATH)) == set(STORED_CASES)
