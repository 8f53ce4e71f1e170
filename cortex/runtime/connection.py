"""This process's single, reference-counted connection to Ray."""

import atexit
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray

from cortex.errors import ClusterError
from cortex.protocol.machine import count_usable_cores, get_free_memory, raise_open_file_limit
from cortex.protocol.user_code import list_user_directories
from cortex.runtime import ray_internals, slurm_cluster
from cortex.runtime.addresses import (
    PORT_RANGE_VARIABLE,
    SLURM_ADDRESS,
    check_cluster_address,
    read_port_range,
)
from cortex.runtime.private_home import create_private_home, get_temp_directory

_OFFLINE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",  # otherwise some heads report that reporting is disabled
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # disables address detection
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the project without its kernels
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_raylet_start_wait_time_s": "120",  # a busy machine exceeds the default of 30
}
_CONNECT_TIMEOUT_SECONDS = 10
_MIN_OBJECT_STORE_BYTES, _MAX_OBJECT_STORE_BYTES = 2**27, 2**30
_MIN_STARTUP_CONCURRENCY = 16


@contextmanager
def apply_offline_settings(extra_environment: Mapping[str, str] = {}) -> Iterator[None]:
    """Keep Ray from contacting external hosts, in this process and in those that it starts."""
    with (
        patch.dict(os.environ, _OFFLINE_ENVIRONMENT | dict(extra_environment)),
        ray_internals.override_import_time_settings(),
    ):
        yield


class _SharedConnection:
    def __init__(self) -> None:
        self.reference_count = 0
        self.address: str | None = None
        self.exit_stack = ExitStack()
        atexit.register(self.exit_stack.close)


_connection = _SharedConnection()


@contextmanager
def connect_ray(address: str | None) -> Iterator[bool]:
    """Join the cluster at `address`, or start Ray on loopback if `address` is None.

    Yield whether the instance is private, that is, started by cortex. If the program has already
    called `ray.init`, that instance is used and left running, and `address` must name it.
    """
    read_port_range()  # an invalid range is refused before any actor starts
    if address is not None:
        check_cluster_address(address)
    if ray.is_initialized() and not _connection.reference_count:
        _check_existing_connection(address)
        yield False
        return
    if _connection.reference_count and address != _connection.address:
        raise ClusterError(
            f"this process is connected to {_connection.address or 'a local Ray instance'}, and "
            "Ray allows one connection at a time; close the other simulators first"
        )
    _connection.reference_count += 1
    _connection.address = address
    try:
        if _connection.reference_count == 1:
            raise_open_file_limit()
            if address is None:
                _start_instance(_connection.exit_stack)
            elif address == SLURM_ADDRESS:
                head = slurm_cluster.start_nodes()
                with patch.dict(os.environ, RAY_AUTH_TOKEN_PATH=head.token_path):
                    _join_cluster(_connection.exit_stack, head.address)
            else:
                _join_cluster(_connection.exit_stack, address)
        yield address is None
    finally:
        _connection.reference_count -= 1
        if not _connection.reference_count:
            _connection.exit_stack.close()


def is_last_reference() -> bool:
    """Return whether the connection closes when its current user releases it."""
    return _connection.reference_count == 1


def _check_existing_connection(address: str | None) -> None:
    """Raise `ClusterError` unless the program's own `ray.init` reached the cluster at `address`."""
    if ray_internals.is_client_connection():
        raise ClusterError(
            "this process is connected through Ray Client (ray://), which cortex does not "
            "support; run it on a node of the cluster"
        )
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS")
    if address in (None, "", "auto"):
        return
    connected_address = ray.get_runtime_context().gcs_address
    with _translate_address_errors(address):
        requested_address = ray_internals.resolve_head_address(address)
        is_same = _resolve_endpoints(requested_address) & _resolve_endpoints(connected_address)
    if not is_same:
        raise ClusterError(
            f'cannot join the cluster at "{address}": ray.init() has connected this process to '
            f"{connected_address}; call ray.shutdown() first, or omit `cluster` to use that one"
        )


@contextmanager
def _translate_address_errors(address: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, OverflowError) as error:
        raise ClusterError(
            f'cannot connect to a Ray cluster at "{address}" (HOST:PORT): {error}'
        ) from None


def _split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def _resolve_endpoints(address: str) -> set[object]:
    """Return the socket addresses that HOST:PORT resolves to."""
    return {endpoint for *_, endpoint in socket.getaddrinfo(*_split_address(address))}


def choose_object_store_bytes() -> int:
    return min(max(get_free_memory() // 8, _MIN_OBJECT_STORE_BYTES), _MAX_OBJECT_STORE_BYTES)


def _start_instance(exit_stack: ExitStack) -> None:
    environment = exit_stack.enter_context(create_private_home())
    core_count = count_usable_cores()
    startup_concurrency = max(core_count, _MIN_STARTUP_CONCURRENCY)
    temp_directory = get_temp_directory(environment["HOME"])
    with apply_offline_settings(environment):
        _init_ray(
            exit_stack,
            "start Ray",
            address="local",
            num_cpus=core_count,
            num_gpus=0,
            object_store_memory=choose_object_store_bytes(),
            include_dashboard=False,
            **ray_internals.make_start_options(temp_directory, startup_concurrency),
        )


def _join_cluster(exit_stack: ExitStack, address: str) -> None:
    with apply_offline_settings():
        with _translate_address_errors(address):
            head_address = ray_internals.resolve_head_address(address)
            local_ip_address = find_local_ip_address(head_address)
        options = ray_internals.make_join_options(local_ip_address)
        if port_range := os.environ.get(PORT_RANGE_VARIABLE):
            options["runtime_env"] = {"env_vars": {PORT_RANGE_VARIABLE: port_range}}
        _init_ray(exit_stack, f"join the cluster at {address}", address=head_address, **options)


def find_local_ip_address(head_address: str) -> str:
    """Return the address of the interface through which this node reaches the head."""
    with socket.create_connection(_split_address(head_address), _CONNECT_TIMEOUT_SECONDS) as probe:
        return probe.getsockname()[0]


def _list_worker_directories() -> list[str]:
    """Return the driver's import directories for the workers, omitting any with another cortex.

    Ray would pass the working directory, which may be an unbuilt checkout or shadow a library.
    Directories from PYTHONPATH are omitted too, as each node has its own.
    """
    package_root = Path(__file__).resolve().parents[2]
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    inherited_directories = {Path(entry).resolve() for entry in entries if entry}
    return [
        str(directory)
        for directory in list_user_directories()
        if directory not in inherited_directories
        and (directory == package_root or not (directory / "cortex/__init__.py").exists())
    ]


def _init_ray(exit_stack: ExitStack, action: str, **options: Any) -> None:
    ray_internals.reset_token_cache()  # each instance has its own token
    job_config = ray_internals.make_job_config(_list_worker_directories())
    exit_stack.callback(ray.shutdown)
    try:
        with ray_internals.keep_sigterm_handler():
            ray.init(logging_level=logging.ERROR, job_config=job_config, **options)
    except Exception as error:  # Ray raises a plain Exception when its start-up times out
        raise ClusterError(f"cannot {action}: {error}") from None
