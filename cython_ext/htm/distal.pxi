# Distal segments and their synapses.
#
# The state is a segment table and one pool of synapses. Two indexes are derived from it, and no
# result depends on their order:
# - `targets` lists the segments that each cell projects to. It covers only synapses from
#   `min_indexed_synapse` up, so unconnected synapses that were grown on noise cost nothing.
# - `signatures` lists each column's segments with a bit mask of their source columns. The mask
#   bounds a segment's overlap, which excludes most segments when a column bursts.

include "vectors.pxi"

cpdef enum:
    CELL_BITS = 20  # a synapse is permanence << CELL_BITS | source cell
    DISTAL_PERMANENCE_SCALE = 4000  # represents 1.0

cdef enum:
    CELL_MASK = (1 << 20) - 1
    BLOCK_SIZE = 4  # the pool is allocated in blocks of this many synapses
    MAX_SEGMENT_BLOCKS = 64
    SIGNATURE_BITS = 192
    PREFETCHED_LISTS = 12  # how far `find_segments` prefetches ahead


cdef struct Segment:
    uint32_t cell
    uint32_t first_block  # for a free segment: 1 + the next free segment, or 0
    uint32_t last_used  # the learning step in which it was created or last reinforced
    uint16_t synapse_count
    uint16_t block_count  # 0 for a free segment


cdef struct SegmentSignature:
    uint64_t[3] mask
    uint32_t segment, synapse_count


cdef struct PoolCounters:
    int64_t allocated_segment_count  # including free ones
    int64_t segment_count, allocated_block_count, synapse_count
    int64_t free_segment_head  # 1 + the first free segment, or 0
    int64_t eviction_cursor
    # By length in blocks: 1 + the first block of the first free extent, or 0. The first word of a
    # free extent links to the next in the same way.
    int64_t[MAX_SEGMENT_BLOCKS + 1] free_extent_heads


