"""Regenerate golden_hashes.json and stored_hashes.json from the installed cortex:

    python tests/contract/write_golden_hashes.py

Run it after adding a case, or after a change that is meant to alter results. Review the diff: each
changed line names a port or state entry whose values changed.
"""

import tempfile
from pathlib import Path

from cases import CASE_NAMES, run_case
from hashing import GOLDEN_HASHES_PATH, STORED_HASHES_PATH, save_hashes
from standalone_cases import STANDALONE_CASES, hash_standalone_case
from stored_cases import extract_archives, list_stored_cases


def hash_stored_cases():
    with tempfile.TemporaryDirectory() as directory:
        extract_archives(Path(directory))
        return {
            name: case.hash_continuation(case.load_path(Path(directory, case.paths[0])))
            for name, case in list_stored_cases().items()
        }


if __name__ == "__main__":
    hashes = {name: run_case(name)[1] for name in CASE_NAMES}
    hashes |= {name: hash_standalone_case(name) for name in STANDALONE_CASES}
    save_hashes(GOLDEN_HASHES_PATH, hashes)
    save_hashes(STORED_HASHES_PATH, hash_stored_cases())
