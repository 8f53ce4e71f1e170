"""Reading of all files of the data source "sensors", with a report of what was inferred."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from cortex.errors import InputError, prefix_errors
from cortex.experiment.data_sources.base import resolve_path
from cortex.inputs.episodes import Episodes, check_time_scales
from cortex.inputs.sensor_files import TABLE_SUFFIXES, SensorFile
from cortex.inputs.sensor_tables import SensorTable
from cortex.inputs.streams import Stream
from cortex.inputs.tables import Table, read_table

if TYPE_CHECKING:
    from cortex.experiment.data_sources.sensors import SensorData

_logger = logging.getLogger(__name__)


class SensorRecordings:
    """The streams and episodes of `data`. `reports` lists what was inferred for each table."""

    def __init__(self, data: SensorData) -> None:
        self._data = data
        self._is_legacy = data.table_rules == 1
        directory = Path(data.folder)
        if not directory.is_dir():
            raise InputError(
                f"{directory} is not a directory; --input must name the directory of sensor files"
            )
        self.files = [resolve_path(directory, sensor.path) for sensor in data.sensor]
        self.streams: dict[str, Stream] = {}
        self._tables: dict[str, SensorTable] = {}
        for sensor, path in zip(data.sensor, self.files, strict=True):
            with prefix_errors(f'sensor "{sensor.name}"'):
                self.streams[sensor.name] = self._read_sensor(sensor, path)
        self.episodes = None
        if data.episodes:
            self.files.append(resolve_path(directory, data.episodes))
            table = self._read_table(self.files[-1], data.encoding)
            unit = data.episodes_time_unit
            self.episodes = Episodes.from_table(table, self.streams, unit, self._is_legacy)
        assumed_names = [
            name for name, table in self._tables.items() if table.times and table.times.is_assumed
        ]
        check_time_scales(self.streams, assumed_names, self.episodes)

        self.reports: dict[str, list[str]] = {}
        for name, sensor_table in self._tables.items():
            subject = f'sensor "{name}"'
            with prefix_errors(subject):
                sensor_table.remove_label_columns(self.episodes)
            self.streams[name] = sensor_table.stream
            self.reports[subject] = sensor_table.format_report()
        if self.episodes:
            self.reports["episodes"] = self.episodes.report
        for subject, lines in self.reports.items():
            for line in lines:
                _logger.info("%s: %s", subject, line)

    def resolve_source(self) -> SensorData:
        """Return the data source with each table's inferred columns and unit made explicit."""
        return replace(self._data, sensor=tuple(map(self._resolve_sensor, self._data.sensor)))

    def _resolve_sensor(self, sensor: SensorFile) -> SensorFile:
        table = self._tables.get(sensor.name)
        if table is None or not table.has_unique_names:
            return sensor
        time_unit = table.times.unit if table.times else None
        columns = tuple(table.feature_names)
        return replace(sensor, time=table.time_name, columns=columns, time_unit=time_unit)

    def _read_sensor(self, sensor: SensorFile, path: Path) -> Stream:
        if path.suffix.lower() not in TABLE_SUFFIXES:
            return sensor.read_media(path)
        table = self._read_table(path, sensor.encoding or self._data.encoding)
        self._tables[sensor.name] = SensorTable(table, sensor, self._is_legacy)
        return self._tables[sensor.name].stream

    def _read_table(self, path: Path, encoding: str) -> Table:
        return read_table(path, self._data.decimal, self._data.dates, encoding, self._is_legacy)
