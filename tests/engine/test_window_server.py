"""The readers' side of a segment, without sockets: ranges, windows, tiles and the stop protocol."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cortex
from cortex import sparsey
from cortex.engine.batches import Batch
from cortex.engine.read_ahead import RangeLayout, ReadAhead
from cortex.engine.routes import Box
from cortex.engine.segment_records import InputRequest, SegmentSchedule
from cortex.engine.tiles import crop_tiles, pack_batch, unpack_tile
from cortex.engine.window_server import WindowServer
from cortex.experiment.data_sources.base import DataReader, InputChunk
from cortex.experiment.prefetch import InputPosition, PassReader, UnreliableSeekError


def build_network(width=1):
    source = cortex.Input("x", (3, 21), width=width)
    return cortex.Network(source, cortex.Level("L1", sparsey.Sparsey(q=2, k=2)))


NETWORK = build_network()
FRAMES = np.random.default_rng(0).random((40, 3, 21, 1)) < 0.5


def create_server():
    layout, has_changed = RangeLayout(0, None, 10, 1), threading.Event()
    read_ahead = ReadAhead(
        NETWORK, lambda *_: iter([Batch({"x": FRAMES})]), layout.iterate_ranges(0), has_changed.set
    )
    has_changed.wait()
    schedule = SegmentSchedule(
        first_step=0,
        stop_step=None,
        shard_count=2,
        requested_range_count=1,
        fixed_window=4,
        max_window=4,
        step_seconds=1.0,
        record_strides=[],
        input_stride=None,
    )
    return WindowServer(NETWORK, read_ahead, layout, schedule)


def request_window(server, rank, step):
    """Return `(rank, window length)` for each reply that the request releases."""
    server.add_request(InputRequest(rank, step, {}, None))
    return [(receiver, len(window.episode_starts)) for receiver, window in server.pop_replies()]


def test_a_shard_cannot_run_far_ahead_of_the_slowest():
    server = create_server()
    assert [request_window(server, 0, step) for step in (0, 4, 8)] == [[(0, 4)], [(0, 4)], []]
    assert request_window(server, 1, 0) == [(1, 4), (0, 4)]


def test_a_stop_names_a_step_that_no_shard_has_passed():
    server = create_server()
    request_window(server, 0, 0)
    assert server.pause() == 4
    assert request_window(server, 0, 4) == []
    assert request_window(server, 1, 0) == [(1, 4)]  # the slower shard still catches up
    server.set_stop_step(4)
    assert request_window(server, 1, 4) == [(0, 0), (1, 0)]
    assert not server.has_input_ended


@given(st.integers(0, 9), st.integers(1, 60), st.integers(1, 7), st.integers(1, 4))
def test_every_step_is_in_one_range_of_its_reader(first_step, step_count, range_steps, readers):
    layout = RangeLayout(first_step, first_step + step_count, range_steps, readers)
    owners = [
        (step, index)
        for index in range(readers + 1)
        for start, stop in layout.iterate_ranges(index)
        for step in range(start, stop)
    ]
    steps = range(first_step, first_step + step_count)
    assert sorted(owners) == [(step, layout.find_reader(step)) for step in steps]


@given(st.integers(1, 3), st.integers(0, 20), st.integers(1, 21))
def test_a_packed_tile_has_the_bits_of_its_box(width, left, column_count):
    network, box = build_network(width), Box(1, 3, left, min(left + column_count, 21))
    frames = np.random.default_rng(left).random((5, 3, 21, width)) < 0.5
    tiles = crop_tiles(network, pack_batch(network, Batch({"x": frames})), {"x": box}, True)
    expected = frames[:, 1:3, box.left : box.right].reshape(5, 2, -1)
    np.testing.assert_array_equal(unpack_tile(network.inputs[0], tiles["x"], box), expected)


class DroppingReader(DataReader):
    """On reaching step 20, it finds that its seeks are inexact."""

    length = 40
    is_seekable = True

    def read(self, start, hint):
        for step in range(start, self.length):
            self.is_seekable = step < 20
            yield InputChunk({"x": FRAMES[step : step + 1, ..., 0]}, ())


def test_a_range_is_not_completed_if_the_next_one_would_seek_wrongly():
    passes = PassReader(NETWORK, DroppingReader(), InputPosition(), None)
    assert sum(map(len, passes.read_shared_range(0, 10))) == 10
    delivered = []
    with pytest.raises(UnreliableSeekError):
        delivered.extend(passes.read_shared_range(10, 20))
    assert len(delivered) == 9
