"""The files that a run appends to: recorded ports, input samples and the history of summaries."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from math import ceil
from pathlib import Path
from typing import BinaryIO

import msgspec
import numpy as np

from cortex.engine.batches import Batch
from cortex.engine.recording import (
    Recording,
    Result,
    Selection,
    select_recordings,
    select_sampled_rows,
)
from cortex.experiment.config import Experiment
from cortex.protocol import Array
from cortex.storage.files import translate_os_errors
from cortex.storage.recordings import GrowingArray, get_recording_path
from cortex.storage.run_directory import HISTORY_FILE

INPUT_PORT = "input"  # the port name under which input samples are stored


def load_recordings(directory: Path, experiment: Experiment) -> Result:
    """Memory-map the recordings in a run directory."""
    recordings = {}
    for selection in select_recordings(experiment.network, experiment.record):
        level, stride = selection.name, selection.stride
        with translate_os_errors(f'read the recording of "{level}" in {directory}'):
            ports = {
                port: np.load(get_recording_path(directory, level, port), mmap_mode="r")
                for port in selection.ports
            }
        row_count = min(map(len, ports.values()))
        recordings[level] = Recording(range(0, row_count * stride, stride), ports)
    return Result(recordings)


class Recorder:
    """Appends to a run directory from `start_step`. Rows of later steps are truncated on open."""

    def __init__(
        self, directory: Path, experiment: Experiment, input_stride: int | None, start_step: int
    ) -> None:
        self._action = f"record to {directory}"
        self.selections: Sequence[Selection] = select_recordings(
            experiment.network, experiment.record
        )
        self._sampled_inputs = experiment.network.inputs if input_stride else ()
        self._input_stride = input_stride or 1
        self._arrays: dict[tuple[str, str], GrowingArray] = {}  # by level or input, and port
        with translate_os_errors(self._action), ExitStack() as stack:

            def open_array(
                name: str, port: str, dtype: np.dtype, row_shape: tuple[int, ...], stride: int
            ) -> None:
                path = get_recording_path(directory, name, port)
                array = GrowingArray(path, dtype, row_shape, ceil(start_step / stride))
                stack.callback(array.close)
                self._arrays[name, port] = array

            for selection in self.selections:
                for port_name, port in selection.ports.items():
                    row_shape = selection.shapes[port_name]
                    open_array(selection.name, port_name, port.dtype, row_shape, selection.stride)
            for source in self._sampled_inputs:
                dtype = source.port.dtype
                open_array(source.name, INPUT_PORT, dtype, source.frame_shape, self._input_stride)
            self._history_file = stack.enter_context((directory / HISTORY_FILE).open("a+b"))
            _truncate_history(self._history_file, start_step)
            self._open_files = stack.pop_all()

    def append_input(self, first_step: int, batch: Batch) -> None:
        """Append the frames of `batch` whose step is a multiple of the input stride."""
        self.append_samples(batch[select_sampled_rows(first_step, self._input_stride)].frames)

    def append_samples(self, frames: Mapping[str, Array]) -> None:
        with translate_os_errors(self._action):
            for source in self._sampled_inputs:
                self._arrays[source.name, INPUT_PORT].append(frames[source.name])

    def append_result(self, result: Result) -> None:
        with translate_os_errors(self._action):
            for level, recording in result.items():
                for port, rows in recording.ports.items():
                    self._arrays[level, port].append(rows)
            for step, summaries in result.history.items():
                for level, metrics in summaries.items():
                    line = msgspec.json.encode({"step": step, "level": level} | metrics)
                    self._history_file.write(line + b"\n")

    def sync_files(self) -> None:
        with translate_os_errors(self._action):
            for array in self._arrays.values():
                array.sync_to_disk()
            self._history_file.flush()
            os.fsync(self._history_file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # every row that a checkpoint covers is already synced
            self._open_files.close()


def _truncate_history(file: BinaryIO, last_step: int) -> None:
    """Remove the lines after `last_step`, and a final line that a crash left incomplete."""
    file.seek(0)
    complete_lines = (line for line in file if line.endswith(b"}\n"))
    file.truncate(
        sum(len(line) for line in complete_lines if msgspec.json.decode(line)["step"] <= last_step)
    )
