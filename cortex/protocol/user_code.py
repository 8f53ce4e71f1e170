"""Locating the user's own Python files, as opposed to installed libraries."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from xxhash import xxh3_128_hexdigest


def list_user_directories() -> list[Path]:
    """Return the directories of `sys.path` outside the standard library and site-packages."""
    library_directories = [
        Path(directory).resolve()
        for directory in (
            sysconfig.get_path("stdlib"),
            site.getusersitepackages(),
            *site.getsitepackages(),
        )
    ]
    directories = (Path(entry).resolve() for entry in sys.path)
    return [
        directory
        for directory in directories
        if directory.is_dir() and not any(map(directory.is_relative_to, library_directories))
    ]


def hash_user_code(paths: Sequence[Path]) -> dict[str, str]:
    """Hash `paths` and the user's files that they import, directly or not, by relative name.

    Imports are read from the source, so that those inside functions count too.
    """
    roots = list_user_directories()
    hashes = {}
    pending = [(path.parent, Path(path.name)) for path in paths]
    while pending:
        root, relative_path = pending.pop()
        if str(relative_path) in hashes:
            continue
        source = (root / relative_path).read_bytes()
        hashes[str(relative_path)] = xxh3_128_hexdigest(source)
        for name_parts in _list_imported_names(source, relative_path.parent.parts):
            pending += _find_module_files(name_parts, roots)
    return dict(sorted(hashes.items()))


def _list_imported_names(source: bytes, package: tuple[str, ...]) -> Iterator[list[str]]:
    """Yield the parts of each absolute name that `source`, a module of `package`, imports."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Python reports it if the module is ever imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = list(package[: len(package) + 1 - node.level]) if node.level else []
            parents += node.module.split(".") if node.module else []
            yield from ([*parents, alias.name] for alias in node.names)


def _find_module_files(name_parts: list[str], roots: list[Path]) -> list[tuple[Path, Path]]:
    """Return (root, relative path) of each file that importing the name executes."""
    if name_parts[0] == "cortex":
        return []
    candidates = []
    for part_count in range(1, len(name_parts) + 1):
        stem = Path(*name_parts[:part_count])
        candidates += [stem / "__init__.py", stem.with_suffix(".py")]
    for root in roots:
        if files := [(root, path) for path in candidates if (root / path).is_file()]:
            return files
    return []
