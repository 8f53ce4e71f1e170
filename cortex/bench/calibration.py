"""What `cortex bench` measures for `cortex plan`: the "measured" key of bench.json."""

from pathlib import Path
from typing import Any

import msgspec
from xxhash import xxh3_64_hexdigest

from cortex.errors import ConfigError
from cortex.network import Network
from cortex.storage.files import translate_os_errors

RESULTS_FILE = "bench.json"


class Calibration(msgspec.Struct):
    costs: dict[str, float] = {}  # fields of CommunicationCosts
    slowdown: float = 1  # measured compute time divided by the models' estimates
    network: str | None = None  # `hash_network` of the network that `slowdown` was measured on


def hash_network(network: Network) -> str:
    return xxh3_64_hexdigest(msgspec.json.encode(network.to_table()))


def read_results(path: Path) -> dict[str, Any]:
    """Read `path`, which is bench.json or the directory that contains it."""
    path = path / RESULTS_FILE if path.is_dir() else path
    try:
        with translate_os_errors(f"read {path}"):
            results = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
        results["measured"] = msgspec.convert(results["measured"], Calibration)
    except msgspec.DecodeError, KeyError:
        raise ConfigError(f"{path} was not written by cortex bench") from None
    return results