@cython.final
@cython.no_gc_clear
cdef class DistalSegments(StatefulKernel):
    cdef Segment* segments
    cdef uint32_t* pool
    cdef PoolCounters* counters
    cdef Py_ssize_t segment_capacity, block_capacity
    cdef Vector* targets  # by source cell: int32 segments
    cdef Vector visited_lists  # scratch: copies of the nonempty `targets` of the active cells
    cdef Vector* signatures  # by column: SegmentSignature items
    cdef int32_t* signature_indices  # by segment: its index in its column's `signatures`
    cdef uint8_t* overlaps  # by segment; all zero between calls of `find_segments`
    cdef uint8_t* segment_counts  # by cell
    cdef const uint8_t* signature_bits  # by source cell
    cdef int column_count, cells_per_column, source_count, max_segments
    cdef uint32_t min_indexed_synapse

    def __init__(
        self, int column_count, int cells_per_column, int external_count, int max_segments,
        min_indexed_permanence, state, prefix,
    ):
        self.attach_state(state, prefix)
        self.segments = <Segment*>self.bind_state(
            "segments", (64, sizeof(Segment) // 4), "uint32", True
        )
        self.pool = <uint32_t*>self.bind_state("synapses", (256, BLOCK_SIZE), "uint32", True)
        self.counters = <PoolCounters*>self.bind_state(
            "ledger", (sizeof(PoolCounters) // 8,), "int64"
        )
        self.segment_capacity = self.get_row_count("segments")
        self.block_capacity = self.get_row_count("synapses")
        source_count = column_count * cells_per_column + external_count
        self.targets = <Vector*>self.allocate_scratch(source_count * sizeof(Vector))
        self.signatures = <Vector*>self.allocate_scratch(column_count * sizeof(Vector))
        # `__dealloc__` iterates over these counts, so they are set after the allocations.
        self.source_count = source_count
        self.column_count = column_count
        self.cells_per_column = cells_per_column
        self.max_segments = max_segments
        self.min_indexed_synapse = min_indexed_permanence << CELL_BITS
        self.segment_counts = <uint8_t*>self.allocate_scratch(column_count * cells_per_column)
        bits = (np.arange(column_count + external_count) % SIGNATURE_BITS).astype(np.uint8)
        cell_bits = bits[:column_count].repeat(cells_per_column)
        self.signature_bits = self.bind_uint8(np.append(cell_bits, bits[column_count:]))
        self.resize_segment_buffers(0)
        self.check_allocations()
        self.build_indexes()

    def __dealloc__(self):
        cdef int i
        for i in range(self.source_count):
            free(self.targets[i].items)
        for i in range(self.column_count):
            free(self.signatures[i].items)
        free(self.visited_lists.items)
        free(self.signature_indices)
        free(self.overlaps)

    cdef check_allocations(self):
        """Check that each block has at most one owner, and that every free list terminates."""
        cdef const PoolCounters* counters = self.counters
        cdef const Segment* record
        cdef int64_t segment, link, length, live_count = 0
        cdef int64_t segment_total = counters.allocated_segment_count
        cdef int64_t block_total = counters.allocated_block_count
        self.check_range(
            "ledger", "allocated segment count", segment_total, 0, self.segment_capacity + 1
        )
        self.check_range("ledger", "allocated block count", block_total, 0, self.block_capacity + 1)
        self.check_range("ledger", "eviction cursor", counters.eviction_cursor, 0, COUNTER_LIMIT)

        cdef uint8_t[::1] is_used = np.zeros(block_total, np.uint8)
        for segment in range(segment_total):
            record = self.segments + segment
            if record.block_count:
                self.mark_used("segments", "block", is_used, record.first_block, record.block_count)
                live_count += 1
        for length in range(1, MAX_SEGMENT_BLOCKS + 1):
            link = counters.free_extent_heads[length]
            while link:
                self.mark_used("ledger", "free-list block", is_used, <uint64_t>link - 1, length)
                link = self.pool[(link - 1) * BLOCK_SIZE]
        self.check_range(
            "ledger", "segment count", counters.segment_count, live_count, segment_total + 1
        )

        is_used = np.zeros(segment_total, np.uint8)
        link = counters.free_segment_head
        while link:
            segment = <uint64_t>link - 1
            self.mark_used("ledger", "free-list segment", is_used, segment, 1)
            if self.segments[segment].block_count:
                self.raise_state_error("ledger", f"free-list segment {segment} is in use")
            link = self.segments[segment].first_block

    cdef build_indexes(self):
        """Validate each stored segment, and add it to `targets` and `signatures`."""
        cdef int segment, i, cell_count = self.column_count * self.cells_per_column
        cdef const Segment* record
        cdef uint32_t synapse
        for segment in range(self.counters.allocated_segment_count):
            record = self.segments + segment
            if not record.block_count:
                continue
            self.check_range("segments", "cell", record.cell, 0, cell_count)
            self.check_range(
                "segments", "block count", record.block_count, 1, MAX_SEGMENT_BLOCKS + 1
            )
            self.check_range(
                "segments", "synapse count", record.synapse_count,
                0, record.block_count * BLOCK_SIZE + 1,
            )
            for i in range(record.synapse_count):
                synapse = self.get_synapses(segment)[i]
                self.check_range("synapses", "source", synapse & CELL_MASK, 0, self.source_count)
                self.update_targets(segment, 0, synapse)
            self.register_segment(segment)
            self.update_signature(segment)

    cdef int resize_segment_buffers(self, Py_ssize_t old_capacity) except -1:
        cdef void* indices = realloc(self.signature_indices, 4 * (self.segment_capacity + 1))
        if indices == NULL:
            raise MemoryError
        self.signature_indices = <int32_t*>indices
        cdef void* overlaps = realloc(self.overlaps, self.segment_capacity + 1)
        if overlaps == NULL:
            raise MemoryError
        self.overlaps = <uint8_t*>overlaps
        memset(self.overlaps + old_capacity, 0, self.segment_capacity - old_capacity)
        return 0

    cdef int grow_segment_table(self) except -1 with gil:
        old_capacity = self.segment_capacity
        capacity = min(old_capacity + old_capacity // 8 + 64, self.max_segments)
        self.segments = <Segment*>self.grow_state("segments", capacity, "uint32")
        self.segment_capacity = capacity
        return self.resize_segment_buffers(old_capacity)

    cdef int grow_pool(self) except -1 with gil:
        capacity = self.block_capacity * 17 // 16 + 1024
        self.pool = <uint32_t*>self.grow_state("synapses", capacity, "uint32")
        self.block_capacity = capacity
        return 0

    cdef inline uint32_t* get_synapses(self, int segment) noexcept nogil:
        return self.pool + <Py_ssize_t>self.segments[segment].first_block * BLOCK_SIZE

    cdef inline void prefetch_synapses(self, int segment) noexcept nogil:
        """Prefetch the first and the last cache line of the synapses of `segment`."""
        cdef const uint32_t* synapses = self.get_synapses(segment)
        prefetch(synapses)
        prefetch(synapses + self.segments[segment].block_count * BLOCK_SIZE - 1)

    cdef inline int get_column(self, int segment) noexcept nogil:
        return self.segments[segment].cell // self.cells_per_column

    cdef inline int update_targets(self, int segment, uint32_t old, uint32_t new) except -1 nogil:
        """Update `targets` for a synapse that changes from `old` to `new`. 0 means no synapse."""
        if (old >= self.min_indexed_synapse) == (new >= self.min_indexed_synapse):
            return 0
        cdef Vector* targets = self.targets + (max(old, new) & CELL_MASK)
        if new > old:
            return append_index(targets, segment)
        cdef int32_t* items = <int32_t*>targets.items
        cdef int index = 0
        while items[index] != segment:
            index += 1
        targets.count -= 1
        items[index] = items[targets.count]
        return 0

    cdef int register_segment(self, int segment) except -1 nogil:
        """Count `segment` for its cell, and reserve an item in its column's `signatures`."""
        cdef Vector* signatures = self.signatures + self.get_column(segment)
        reserve_items(signatures, signatures.count + 1, sizeof(SegmentSignature))
        self.signature_indices[segment] = signatures.count
        signatures.count += 1
        self.segment_counts[self.segments[segment].cell] += 1
        return 0

    cdef void update_signature(self, int segment) noexcept nogil:
        """Must be called after synapses are added to or removed from `segment`."""
        cdef const Segment* record = self.segments + segment
        cdef const uint32_t* synapses = self.get_synapses(segment)
        cdef Vector* signatures = self.signatures + self.get_column(segment)
        cdef SegmentSignature* signature = <SegmentSignature*>signatures.items
        cdef int i, bit
        signature += self.signature_indices[segment]
        memset(signature.mask, 0, sizeof(signature.mask))
        signature.segment = segment
        signature.synapse_count = record.synapse_count
        for i in range(record.synapse_count):
            bit = self.signature_bits[synapses[i] & CELL_MASK]
            signature.mask[bit >> 6] |= 1ULL << (bit & 63)

    cdef int create_segment(self, int cell, uint32_t learning_step) except -1 nogil:
        """Return a new, empty segment on `cell`.

        The caller ensures that fewer than `max_segments` exist, and then calls `reserve_synapses`
        and `update_signature`.
        """
        cdef int segment = self.counters.free_segment_head - 1
        if segment >= 0:
            self.counters.free_segment_head = self.segments[segment].first_block
        else:
            if self.counters.allocated_segment_count == self.segment_capacity:
                self.grow_segment_table()
            segment = self.counters.allocated_segment_count
            self.counters.allocated_segment_count += 1
        self.segments[segment] = Segment(cell, 0, learning_step, 0, 0)
        self.counters.segment_count += 1
        self.register_segment(segment)
        return segment

    cdef int reserve_synapses(self, int segment, int synapse_count) except -1 nogil:
        """Grow `segment` to hold `synapse_count` synapses. Invalidates pointers into `pool`."""
        cdef Segment* record = self.segments + segment
        cdef int block_count = (synapse_count + BLOCK_SIZE - 1) // BLOCK_SIZE
        if block_count <= record.block_count:
            return 0
        cdef int64_t first_block = self.counters.free_extent_heads[block_count] - 1
        if first_block >= 0:
            self.counters.free_extent_heads[block_count] = self.pool[first_block * BLOCK_SIZE]
        else:
            if self.counters.allocated_block_count + block_count > self.block_capacity:
                self.grow_pool()
            first_block = self.counters.allocated_block_count
            self.counters.allocated_block_count += block_count
        if record.block_count:
            memcpy(
                self.pool + first_block * BLOCK_SIZE, self.get_synapses(segment),
                sizeof(uint32_t) * record.synapse_count,
            )
            self.free_blocks(record)
        record.first_block = first_block
        record.block_count = block_count
        return 0

    cdef inline void free_blocks(self, const Segment* record) noexcept nogil:
        cdef int64_t* head = &self.counters.free_extent_heads[record.block_count]
        self.pool[<Py_ssize_t>record.first_block * BLOCK_SIZE] = head[0]
        head[0] = record.first_block + 1

    cdef int destroy_segment(self, int segment) except -1 nogil:
        cdef Segment* record = self.segments + segment
        cdef Vector* signatures = self.signatures + self.get_column(segment)
        cdef SegmentSignature* items = <SegmentSignature*>signatures.items
        cdef int i, signature_index = self.signature_indices[segment]
        for i in range(record.synapse_count):
            self.update_targets(segment, self.get_synapses(segment)[i], 0)
        signatures.count -= 1
        items[signature_index] = items[signatures.count]
        self.signature_indices[items[signatures.count].segment] = signature_index
        self.segment_counts[record.cell] -= 1
        self.counters.synapse_count -= record.synapse_count
        self.counters.segment_count -= 1
        self.free_blocks(record)
        record[0] = Segment(0, self.counters.free_segment_head, 0, 0, 0)
        self.counters.free_segment_head = segment + 1
        return 0

    cdef int find_segments(
        self, const int32_t* cells, int cell_count, int min_overlap, Vector* result
    ) except -1 nogil:
        """Set `result` to segments with at least `min_overlap` indexed synapses from `cells`."""
        reserve_items(&self.visited_lists, cell_count, sizeof(Vector))
        cdef Vector* lists = <Vector*>self.visited_lists.items
        cdef const Vector* targets = self.targets
        cdef uint8_t* overlaps = self.overlaps
        cdef const int32_t* segments
        cdef uint8_t overlap
        cdef Py_ssize_t i, k, segment, list_count = 0, visit_count = 0
        result.count = 0
        for i in range(cell_count):  # branch-free, so that the cache misses overlap
            lists[list_count] = targets[cells[i]]
            visit_count += targets[cells[i]].count
            list_count += targets[cells[i]].count > 0
        for i in range(min(list_count, <Py_ssize_t>PREFETCHED_LISTS)):
            prefetch_indices(lists + i)
        for i in range(list_count):
            if i + PREFETCHED_LISTS < list_count:
                prefetch_indices(lists + i + PREFETCHED_LISTS)
            segments = <int32_t*>lists[i].items
            for k in range(lists[i].count):
                segment = segments[k]
                overlap = overlaps[segment] + 1
                overlaps[segment] = overlap
                if overlap == min_overlap:
                    prefetch(self.segments + segment)
                    append_index(result, segment)
        # Zero `overlaps` in the cheaper way: entirely, or only the visited items.
        if visit_count > self.counters.allocated_segment_count // 32:
            memset(overlaps, 0, self.counters.allocated_segment_count)
            return 0
        for i in range(list_count):
            segments = <int32_t*>lists[i].items
            for k in range(lists[i].count):
                overlaps[segments[k]] = 0
        return 0
