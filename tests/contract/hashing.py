"""Hashes of results, and the JSON files that hold their expected values."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

GOLDEN_HASHES_PATH = Path(__file__).with_name("golden_hashes.json")
STORED_HASHES_PATH = Path(__file__).with_name("stored_hashes.json")


def hash_value(value):
    """Return 16 hex digits over the dtype, shape and bytes of an array, or of a list of arrays.

    Other values (scalars, strings, None) are hashed as the NumPy array that they convert to.
    """
    hasher = hashlib.blake2b(digest_size=8)
    for item in value if isinstance(value, list) else [value]:
        array = np.asarray("None" if item is None else item)
        if array.dtype.hasobject:
            raise TypeError(f"cannot hash an array of Python objects: {item!r:.60}")
        hasher.update(f"{array.dtype.str}{array.shape}".encode())
        hasher.update(array.tobytes())
    return hasher.hexdigest()


def hash_values(values):
    """Return the hash of each value of a dict, under the same key."""
    return {key: hash_value(value) for key, value in values.items()}


@cache
def load_hashes(path):
    """Return the hashes in a JSON file: {case name: {key: hash}}."""
    return json.loads(path.read_text())


def save_hashes(path, hashes):
    """Write `hashes` with sorted keys and one hash per line, so that a diff names each change."""
    path.write_text(json.dumps(hashes, indent=1, sort_keys=True) + "\n")


def assert_hashes_equal(actual, expected):
    """Fail with the keys whose hash differs, or that only one of the two dicts has."""
    keys = sorted(actual.keys() | expected.keys())
    mismatches = [key for key in keys if actual.get(key) != expected.get(key)]
    assert not mismatches, f"{len(mismatches)} of {len(keys)} hashes differ: {mismatches}"
