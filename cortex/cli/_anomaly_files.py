"""The files of `cortex anomaly`: their paths, and the checks that nothing else is overwritten."""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from cortex.anomaly import Detector, TableDetector
from cortex.anomaly.tables import is_scored_output
from cortex.errors import ConfigError
from cortex.storage.files import replace_file, resolve_user_path, translate_os_errors

_DEFAULT_REPORT_NAME = "anomalies.html"


def open_state(path: Path | None, overrides: dict[str, Any]) -> TableDetector:
    """Return the detector that is saved at `path`, or a new one if there is no such file."""
    if path is None or not path.exists():
        return TableDetector(Detector.from_table(overrides))
    detector = TableDetector.load(path)
    saved_params = detector.model.to_table()
    for key, value in Detector.from_table(saved_params | overrides).to_table().items():
        if value != saved_params[key]:
            raise ConfigError(
                f"{path} was started with {key}={saved_params[key]}, not {value}; "
                "omit that --set, or choose a new --state file"
            )
    return detector


def choose_report_path(argument: str | None, out: Path | None) -> Path | None:
    """Return the path for `--report`, which is by default beside `out`. Check that it is free."""
    if argument is None:
        return None
    from cortex.report.anomalies import PAGE_START

    if argument:
        path = resolve_user_path(argument)
    elif out is not None and out.suffix and not out.is_dir():
        path = out.with_suffix(".html")
    else:
        path = (out or Path()) / _DEFAULT_REPORT_NAME
    if path.suffix.lower() != ".html":
        raise ConfigError(f"--report writes an HTML page, but {path} does not end in .html")
    with translate_os_errors(f"read {path}"):
        if path.exists() and not path.read_bytes().startswith(PAGE_START):
            raise ConfigError(
                f"--report would overwrite {path}, which is not a report of cortex anomaly; "
                "choose another name, or delete the file"
            )
    return path


def check_paths_differ(paths: Iterable[Path | None]) -> None:
    """Raise `ConfigError` if two of the paths to write are the same."""
    resolved_paths = [path.resolve() for path in paths if path is not None]
    if len(set(resolved_paths)) < len(resolved_paths):
        raise ConfigError("--out, --state and --report must name different files")


def choose_output_paths(input_paths: Sequence[Path], out: Path | None) -> list[Path | None]:
    """Return one output per input. Several keep their paths below their common directory."""
    if len(input_paths) == 1:
        return [out / input_paths[0].name if out and out.is_dir() else out]
    if out is None or out.is_file():
        raise ConfigError("for several files, --out must name a directory")
    absolute_paths = [Path(os.path.normpath(path.absolute())) for path in input_paths]
    common_directory = os.path.commonpath([path.parent for path in absolute_paths])
    return [out / path.relative_to(common_directory) for path in absolute_paths]


def check_outputs_replaceable(
    input_stats: Iterable[os.stat_result], output_paths: Iterable[Path | None]
) -> None:
    """Raise ConfigError if an output is an input, or has contents other than earlier scores."""
    input_inodes = {(stat.st_dev, stat.st_ino) for stat in input_stats}
    for path in output_paths:
        if path is not None and path.is_file():
            stat = path.stat()
            if (stat.st_dev, stat.st_ino) in input_inodes:
                raise ConfigError(f"--out would overwrite the input {path}; choose another name")
            with translate_os_errors(f"read {path}"):
                is_replaceable = not stat.st_size or is_scored_output(path)
            if not is_replaceable:
                raise ConfigError(
                    f"--out would overwrite {path}, which is not an output of cortex anomaly; "
                    "choose another name, or delete the file"
                )


def write_output(path: Path | None, data: bytes) -> None:
    """Write `data` to `path`, atomically if it is a regular file. None is standard output."""
    if path is None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    with translate_os_errors(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # a pipe or device must not be replaced
            path.write_bytes(data)
        else:
            replace_file(path.resolve(), data)
