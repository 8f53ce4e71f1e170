import socket

import pytest
import zmq

from cortex.errors import ClusterError, ConfigError
from cortex.runtime.addresses import check_cluster_address, read_port_range
from cortex.runtime.transports import bind_listener


def test_listener_binds_within_the_port_range_until_it_is_exhausted(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("CORTEX_ACTOR_PORTS", f"{port}-{port}")
    with (
        zmq.Context() as context,
        context.socket(zmq.ROUTER) as first,
        context.socket(zmq.ROUTER) as second,
    ):
        assert bind_listener(first, "127.0.0.1") == f"tcp://127.0.0.1:{port}"
        with pytest.raises(ClusterError, match=f"CORTEX_ACTOR_PORTS={port}-{port} is in use"):
            bind_listener(second, "127.0.0.1")
        monkeypatch.setenv("CORTEX_ACTOR_PORTS", f"{port}-{port + 50}")
        assert port < int(bind_listener(second, "127.0.0.1").rpartition(":")[2]) <= port + 50


@pytest.mark.parametrize("text", ["20000", "30-40", "20001-20000", "20000-70000", "a-b"])
def test_invalid_port_range_is_refused(monkeypatch, text):
    monkeypatch.setenv("CORTEX_ACTOR_PORTS", text)
    with pytest.raises(ConfigError, match=f'FIRST-LAST.*"{text}"'):
        read_port_range()


def test_client_addresses_and_urls_are_refused_by_name(monkeypatch):
    with pytest.raises(ConfigError, match="Ray Client"):
        check_cluster_address("ray://127.0.0.1:10001")
    with pytest.raises(ConfigError, match="is a URL"):
        check_cluster_address("http://127.0.0.1:8265")
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:10001")
    with pytest.raises(ConfigError, match=r"RAY_ADDRESS .* Ray Client"):
        check_cluster_address("auto")
