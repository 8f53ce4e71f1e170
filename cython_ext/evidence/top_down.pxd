# Top-down support: a module lists the parts of its leading models, and the modules below it favour
# those. A part is a module's slot in the upper module's field, and one of that module's ids.

from libc.stdint cimport int32_t

from evidence.module cimport ID_COUNT, Module, get_surface
from evidence.surfaces cimport Surface
from evidence.vectors cimport ZERO, clip_below

cdef enum:
    MAX_EXPECTED_PARTS = 64

cdef extern from *:
    # Models within this evidence of the best are all listed, so that support breaks no tie.
    const float EXPECTATION_BEAM "12.0f"


cdef inline void write_expected_parts(
    const Module* module, int fan_in, int32_t* out
) noexcept nogil:
    """Write distinct values of slot * ID_COUNT + id, padded with -1."""
    cdef const Surface* surface
    cdef int i, j, k, part, count = 0
    for i in range(MAX_EXPECTED_PARTS):
        out[i] = -1
    for i in range(module.registers.hypothesis_count):
        if module.hypotheses[i].evidence < clip_below(
            module.hypotheses[0].evidence - EXPECTATION_BEAM, ZERO
        ):
            break
        surface = get_surface(module, &module.hypotheses[i])
        for j in range(surface.part_count):
            part = (surface.parts[j] - 1) % fan_in * ID_COUNT + (surface.parts[j] - 1) // fan_in
            k = 0
            while k < count and out[k] != part:
                k += 1
            if k == count < MAX_EXPECTED_PARTS:
                out[count] = part
                count += 1


cdef inline void mark_expected_models(
    const Module* module, const int32_t* parts, int slot, bint* is_expected
) noexcept nogil:
    """Set `is_expected` for each hypothesis whose model an upper module lists in `parts`."""
    cdef int i, j, part
    for i in range(module.registers.hypothesis_count):
        part = slot * ID_COUNT + get_surface(module, &module.hypotheses[i]).unit
        for j in range(MAX_EXPECTED_PARTS):
            is_expected[i] |= parts[j] == part
