"""A shard's loop against real window servers, in one thread and without sockets."""

from collections import deque
from itertools import count
from time import sleep

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support.samples import build_mac_network, make_clip

import cortex
from cortex.engine.read_ahead import RangeLayout, ReadAhead
from cortex.engine.segment import run_segment
from cortex.engine.segment_records import InputRequest, SegmentRequest, SegmentSchedule
from cortex.engine.window_server import WindowServer
from cortex.simulator.arguments import make_batch

NETWORK, FRAMES = build_mac_network(True), make_clip(60)


class LocalReaders:
    """Stops a segment, as the driver does, when the shard waits for window `stop_index`."""

    def __init__(self, layout):
        batch = make_batch(NETWORK, FRAMES)
        self.layout = layout
        self.buffers = [
            ReadAhead(
                NETWORK,
                lambda start, stop: iter([batch[start:stop]]),
                layout.iterate_ranges(index),
                lambda: None,
            )
            for index in range(layout.reader_count)
        ]
        self.replies = [deque() for _ in self.buffers]

    def begin_segment(self, schedule, stop_index):
        self.first_step, self.stop_index = schedule["first_step"], stop_index
        self.window_indices = count()
        self.servers = [WindowServer(NETWORK, item, self.layout, schedule) for item in self.buffers]

    def send_message(self, reader_index, message):
        if isinstance(message, InputRequest):
            self.servers[reader_index].add_request(message)

    def receive_window(self, reader_index):
        if next(self.window_indices) == self.stop_index:
            stop_step = max(self.first_step + 1, *(server.pause() for server in self.servers))
            for server in self.servers:
                server.set_stop_step(stop_step)
        while not self.replies[reader_index]:
            sleep(0.0001)
            for server, replies in zip(self.servers, self.replies, strict=True):
                replies.extend(window for _, window in server.pop_replies())
        return self.replies[reader_index].popleft()


@given(
    range_steps=st.integers(1, 13),
    reader_count=st.integers(2, 5),
    data=st.data(),
)
def test_segments_run_every_step_once_wherever_they_stop(range_steps, reader_count, data):
    readers = LocalReaders(RangeLayout(0, None, range_steps, reader_count))
    sim, reference = cortex.Simulator(NETWORK), cortex.Simulator(NETWORK)
    clock, has_input_ended = sim.driver.clock, False
    while not has_input_ended:
        range_count = data.draw(st.integers(1, reader_count))
        schedule = SegmentSchedule(
            first_step=clock.step,
            stop_step=clock.step + data.draw(st.integers(1, 40)),
            shard_count=1,
            requested_range_count=range_count,
            fixed_window=3,
            max_window=13,
            step_seconds=1.0,
            record_strides=[],
            input_stride=None,
        )
        readers.begin_segment(schedule, stop_index=data.draw(st.integers(0, 12)))
        request = SegmentRequest(
            first_step=clock.step,
            first_age=clock.age,
            layout_fields=readers.layout._asdict(),
            requested_range_count=range_count,
            learn_flags=[True] * 3,
            recordings=[],
        )
        result = sim.driver.backend.submit_function(0, run_segment, readers, request)
        sim.driver.finish_segment([result])
        assert clock.step <= schedule["stop_step"] and not any(readers.replies)
        has_input_ended = readers.servers[readers.layout.find_reader(clock.step)].has_input_ended
    reference.run(FRAMES)
    assert (sim.steps, sim.digest) == (60, reference.digest)
    np.testing.assert_equal(sim.state("L3"), reference.state("L3"))
