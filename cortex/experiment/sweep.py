"""Parameter sweeps: one run directory for each combination of settings."""

import json
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from xxhash import xxh3_64_hexdigest

from cortex.engine.footprint import ACTOR_BYTES, estimate_model_bytes
from cortex.errors import ConfigError
from cortex.experiment.config import Experiment
from cortex.experiment.initial_state import resolve_origin
from cortex.experiment.overrides import Override
from cortex.experiment.phases import are_phases_finished, run_all_phases
from cortex.experiment.runs import create_run, hash_files, open_run, select_code_hashes
from cortex.experiment.scoring import read_scores
from cortex.formatting import list_columns
from cortex.simulator.placement import check_memory
from cortex.storage import run_directory
from cortex.storage.csv_output import format_csv
from cortex.storage.files import create_empty_directory, replace_file, translate_os_errors

MAX_RUN_COUNT = 100_000
TABLE_FILE = "sweep.csv"
_MARKER_FILE = ".sweep"  # identifies a sweep directory, also to tasks on other nodes


def run_sweep(
    read_experiment: Callable[[Sequence[Override]], Experiment],
    values_by_key: Mapping[str, Sequence[Any]],
    directory: Path,
    cluster: str | None = None,
    on_progress: Callable[[int], None] = lambda _: None,
    code_hashes: Mapping[str, str] = {},
) -> list[dict[str, Any]]:
    """Run each combination of `values_by_key` not yet finished in `directory`.

    Return one row per combination, as written to sweep.csv. `on_progress` receives the number
    of completed runs. `code_hashes` is as for `create_run`.
    """
    run_count = prod(map(len, values_by_key.values()))
    if not 1 <= run_count <= MAX_RUN_COUNT:
        raise ConfigError(f"a sweep must have from 1 to {MAX_RUN_COUNT:,} runs, not {run_count:,}")
    combinations = [
        dict(zip(values_by_key, values, strict=True)) for values in product(*values_by_key.values())
    ]
    run_names = []
    experiments = {}
    input_hash_cache: dict[str, list[str]] = {}
    for combination in combinations:
        experiment = read_experiment(list(combination.items())).with_settings(actors=0)
        experiment = resolve_origin(experiment)  # so that the name depends on its checkpoint
        check_memory(experiment.network, 0, cluster)
        run_name = _compute_run_name(experiment, code_hashes, input_hash_cache)
        run_names.append(run_name)
        experiments[run_name] = experiment
    if not (directory / _MARKER_FILE).exists():
        create_empty_directory(directory)
        replace_file(directory / _MARKER_FILE, b"")
    with run_directory.lock_run_directory(directory):
        pending = {
            name: experiment
            for name, experiment in experiments.items()
            if not are_phases_finished(directory / name, experiment)
        }
        errors = _run_pending(
            pending,
            directory,
            cluster,
            code_hashes,
            lambda remaining: on_progress(run_count - remaining),
        )
        rows = []
        for combination, name in zip(combinations, run_names, strict=True):
            row = combination | _read_metrics(directory / name) | {"folder": name}
            if name in errors:
                row["error"] = errors[name]
            rows.append(row)
        columns = list_columns(rows)
        cells = [[row.get(column, "") for column in columns] for row in rows]
        replace_file(directory / TABLE_FILE, format_csv([columns, *cells]).encode())
    return rows


def _compute_run_name(
    experiment: Experiment, code_hashes: Mapping[str, str], input_hash_cache: dict[str, list[str]]
) -> str:
    """Name a run by a hash of its experiment, input and code, so only identical runs are reused."""
    table = experiment.to_table()
    cache_key = json.dumps([table["data"], table["input"]])
    if cache_key not in input_hash_cache:
        input_hash_cache[cache_key] = hash_files(experiment.data.open(experiment.network).files)
    identity = [table, input_hash_cache[cache_key]]
    if model_hashes := select_code_hashes(experiment, code_hashes):
        identity.append(model_hashes)
    return "run-" + xxh3_64_hexdigest(json.dumps(identity).encode())


def _run_pending(
    pending: Mapping[str, Experiment],
    directory: Path,
    cluster: str | None,
    code_hashes: Mapping[str, str],
    on_remaining: Callable[[int], None],
) -> dict[str, str]:
    """Run each experiment as a Ray task. Return the error messages of failed runs, by name."""
    if not pending:
        return {}
    from cortex.runtime.tasks import run_tasks

    names = list(pending)
    networks = [experiment.network for experiment in pending.values()]
    jobs = [
        (pending[name].to_table(), (directory / name).absolute(), code_hashes) for name in names
    ]
    task_bytes = max(map(estimate_model_bytes, networks)) + 2 * ACTOR_BYTES
    outcomes = run_tasks(_execute_task, jobs, networks, task_bytes, cluster)
    errors = {}
    on_remaining(len(names))
    for completed_count, (index, outcome) in enumerate(outcomes, 1):
        if isinstance(outcome, BaseException):
            errors[names[index]] = str(outcome)
        elif outcome:
            _write_run_files(outcome, directory / names[index])
        on_remaining(len(names) - completed_count)
    return errors


def _execute_task(
    table: dict[str, Any], directory: Path, code_hashes: Mapping[str, str]
) -> dict[str, bytes]:
    """Execute one run. If this node cannot access the sweep directory, return the run's files."""
    experiment = Experiment.from_table(table, Path(), None)
    if (directory.parent / _MARKER_FILE).exists():
        if (directory / run_directory.METADATA_FILE).exists():
            run_context = open_run(directory, code_hashes=code_hashes)
        else:
            run_context = create_run(experiment, directory, code_hashes=code_hashes)
        with run_context as run:
            run_all_phases(run)
        return {}
    with tempfile.TemporaryDirectory(prefix="cortex-sweep-") as temporary_directory:
        with create_run(experiment, Path(temporary_directory), code_hashes=code_hashes) as run:
            run_all_phases(run)
        paths = (path for path in run.directory.rglob("[!.]*") if path.is_file())
        return {str(path.relative_to(run.directory)): path.read_bytes() for path in paths}


def _write_run_files(files: Mapping[str, bytes], directory: Path) -> None:
    """Write the files that a task returned. The summary marks completion, so it comes last."""
    with translate_os_errors(f"write {directory}"):
        if directory.exists():
            shutil.rmtree(directory)  # an unfinished attempt at the same run
        for name in sorted(files, key=lambda name: name == run_directory.SUMMARY_FILE):
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            replace_file(directory / name, files[name])


def _read_metrics(directory: Path) -> dict[str, Any]:
    """Return a run's columns of sweep.csv, or none if it is unfinished."""
    summary = run_directory.read_summary(directory)
    if not summary:
        return {}
    level_metrics = {
        f"{level}.{metric}": value
        for level, metrics in summary["levels"].items()
        for metric, value in metrics.items()
        if metric != "modules"
    }
    level_metrics |= _extract_accuracies(summary.get("table") or [])
    for row in read_scores(directory):
        level_metrics[f"{row['level']}.{row['phase']}.{row['measure']}"] = row["fraction"]
    return level_metrics | {key: summary[key] for key in ("steps", "step_seconds", "digest")}


def _extract_accuracies(table: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Return, as fractions, the percentages in the first row of a sensors experiment's table."""
    if not table or table[0].get("episode") != "right":
        return {}
    return {
        f"{name}.right": round(float(percentage.removesuffix("%")) / 100, 3)
        for name, percentage in table[0].items()
        if percentage and name != "episode"
    }
