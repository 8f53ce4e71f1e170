"""The data source "sensors": recorded sensor files, with one result row per episode."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from msgspec import Meta

from cortex.encoders.timeline import Timeline
from cortex.errors import ConfigError, InputError, prefix_errors
from cortex.experiment.data_sources.base import DataReader, DataSource, InputChunk, resolve_path
from cortex.experiment.data_sources.sensor_recordings import SensorRecordings
from cortex.inputs.sensor_files import SensorFile
from cortex.inputs.tables import DateOrder, DecimalMark, check_encoding
from cortex.inputs.tables.elapsed_times import TimeUnit
from cortex.models.sparsey import VotingSparsey
from cortex.network import Network
from cortex.protocol import Array, NonNegativeInt
from cortex.storage.csv_output import format_csv
from cortex.storage.files import encode_json, replace_file
from cortex.voting import batches
from cortex.voting.scoring import compute_held_out_names, score_episodes

_ID_PORTS = {"alone": "own_id", "voted": "code_id"}  # by the suffix of the result column

type _Columns = dict[str, list[Any]]


class SensorData(DataSource):
    """Recordings of several sensors. A pass is the warm-up steps, then every episode in order.

    Parameters
    ----------
    sensor : tuple of SensorFile
        The sensors, with distinct names.
    episodes : str, optional
        A table of episodes. By default one episode covers all recordings.
    folder : str, default "."
        The directory that the other paths are relative to. --input replaces it.
    step : float, optional
        Seconds per step. The default is the longest period of any sensor, and at least 0.02.
    warm_up : int, default 50000
        The maximum number of steps first shown in random order, from which macs learn codes.
    shuffle_time : bool, default False
        An experimental control. Each sensor is shown the episodes, or without episodes the steps,
        in an order of its own, so simultaneous input is unrelated.
    decimal : {".", ","}, optional
        The decimal mark of the tables. Required only if it is ambiguous.
    dates : {"day-first", "month-first"}, optional
        The date order of the tables. Required only if it is ambiguous.
    encoding : str, default "utf-8"
        The text encoding of the tables.
    episodes_time_unit : {"s", "ms", "us", "ns", "min", "h"}, optional
        The unit of the episodes' numeric times, or of the last field of times such as 0:05.
    table_rules : {1, 2}, default 2
        The version of the rules that select rows, columns and units. A run that was stored
        without this key resumes with version 1.
    encoder_data : SensorData, optional
        The recordings to which the encoders are fitted, if not these. A run that starts from
        another sets it, so that equal samples keep their encoding.
    encoder_seed : int, optional
        The seed of the encoders, if not the network's. It is set with `encoder_data`.
    """

    kind: ClassVar[str] = "sensors"
    legacy_defaults: ClassVar[dict[str, Any]] = {"table_rules": 1}

    sensor: tuple[SensorFile, ...]
    episodes: str | None = None
    folder: str = "."
    step: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    warm_up: NonNegativeInt = 50_000
    shuffle_time: bool = False
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    encoding: str = "utf-8"
    episodes_time_unit: TimeUnit | None = None
    table_rules: Literal[1, 2] = 2
    encoder_data: SensorData | None = None
    encoder_seed: NonNegativeInt | None = None

    def check(self) -> None:
        check_encoding(self.encoding)
        names = [sensor.name for sensor in self.sensor]
        if not names or len(set(names)) < len(names):
            raise ConfigError(f"expected at least one sensor, with distinct names; got {names}")

    def resolve_paths(self, base_directory: Path, input_path: Path | None) -> Self:
        directory = input_path or resolve_path(base_directory, self.folder)
        return replace(self, folder=str(directory.absolute()))

    def continue_from(self, previous: DataSource, previous_seed: int, is_learning: bool) -> Self:
        if not isinstance(previous, SensorData):
            return self
        return replace(
            self,
            encoder_data=previous.encoder_data or previous,
            encoder_seed=previous_seed if previous.encoder_seed is None else previous.encoder_seed,
            warm_up=self.warm_up if is_learning else 0,
        )

    def get_required_ports(self, network: Network) -> Mapping[str, tuple[str, ...]]:
        self._check_network(network)
        return {network.levels[0].name: tuple(_ID_PORTS.values())}

    def open(self, network: Network) -> DataReader:
        self._check_network(network)
        return _SensorDataReader(self, network)

    def _check_network(self, network: Network) -> None:
        """Raise ConfigError unless the first level has one voting mac per sensor."""
        sensor_count = len(self.sensor)
        level = network.levels[0]
        input_grids = [network_input.grid for network_input in network.inputs]
        if input_grids != [(1, sensor_count)] or level.grid != (1, sensor_count):
            raise ConfigError(
                f"{sensor_count} sensors need one input with shape = [{sensor_count}], "
                f"and a first level with grid = [1, {sensor_count}]"
            )
        if not isinstance(level.model, VotingSparsey) or not level.model.retain:
            raise ConfigError(
                f'level "{level.name}" must accumulate evidence over an episode; set '
                'model = "voting-sparsey" and params = { retain = 1 }'
            )


class _SensorDataReader(DataReader):
    def __init__(self, data: SensorData, network: Network) -> None:
        self._level_name = network.levels[0].name
        self._input = network.inputs[0]
        recordings = SensorRecordings(data)
        self.files = recordings.files
        self.resolved_source = recordings.resolve_source()
        self._table_reports = recordings.reports
        self._labels = recordings.episodes.labels if recordings.episodes else None
        timeline, self._features = _compute_features(data, recordings)
        self._timeline = timeline
        encoder_features = self._features
        if data.encoder_data:
            with prefix_errors("the recordings on which the network was trained"):
                encoder_recordings = SensorRecordings(data.encoder_data)
                _, encoder_features = _compute_features(data.encoder_data, encoder_recordings)
            self.files = [*self.files, *encoder_recordings.files]
            _check_same_features(self._features, encoder_features)
        seed = network.seed if data.encoder_seed is None else data.encoder_seed
        self._encoders = batches.fit_encoders(encoder_features, self._input.port, seed)
        # By sensor: the episode that it is shown at each position.
        self._episode_orders = dict.fromkeys(self._features, np.arange(len(timeline.starts)))
        if data.shuffle_time:
            rng = np.random.default_rng(network.seed)
            for name, rows in self._features.items():
                self._episode_orders[name] = rng.permutation(len(timeline.starts))
                self._features[name] = (
                    rows[timeline.map_steps(self._episode_orders[name])]
                    if recordings.episodes
                    else rng.permutation(rows)
                )

        # Each warm-up step is an episode of its own.
        warm_up_rows = batches.shuffle_rows(self._features, network.seed)[: data.warm_up]
        ordered_rows, is_start = batches.build_ordered_schedule(len(timeline), timeline.starts)
        self._row_indices = np.concatenate([warm_up_rows, ordered_rows])
        self._is_episode_start = np.concatenate([np.ones(len(warm_up_rows), bool), is_start])
        self.length = len(self._row_indices)

    def read(self, start: int, hint: Any) -> Iterator[InputChunk]:
        # Encoding starts at a batch boundary, so that it rounds as in an uninterrupted run.
        skipped_count = start % batches.STEPS_PER_BATCH
        rows = self._row_indices[start - skipped_count :]
        is_start = self._is_episode_start[start - skipped_count :]
        encoded_batches = batches.iterate_batches(self._encoders, self._features, rows, is_start)
        for frames, starts in encoded_batches:
            if len(frames) > skipped_count:
                shifted_starts = starts[starts >= skipped_count] - skipped_count
                yield InputChunk({self._input.name: frames[skipped_count:]}, shifted_starts)
            skipped_count = 0

    def write_results(
        self, run_directory: Path, recordings: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Report the episodes of the last complete pass or, without one, the finished episodes.

        episodes.csv has every column. The returned rows omit step counts and, if there are
        labels, show names instead of ids and begin with a row of accuracies.
        """
        timeline = self._timeline
        ids_by_mode = self._get_last_pass_ids(recordings[self._level_name])
        episode_ends = np.append(timeline.starts[1:], len(timeline))
        episode_ends = episode_ends[episode_ends <= len(ids_by_mode["alone"])]
        episode_count = len(episode_ends)
        step_count = episode_ends.max(initial=0)
        labels = self._labels[:episode_count] if self._labels else None

        file_columns: _Columns = {
            "episode": list(range(episode_count)),
            "start": timeline.episode_bounds[:episode_count, 0].tolist(),
            "end": timeline.episode_bounds[:episode_count, 1].tolist(),
        }
        if labels:
            file_columns["label"] = labels
        display_columns = dict(file_columns)
        accuracies = {}
        voted_names = []
        for sensor_index, (sensor_name, features) in enumerate(self._features.items()):
            order = self._episode_orders[sensor_name]
            shown_episodes = order[timeline.episode_indices[:step_count]]
            has_sample = np.isfinite(features[:step_count]).any(axis=1)
            sample_counts = np.bincount(shown_episodes[has_sample], minlength=len(order))
            file_columns[f"{sensor_name}_steps"] = sample_counts[:episode_count].tolist()
            for mode, ids in ids_by_mode.items():
                column_name = f"{sensor_name}_{mode}"
                step_ids = ids[:step_count, sensor_index]
                episode_ids = np.full(len(order), -1)
                episode_ids[order[:episode_count]] = step_ids[episode_ends - 1]
                final_ids = episode_ids[:episode_count].tolist()
                file_columns[column_name] = final_ids
                display_columns[column_name] = final_ids
                if labels and self._labels:
                    names = compute_held_out_names(
                        step_ids, shown_episodes, self._labels, final_ids
                    )
                    file_columns[f"{column_name}_name"] = names
                    display_columns[column_name] = names
                    accuracies[column_name] = _format_accuracy(names, labels)
                    if mode == "voted":
                        voted_names.append(names)
        if labels:
            file_columns |= score_episodes(labels, voted_names)
        file_columns["phase"] = ["learn"] * episode_count
        file_columns["steps"] = np.diff(episode_ends, prepend=0).tolist()

        text = format_csv([list(file_columns), *zip(*file_columns.values(), strict=True)])
        replace_file(run_directory / "episodes.csv", text.encode())
        replace_file(run_directory / "tables.json", encode_json(self._table_reports))
        rows = [
            dict(zip(display_columns, values, strict=True))
            for values in zip(*display_columns.values(), strict=True)
        ]
        if accuracies:
            rows.insert(0, dict.fromkeys(display_columns) | {"episode": "right"} | accuracies)
        return rows

    def _get_last_pass_ids(self, recording: Any) -> dict[str, Array]:
        """Return the (steps, sensors) ids after the warm-up of the last complete, or only, pass."""
        stop = max(len(recording.steps) // self.length, 1) * self.length
        steps = slice(stop - len(self._timeline), stop)
        return {mode: recording.ports[port][steps] for mode, port in _ID_PORTS.items()}


def _compute_features(
    data: SensorData, recordings: SensorRecordings
) -> tuple[Timeline, dict[str, Array]]:
    """Return the timeline of `recordings`, and each sensor's (steps, features) on it."""
    bounds = recordings.episodes.bounds if recordings.episodes else None
    timeline = Timeline(recordings.streams, bounds, data.step, allow_empty=data.table_rules == 1)
    features = {
        name: timeline.compute_features(stream, timeline.has_pooled_samples(stream))
        for name, stream in recordings.streams.items()
    }
    return timeline, features


def _check_same_features(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    actual_counts, expected_counts = (
        [(name, rows.shape[1]) for name, rows in features.items()]
        for features in (actual, expected)
    )
    if actual_counts != expected_counts:
        raise InputError(
            f"the sensors and their feature counts are {actual_counts}, but the network was "
            f"trained on {expected_counts}"
        )


def _format_accuracy(names: list[str], labels: list[str]) -> str:
    """Return the percentage of labeled episodes whose name is correct; "" if none is labeled."""
    is_correct = [name == label for name, label in zip(names, labels, strict=True) if label]
    return f"{np.mean(is_correct):.1%}" if is_correct else ""
