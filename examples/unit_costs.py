"""Measure the unit costs from which `cortex plan` projects. Use an idle machine.

    python examples/unit_costs.py

Two processes exchange a mac's code through the actors' transport. To take the path between nodes,
they listen on different loopback addresses, and so share no memory.
"""

import multiprocessing
from time import perf_counter, process_time, thread_time

import numpy as np

import cortex
from cortex.bench.workloads import build_exchange_workload
from cortex.engine.channel import create_channels
from cortex.engine.exchange import Exchange, Phase
from cortex.engine.partition import partition_network
from cortex.engine.routes import assign_shards
from cortex.engine.segment_records import InputRequest, InputWindow
from cortex.runtime.reader_sockets import ReaderClient, ReaderListener
from cortex.runtime.shared_memory import SharedMemoryTransport
from cortex.runtime.transports import generate_key_pair

NETWORK = build_exchange_workload().network
TURN_COUNT = 5000
BURST_LENGTH = 8  # messages: one for each neighbour
LARGE_MESSAGE = bytes(2**16)
CALLED_ACTOR_COUNT = 8


def measure_seconds(function, count):
    """Return the wall, thread and process seconds of `function(index)`, per call."""
    clocks = perf_counter, thread_time, process_time
    start_times = np.array([clock() for clock in clocks])
    for index in range(count):
        function(index)
    return (np.array([clock() for clock in clocks]) - start_times) / count


def measure_transport(rank, host, key_pair, pipe, busy_poll):
    """Run one of two peers, and return its costs."""
    peer_rank = 1 - rank
    transport = SharedMemoryTransport(rank, host, key_pair, busy_poll)
    pipe.send(transport.endpoint)
    transport.connect_peers([pipe.recv()], [peer_rank])
    assignment = assign_shards(NETWORK, partition_network(NETWORK, 2))[rank]
    phase = Phase(0, [create_channels(NETWORK, assignment)[0]])
    exchange = Exchange(rank, transport, {0: phase})

    def exchange_rows(message_count):
        turns = range(phase.received_turn + 1, phase.received_turn + 1 + message_count)
        for turn in turns:
            exchange.send_rows(phase, 0, 1, turn)
        for turn in turns:
            exchange.receive_rows(phase, turn, turn)

    def exchange_large_message(_):
        transport.send(peer_rank, LARGE_MESSAGE)
        transport.receive(peer_rank)

    exchange_rows(1)
    wall, thread, process = measure_seconds(lambda _: exchange_rows(1), TURN_COUNT)
    _, burst, _ = measure_seconds(lambda _: exchange_rows(BURST_LENGTH), TURN_COUNT)
    _, _, large = measure_seconds(exchange_large_message, TURN_COUNT // 10)
    pipe.send(None)
    pipe.recv()
    transport.close()
    return {
        "exchange": wall,
        "message": burst / BURST_LENGTH,
        "socket_thread": process - thread,
        "byte": (large - process) / len(LARGE_MESSAGE),
    }


def measure_peers(second_host, busy_poll):
    key_pair, (first_pipe, second_pipe) = generate_key_pair(), multiprocessing.Pipe()
    arguments = 1, second_host, key_pair, second_pipe, busy_poll
    peer = multiprocessing.Process(target=measure_transport, args=arguments)
    peer.start()
    costs = measure_transport(0, "127.0.0.1", key_pair, first_pipe, busy_poll)
    peer.join()
    return costs


def request_windows(endpoint, key_pair):
    client = ReaderClient([endpoint], key_pair)
    boxes = assign_shards(NETWORK, partition_network(NETWORK, 2))[0].input_boxes
    for step in range(TURN_COUNT + 1):
        client.send_message(0, InputRequest(0, step, boxes, None))
        client.receive_window(0)


def measure_request():
    key_pair = generate_key_pair()
    listener = ReaderListener("127.0.0.1", key_pair)
    shard = multiprocessing.Process(target=request_windows, args=(listener.endpoint, key_pair))
    shard.start()
    window = InputWindow(np.zeros(1, bool), {"pixels": np.zeros((1, 1, 1), np.uint8)})

    def answer_request(_):
        while not next(listener.receive_messages(), None):
            listener.wait_for_event(1)
        listener.send_window(0, window)

    answer_request(0)
    seconds = measure_seconds(answer_request, TURN_COUNT)[2]
    shard.join()
    return seconds


def measure_window():
    frames = np.zeros((TURN_COUNT, 1, 8), bool)
    simulator = cortex.Simulator(NETWORK, window=1)
    return measure_seconds(lambda _: simulator.run(frames, record=[]), 1)[1] / TURN_COUNT


def measure_call():
    network = cortex.sparsey.hierarchy((32, 32), 3)
    with cortex.Simulator(network, CALLED_ACTOR_COUNT) as simulator:
        return measure_seconds(lambda _: simulator.costs(), 200)[2] / CALLED_ACTOR_COUNT


def main():
    local, remote = measure_peers("127.0.0.1", True), measure_peers("127.0.0.2", False)
    costs = {key: local[key] for key in ("exchange", "message", "byte")}
    costs |= {f"network_{key}": remote[key] for key in ("exchange", "message", "byte")}
    costs["socket_thread"] = remote["socket_thread"]
    costs |= {"window": measure_window(), "request": measure_request(), "call": measure_call()}
    for name, seconds in costs.items():
        print(f"{name}_seconds: {seconds:.2g}")


if __name__ == "__main__":
    main()
