"""Build every kernel in cython_ext/ once per instruction set."""

import hashlib
import os
import platform
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

SOURCES = Path("cython_ext")
GENERATED = Path("build/cython")
PACKAGE = "cortex.kernels"
PORTABLE = {"cpu", "_shared"}  # loaded before an instruction set is chosen
ALL_SOURCES = sorted(path for path in SOURCES.rglob("[a-z]*") if path.is_file())
SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, ALL_SOURCES))).hexdigest()

# No contraction and no fast-math: every instruction set must round alike.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-trapping-math", "-fno-math-errno"]
# With CORTEX_CHECKED=1, indices are checked and sanitizers are on; .ci/sanitize uses it.
CHECKED = os.environ.get("CORTEX_CHECKED") == "1"
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if CHECKED else []
if CHECKED:
    FLAGS += [*SANITIZERS, "-O1", "-g1", "-fno-wrapv"]
AVX2 = ["-mavx2", "-mbmi", "-mbmi2", "-mpopcnt"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl", "-mprefer-vector-width=512"]
INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}


def create_variants(kernel: Extension) -> list[Extension]:
    """One extension per instruction set, all compiled from the same generated C file."""
    name = kernel.name.rpartition(".")[2]
    generated = Path(kernel.sources[0])
    options = {
        "include_dirs": [str(SOURCES), str(generated.parent)],
        "extra_link_args": SANITIZERS,
        "depends": [str(generated), *map(str, SOURCES.rglob("*.h"))],
    }
    if name in PORTABLE:
        if name == "cpu":  # it embeds SOURCE_HASH
            options["depends"] += map(str, ALL_SOURCES)
        flags = ["-O1", "-g0", f'-DCX_SOURCES="{SOURCE_HASH}"']
        return [Extension(kernel.name, kernel.sources, extra_compile_args=flags, **options)]
    extensions = []
    for simd, flags in INSTRUCTION_SETS.items():
        unit = generated.with_name(f"{name}_{simd}.c")  # one object file per instruction set
        if not unit.exists():
            unit.write_text(f'#include "{generated.name}"\n')
        target = f"{PACKAGE}.{simd}.{name}"
        extensions.append(
            Extension(target, [str(unit)], extra_compile_args=FLAGS + flags, **options)
        )
        Path(*target.split(".")).parent.mkdir(exist_ok=True)
    return extensions


GENERATED.mkdir(parents=True, exist_ok=True)
kernels = cythonize(
    [Extension(f"{PACKAGE}.{pyx.stem}", [str(pyx)]) for pyx in sorted(SOURCES.rglob("*.pyx"))]
    + [Extension(f"{PACKAGE}._shared", [str(GENERATED / "_shared.c")])],
    build_dir=str(GENERATED),
    include_path=[str(SOURCES)],
    shared_utility_qualified_name=f"{PACKAGE}._shared",
    compiler_directives={
        "language_level": 3,
        "boundscheck": CHECKED,
        "wraparound": False,
        "initializedcheck": CHECKED,
        "cdivision": True,
        "auto_pickle": False,
    },
)
setup(
    ext_modules=[extension for kernel in kernels for extension in create_variants(kernel)],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
