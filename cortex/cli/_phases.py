"""Executing all phases of a run, for `run` and `resume`."""

import argparse
import io
import shlex
import warnings
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stdout,
)

from cortex.cli._display import print_table
from cortex.cli._execution import execute_run
from cortex.cli._messages import print_message
from cortex.cli._progress import Progress, show_progress
from cortex.experiment.phases import iterate_later_phases
from cortex.experiment.runs import Run
from cortex.experiment.scoring import format_scores, write_scores
from cortex.experiment.stopping import StopCondition
from cortex.formatting import format_cell
from cortex.models.sparsey import FullLevelWarning
from cortex.storage.run_directory import read_summary

_PHASE_START_SECONDS = 10  # with less time left, --max-time stops a run between phases


def execute_phases(run_context: AbstractContextManager[Run], args: argparse.Namespace) -> int:
    """Execute the run that `run_context` opens and its later phases. Return the exit code."""
    settings = {"actors": args.actors, "checkpoint_every": args.checkpoint_every}
    stop_condition = StopCondition(args.max_time)
    with _enter_with_progress(run_context) as root:
        has_progressed = read_summary(root.directory) is None
        if exit_code := _execute_phase(root, args.max_time):
            return exit_code
        for plan, phase_context in iterate_later_phases(root, args.input, settings):
            if has_progressed and stop_condition.should_stop(_PHASE_START_SECONDS):
                command = f"cortex resume {shlex.quote(str(root.directory))}"
                print_message(f'Stopped before phase "{plan.phase.name}". Continue with: {command}')
                return stop_condition.exit_code or 1
            print_message(f'Phase "{plan.phase.name}"')
            # The scores replace a scored phase's summary.
            output_context = redirect_stdout(io.StringIO()) if plan.phase.score else nullcontext()
            with _enter_with_progress(phase_context) as run, output_context:
                has_progressed |= read_summary(run.directory) is None
                if exit_code := _execute_phase(run, args.max_time):
                    return exit_code
        if scores := write_scores(root.directory):
            print()
            print_table(format_scores(scores))
    return 0


@contextmanager
def _enter_with_progress(run_context: AbstractContextManager[Run]) -> Iterator[Run]:
    with ExitStack() as stack:
        with show_progress(lambda: Progress("checking the input")):
            run = stack.enter_context(run_context)
        yield run


def _execute_phase(run: Run, max_seconds: float | None) -> int:
    with warnings.catch_warnings(action="ignore", category=FullLevelWarning):
        exit_code = execute_run(nullcontext(run), max_seconds)
    summary = read_summary(run.directory)
    if exit_code or not summary:
        return exit_code
    for level in run.experiment.network.levels:
        dropped_count = summary["levels"][level.name].get("dropped")
        if dropped_count and level.model.model_name == "episodic-sparsey":
            name = format_cell(level.name)
            print(
                f"{name} is full: {dropped_count:,} novel frames were not stored. "
                f"Raise level.{name}.params.capacity, which is {vars(level.model)['capacity']:,}."
            )
    return 0
