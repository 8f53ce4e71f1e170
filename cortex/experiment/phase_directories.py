"""Where a run keeps its phases: the first in the run directory, the others in `phases/NAME`."""

from pathlib import Path

from cortex.experiment.config import Experiment, PhasePlan
from cortex.storage import checkpoint, run_directory
from cortex.storage.stored_phases import PHASES_DIRECTORY, read_stored_phase


def is_run_directory(directory: Path) -> bool:
    return (directory / run_directory.METADATA_FILE).is_file()


def read_stored_experiment(directory: Path) -> Experiment:
    """Return the experiment of the run in `directory`."""
    run_directory.read_metadata(directory)  # raises unless it is a run directory
    return Experiment.from_file(directory / run_directory.EXPERIMENT_FILE)


def get_phase_directory(root_directory: Path, plan: PhasePlan | None) -> Path:
    """Return the run directory of `plan`, or of the first phase if `plan` is None."""
    return root_directory / PHASES_DIRECTORY / plan.phase.name if plan else root_directory


def find_root_directory(directory: Path) -> Path:
    """Return the run of which `directory` is a later phase, or else `directory` itself."""
    phases_directory = directory.absolute().parent
    is_phase = phases_directory.name == PHASES_DIRECTORY
    if is_phase and is_run_directory(phases_directory.parent):
        return phases_directory.parent
    return directory


def is_phase_current(root_directory: Path, plan: PhasePlan) -> bool:
    """Return whether `plan` has started, and from the state that its parent has now.

    Extending a phase makes the phases that descend from it outdated.
    """
    directory = get_phase_directory(root_directory, plan)
    if not checkpoint.list_checkpoints(directory):
        return False
    if plan.parent is not None and not is_phase_current(root_directory, plan.parent):
        return False
    parent_directory = get_phase_directory(root_directory, plan.parent)
    return checkpoint.is_last_checkpoint(parent_directory, read_stored_phase(directory).origin_name)
