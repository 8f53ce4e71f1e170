# Growable arrays on the C heap.

cdef enum:
    MAX_RANKED_INDICES = 128  # up to this length, counting ranks is faster than `qsort`


cdef struct Vector:
    void* items
    int32_t count, capacity


cdef inline int reserve_items(Vector* vector, int count, size_t itemsize) except -1 nogil:
    """Ensure a capacity of `count` items. Invalidates pointers into `vector.items`."""
    return grow_vector(vector, count, itemsize) if count > vector.capacity else 0


cdef int grow_vector(Vector* vector, int min_capacity, size_t itemsize) except -1 nogil:
    cdef int capacity = min_capacity + min_capacity // 4 + max(<int>(48 // itemsize), 3)
    cdef void* items = realloc(vector.items, capacity * itemsize)
    if items == NULL:
        raise_memory_error()
    vector.items = items
    vector.capacity = capacity
    return 0


cdef int raise_memory_error() except -1 with gil:
    raise MemoryError


cdef inline int append_index(Vector* vector, int32_t index) except -1 nogil:
    reserve_items(vector, vector.count + 1, sizeof(int32_t))
    (<int32_t*>vector.items)[vector.count] = index
    vector.count += 1
    return 0


cdef inline int32_t get_index(const Vector* vector, int position) noexcept nogil:
    return (<const int32_t*>vector.items)[position]


cdef inline void prefetch_indices(const Vector* vector) noexcept nogil:
    """Prefetch the first, middle and last index of a nonempty `vector`."""
    cdef const int32_t* indices = <const int32_t*>vector.items
    prefetch(indices)
    prefetch(indices + vector.count // 2)
    prefetch(indices + vector.count - 1)


cdef int compare_indices(const void* left, const void* right) noexcept nogil:
    return (<const int32_t*>left)[0] - (<const int32_t*>right)[0]


cdef inline void sort_indices(Vector* vector) noexcept nogil:
    """Sort a vector of distinct indices."""
    cdef int32_t* indices = <int32_t*>vector.items
    cdef int32_t[MAX_RANKED_INDICES] unsorted
    cdef Py_ssize_t i, k, count = vector.count
    cdef int32_t rank
    if count < 2:
        return
    if count > MAX_RANKED_INDICES:
        qsort(indices, count, sizeof(int32_t), compare_indices)
        return
    memcpy(unsorted, indices, count * sizeof(int32_t))
    for i in range(count):
        rank = 0
        for k in range(count):
            rank += unsorted[k] < unsorted[i]
        indices[rank] = unsorted[i]
