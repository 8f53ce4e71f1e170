# How a belief node learns its quantization points and the transitions between them.

from libc.stdint cimport int32_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

from belief.node cimport (
    Dimensions, Node, Progress, pack_route_key, update_pattern_cache, update_transition_scale
)


cdef enum:
    MAX_CREDIT = 15
    MAX_VISIT_COUNT = 1 << 30
    SEARCH_BLOCK = 256  # successor slots


cdef inline void remove_transition(
    Node* node, const Dimensions* dims, Py_ssize_t slot
) noexcept nogil:
    """Remove the transition at the flat index `slot`, and shift the point's later ones down."""
    cdef Py_ssize_t point = slot // dims.successor_count
    cdef Py_ssize_t last_slot = (point + 1) * dims.successor_count - 1
    while slot < last_slot:
        node.successors[slot] = node.successors[slot + 1]
        node.transition_counts[slot] = node.transition_counts[slot + 1]
        slot += 1
    node.successors[last_slot] = -1
    node.transition_counts[last_slot] = 0
    update_transition_scale(node, dims, point)


cdef inline void increment_count(
    int32_t* keys, float* counts, int slot_count, int32_t key
) noexcept nogil:
    """Count `key`. In a full table a new key decrements the lowest count, and replaces it at 1."""
    cdef int slot, rarest_slot = 0
    for slot in range(slot_count):
        if keys[slot] == key or counts[slot] <= 0:
            keys[slot] = key
            counts[slot] += 1
            return
        if counts[slot] < counts[rarest_slot]:
            rarest_slot = slot
    if counts[rarest_slot] > 1:
        counts[rarest_slot] -= 1
    else:
        keys[rarest_slot] = key


cdef inline void erase_point(Node* node, const Dimensions* dims, int point) noexcept nogil:
    """Remove the visits and routes of `point`, and the transitions from it and to it."""
    cdef const int32_t* successors = node.successors
    cdef Py_ssize_t first_slot = <Py_ssize_t>point * dims.successor_count
    cdef Py_ssize_t slot_count = <Py_ssize_t>dims.max_points * dims.successor_count
    cdef Py_ssize_t slot, block, start
    cdef int block_size, is_found
    for slot in range(first_slot, first_slot + dims.successor_count):
        node.successors[slot] = -1
        node.transition_counts[slot] = 0
    memset(
        node.route_counts + <Py_ssize_t>point * dims.route_count,
        0,
        sizeof(float) * dims.route_count,
    )
    # Few blocks contain `point`, and the loop that tests a block vectorises.
    for block in range((slot_count + SEARCH_BLOCK - 1) // SEARCH_BLOCK):
        start = block * SEARCH_BLOCK
        block_size = min(<Py_ssize_t>SEARCH_BLOCK, slot_count - start)
        is_found = 0
        for slot in range(block_size):
            is_found |= successors[start + slot] == point
        if is_found:
            for slot in range(start, start + block_size):
                if successors[slot] == point:
                    remove_transition(node, dims, slot)
    node.group_visit_counts[node.point_groups[point]] -= node.visit_counts[point]
    node.visit_counts[point] = 0
    node.transition_scales[point] = 0


cdef inline int allocate_point(Node* node, const Dimensions* dims, bint recycle) noexcept nogil:
    """Return the index for a new point, or -1.

    A full node uses clock replacement: a visit adds a credit to a point, each request takes one
    from the point at the cursor, and a point without credit is replaced.
    """
    cdef Progress* progress = node.progress
    cdef int point = progress.recycle_cursor
    if progress.point_count < dims.max_points:
        progress.point_count += 1
        return progress.point_count - 1
    if not recycle:
        return -1
    progress.recycle_cursor = (point + 1) % dims.max_points
    if node.credits[point]:
        node.credits[point] -= 1
        return -1
    if point == progress.previous_point:
        return -1
    erase_point(node, dims, point)
    return point


cdef inline int choose_initial_group(
    const Node* node, const Dimensions* dims, int nearest_point
) noexcept nogil:
    """Return a new point's group: its predecessor's, else an empty one, else `nearest_point`'s."""
    cdef int group
    if node.progress.previous_point >= 0:
        return node.point_groups[node.progress.previous_point]
    for group in range(dims.group_count):
        if not node.group_visit_counts[group]:
            return group
    return node.point_groups[nearest_point]


cdef inline void store_point(
    Node* node,
    const Dimensions* dims,
    Py_ssize_t point,
    const float* values,
    const uint16_t* child_groups,
    int group,
) noexcept nogil:
    memcpy(node.patterns + point * dims.value_count, values, sizeof(float) * dims.value_count)
    memcpy(
        node.child_groups + point * dims.child_count,
        child_groups,
        sizeof(uint16_t) * dims.child_count,
    )
    node.point_groups[point] = group
    node.progress.new_point_count += 1
    update_pattern_cache(node, dims, point)


cdef inline void adapt_pattern(
    Node* node, const Dimensions* dims, Py_ssize_t point, const float* values, const uint8_t* mask
) noexcept nogil:
    """Update the pattern of `point`, the running mean of its inputs, where `mask` is 1."""
    cdef float* pattern = node.patterns + point * dims.value_count
    cdef float rate = <float>1 / <float>(node.visit_counts[point] + 1)
    cdef int i
    for i in range(dims.value_count):
        pattern[i] += mask[i] * rate * (values[i] - pattern[i])
    update_pattern_cache(node, dims, point)


cdef inline void record_visit(Node* node, const Dimensions* dims, int point) noexcept nogil:
    """Count a visit to `point`, and the transition and the route that led to it."""
    cdef Progress* progress = node.progress
    cdef Py_ssize_t previous = progress.previous_point, offset
    if node.visit_counts[point] < MAX_VISIT_COUNT:
        node.visit_counts[point] += 1
        node.group_visit_counts[node.point_groups[point]] += 1
    if node.credits[point] < MAX_CREDIT:
        node.credits[point] += 1
    if previous >= 0:
        offset = previous * dims.successor_count
        increment_count(
            node.successors + offset, node.transition_counts + offset, dims.successor_count, point
        )
        update_transition_scale(node, dims, previous)
        if progress.second_previous_point >= 0 and dims.route_count:
            offset = previous * dims.route_count
            increment_count(
                node.route_keys + offset,
                node.route_counts + offset,
                dims.route_count,
                pack_route_key(progress.second_previous_point, point),
            )
    progress.second_previous_point = previous
    progress.previous_point = point
    progress.learning_step_count += 1
