# A queue of the cache lines that the next mac will read.
#
# A core has few outstanding cache misses, and a prefetch stalls until one completes. The queue is
# therefore issued in batches between the stages of the current mac's step, which hides both.

from libc.stdint cimport int32_t, uint64_t

from common.simd cimport prefetch
from sparsey.bundles cimport MAX_HYPOTHESES, Bundle


cdef enum:
    QUEUE_CAPACITY = 512  # lines beyond these would evict the current mac's from the L1 cache
    LINE_WORDS = 8


cdef struct PrefetchQueue:
    int count, issued_count
    const void* addresses[QUEUE_CAPACITY]


cdef inline void reset_queue(PrefetchQueue* queue) noexcept nogil:
    queue.count = queue.issued_count = 0


cdef inline void issue_prefetches(PrefetchQueue* queue, int max_count) noexcept nogil:
    cdef int i, stop = min(queue.issued_count + max_count, queue.count)
    for i in range(queue.issued_count, stop):
        prefetch(queue.addresses[i])
    queue.issued_count = stop


cdef inline void enqueue_range(
    PrefetchQueue* queue, const void* start, Py_ssize_t word_count
) noexcept nogil:
    cdef int i, first = queue.count
    cdef int count = min((word_count + LINE_WORDS - 1) // LINE_WORDS, QUEUE_CAPACITY - first)
    for i in range(count):
        (queue.addresses + first)[i] = <const uint64_t*>start + i * LINE_WORDS
    queue.count += count


cdef inline void enqueue_bundle(
    PrefetchQueue* queue, const Bundle* bundle, Py_ssize_t mac, Py_ssize_t word_count
) noexcept nogil:
    """Queue the penalties of `mac`, and the first line of each row in `bundle.upcoming`."""
    cdef const uint64_t* weights = bundle.weights + mac * bundle.row_count * word_count
    cdef const int32_t* rows
    cdef const void** addresses
    cdef int list_index, i, count
    enqueue_range(queue, bundle.penalty + mac * 64 * word_count, 16 * word_count)
    for list_index in range(MAX_HYPOTHESES):
        rows = bundle.upcoming.rows + list_index * bundle.max_active_rows
        count = min(bundle.upcoming.counts[list_index], QUEUE_CAPACITY - queue.count)
        addresses = queue.addresses + queue.count
        for i in range(count):
            addresses[i] = weights + rows[i] * word_count
        queue.count += count
