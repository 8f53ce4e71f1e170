"""Asking a cluster that has scaled to zero for cores."""

import logging
from time import monotonic, sleep

import ray
from ray.autoscaler.sdk import request_resources

from cortex.errors import ClusterError

logger = logging.getLogger("cortex")

_FIRST_NODE_TIMEOUT_SECONDS = 600  # a cloud instance may take several minutes to boot
_NEXT_NODE_TIMEOUT_SECONDS = 30
_POLL_INTERVAL_SECONDS = 0.5


def wait_for_cores(core_count: int) -> None:
    """If the cluster has no CPU, request `core_count` and wait until nodes stop joining."""
    if _count_cluster_cores():
        return
    logger.info("the cluster has no CPU; asking its autoscaler for %d", core_count)
    request_resources(num_cpus=core_count)
    try:
        joined_count = 0
        deadline = monotonic() + _FIRST_NODE_TIMEOUT_SECONDS
        while joined_count < core_count and monotonic() < deadline:
            sleep(_POLL_INTERVAL_SECONDS)
            if (current_count := _count_cluster_cores()) > joined_count:
                joined_count = current_count
                deadline = monotonic() + _NEXT_NODE_TIMEOUT_SECONDS
    finally:
        request_resources(num_cpus=0)  # a request would outlive the job, and keep its nodes alive
    if not joined_count:
        raise ClusterError(
            f"no node of the cluster has a CPU, and none joined within "
            f"{_FIRST_NODE_TIMEOUT_SECONDS} s of a request for {core_count}"
        )


def _count_cluster_cores() -> int:
    return int(sum(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]))
