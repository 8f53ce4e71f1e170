"""Scores of the phases that replay learned frames, or present unseen ones, from recordings."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cortex.engine.recording import Result
from cortex.experiment.config import PhasePlan
from cortex.experiment.moment_files import build_moment_index, read_clips
from cortex.experiment.phase_directories import (
    get_phase_directory,
    is_phase_current,
    read_stored_experiment,
)
from cortex.experiment.recorder import load_recordings
from cortex.protocol import Array
from cortex.storage import run_directory
from cortex.storage.files import encode_json, replace_file, translate_os_errors

SCORES_FILE = "scores.json"
_FRAME_TOLERANCE = 3  # a match this many frames from the replayed one is correct
_ACCEPTED_REPLAY_FRACTION = 0.95  # sets the threshold of a level that has no confidence
_MAX_COMPARISONS = 400_000_000  # of code elements, for one level and phase
_MIN_QUERY_COUNT = 20


class _Search(NamedTuple):
    """The result of comparing sampled frames with all learned ones."""

    best_overlaps: Array  # the fraction of each code that the most similar learned code shares
    is_correct: Array  # whether that code is the one of the same frame, or of one near it


def list_scored_phases(directory: Path) -> list[PhasePlan]:
    """Return the finished phases of the run in `directory` that have the key `score`."""
    return [
        plan
        for plan in read_stored_experiment(directory).plan_later_phases()
        if plan.phase.score
        and is_phase_current(directory, plan)
        and run_directory.read_summary(get_phase_directory(directory, plan))
    ]


def compute_scores(directory: Path) -> list[dict[str, Any]]:
    """Return a row for each scored phase and level of macs.

    Its keys are `phase`, `level`, `measure` ("recognised" or "rejected"), `fraction` and `frames`.
    `fraction` is None if the recordings do not suffice.
    """
    rows = []
    thresholds: dict[tuple[Path, str], float] = {}  # by parent directory and level
    for plan in sorted(list_scored_phases(directory), key=_is_unseen):
        parent_directory = get_phase_directory(directory, plan.parent)
        phase_directory = get_phase_directory(directory, plan)
        learned, tested = _load_recordings(parent_directory), _load_recordings(phase_directory)
        network = plan.experiment.network
        for level in network.levels:
            if "codes" not in network.ports[level.name]:
                continue
            outcomes = np.zeros(0, bool)
            if level is network.levels[-1] and read_clips(phase_directory):
                outcomes = _score_top_level(phase_directory, learned, tested, plan)
            elif search := _search_codes(learned, tested, level.name, level.modules):
                key = parent_directory, level.name
                if not _is_unseen(plan):
                    outcomes = search.is_correct
                    threshold = np.quantile(search.best_overlaps, 1 - _ACCEPTED_REPLAY_FRACTION)
                    thresholds.setdefault(key, float(threshold))
                elif key in thresholds:
                    outcomes = search.best_overlaps < thresholds[key]
            rows.append(
                {
                    "phase": plan.phase.name,
                    "level": level.name,
                    "measure": "rejected" if _is_unseen(plan) else "recognised",
                    "fraction": float(outcomes.mean()) if len(outcomes) else None,
                    "frames": len(outcomes),
                }
            )
    return rows


def write_scores(directory: Path) -> list[dict[str, Any]]:
    """Write the rows of `compute_scores` to scores.json, if there are any, and return them."""
    if rows := compute_scores(directory):
        replace_file(directory / SCORES_FILE, encode_json(rows))
    return rows


def read_scores(directory: Path) -> list[dict[str, Any]]:
    """Return the rows that `write_scores` stored, or an empty list."""
    path = directory / SCORES_FILE
    with translate_os_errors(f"read {path}"):
        return list(json.loads(path.read_bytes())) if path.exists() else []


def format_scores(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the rows of `compute_scores` as a table with one row per level."""
    table: dict[str, dict[str, Any]] = {}
    for row in rows:
        cell = "not scored"
        if row["fraction"] is not None:
            cell = f"{row['fraction']:.1%} of {row['frames']:,} frames"
        cells = table.setdefault(row["level"], {"level": row["level"]})
        cells[f"{row['phase']}: {row['measure']}"] = cell
    return list(table.values())


def _is_unseen(plan: PhasePlan) -> bool:
    return plan.phase.score == "unseen"


def _load_recordings(directory: Path) -> Result:
    return load_recordings(directory, read_stored_experiment(directory))


def _score_top_level(directory: Path, learned: Result, tested: Result, plan: PhasePlan) -> Array:
    """Return, for each frame that is not blank, whether a query returns the correct answer."""
    top_name = plan.experiment.network.levels[-1].name
    codes = tested[top_name].codes
    matches = build_moment_index(directory, 0).find(codes, tested[top_name].familiarity)
    if _is_unseen(plan):
        is_rejected: Array = ~matches.is_known[_is_active(codes)]
        return is_rejected
    learned_codes = learned[top_name].codes
    steps = np.flatnonzero(_is_active(learned_codes[: len(codes)]))
    is_correct = np.zeros(len(steps), bool)
    for index, step in enumerate(steps.tolist()):
        nearby_codes = learned_codes[_get_nearby_steps(step)]
        equal_macs = (nearby_codes == codes[step]).all(axis=2) & (codes[step, :, 0] >= 0)
        is_correct[index] = matches.is_known[step] and equal_macs.mean(axis=1).max() >= 0.5
    return is_correct


def _search_codes(learned: Result, tested: Result, level: str, module_count: int) -> _Search | None:
    """Search the learned codes of `level`. Return None unless all of them were recorded."""
    for recordings in (learned, tested):
        recording = recordings.get(level)
        if recording is None or recording.steps.step > 1 or "codes" not in recording.ports:
            return None
        if recording.codes.shape[1] != module_count:
            return None
    learned_codes, codes = np.asarray(learned[level].codes), tested[level].codes
    steps = np.flatnonzero(_is_active(codes))
    if not len(steps):
        return None
    query_count = max(_MAX_COMPARISONS // learned_codes.size, _MIN_QUERY_COUNT)
    steps = steps[:: -(-len(steps) // query_count)]
    best_overlaps, is_correct = np.zeros(len(steps)), np.zeros(len(steps), bool)
    learned_rows = learned_codes.reshape(len(learned_codes), -1)
    for index, step in enumerate(steps.tolist()):
        code = np.ravel(codes[step])
        is_equal = learned_rows == np.where(code < 0, -2, code).astype(code.dtype)
        overlaps = np.bitwise_count(np.packbits(is_equal, axis=1)).sum(axis=1, dtype=np.int64)
        best_overlaps[index] = overlaps.max() / np.count_nonzero(code >= 0)
        is_correct[index] = 0 < overlaps.max() == overlaps[_get_nearby_steps(step)].max(initial=0)
    return _Search(best_overlaps, is_correct)


def _get_nearby_steps(step: int) -> slice:
    return slice(max(step - _FRAME_TOLERANCE, 0), step + _FRAME_TOLERANCE + 1)


def _is_active(codes: Array) -> Array:
    """Return, for codes of shape (steps, macs, q), whether any mac is active at each step."""
    is_active: Array = (codes[:, :, 0] >= 0).any(axis=1)
    return is_active
