"""One Ray node of a SLURM job. `slurm_cluster` runs this module on every allocated host.

It reads a `NodeRequest` from stdin, prints the head's address once the node is up, and stops the
node when stdin closes. It exits with 1 if Ray dies first.
"""

import select
import signal
import sys

import msgspec

from cortex.protocol.machine import get_free_memory, raise_open_file_limit
from cortex.runtime import connection, ray_internals
from cortex.runtime.private_home import create_private_home, get_temp_directory, get_token_path
from cortex.runtime.slurm_cluster import READY_PREFIX, NodeRequest

_POLL_INTERVAL_SECONDS = 0.5


def serve_node(request: NodeRequest) -> int:
    with create_private_home(request.token) as environment:
        home = environment["HOME"]
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN_PATH": str(get_token_path(home))}
        object_store_bytes = connection.choose_object_store_bytes()
        with connection.apply_offline_settings(environment), ray_internals.keep_sigterm_handler():
            ip_address = request.head_ip_address
            if request.head_address is not None:
                ip_address = connection.find_local_ip_address(request.head_address)
            node = ray_internals.RayNode(
                ip_address,
                request.head_address,
                get_temp_directory(home),
                node_name=request.name,
                num_cpus=request.core_count,
                memory=get_free_memory() - object_store_bytes,
                object_store_memory=object_store_bytes,
            )
        print(f"{READY_PREFIX}{node.head_address} {get_token_path(home)}", flush=True)
        while not select.select([sys.stdin], [], [], _POLL_INTERVAL_SECONDS)[0]:
            if dead_process := node.find_dead_process():
                print(f"Ray's {dead_process} died on {request.name}", file=sys.stderr)
                return 1
    return 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # `sbatch --signal` is meant for the driver
    raise_open_file_limit()
    sys.exit(serve_node(msgspec.json.decode(input(), type=NodeRequest)))
