"""Read-only access to a run directory."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from cortex.engine.footprint import estimate_model_bytes
from cortex.engine.recording import Recording
from cortex.errors import InputError, StorageError
from cortex.experiment.config import Experiment
from cortex.experiment.moment_files import read_clips
from cortex.experiment.phase_directories import get_phase_directory, is_phase_current
from cortex.experiment.recorder import INPUT_PORT, load_recordings
from cortex.experiment.run_memory import RunMemory
from cortex.experiment.runs import get_last_checkpoint_step
from cortex.experiment.scoring import compute_scores
from cortex.protocol import Array
from cortex.protocol.machine import get_free_memory
from cortex.report import figures, recognition
from cortex.simulator import Simulator
from cortex.storage import checkpoint, run_directory
from cortex.storage.files import translate_os_errors
from cortex.storage.recordings import get_recording_path
from cortex.voting.table import links

_LINKS_MEMORY_FACTOR = 3  # free memory required to tabulate links, relative to the model's size


class Results:
    """The saved results of a finished or unfinished run.

    `results["L1"]` is the memory-mapped recording of level "L1". Its ports are attributes of
    shape (recorded steps, modules, ...), as in the result of `Simulator.run`.

    Parameters
    ----------
    directory : str or path-like
        A run directory written by `cortex run`.

    Attributes
    ----------
    directory : Path
    experiment : Experiment
        The run's experiment file, with all defaults resolved.
    network : Network
    steps : int
        Number of saved steps.
    summary : dict or None
        The contents of summary.json, or None while the run is unfinished.
    recordings : Result
        The recordings, by level name.

    Raises
    ------
    StorageError
        If `directory` is not a run directory, or has no saved steps.
    """

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory)
        self._metadata = run_directory.read_metadata(self.directory)
        self.experiment = Experiment.from_file(self.directory / run_directory.EXPERIMENT_FILE)
        self.network = self.experiment.network
        self.steps = get_last_checkpoint_step(self.directory)
        self.summary: dict[str, Any] | None = None
        summary = run_directory.read_summary(self.directory)
        if summary and summary["steps"] >= self.steps:  # extending a run makes its summary stale
            self.summary = summary
            self.steps = summary["steps"]
        if not self.steps:
            raise StorageError(f"{self.directory} has no saved steps yet")
        self.recordings = load_recordings(self.directory, self.experiment)

    def __getitem__(self, level: str) -> Recording:
        return self.recordings[level]

    @cached_property
    def inputs(self) -> dict[str, Recording]:
        """dict of str to Recording: Samples of each input, in a port named `input`.

        Empty if the input was too large to sample.
        """
        stride = self._metadata.input_stride
        if not stride:
            return {}
        recordings = {}
        for source in self.network.inputs:
            path = get_recording_path(self.directory, source.name, INPUT_PORT)
            with translate_os_errors(f'read the samples of "{source.name}" in {self.directory}'):
                samples = np.load(path, mmap_mode="r")
            steps = range(0, len(samples) * stride, stride)
            recordings[source.name] = Recording(steps, {INPUT_PORT: samples})
        return recordings

    @cached_property
    def history(self) -> pd.DataFrame:
        """DataFrame: Level summaries over time, with columns `step`, `level` and one per metric.

        Each row is cumulative over all steps before `step`.
        """
        with translate_os_errors(f"read the history in {self.directory}"):
            content = (self.directory / run_directory.HISTORY_FILE).read_bytes()
        complete_lines = content.rpartition(b"\n")[0]
        all_rows = msgspec.json.Decoder().decode_lines(complete_lines)
        rows = [row for row in all_rows if row["step"] < self.steps]
        if self.summary:
            for level, metrics in self.summary["levels"].items():
                rows.append({"step": self.steps, "level": level} | metrics)
        table = pd.DataFrame(rows or {"step": [], "level": []})
        return table.drop(columns="modules", errors="ignore")

    @cached_property
    def links(self) -> dict[str, pd.DataFrame]:
        """dict of str to DataFrame: The links of each level that receives votes, one per row.

        They are read from the last checkpoint. Empty if that would not fit in memory.
        """
        network = self.network
        receivers = [
            level.name
            for level in network.levels
            if any(source.role == "vote" for source in network.get_sources(level))
        ]
        if (
            not receivers
            or not checkpoint.list_checkpoints(self.directory)
            or _LINKS_MEMORY_FACTOR * estimate_model_bytes(network) > get_free_memory()
        ):
            return {}
        with Simulator.load(checkpoint.find_last_checkpoint(self.directory)) as simulator:
            return {
                name: links(simulator, name)
                for name in receivers
                if "links" in simulator.state(name)
            }

    @cached_property
    def phases(self) -> dict[str, Results]:
        """dict of str to Results: The phases that have saved steps. The first is this object."""
        phases = {phase.name: self for phase in self.experiment.phases[:1]}
        for plan in self.experiment.plan_later_phases():
            directory = get_phase_directory(self.directory, plan)
            if is_phase_current(self.directory, plan) and get_last_checkpoint_step(directory):
                phases[plan.phase.name] = Results(directory)
        return phases

    @cached_property
    def scores(self) -> pd.DataFrame:
        """DataFrame: A row for each finished phase with the key `score`, and each level of macs.

        The columns are `phase`, `level`, `measure` ("recognised" or "rejected"), `fraction`, and
        `frames`, the number of frames scored.
        """
        columns = ["phase", "level", "measure", "fraction", "frames"]
        return pd.DataFrame(compute_scores(self.directory), columns=columns)

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """DataFrame: The cells of episodes.csv as text. Empty if the run has no such file."""
        path = self.directory / "episodes.csv"
        if not path.exists():
            return pd.DataFrame()
        with translate_os_errors(f"read {path}"):
            return pd.read_csv(path, dtype=str, keep_default_na=False)

    def query_frames(self, frames: ArrayLike) -> pd.DataFrame:
        """Find the learned moment that each frame shows. Each frame is queried on its own.

        Parameters
        ----------
        frames : uint8 array of shape (n, height, width), or (n, height, width, 3) for RGB
            Images of any size. They are resized and encoded like the run's input.

        Returns
        -------
        DataFrame
            A row for each frame: the `source` and `frame` of its best match, `confidence` from 0
            to 1, and `is_known`. A blank frame has no source, and its `frame` is -1.

        Raises
        ------
        ConfigError
            If the run has no top level of episodic macs, or that level has learned nothing.
        """
        return self._memory.find_moments(self._memory.prepare_images(frames)).table()

    def recall_frames(self, frame: ArrayLike, steps: int = 8) -> Array:
        """Recall what followed the learned moment that `frame` shows.

        Parameters
        ----------
        frame : uint8 array of shape (height, width), or (height, width, 3) for RGB
            One image, as for `query_frames`.
        steps : int, default 8
            The number of frames. Fewer are returned if the clip ends sooner.

        Returns
        -------
        bool array of shape (at most steps, *frame_shape)
            Encoded frames, decoded from the weights of the top level.

        Raises
        ------
        InputError
            If `frame` was not seen.
        """
        matches = self._memory.find_moments(self._memory.prepare_images(np.array([frame])))
        if not matches.is_known[0]:
            raise InputError(f"frame was not seen (confidence {matches.confidence[0]:.2f})")
        return self._memory.recall_frames(int(matches.moment[0]), steps)

    @cached_property
    def _memory(self) -> RunMemory:
        return RunMemory(self.directory)

    def figures(self) -> dict[str, Figure]:
        """Draw the report's figures.

        Returns
        -------
        dict of str to matplotlib.figure.Figure
            By title: "Query, match and recall", "Confusion matrix", "Levels over time", "Learned
            links", "Evidence over time", "Anomalies", "Time by activity" and "Where the time
            went". A figure with no data is omitted.
        """
        module_counts = {level.name: level.modules for level in self.network.levels}
        examples = (
            recognition.collect_examples(self.directory) if read_clips(self.directory) else []
        )
        figures_by_title = {
            "Query, match and recall": recognition.plot_examples(examples) if examples else None,
            "Confusion matrix": figures.plot_confusion(self.episodes),
            "Levels over time": figures.plot_history(self.history, module_counts),
            "Learned links": figures.plot_links(self.links),
            "Evidence over time": figures.plot_evidence(self.recordings),
            "Anomalies": figures.plot_anomalies(self.recordings),
        }
        for name, phase in list(self.phases.items())[1:]:
            figures_by_title[f"Confusion matrix of {name}"] = figures.plot_confusion(phase.episodes)
        if self.summary and "seconds" in self.summary:  # version 0.1.0 did not store it
            figures_by_title["Time by activity"] = figures.plot_run_seconds(self.summary["seconds"])
        if self.summary:
            figures_by_title["Where the time went"] = figures.plot_time_breakdown(self.summary)
        return {title: figure for title, figure in figures_by_title.items() if figure}

    def __repr__(self) -> str:
        state = "finished" if self.summary else "unfinished"
        return f"<Results of {self.directory}: {state}, {self.steps:,} steps of {self.network}>"
