"""The instruction sets of this processor. The lists match the compiler flags in setup.py."""

cdef extern from *:
    """
    #if defined(__x86_64__)
    #define CX_HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define CX_HAS(feature) 0
    #endif
    #define CX_AVX2 (CX_HAS("avx2") && CX_HAS("bmi") && CX_HAS("bmi2") && CX_HAS("popcnt"))
    #define CX_AVX512 (CX_AVX2 && CX_HAS("avx512f") && CX_HAS("avx512bw") \\
                       && CX_HAS("avx512dq") && CX_HAS("avx512vl"))
    """
    bint CX_AVX2, CX_AVX512
    const char* CX_SOURCES

SOURCE_HASH = <bytes>CX_SOURCES  # of all the kernels' sources, which are not installed


def list_instruction_sets():
    """Return the builds that this processor can run, slowest first."""
    is_supported = {"baseline": True, "avx2": CX_AVX2, "avx512": CX_AVX512}
    return [name for name in is_supported if is_supported[name]]
