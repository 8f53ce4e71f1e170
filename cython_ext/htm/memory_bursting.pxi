# The choice of the segment or cell that learns in each active column that was not predicted.

from common.simd cimport popcount

cdef enum:
    PREFETCHED_SIGNATURES = 32  # how far a scan of a column's signatures prefetches ahead


cdef struct PossibleMatch:
    int32_t segment, overlap_bound


cdef class MemoryBursting(MemoryPrediction):
    cdef int find_burst_targets(self) except -1 nogil:
        """Fill `burst_targets`, and return the number of bursting columns.

        Each stage covers all columns and prefetches for the next, so that cache misses overlap.
        """
        cdef int32_t* columns = self.bursting_columns
        cdef int i, segment, start = 0, burst_count = 0
        for i in range(self.input.count):
            columns[burst_count] = self.input.indices[i]
            burst_count += not self.predicted_columns[self.input.indices[i]]
        self.possible_matches.count = 0
        for i in range(burst_count):
            if i + 1 < burst_count:
                self.prefetch_signatures(columns[i + 1])
            self.collect_possible_matches(columns[i])
            self.match_stops[i] = self.possible_matches.count
        for i in range(self.possible_matches.count):
            self.distal.prefetch_synapses((<PossibleMatch*>self.possible_matches.items)[i].segment)
        for i in range(burst_count):
            segment = self.find_best_matching_segment(start, self.match_stops[i])
            if segment >= 0:
                self.burst_targets[i] = segment
            else:
                self.burst_targets[i] = -1 - self.find_least_used_cell(columns[i])
            start = self.match_stops[i]
        return burst_count

    cdef inline void prefetch_signatures(self, int column) noexcept nogil:
        cdef const Vector* signatures = self.distal.signatures + column
        cdef int i
        for i in range(0, min(signatures.count, <int>PREFETCHED_SIGNATURES), 2):  # 2 in a line
            prefetch(<const SegmentSignature*>signatures.items + i)

    cdef inline int collect_possible_matches(self, int column) except -1 nogil:
        """Append the segments of `column` whose signature allows an overlap of `min_threshold`."""
        cdef const Vector* signatures = self.distal.signatures + column
        cdef Vector* matches = &self.possible_matches
        reserve_items(matches, matches.count + signatures.count, sizeof(PossibleMatch))
        cdef const SegmentSignature* signature = <SegmentSignature*>signatures.items
        cdef PossibleMatch* items = <PossibleMatch*>matches.items
        cdef uint64_t absent0 = self.absent_mask[0], absent1 = self.absent_mask[1]
        cdef uint64_t absent2 = self.absent_mask[2]
        cdef int _, overlap_bound, min_threshold = self.min_threshold, count = matches.count
        for _ in range(signatures.count):
            prefetch(signature + PREFETCHED_SIGNATURES)
            overlap_bound = signature.synapse_count - popcount(signature.mask[0] & absent0)
            overlap_bound -= popcount(signature.mask[1] & absent1)
            overlap_bound -= popcount(signature.mask[2] & absent2)
            if overlap_bound >= min_threshold:
                prefetch(self.distal.segments + signature.segment)
                items[count] = PossibleMatch(signature.segment, overlap_bound)
                count += 1
            signature += 1
        matches.count = count
        return 0

    cdef inline int find_best_matching_segment(self, int start, int stop) noexcept nogil:
        """Return the segment in `possible_matches[start:stop]` with the largest overlap.

        Return -1 if none reaches `min_threshold`. Ties go to the lowest cell, and then to the
        lowest segment.
        """
        cdef const PossibleMatch* matches = <PossibleMatch*>self.possible_matches.items
        cdef int i, segment, overlap, best_segment = -1, best_overlap = self.min_threshold
        cdef int64_t tie_key, best_tie_key = 0
        for i in range(start, stop):
            if matches[i].overlap_bound < best_overlap:
                continue
            segment = matches[i].segment
            overlap = self.count_overlap(segment, 0)
            tie_key = <int64_t>self.distal.segments[segment].cell << 32 | segment
            if overlap > best_overlap or (
                overlap == best_overlap and (best_segment < 0 or tie_key < best_tie_key)
            ):
                best_segment = segment
                best_overlap = overlap
                best_tie_key = tie_key
        return best_segment

    cdef inline int find_least_used_cell(self, int column) noexcept nogil:
        """Return a cell with the fewest segments in `column`."""
        cdef int first_cell = column * self.cells_per_column
        cdef const uint8_t* segment_counts = self.distal.segment_counts + first_cell
        cdef uint8_t min_count = 255
        cdef int cell = 0, tie_count = 0, skip_count = 0
        for cell in range(self.cells_per_column):
            min_count = min(min_count, segment_counts[cell])
        if self.has_random_ties:
            for cell in range(self.cells_per_column):
                tie_count += segment_counts[cell] == min_count
            skip_count = (derive_seed(~self.step_seed, first_cell) >> 32) * tie_count >> 32
        for cell in range(self.cells_per_column):
            skip_count -= segment_counts[cell] == min_count
            if skip_count < 0:
                break
        return first_cell + cell
