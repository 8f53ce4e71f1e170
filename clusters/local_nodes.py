"""Start several Ray nodes on this machine, to try a cluster without having one.

    python clusters/local_nodes.py --nodes 3 -- cortex run examples/video.toml --cluster auto

It starts the nodes, runs the command on the head node, and stops them. Nodes listen on loopback.
With --isolate (Linux, as root), each runs in its own network namespace, which has no route out.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

from cortex.runtime.connection import apply_offline_settings
from cortex.runtime.private_home import create_private_home, get_temp_directory
from cortex.runtime.ray_internals import start_local_node

HEAD_INDEX = 0
_SUBNET_PREFIX = "10.77.0"
_UNSHARE_COMMAND = ["unshare", "--net", "--mount"]


def can_isolate() -> bool:
    """Return whether this process may create network namespaces and connect them."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        return False
    command = [*_UNSHARE_COMMAND, "ip", "link", "add", "trial", "type", "bridge"]
    return subprocess.run(command, capture_output=True).returncode == 0


class LocalNodes:
    """A cluster of local nodes. With `isolate`, only the head sees `head_only_directory`."""

    def __init__(
        self,
        node_count: int,
        cpus_per_node: int = 1,
        isolate: bool = False,
        head_only_directory: Path | None = None,
    ) -> None:
        self._cpus_per_node = cpus_per_node
        self._is_isolated = isolate
        self._head_only_directory = head_only_directory
        self.address = ""
        self.nodes: list[subprocess.Popen[str]] = []
        with ExitStack() as stack:
            home_environment = stack.enter_context(create_private_home())
            stack.callback(self._kill_all_nodes)
            token_path = f"{home_environment['HOME']}/.ray/auth_token"
            self._token_environment = {"RAY_AUTH_TOKEN_PATH": token_path}
            self._node_environment = home_environment | self._token_environment
            for _ in range(node_count):
                self.add_node()
            self._exit_stack = stack.pop_all()

    @property
    def driver_environment(self) -> dict[str, str]:
        """The environment variables with which a driver joins the cluster."""
        return self._token_environment | {"RAY_ADDRESS": self.address}

    def wrap_command(self, command: Sequence[str], node_index: int = HEAD_INDEX) -> list[str]:
        """Return a command line that runs `command` in a node's network namespace."""
        if not self._is_isolated:
            return list(command)
        return ["nsenter", f"--target={self.nodes[node_index].pid}", "--net", *command]

    def add_node(self, extra_environment: dict[str, str] | None = None) -> int:
        """Start a node and return its index."""
        node_index = len(self.nodes)
        ip_address = f"{_SUBNET_PREFIX}.{node_index + 1}" if self._is_isolated else "127.0.0.1"
        node_arguments = [ip_address, self.address, str(self._cpus_per_node)]
        command = [sys.executable, __file__, "--serve-node", *node_arguments]
        if self._is_isolated:
            command = _UNSHARE_COMMAND + command
        with apply_offline_settings(self._node_environment | (extra_environment or {})):
            node = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd="/",
                text=True,
                start_new_session=True,
            )
        self.nodes.append(node)
        assert node.stdin and node.stdout
        node.stdout.readline()  # the handshake is described in `serve_node`
        if self._is_isolated:
            self._configure_namespaces(node_index, ip_address)
        print(file=node.stdin, flush=True)
        head_address = node.stdout.readline().strip()
        if not head_address:
            raise SystemExit(f"node {node_index} did not start")
        self.address = head_address
        return node_index

    def disconnect_node(self, node_index: int) -> None:
        """Take down the network link of an isolated node. Its processes keep running."""
        self._run_ip_command(HEAD_INDEX, f"link set node{node_index} down")

    def list_processes(self, node_index: int) -> list[psutil.Process]:
        if self.nodes[node_index].poll() is not None:
            return []
        node = psutil.Process(self.nodes[node_index].pid)
        return [node, *node.children(recursive=True)]

    def kill_node(self, node_index: int) -> None:
        for process in self.list_processes(node_index):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.nodes[node_index].wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _kill_all_nodes(self) -> None:
        for node_index in range(len(self.nodes)):
            self.kill_node(node_index)

    def _configure_namespaces(self, node_index: int, ip_address: str) -> None:
        """Create a bridge in the head's namespace, or attach a worker to it with a veth pair."""
        pid = self.nodes[node_index].pid
        if node_index == HEAD_INDEX:
            self._run_ip_command(HEAD_INDEX, "link add eth0 address 02:00:00:00:00:01 type bridge")
        else:
            link = f"node{node_index}"
            self._run_ip_command(
                HEAD_INDEX, f"link add {link} type veth peer name eth0 netns {pid}"
            )
            self._run_ip_command(HEAD_INDEX, f"link set {link} master eth0 up")
        self._run_ip_command(node_index, "link set lo up")
        self._run_ip_command(node_index, f"address add {ip_address}/24 dev eth0")
        self._run_ip_command(node_index, "link set eth0 up")
        if node_index != HEAD_INDEX and self._head_only_directory:
            mount_command = ["mount", "-t", "tmpfs", "none", str(self._head_only_directory)]
            subprocess.run(["nsenter", f"--target={pid}", "--mount", *mount_command], check=True)

    def _run_ip_command(self, node_index: int, arguments: str) -> None:
        subprocess.run(self.wrap_command(["ip", *arguments.split()], node_index), check=True)


def serve_node(ip_address: str, head_address: str, cpu_count: str) -> None:
    """Run one node until the launcher exits. An empty `head_address` makes it the head."""
    print(flush=True)  # tells the launcher that the namespaces exist
    input()  # waits until the launcher has configured them
    temp_directory = get_temp_directory(os.environ["HOME"])
    address = start_local_node(ip_address, head_address or None, int(cpu_count), temp_directory)
    print(address, flush=True)
    sys.stdin.read()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=3, help="the number of nodes")
    parser.add_argument("--cpus", type=int, default=1, help="the CPU count of each node")
    parser.add_argument("--isolate", action="store_true", help="one network namespace per node")
    parser.add_argument("--serve-node", nargs=3, help=argparse.SUPPRESS)
    parser.add_argument("command", nargs="*", help="by default, wait for Ctrl-C")
    args = parser.parse_args()
    if args.serve_node:
        serve_node(*args.serve_node)
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalNodes(args.nodes, args.cpus, args.isolate) as cluster:
        for name, value in cluster.driver_environment.items():
            print(f"export {name}={value}", flush=True)
        if not args.command:
            signal.pause()
        driver = subprocess.Popen(
            cluster.wrap_command(args.command), env=os.environ | cluster.driver_environment
        )
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal signals the driver directly
        signal.signal(signal.SIGTERM, lambda signal_number, _: driver.send_signal(signal_number))
        return driver.wait()
    return 128 + signal.SIGINT


if __name__ == "__main__":
    sys.exit(main())
