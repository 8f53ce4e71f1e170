"""One run of `cortex anomaly`, on files or on a stream."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import cast

from cortex.anomaly.columns import ColumnSelection
from cortex.anomaly.groups import ScoredGroup
from cortex.anomaly.tables import score_stream, score_tables
from cortex.cli import _anomaly_files as files
from cortex.errors import ConfigError
from cortex.experiment.overrides import parse_override
from cortex.inputs.tables import TableReader, read_table
from cortex.simulator.placement import Actors
from cortex.storage.csv_output import format_csv
from cortex.storage.files import resolve_user_path, translate_os_errors

_STATE_INTERVAL_SECONDS = 60  # between saves during a stream
_logger = logging.getLogger(__name__)


class AnomalyJob:
    """The state is saved after the output, so a failure in between repeats rows and loses none."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self._selection = ColumnSelection(args.value, args.time, args.by)
        self._out = None if args.out is None else resolve_user_path(args.out)
        self._state_path = None if args.state is None else resolve_user_path(args.state)
        self._report_path = files.choose_report_path(args.report, self._out)
        files.check_paths_differ([self._out, self._state_path, self._report_path])
        self._detector = files.open_state(self._state_path, dict(map(parse_override, args.set)))
        self._report_groups: dict[str, list[ScoredGroup]] = {}

    def score_files(self) -> None:
        args = self._args
        input_paths = [resolve_user_path(name) for name in args.files]
        if self._state_path is not None:
            self._check_in_process("--state")
            if len(input_paths) > 1:
                raise ConfigError("--state continues one table; pass one file, or use --by")
        tables = [read_table(path, args.decimal, args.dates, args.encoding) for path in input_paths]
        output_paths = files.choose_output_paths(input_paths, self._out)
        files.check_outputs_replaceable([path.stat() for path in input_paths], output_paths)
        detector = self._detector.model if self._state_path is None else self._detector
        actors: Actors = "auto" if args.actors is None else args.actors
        batches = score_tables(tables, self._selection, detector, actors, args.cluster)
        for table, path, batch in zip(tables, output_paths, batches, strict=True):
            if not batch.groups:
                _logger.info("%s has no new rows, so no file is changed", table.source)
                return
            files.write_output(path, format_csv(batch.rows).encode())
            self._collect_groups(table.source, batch.groups)
        self._save_state()
        self._write_report()

    def score_standard_input(self) -> None:
        args, out = self._args, self._out
        self._check_in_process("a stream")
        files.check_outputs_replaceable([os.fstat(sys.stdin.fileno())], [out])
        stream = cast(io.BufferedIOBase, sys.stdin.buffer)
        reader = TableReader(
            stream, "standard input", True, args.decimal, args.dates, args.encoding
        )
        batches = score_stream(reader, self._selection, self._detector)
        # The first rows are scored before --out is opened, so invalid input does not truncate it.
        first_batch = next(batches, None)
        if first_batch is None:
            _logger.info("standard input has no new rows, so no file is changed")
            return
        with translate_os_errors(f"write {out}"):
            output_context = out.open("wb") if out else nullcontext(sys.stdout.buffer)
        written_update_count, save_time = 0, monotonic()
        try:
            with output_context as output, _exit_on_termination():
                for batch in chain([first_batch], batches):
                    output.write(format_csv(batch.rows).encode())
                    written_update_count = self._detector.update_count
                    output.flush()
                    self._collect_groups("standard input", batch.groups)
                    if monotonic() - save_time > _STATE_INTERVAL_SECONDS:
                        self._save_state()
                        save_time = monotonic()
        finally:
            # An interrupted batch may have reached only some detectors, or not the output.
            if self._detector.update_count == written_update_count:
                self._save_state()
            self._write_report()

    def _check_in_process(self, subject: str) -> None:
        if self._args.actors not in (None, 0, "auto") or self._args.cluster:
            raise ConfigError(f"--actors and --cluster do not apply: {subject} runs in process")

    def _collect_groups(self, source: str, groups: list[ScoredGroup]) -> None:
        if self._report_path is not None:
            self._report_groups.setdefault(source, []).extend(groups)

    def _save_state(self) -> None:
        if self._state_path is not None:
            _create_parent_directory(self._state_path)
            self._detector.save(self._state_path)

    def _write_report(self) -> None:
        if self._report_path is not None:
            from cortex.report.anomalies import render_anomaly_report

            files.write_output(self._report_path, render_anomaly_report(self._report_groups))
            _logger.info("wrote %s", self._report_path)


def _create_parent_directory(path: Path) -> None:
    with translate_os_errors(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Turn SIGTERM into `SystemExit`, so that the state and the report are still written."""
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
