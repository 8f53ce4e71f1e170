"""The base of the classes that provide one task on top of a simulator."""

import os
import tempfile
from pathlib import Path
from typing import Any, Self

from cortex.pickling import create_instance, get_pickled_class
from cortex.simulator.simulator import Simulator
from cortex.storage.checkpoint import Checkpoint


class SimulatorWrapper:
    """Owns a simulator. It is saved as a checkpoint, and a pickle holds that checkpoint's files.

    Attributes
    ----------
    sim : Simulator
        The simulator, which may be used directly. After unpickling, it runs in process.
    """

    sim: Simulator

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Add a checkpoint to a directory, and return the checkpoint's path.

        Parameters
        ----------
        folder : str or path
            The directory. It is created if necessary, and its earlier checkpoints are kept.
        """
        return self.sim.save(folder, self._export_attachments())

    def close(self) -> None:
        """Close the simulator. State that was not saved is lost."""
        self.sim.close()

    def _export_attachments(self) -> dict[str, bytes]:
        """Return the wrapper's own state, which is stored in the checkpoint by name."""
        return {}

    def _import_attachments(self, checkpoint: Checkpoint) -> None:
        """Restore what `_export_attachments` returned."""

    def __reduce__(self) -> tuple[Any, ...]:
        return create_instance, (get_pickled_class(self),), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(prefix="cortex-pickle-") as directory:
            files = {path.name: path.read_bytes() for path in self.save(directory).iterdir()}
        attributes = {name: value for name, value in vars(self).items() if name != "sim"}
        return {"checkpoint": files, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        with tempfile.TemporaryDirectory(prefix="cortex-pickle-") as directory:
            for name, data in state["checkpoint"].items():
                Path(directory, name).write_bytes(data)
            checkpoint = Checkpoint(directory)
            self._import_attachments(checkpoint)
            self.sim = Simulator(checkpoint)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.sim.network}, at step {self.sim.steps:,}>"
