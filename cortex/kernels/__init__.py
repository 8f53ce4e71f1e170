"""The compiled kernels, in the build for this machine's best instruction set.

Their sources are in cython_ext/. Each build has its own directory, and the chosen one is
added to this package's search path.
"""

import os
from pathlib import Path

from cortex.errors import ConfigError
from cortex.kernels.cpu import list_instruction_sets

AVAILABLE = list_instruction_sets()
SIMD = os.environ.get("CORTEX_SIMD") or AVAILABLE[-1]
if SIMD not in AVAILABLE:
    raise ConfigError(f"CORTEX_SIMD is {SIMD!r}, but this machine runs {', '.join(AVAILABLE)}")
__path__.append(str(Path(__file__).parent / SIMD))
