"""An error on restoring state names the key, and the invalid dtype, shape or value."""

import numpy as np
import pytest
from support import forgery

import cortex
from cortex.errors import CorruptFileError, InputError, StateError
from cortex.messages import StateChunk, decode_msgpack, encode_msgpack


@pytest.mark.parametrize(
    ("field", "value", "error_type", "expected_message"),
    [
        ("arrays", {"up": np.zeros(2, "f2")}, StateError, '"L1".*"up".*got float16'),
        ("arrays", {}, StateError, "missing from the saved arrays"),
        ("lists", {"extra": [np.zeros(1)] * 2}, StateError, '"extra": not one of'),
        ("outputs", {"codes": np.zeros((2, 5), "i2")}, StateError, r'"codes".*\(2, 2\).*\(2, 5\)'),
        ("arrays", {"up": np.zeros(3)}, CorruptFileError, '"up" has 3 items for 2'),
        ("modules", np.array([0, 7]), CorruptFileError, r'"modules" index 7 is outside \[0, 2\)'),
        ("modules", np.array([1, 1]), CorruptFileError, '"modules" is not strictly ascending'),
        ("level", 4, CorruptFileError, r'"level" 4 is outside \[0, 1\)'),
    ],
)
def test_loading_an_invalid_chunk(tmp_path, field, value, error_type, expected_message):
    path = cortex.Simulator(forgery.TWO_MAC_NETWORK).save(tmp_path)
    manifest = forgery.read_manifest(path)
    (entry,) = manifest["parcels"]
    chunk = decode_msgpack((path / entry["name"]).read_bytes(), StateChunk)
    if isinstance(value, dict) and value:  # replaces only the listed keys
        value = getattr(chunk, field) | value
    setattr(chunk, field, value)
    forgery.replace_checkpoint_file(path, manifest, entry, encode_msgpack(chunk))
    with pytest.raises(error_type, match=expected_message):
        cortex.Simulator.load(path)


def test_setting_state_of_another_dtype():
    simulator = cortex.Simulator(forgery.TWO_MAC_NETWORK)
    weights = simulator.state("L1")["up"]
    with pytest.raises(InputError, match=f'"up" must be {weights.dtype} of shape .*, got float16'):
        simulator.set_state("L1", {"up": np.ones(weights.shape, np.float16)})
    np.testing.assert_array_equal(simulator.state("L1")["up"], weights)
