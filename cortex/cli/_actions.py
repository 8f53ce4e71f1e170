"""argparse actions for paths and cluster addresses."""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from cortex.errors import ConfigError, prefix_errors
from cortex.runtime.addresses import check_cluster_address


class _ConvertingAction(argparse.Action):
    """Stores the converted text. Unlike `type=`, it lets a `CortexError` reach `main` unchanged."""

    def convert_argument(self, text: str) -> object:
        raise NotImplementedError

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, text: Any, option: str | None = None
    ) -> None:
        if text is None:  # an omitted optional positional argument
            return
        with prefix_errors(option) if option else nullcontext():
            value = self.convert_argument(text)
        is_repeatable = isinstance(self.default, list)
        values = [*getattr(namespace, self.dest), value] if is_repeatable else value
        setattr(namespace, self.dest, values)


class PathAction(_ConvertingAction):
    """A path, with `~` expanded. A URL is refused."""

    def convert_argument(self, text: str) -> Path:
        from cortex.storage.files import resolve_user_path

        return resolve_user_path(text)


class InputPathAction(PathAction):
    """A path that must exist."""

    def convert_argument(self, text: str) -> Path:
        path = super().convert_argument(text)
        if not path.exists():
            raise ConfigError(f"{path} does not exist")
        return path


class InputFileAction(InputPathAction):
    """A path that must exist and not be a directory."""

    def convert_argument(self, text: str) -> Path:
        path = super().convert_argument(text)
        if path.is_dir():
            raise ConfigError(f"{path} is a directory, not a file")
        return path


class ClusterAction(_ConvertingAction):
    def convert_argument(self, text: str) -> str:
        check_cluster_address(text)
        return text
