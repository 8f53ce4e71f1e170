# Reading the bottom-up input of one belief node at one step.

from libc.math cimport fabsf
from libc.stdint cimport int32_t, int16_t, uint8_t, uint16_t
from libc.string cimport memcmp, memcpy, memset

from belief.node cimport Dimensions
from common.feeds cimport Feed, gather_field, gather_unit, get_unit_offset
from common.floats cimport rescale_floats


cdef enum:
    SPARSE_SOURCE  # bits, codes or indices, read as 0 and 1
    DENSE_SOURCE
    CHILD_SOURCE  # a level of belief nodes


cdef struct InputSource:
    Feed feed
    int kind
    const int16_t* favourites  # of a child source: (rows, units); -1 where it had no input
    float* messages  # of a child source: the output port that it reads, or NULL


cdef struct Observation:
    InputSource* sources
    int source_count
    Feed attention  # one bit per node or per unit; `data` is NULL without attention
    float precision  # 1 / sigma ** 2
    float noise  # the probability that a child's group differs from the one in a point
    const int32_t* child_group_counts  # by child; also the id that means "any group"
    # The remaining fields describe the node being stepped.
    float* values
    uint8_t* mask  # by value: 1 if it was observed
    int32_t* active_indices  # of the sparse values that are 1
    int active_count
    bint is_binary  # every value was observed, and is 0 or 1
    int unit_count  # the units that were observed
    uint16_t* child_groups  # by child: its most probable group
    float* likelihoods  # (child_count, table_size): P(the child's evidence | its group in a point)
    float* child_costs  # (child_count, table_size): -log of those, after `prepare_table`


cdef inline bint is_attended(
    const Feed* attention, Py_ssize_t row, Py_ssize_t module, int slot
) noexcept nogil:
    if attention.data == NULL:
        return True
    cdef int unit = attention.table[
        module * attention.fan_in + (slot if attention.fan_in > 1 else 0)
    ]
    return unit >= 0 and attention.data[row * attention.units + unit] != 0


cdef inline bint is_field_complete(
    const Feed* attention, const Feed* feed, Py_ssize_t row, Py_ssize_t module, int first_slot
) noexcept nogil:
    """Return whether every unit of a module's field exists and is attended."""
    cdef const int32_t* units = feed.table + module * feed.fan_in
    cdef int slot, sign_bits = 0  # negative once a unit is missing; the loops do not branch
    for slot in range(feed.fan_in):
        sign_bits |= units[slot]
    if attention.data != NULL:
        for slot in range(feed.fan_in):
            sign_bits |= is_attended(attention, row, module, first_slot + slot) - 1
    return sign_bits >= 0


cdef inline void read_child(
    Observation* observation,
    const Dimensions* dims,
    int child,
    const float* evidence,
    int group_count,
    int favourite,
) noexcept nogil:
    cdef float* likelihoods = observation.likelihoods + child * dims.table_size
    cdef float uniform = <float>1 / group_count
    cdef float scale = 1 - observation.noise, floor = observation.noise * uniform
    cdef int group
    if 0 <= favourite < group_count:
        observation.child_groups[child] = favourite
        observation.unit_count += 1
        rescale_floats(likelihoods, evidence, group_count, scale, floor, True)
        likelihoods[group_count] = uniform
    else:
        observation.child_groups[child] = group_count
        for group in range(group_count + 1):
            likelihoods[group] = uniform


cdef inline void read_values(
    Observation* observation, const InputSource* source, Py_ssize_t row, int unit, int offset
) noexcept nogil:
    """Read one unit's values. NaN, and values too large to square safely, are unobserved."""
    cdef const Feed* feed = &source.feed
    cdef const float* values
    cdef int i
    cdef bint is_observed = False
    if source.kind == DENSE_SOURCE:
        values = <const float*>feed.data + get_unit_offset(feed, row, unit)
        for i in range(feed.width):
            if fabsf(values[i]) < <float>1e9:
                observation.values[offset + i] = values[i]
                observation.mask[offset + i] = 1
                is_observed = True
        observation.unit_count += is_observed
        observation.is_binary = False
    else:
        observation.active_count += gather_unit(
            feed, row, unit, offset, observation.active_indices + observation.active_count
        )
        memset(observation.mask + offset, 1, feed.bits)
        observation.unit_count += 1


cdef inline void read_observation(
    Observation* observation, const Dimensions* dims, Py_ssize_t row, Py_ssize_t module
) noexcept nogil:
    cdef const Feed* attention = &observation.attention
    cdef const InputSource* source
    cdef const Feed* feed
    cdef const float* evidence
    cdef int index, slot, unit, favourite, first_slot = 0, offset = 0, child = 0
    memset(observation.values, 0, sizeof(float) * dims.value_count)
    memset(observation.mask, 0, dims.value_count)
    observation.active_count = observation.unit_count = 0
    observation.is_binary = True
    for index in range(observation.source_count):
        source = observation.sources + index
        feed = &source.feed
        if source.kind == SPARSE_SOURCE and is_field_complete(
            attention, feed, row, module, first_slot
        ):
            observation.active_count += gather_field(
                feed, row, module, offset, observation.active_indices + observation.active_count
            )
            memset(observation.mask + offset, 1, feed.fan_in * feed.bits)
            observation.unit_count += feed.fan_in
            offset += feed.fan_in * feed.bits
            first_slot += feed.fan_in
            continue
        for slot in range(feed.fan_in):
            unit = feed.table[module * feed.fan_in + slot]
            if not is_attended(attention, row, module, first_slot + slot):
                unit = -1
            if source.kind == CHILD_SOURCE:
                evidence = <const float*>feed.data + get_unit_offset(feed, row, max(unit, 0))
                favourite = -1 if unit < 0 else source.favourites[row * feed.units + unit]
                read_child(observation, dims, child, evidence, feed.width, favourite)
                child += 1
                continue
            if unit < 0:
                observation.is_binary = False
            else:
                read_values(observation, source, row, unit, offset)
            offset += feed.bits
        first_slot += feed.fan_in
    for index in range(observation.active_count):
        observation.values[observation.active_indices[index]] = 1


cdef struct ObservationCopy:  # the fields of an `Observation` that determine the points' costs
    float* likelihoods
    float* values
    int32_t* active_indices  # their order sets the order of float sums
    uint8_t* mask
    uint16_t* child_groups


cdef inline bint compare_and_copy(void* copy, const void* current, size_t size) noexcept nogil:
    """Copy `size` bytes from `current` to `copy`, and return whether they were already equal."""
    if not size or not memcmp(copy, current, size):
        return True
    memcpy(copy, current, size)
    return False


cdef inline bint refresh_copy(
    ObservationCopy* copy, const Observation* observation, const Dimensions* dims
) noexcept nogil:
    """Update `copy` from `observation`, and return whether they were already equal."""
    cdef size_t table_bytes = sizeof(float) * dims.child_count * dims.table_size
    cdef size_t index_bytes = sizeof(int32_t) * observation.active_count
    cdef size_t group_bytes = sizeof(uint16_t) * dims.child_count
    return (  # `&` does not short-circuit, so every field is copied
        compare_and_copy(copy.likelihoods, observation.likelihoods, table_bytes)
        & compare_and_copy(copy.values, observation.values, sizeof(float) * dims.value_count)
        & compare_and_copy(copy.active_indices, observation.active_indices, index_bytes)
        & compare_and_copy(copy.mask, observation.mask, dims.value_count)
        & compare_and_copy(copy.child_groups, observation.child_groups, group_bytes)
    )
