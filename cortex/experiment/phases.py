"""Opening and executing the phases after a run's first, each as a run of its own."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from cortex.experiment.config import Experiment, InputPaths, PhasePlan
from cortex.experiment.phase_directories import get_phase_directory, is_phase_current
from cortex.experiment.runner import Runner
from cortex.experiment.runs import Run, create_run, get_last_checkpoint_step, open_run
from cortex.experiment.scoring import SCORES_FILE, write_scores
from cortex.storage import checkpoint
from cortex.storage.files import translate_os_errors
from cortex.storage.run_directory import read_summary

logger = logging.getLogger("cortex")


def iterate_later_phases(
    root: Run, input_path: InputPaths = None, settings: Mapping[str, Any] = {}
) -> Iterator[tuple[PhasePlan, AbstractContextManager[Run]]]:
    """Yield each later phase of the finished and locked run `root`, with its unentered context.

    The caller must finish a phase before it takes the next. `input_path` is the new location of
    the first phase's input, and `settings` other than None replace those of every phase.
    """
    plans = root.experiment.plan_later_phases()
    for plan in reversed(plans):  # children first, so that none outlives an interrupted parent
        if not is_phase_current(root.directory, plan):
            _archive_phase(get_phase_directory(root.directory, plan))
    code_hashes = root.metadata.models or {}
    for plan in plans:
        directory = get_phase_directory(root.directory, plan)
        parent_directory = get_phase_directory(root.directory, plan.parent)
        if _is_skipped(root.experiment, plan):
            logger.info('Phase "%s" is skipped: no phase before it learns', plan.phase.name)
        elif directory.exists():
            moved_path = input_path if plan.reads_first_input else None
            yield plan, open_run(directory, root.cluster, moved_path, code_hashes, **settings)
        else:
            origin = checkpoint.find_last_checkpoint(parent_directory)
            experiment = replace(plan.experiment.with_settings(**settings), origin=origin)
            max_steps = plan.phase.max_steps
            if plan.phase.score == "replay":  # only frames that were learned can be replayed
                learned_count = checkpoint.get_checkpoint_step(origin)
                max_steps = min(max_steps or learned_count, learned_count)
            yield plan, create_run(experiment, directory, root.cluster, code_hashes, max_steps)


def run_all_phases(root: Run) -> None:
    """Execute every phase of `root` in this process, and write its scores."""
    Runner(root).run_to_completion()
    for _, run_context in iterate_later_phases(root, settings={"actors": 0}):
        with run_context as run:
            Runner(run).run_to_completion()
    write_scores(root.directory)


def are_phases_finished(directory: Path, experiment: Experiment) -> bool:
    """Return whether `run_all_phases` has nothing left to do for `experiment` in `directory`."""
    plans = [plan for plan in experiment.plan_later_phases() if not _is_skipped(experiment, plan)]
    has_scores = (directory / SCORES_FILE).exists() or not any(plan.phase.score for plan in plans)
    directories = [get_phase_directory(directory, plan) for plan in (None, *plans)]
    return has_scores and all(map(read_summary, directories))


def _is_skipped(experiment: Experiment, plan: PhasePlan) -> bool:
    return bool(plan.phase.score) and not (plan.parent or experiment.is_learning)


def _archive_phase(directory: Path) -> None:
    """Make way for a new start of a phase. Results of an earlier one are kept under a new name."""
    if not directory.exists():
        return
    with translate_os_errors(f"move {directory}"):
        if not get_last_checkpoint_step(directory):
            shutil.rmtree(directory)
            return
        paths = (directory.with_name(f"{directory.name}.outdated-{number}") for number in count(1))
        archive_path = directory.rename(next(path for path in paths if not path.exists()))
    logger.info("%s tested an earlier state, and was moved to %s", directory, archive_path)
