"""Every use of a private Ray API. Review this file whenever the pinned Ray version changes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from ray._private import ray_constants, services, utils
from ray._private.client_mode_hook import client_mode_should_convert
from ray._private.state import available_resources_per_node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]
from ray.job_config import JobConfig

# Short health checks, so that a local cluster detects a lost node within seconds.
_LOCAL_HEAD_CONFIG = {"health_check_period_ms": 1000, "health_check_timeout_ms": 3000}
_LOCAL_NODE_OBJECT_STORE_BYTES = 2**28
_MAX_NODES_PER_DIRECTORY = 100_000


@contextmanager
def override_import_time_settings() -> Iterator[None]:
    """Disable address detection and `uv run` uploads, which Ray configures when it is imported."""
    with (
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        yield


@contextmanager
def keep_sigterm_handler() -> Iterator[None]:
    """Keep Ray from replacing the SIGTERM handler with one that exits at once or aborts."""
    with (
        patch.object(utils, "set_sigterm_handler"),
        patch.object(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),  # in C++
    ):
        yield


def make_job_config(worker_directories: list[str]) -> JobConfig:
    """Return a configuration with which workers prepend only `worker_directories` to `sys.path`."""

    class FixedPathJobConfig(JobConfig):
        def _serialize(self) -> Any:
            # `ray.init` has just appended its own choice. Workers insert each entry at index 0.
            self._py_driver_sys_path = worker_directories[::-1]
            return super()._serialize()

    return FixedPathJobConfig()


def is_client_connection() -> bool:
    """Return whether this process is connected through Ray Client."""
    return client_mode_should_convert()


def resolve_head_address(address: str) -> str:
    """Convert `address`, which may be "auto", to HOST:PORT. Return "" if there is no head."""
    return services.canonicalize_bootstrap_address(address) or ""


def reset_token_cache() -> None:
    """Make the next `ray.init` read the authentication token again."""
    AuthenticationTokenLoader.instance().reset_cache()


def get_free_cores_by_node() -> dict[str, float]:
    """Return the unreserved CPUs, by node id."""
    return {
        node_id: resources.get("CPU", 0)
        for node_id, resources in available_resources_per_node().items()
    }


def is_reservation_listed(placement_group: Any) -> bool:
    """Return whether a node's last report to the head includes a bundle of `placement_group`."""
    group_id = placement_group.id.hex()
    names = (name for resources in available_resources_per_node().values() for name in resources)
    return any(name.endswith(group_id) for name in names)


def make_start_options(temp_directory: str, startup_concurrency: int) -> dict[str, Any]:
    """Return the private `ray.init` options for a new instance."""
    return {
        "_temp_dir": temp_directory,
        "_system_config": {"worker_maximum_startup_concurrency": startup_concurrency},
    }


def make_join_options(node_ip_address: str) -> dict[str, Any]:
    """Return the private `ray.init` options for joining a cluster from `node_ip_address`."""
    return {"_node_ip_address": node_ip_address}


class RayNode:
    """A node that lives as long as this process. It is the head if `head_address` is None.

    The system chooses every port, so nodes can share a host. Unlike `ray start`, this does not
    detect the node's address through a public DNS server. `options` are fields of `RayParams`.
    """

    def __init__(
        self, ip_address: str, head_address: str | None, temp_directory: str, **options: Any
    ) -> None:
        from ray._private.node import Node
        from ray._private.parameter import RayParams

        is_head = head_address is None
        process_id = os.getpid()
        params = RayParams(
            node_ip_address=ip_address,
            gcs_address=head_address,
            num_gpus=0,
            include_dashboard=False,
            temp_dir=temp_directory,
            raylet_socket_name=f"{temp_directory}/raylet-{process_id}",
            plasma_store_socket_name=f"{temp_directory}/plasma-{process_id}",
            min_worker_port=0,
            max_worker_port=0,
            node_manager_port=0,
            dashboard_agent_listen_port=0,
            **options,
        )
        # Ray numbers the logs of nodes that share a directory up to TMP_MAX, which is only 20.
        with patch.object(tempfile, "TMP_MAX", _MAX_NODES_PER_DIRECTORY):
            self._node = Node(params, head=is_head, ray_init_cluster=is_head)
        self.head_address: str = self._node.gcs_address

    def find_dead_process(self) -> str | None:
        """Return the name of an essential process that has exited, or None."""
        essential_names = ray_constants.PROCESS_TYPE_GCS_SERVER, ray_constants.PROCESS_TYPE_RAYLET
        dead_names = (name for name, _ in self._node.dead_processes())
        return next((name for name in dead_names if name in essential_names), None)


def start_local_node(
    ip_address: str, head_address: str | None, cpu_count: int, temp_directory: str
) -> str:
    """Start a small node of a cluster on this machine, and return the address of its head."""
    role_options: dict[str, Any] = {"include_log_monitor": False}
    if head_address is None:
        role_options = {"_system_config": _LOCAL_HEAD_CONFIG}
    node = RayNode(
        ip_address,
        head_address,
        temp_directory,
        node_name=f"node-{os.getpid()}",
        num_cpus=cpu_count,
        object_store_memory=_LOCAL_NODE_OBJECT_STORE_BYTES,
        **role_options,
    )
    return node.head_address
