"""Cluster addresses, and the ports on which actors listen. This module does not import Ray."""

import os
import re

from cortex.errors import ConfigError

SLURM_ADDRESS = "slurm"  # the nodes of this SLURM job, on which cortex starts Ray
PORT_RANGE_VARIABLE = "CORTEX_ACTOR_PORTS"
_MIN_PORT, _MAX_PORT = 1024, 65535


def check_cluster_address(address: str) -> None:
    """Raise `ConfigError` if `address`, or the RAY_ADDRESS that "auto" selects, is a URL."""
    subject = f'cluster "{address}"'
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS", "")
        subject = f'RAY_ADDRESS "{address}"'
    scheme, separator, _ = address.partition("://")
    if separator:
        kind = "a Ray Client (ray://) address" if scheme.lower() == "ray" else "a URL"
        raise ConfigError(
            f"{subject} is {kind}, which cortex does not support; run cortex on a node of the "
            "cluster, with the head's HOST:PORT (6379 by default)"
        )


def read_port_range() -> range | None:
    """Return the ports that CORTEX_ACTOR_PORTS allows, or None if it is unset."""
    text = os.environ.get(PORT_RANGE_VARIABLE)
    if not text:
        return None
    match = re.fullmatch(r"(\d+)-(\d+)", text)
    if not match or not _MIN_PORT <= int(match[1]) <= int(match[2]) <= _MAX_PORT:
        raise ConfigError(
            f"{PORT_RANGE_VARIABLE} must be FIRST-LAST, with {_MIN_PORT} <= FIRST <= LAST <= "
            f'{_MAX_PORT}, got "{text}"'
        )
    return range(int(match[1]), int(match[2]) + 1)
