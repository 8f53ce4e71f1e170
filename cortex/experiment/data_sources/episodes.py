"""The episodes of evidence modules in an experiment: their inputs, and their scored table."""

import json
import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

import numpy as np

from cortex.engine.recording import Recording
from cortex.errors import ConfigError
from cortex.evidence.matches import MATCH_PORTS, Match
from cortex.evidence.policy import VOTE_SWITCH_INPUT
from cortex.evidence.recognizer import NAMES_FILE
from cortex.experiment.data_sources.base import DataReader, InputChunk
from cortex.models.evidence import Evidence, Status
from cortex.models.evidence.params import OBSERVATION
from cortex.network import Network
from cortex.protocol import Array
from cortex.storage.checkpoint import Checkpoint
from cortex.storage.csv_output import format_csv
from cortex.storage.files import replace_file

PART_LABEL_INPUT = "part_labels"
_COLUMNS = (
    *("episode", "object", "matched_at", "ids", "phase", "answer", "verdict", "confidence"),
    *("steps", "rotation_error", "seconds"),
)


@dataclass(frozen=True)
class Episode:
    """`step_count` steps on the object `name`. A labelled one is followed by one empty step."""

    name: str
    kind: Literal["unlabelled", "part", "learn", "test"]
    step_count: int

    @property
    def is_labelled(self) -> bool:
        return self.kind in ("part", "learn")


def get_scored_ports(network: Network, is_labelled: bool) -> Mapping[str, tuple[str, ...]]:
    """Return the ports that `EpisodeReader.write_results` reads."""
    if not is_labelled:
        return {network.levels[0].name: ("guess", "status")}
    name = network.levels[-1].name
    return {name: ("guess", *(port for port in MATCH_PORTS if port in network.ports[name]))}


def check_network(network: Network, label_inputs: Sequence[str]) -> int:
    """Return the sensor count. Raise `ConfigError` unless the inputs and levels suit episodes."""
    observations, *controls = network.inputs
    levels = network.levels if label_inputs else network.levels[:1]
    models = [level.model for level in levels if isinstance(level.model, Evidence)]
    if (
        observations.port != OBSERVATION
        or len(observations.shape) != 1
        or len(models) < len(levels)
    ):
        raise ConfigError(
            f'the first input needs shape = [SENSORS], kind = "dense" and width = '
            f'{OBSERVATION.width}, under a level with model = "evidence"'
        )
    names = {control.name for control in controls if control.shape == observations.shape}
    if names - {VOTE_SWITCH_INPUT} != set(label_inputs) or len(names) < len(controls):
        raise ConfigError(
            f"the other inputs must be {[*label_inputs]} and optionally {VOTE_SWITCH_INPUT!r}, "
            f"each with shape = {[*observations.shape]}"
        )
    test_labels = {model.test_label for model in models}
    if label_inputs and (None in test_labels or len(test_labels) > 1):
        raise ConfigError("labelled data requires the same params.test_label in every level")
    return observations.shape[0]


