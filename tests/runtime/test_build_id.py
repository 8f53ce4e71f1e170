"""The build id covers every kernel source. The tests do not depend on when kernels were built."""

import runpy
import shutil
from pathlib import Path
from unittest.mock import patch

from support.samples import ROOT

from cortex.runtime import build


def evaluate_source_hash():
    """Run setup.py in the working directory without compiling, and return the embedded hash."""

    def select_cpu_kernel(extensions, **_):
        return [extension for extension in extensions if extension.name.endswith(".cpu")]

    with patch("Cython.Build.cythonize", select_cpu_kernel), patch("setuptools.setup") as setup:
        runpy.run_path(str(ROOT / "setup.py"))
    (extension,) = setup.call_args.kwargs["ext_modules"]
    (definition,) = (flag for flag in extension.extra_compile_args if "CX_SOURCES" in flag)
    return definition


def test_the_source_hash_covers_every_file_under_cython_ext(tmp_path, monkeypatch):
    shutil.copytree(
        ROOT / "cython_ext", tmp_path / "cython_ext", ignore=shutil.ignore_patterns(".*")
    )
    monkeypatch.chdir(tmp_path)
    Path("cython_ext/new_family/nested").mkdir(parents=True)
    Path("cython_ext/new_family/nested/helper.pxd").touch()
    paths = [path for path in Path("cython_ext").rglob("*") if path.is_file()]
    assert {".pyx", ".pxd", ".h"} <= {path.suffix for path in paths}
    original_hash = evaluate_source_hash()
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content + b"\n")
        assert evaluate_source_hash() != original_hash, f"SOURCE_HASH does not cover {path}"
        path.write_bytes(content)
    assert evaluate_source_hash() == original_hash


def test_the_build_id_depends_on_the_source_hash(monkeypatch):
    original_id = build.compute_build_id()
    compute_uncached = build.compute_build_id.__wrapped__
    assert compute_uncached() == original_id
    monkeypatch.setattr(build, "SOURCE_HASH", build.SOURCE_HASH + b"0")
    assert compute_uncached() != original_id
