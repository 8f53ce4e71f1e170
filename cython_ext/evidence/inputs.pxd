# The feeds of a group of evidence modules, and their values at one step.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from common.feeds cimport Feed, get_unit_offset
from evidence.module cimport MAX_HYPOTHESES, Module
from evidence.samples cimport read_sample
from evidence.top_down cimport mark_expected_models


cdef struct Inputs:  # the `data` of an absent feed is NULL
    Feed observations, parts, labels, switches, top_down
    const int64_t* top_down_slots


cdef inline Py_ssize_t _find_offset(
    const Feed* feed, Py_ssize_t row, Py_ssize_t module_index, int slot
) noexcept nogil:
    """Return the offset in `feed.data`, in values, or -1 if the feed or the unit is absent."""
    cdef int unit = feed.table[module_index * feed.fan_in + slot] if feed.data != NULL else -1
    return get_unit_offset(feed, row, unit) if unit >= 0 else -1


cdef inline bint read_input(
    const Inputs* inputs, Py_ssize_t row, Py_ssize_t module_index, int slot, float* sample
) noexcept nogil:
    """Write the sample in input `slot` of a module. Return False if there is none."""
    cdef Py_ssize_t offset = _find_offset(&inputs.observations, row, module_index, slot)
    cdef const int32_t* part_ids = <const int32_t*>inputs.parts.data
    cdef int part = 0
    if offset < 0:
        return False
    if part_ids != NULL:  # ids are private to each sender, so the slot is part of the feature
        part = part_ids[_find_offset(&inputs.parts, row, module_index, slot)]
        part = 1 + part * inputs.parts.fan_in + slot
    return read_sample(<const float*>inputs.observations.data + offset, part, sample)


cdef inline int read_label(
    const Inputs* inputs, Py_ssize_t row, Py_ssize_t module_index
) noexcept nogil:
    """Return the module's label, or -1 without one."""
    cdef Py_ssize_t offset = _find_offset(&inputs.labels, row, module_index, 0)
    return max((<const int32_t*>inputs.labels.data)[offset], -1) if offset >= 0 else -1


cdef inline bint accepts_votes(
    const Inputs* inputs, Py_ssize_t row, Py_ssize_t module_index
) noexcept nogil:
    cdef Py_ssize_t offset = _find_offset(&inputs.switches, row, module_index, 0)
    return offset < 0 or inputs.switches.data[offset]


cdef inline void add_top_down_support(
    const Inputs* inputs, Py_ssize_t row, Py_ssize_t module_index, Module* module, float weight
) noexcept nogil:
    """Support the models that any module above listed at the step before `row`."""
    cdef const Feed* feed = &inputs.top_down
    cdef bint[MAX_HYPOTHESES] is_expected
    cdef Py_ssize_t offset
    cdef int i
    memset(is_expected, 0, sizeof(is_expected))
    for i in range(feed.fan_in):
        offset = _find_offset(feed, row, module_index, i)  # the feed has a delay of one step
        if offset >= 0:
            mark_expected_models(
                module, <const int32_t*>feed.data + offset,
                inputs.top_down_slots[module_index * feed.fan_in + i], is_expected
            )
    for i in range(module.registers.hypothesis_count):
        if is_expected[i]:
            module.hypotheses[i].support += weight