class EpisodeReader(DataReader):
    """Reads `episodes`. An object's label is its index in `known_names`."""

    def __init__(
        self, network: Network, episodes: list[Episode], known_names: list[str], vote: bool
    ) -> None:
        self.network = network
        self.episodes = episodes
        self.known_names = known_names
        self._vote = vote
        lengths = [episode.step_count + episode.is_labelled for episode in episodes]
        self._starts: list[int] = np.cumsum([0, *lengths]).tolist()
        self.length = self._starts[-1]
        self._test_label = getattr(network.levels[-1].model, "test_label", None)
        if known_names and self._test_label in range(len(known_names)):
            raise ConfigError(f"test_label must be at least {len(known_names)}, the object count")
        if not vote and VOTE_SWITCH_INPUT not in network.grids:
            raise ConfigError(f"vote = false requires an input named {VOTE_SWITCH_INPUT!r}")

    @abstractmethod
    def observe_episode(self, index: int) -> Array:
        """Return the observations of an episode, of shape (step_count, modules, 17)."""

    @abstractmethod
    def find_match(self, index: int, recording: Recording, run_directory: Path) -> Match:
        """Return the answer to an episode, given the recording of its steps."""

    def get_labels(self, index: int) -> Array | int:
        """Return the label of a labelled episode, for all modules or for each."""
        return self.known_names.index(self.episodes[index].name)

    def get_rotation(self, index: int) -> Array | None:
        """Return the object's true rotation in an episode, if it is known."""
        return None

    def read(self, start: int, hint: Any) -> Iterator[InputChunk]:
        for index, episode in enumerate(self.episodes):
            if self._starts[index + 1] <= start:
                continue
            rows, starts = self.observe_episode(index), np.zeros(1, int)
            if episode.is_labelled:  # an empty episode makes the modules merge their samples
                rows = np.concatenate([rows, np.full_like(rows[:1], np.nan)])
                starts = np.array([0, episode.step_count])
            frames = {self.network.inputs[0].name: rows}
            for control in self.network.inputs[1:]:
                learned_kind = "part" if control.name == PART_LABEL_INPUT else "learn"
                label = self.get_labels(index) if episode.kind == learned_kind else self._test_label
                value = self._vote if control.name == VOTE_SWITCH_INPUT else label
                frames[control.name] = np.full(rows.shape[:2], value, control.port.dtype)
            skipped_count = max(start - self._starts[index], 0)
            frames = {name: values[skipped_count:] for name, values in frames.items()}
            yield InputChunk(frames, starts[starts >= skipped_count] - skipped_count)

    def write_results(
        self, run_directory: Path, recordings: Mapping[str, Any]
    ) -> list[dict[str, Any]]:
        """Write a row for each finished episode to episodes.csv."""
        (level,) = get_scored_ports(self.network, bool(self.known_names))
        ports = recordings[level].ports
        progress = Checkpoint(run_directory).read_attachment("run", dict[str, Any])
        step_seconds = progress["step_seconds"] / max(len(ports["status"]), 1)
        rows = []
        for index, episode in enumerate(self.episodes):
            steps = range(self._starts[index], self._starts[index] + episode.step_count)
            if steps.stop > len(ports["status"]):
                break
            recording = Recording(
                steps, {name: values[steps.start : steps.stop] for name, values in ports.items()}
            )
            matched_steps = np.flatnonzero((recording.status == Status.MATCHED).mean(axis=1) > 0.5)
            row: dict[str, Any] = {
                "episode": index,
                "object": episode.name,
                "matched_at": int(matched_steps[0]) + 1 if len(matched_steps) else "",
                "ids": " ".join(map(str, recording.guess[-1])),
            }
            if self.known_names:
                row["phase"] = "test" if episode.kind == "test" else "learn"
            if episode.kind == "test":
                start_time = perf_counter()
                match = self.find_match(index, recording, run_directory)
                row |= self._score_match(index, match)
                row["seconds"] = round(perf_counter() - start_time + match.steps * step_seconds, 5)
            rows.append(row)
        cells = ([row.get(column, "") for column in _COLUMNS] for row in rows)
        replace_file(run_directory / "episodes.csv", format_csv([_COLUMNS, *cells]).encode())
        if self.known_names:
            replace_file(run_directory / NAMES_FILE, json.dumps(self.known_names).encode())
        # A summary does not depend on timing.
        shown = [row for row in rows if "verdict" in row] or rows
        return [{key: value for key, value in row.items() if key != "seconds"} for row in shown]

    def _score_match(self, index: int, match: Match) -> dict[str, Any]:
        name, rotation = self.episodes[index].name, self.get_rotation(index)
        if match.name is None:
            verdict = "unmatched" if name in self.known_names else "rejected"
        else:
            verdict = "correct" if match.name == name else "wrong"
        rotation_error: float | str = ""
        if verdict == "correct" and rotation is not None and match.rotation is not None:
            cosine = np.clip(((rotation * match.rotation).sum() - 1) / 2, -1, 1)
            rotation_error = round(math.degrees(math.acos(cosine)), 1)
        return {
            "answer": "" if match.name is None else match.name,
            "verdict": verdict,
            "confidence": round(match.confidence, 3),
            "steps": match.steps,
            "rotation_error": rotation_error,
        }
