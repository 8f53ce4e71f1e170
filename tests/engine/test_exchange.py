"""The encoding of messages between actors, and a shard's validation of them."""

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.forgery import MessageHarness, make_message

from cortex.errors import ScheduleError
from cortex.kernels.row_spans import RowSpans
from cortex.messages import Message, decode_message, encode_message


def test_a_message_has_the_documented_layout():
    data = encode_message(4, -1, b"rows")
    assert msgpack.unpackb(data) == [4, -1, b"rows"]
    assert decode_message(data) == Message(phase=4, turn=-1, rows=b"rows")


@given(st.lists(st.integers(0, 9), unique=True, min_size=1), st.integers(0, 3), st.integers(1, 3))
def test_row_spans_copy_what_indexing_selects(units, start_row, row_count):
    units, rows = np.array(units), slice(start_row, start_row + row_count)
    rng = np.random.default_rng(0)
    sources = [rng.integers(1, 99, (6, 10, 3), np.int16), rng.random((6, 10, 1))]
    data = RowSpans([(source, units) for source in sources]).read_rows(rows.start, rows.stop)
    parts = [source[row, units] for row in range(6)[rows] for source in sources]
    assert data == b"".join(part.tobytes() for part in parts)
    targets = [np.zeros_like(source) for source in sources]
    RowSpans([(target, units) for target in targets]).write_rows(start_row, data)
    for source, target in zip(sources, targets, strict=True):
        expected = np.zeros_like(source)
        expected[rows, units] = source[rows, units]
        np.testing.assert_array_equal(target, expected)


def test_a_shard_consumes_and_sends_one_message_per_turn():
    harness = MessageHarness()
    harness.read_input(make_message(1))
    assert not harness.incoming
    assert [decode_message(data).turn for data in harness.outgoing] == [-1, 0, 1, 2]


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [
        (make_message(2), "turn 2 .* out of order: expected turn 1"),
        (make_message(0), "turn 0 .* out of order: expected turn 1"),
        (make_message(1, phase=5), "no subscriber"),
        (make_message(1, phase=1), "no subscriber"),
        (make_message(1, q=3), "has 7 bytes, expected rows of 5"),
        (make_message(1, row_count=0), "has 0 bytes"),
        (make_message(1, row_count=3), r"does not fit: rows \[2, 5\)"),
        (make_message(1)[:-1], "malformed"),
        (make_message(1) + b"\0", "malformed"),
        (msgpack.packb(7), r"malformed.*\[phase, turn, rows\]"),
        (msgpack.packb([0, 1]), r"malformed.*\[phase, turn, rows\]"),
        (msgpack.packb([False, 1, bytes(5)]), "malformed.*two integers and bytes"),
        (msgpack.packb([0, 1, "abcde"]), "malformed.*two integers and bytes"),
    ],
)
def test_an_invalid_message_raises_a_schedule_error(data, expected_message):
    with pytest.raises(ScheduleError, match=expected_message):
        MessageHarness().read_input(data)
