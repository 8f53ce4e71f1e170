"""A Ray cluster on the hosts of this SLURM job. It starts on first use, and lasts until exit."""

import atexit
import logging
import os
import secrets
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import msgspec

from cortex.errors import ClusterError
from cortex.runtime import slurm_job

logger = logging.getLogger("cortex")

READY_PREFIX = "cortex node ready: "
_START_TIMEOUT_SECONDS = 300
_STOP_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 1


class NodeRequest(msgspec.Struct):
    """What a node needs to start. It goes through stdin, so no file or `ps` shows the token."""

    name: str
    core_count: int
    token: str
    head_ip_address: str
    head_address: str | None  # None for the head itself


class Head(NamedTuple):
    address: str
    token_path: str


class _JobCluster:
    def __init__(self) -> None:
        self.head: Head | None = None
        self._processes: dict[str, subprocess.Popen[bytes]] = {}  # by host name
        self._is_stopping = threading.Event()

    def start(self) -> Head:
        hosts = slurm_job.list_hosts()
        if os.environ.get("SLURMD_NODENAME") != hosts[0].name:
            raise ClusterError(f"cortex must run on the job's first node, {hosts[0].name}")
        token = secrets.token_hex(32)
        ip_address = _find_head_ip_address(hosts)

        def launch(host: slurm_job.Host, head_address: str | None) -> None:
            self._launch_node(
                NodeRequest(host.name, host.core_count, token, ip_address, head_address)
            )

        launch(hosts[0], None)
        head = self._wait_until_ready(hosts[0].name)
        for host in hosts[1:]:
            launch(host, head.address)
        for host in hosts[1:]:
            self._wait_until_ready(host.name)
        core_count = sum(host.core_count for host in hosts)
        logger.info("Ray is up on %d nodes with %d cores", len(hosts), core_count)
        threading.Thread(target=self._exit_on_node_failure, daemon=True).start()
        return head

    def stop(self) -> None:
        """Stop the workers and then the head, as a worker that loses its head reports an error."""
        self._is_stopping.set()
        processes = list(self._processes.values())
        for group in (processes[1:], processes[:1]):
            for process in group:
                assert process.stdin
                with suppress(BrokenPipeError):
                    process.stdin.close()
            for process in group:
                try:
                    process.wait(_STOP_TIMEOUT_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()

    def _launch_node(self, request: NodeRequest) -> None:
        command = [sys.executable, "-P", "-m", "cortex.runtime.slurm_node"]
        if request.head_address is not None:
            host_options = [f"--nodelist={request.name}", f"--cpus-per-task={request.core_count}"]
            step_options = ["--nodes=1", "--ntasks=1", "--overlap", "--export=ALL", "--mpi=none"]
            command = ["srun", "--quiet", *step_options, *host_options, *command]
        process = subprocess.Popen(
            command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self._processes[request.name] = process
        assert process.stdin
        with suppress(BrokenPipeError):  # `_wait_until_ready` reports the failure
            process.stdin.write(msgspec.json.encode(request) + b"\n")

    def _wait_until_ready(self, name: str) -> Head:
        output = self._processes[name].stdout
        assert output
        deadline = monotonic() + _START_TIMEOUT_SECONDS
        while monotonic() < deadline:
            if failure := self._describe_failure():
                raise ClusterError(failure)
            if select.select([output], [], [], _POLL_INTERVAL_SECONDS)[0]:
                line = output.readline().decode(errors="replace")
                if READY_PREFIX in line:  # a site's prolog or srun's labels may add text
                    return Head(*line.partition(READY_PREFIX)[2].split())
        raise ClusterError(f"Ray did not start on {name} within {_START_TIMEOUT_SECONDS} s")

    def _describe_failure(self) -> str | None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                return f"the Ray node on {name} exited with code {process.returncode}"
        return None

    def _exit_on_node_failure(self) -> None:
        """End this process, whose main thread may be blocked on the lost node for minutes."""
        while not self._is_stopping.wait(_POLL_INTERVAL_SECONDS):
            if (failure := self._describe_failure()) and not self._is_stopping.is_set():
                logger.error("cortex: %s; submit the job again to continue", failure)
                self.stop()
                os._exit(1)


_cluster: _JobCluster | None = None


def start_nodes() -> Head:
    """Start a node on every host of the job, unless they are running. Return the head."""
    global _cluster
    if _cluster is None or _cluster.head is None:
        stop_nodes()  # those of a failed start
        _cluster = _JobCluster()
        _cluster.head = _cluster.start()
    return _cluster.head


@atexit.register
def stop_nodes() -> None:
    global _cluster
    if _cluster is not None:
        _cluster.stop()
        _cluster = None


def _find_head_ip_address(hosts: list[slurm_job.Host]) -> str:
    """Return this host's address on the route to the second host. No packet is sent."""
    if len(hosts) == 1:
        return "127.0.0.1"
    peer = slurm_job.get_host_address(hosts[1].name)
    try:
        family, *_, endpoint = socket.getaddrinfo(peer, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(endpoint)
            return probe.getsockname()[0]
    except OSError as error:
        raise ClusterError(f"no route to node {hosts[1].name} ({peer}): {error}") from None
