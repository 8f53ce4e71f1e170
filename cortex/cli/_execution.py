"""What `run` and `resume` share: progress output, signal handling and the summary."""

import shlex
from contextlib import AbstractContextManager
from typing import Any, Literal

from cortex.cli._display import print_table
from cortex.cli._messages import print_message
from cortex.cli._progress import Progress, call_periodically, show_progress
from cortex.engine.recording import select_recordings
from cortex.experiment.runner import Runner
from cortex.experiment.runs import Run
from cortex.experiment.stopping import StopCondition
from cortex.formatting import format_cell
from cortex.storage.status_file import StoredStatus, delete_status, write_status


def execute_run(run_context: AbstractContextManager[Run], max_seconds: float | None) -> int:
    """Execute the run that `create_run` or `open_run` opens, and return the exit code."""
    stop_condition = StopCondition(max_seconds)
    monitor: _RunMonitor | None = None

    def get_progress() -> Progress:
        return monitor.get_progress() if monitor else Progress("checking the input")

    with show_progress(get_progress), run_context as run:
        if omissions := list_recording_omissions(run):
            print_message(f"Not recorded: {'; '.join(omissions)}. The key `record` chooses.")
        runner = Runner(run, stop_condition)
        monitor = _RunMonitor(run, runner)
        with stop_condition.handle_signals(lambda: runner.status.phase == "starting"):
            summary = monitor.run_to_completion()
    if summary is None:
        print_message(
            f"Stopped; the last checkpoint is at step {runner.checkpoint_step:,}. "
            f"Continue with: cortex resume {shlex.quote(str(run.directory))}"
        )
        return stop_condition.exit_code or 1
    _print_summary(summary)
    print(f"Digest {summary['digest']}. Results are in {run.directory}")
    return 0


class _RunMonitor:
    """Keeps status.json up to date while a runner executes."""

    def __init__(self, run: Run, runner: Runner) -> None:
        self._run, self._runner = run, runner

    def get_progress(self) -> Progress:
        status = self._runner.status
        step_count = max(status.step, self._run.expected_step_count)  # which may be an estimate
        return Progress(status.phase, status.step, step_count, status.steps_per_second)

    def run_to_completion(self) -> dict[str, Any] | None:
        self._write_status("running")
        try:
            with call_periodically(lambda: self._write_status("running")):
                summary = self._runner.run_to_completion()
        except Exception as error:
            self._write_status("failed", format_cell(str(error)))
            raise
        except BaseException:
            self._write_status("stopped")
            raise
        if summary is None:
            self._write_status("stopped")
        else:
            delete_status(self._run.directory)
        return summary

    def _write_status(
        self, state: Literal["running", "stopped", "failed"], error: str | None = None
    ) -> None:
        progress = self.get_progress()
        status = StoredStatus(
            state=state,
            phase=progress.phase,
            step=progress.completed,
            step_count=progress.total or 0,
            steps_per_second=progress.rate,
            seconds_left=progress.seconds_left,
            error=error,
        )
        write_status(self._run.directory, status)


def list_recording_omissions(run: Run) -> list[str]:
    """Describe the outputs and inputs that `run` does not record in full."""
    network = run.experiment.network
    selections = {item.name: item for item in select_recordings(network, run.experiment.record)}
    names_by_omission: dict[str, list[str]] = {}
    for level in network.levels:
        selection = selections.get(level.name)
        omissions = []
        if selection is None:
            omissions.append("any output")
        else:
            if selection.stride > 1:
                omissions.append(f"all but 1 in {selection.stride:,} steps")
            if selection.count < level.modules:
                omissions.append(f"all but {selection.count:,} of {level.modules:,} modules")
            if ports := [port for port in network.ports[level.name] if port not in selection.ports]:
                omissions.append(f"the ports {', '.join(ports)}")
        for omission in omissions:
            names_by_omission.setdefault(omission, []).append(format_cell(level.name))
    input_stride = run.metadata.input_stride
    if input_stride != 1:
        omission = f"all but 1 in {input_stride:,} steps" if input_stride else "any step"
        names_by_omission.setdefault(omission, []).append("the input")
    return [f"{omission} of {', '.join(names)}" for omission, names in names_by_omission.items()]


def _print_summary(summary: dict[str, Any]) -> None:
    print_table([{"level": name} | metrics for name, metrics in summary["levels"].items()])
    if summary["table"]:
        print()
        print_table(summary["table"])
    actor_count, seconds = summary["actors"], summary["step_seconds"]
    placement = "in process"
    if actor_count:
        placement = "on 1 Ray actor" if actor_count == 1 else f"on {actor_count} Ray actors"
    rate = f"{summary['module_steps'] / seconds:,.0f} module-steps/s"
    print(
        f"\n{summary['steps']:,} steps {placement} in {seconds:.2f} s ({rate}, {summary['simd']})"
    )
    if "seconds" in summary:  # version 0.1.0 did not store it
        print(f"Seconds: {_format_seconds(summary['seconds'])}")


def _format_seconds(seconds_by_name: dict[str, Any]) -> str:
    """Format a breakdown of time. A value may itself be a breakdown."""
    parts = []
    for name, seconds in seconds_by_name.items():
        if isinstance(seconds, dict):
            parts.append(f"{name} {sum(seconds.values()):,.2f} ({_format_seconds(seconds)})")
        else:
            parts.append(f"{format_cell(name)} {seconds:,.2f}")
    return ", ".join(parts)
