"""A benchmark's output directory: JSON, CSV and a plot, which are rewritten after every row."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cortex.bench.calibration import RESULTS_FILE, Calibration, read_results
from cortex.errors import StorageError
from cortex.kernels import SIMD
from cortex.protocol.machine import count_usable_cores
from cortex.runtime.build import compute_build_id
from cortex.storage.csv_output import format_csv
from cortex.storage.files import (
    create_empty_directory,
    encode_json,
    replace_file,
    translate_os_errors,
)
from cortex.storage.run_directory import lock_run_directory


class ResultStore:
    """`results` is the contents of bench.json. Its "cases" name its "rows", in the same order."""

    def __init__(self, directory: Path, results: dict[str, Any]) -> None:
        self._directory = directory
        self.results = results
        self.calibration: Calibration = results["measured"]

    def has_row(self, case_name: str) -> bool:
        return case_name in self.results["cases"]

    def find_first_row(self, study: str, network_name: str) -> dict[str, Any] | None:
        for row in self.results["rows"]:
            if (row["study"], row["network"]) == (study, network_name):
                return row
        return None

    def add_row(self, case_name: str, row: dict[str, Any]) -> None:
        rows = self.results["rows"]
        rows.append(row)
        self.results["cases"].append(case_name)
        table = [list(row), *(list(stored_row.values()) for stored_row in rows)]
        replace_file(self._directory / "bench.csv", format_csv(table).encode())
        if row["study"] in ("strong", "weak"):
            with translate_os_errors(f"write {self._directory / 'bench.png'}"):
                _plot_scaling(self.results).savefig(self._directory / "bench.png", dpi=120)
        replace_file(self._directory / RESULTS_FILE, encode_json(self.results))  # commits the row


@contextmanager
def open_result_store(
    directory: Path, settings: dict[str, Any], repeat_count: int
) -> Iterator[ResultStore]:
    """Lock `directory`, which must be empty or hold a benchmark with the same `settings`."""
    hardware = _describe_hardware()
    settings = settings | {"processor": hardware["processor"], "simd": SIMD}
    settings = json.loads(json.dumps(settings | {"cortex build": compute_build_id()}))
    if not (directory / RESULTS_FILE).exists():
        create_empty_directory(directory)
        results = {"hardware": hardware, "repeats": repeat_count, "measured": Calibration()}
        results |= {"rows": [], "cases": [], "settings": settings}
        replace_file(directory / RESULTS_FILE, encode_json(results))
    with lock_run_directory(directory):
        stored = read_results(directory)
        stored_settings = stored.get("settings", {})
        if changed_keys := [key for key in settings if settings[key] != stored_settings.get(key)]:
            raise StorageError(
                f"{directory} holds a benchmark with other settings ({', '.join(changed_keys)}); "
                "choose another --out"
            )
        yield ResultStore(directory, stored)


def _describe_hardware() -> dict[str, Any]:
    """Describe the machine that runs this process."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if psutil.LINUX else []
    model_names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "processor": next(model_names, platform.processor() or platform.machine()),
        "cores": count_usable_cores(),
        "memory": psutil.virtual_memory().total,
        "simd": SIMD,
        "system": platform.platform(),
        "python": platform.python_version(),
    }


def format_hardware(hardware: dict[str, Any]) -> str:
    return "{processor}, {cores} cores, {simd}".format(**hardware)


def _plot_scaling(results: dict[str, Any]) -> Figure:
    """Plot step time by placement, with one subplot per network and scaling study."""
    rows_by_title: dict[str, list[dict[str, Any]]] = {}
    for row in results["rows"]:
        if row["study"] in ("strong", "weak"):
            rows_by_title.setdefault(f"{row['network']}: {row['study']} scaling", []).append(row)
    figure = Figure((3.6 * len(rows_by_title) + 1, 4), layout="constrained")
    for subplot_number, (title, rows) in enumerate(rows_by_title.items(), 1):
        axes = figure.add_subplot(1, len(rows_by_title), subplot_number)
        axes.set_title(title, parse_math=False)
        _draw_stacked_bars(axes, rows)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(format_hardware(results["hardware"]))
    return figure


def _draw_stacked_bars(axes: Axes, rows: list[dict[str, Any]]) -> None:
    positions = range(len(rows))
    totals = np.zeros(len(rows))
    for component in ("compute", "exchange", "wait"):
        heights = [row[f"{component}_us"] for row in rows]
        axes.bar(positions, heights, bottom=totals, label=component)
        totals = totals + heights
    intervals = [row["interval_us"] for row in rows]
    axes.errorbar(positions, totals, intervals, fmt="none", ecolor="black")
    axes.set_xticks(positions, map(_format_placement, rows))
    axes.set(xlabel="actors (* more than cores)", ylabel="µs per step, with 95% interval")


def _format_placement(row: dict[str, Any]) -> str:
    label = str(row["actors"] or "in process")
    if row["oversubscribed"]:
        label += "*"
    if row["nodes"] > 1:
        label += f"\n{row['nodes']} nodes"
    return label
