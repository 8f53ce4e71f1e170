# Reading and writing the weights of the mac that is being stepped.

from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t
from libc.string cimport memset

from common.simd cimport count_rows, set_rows
from sparsey.bundles cimport MAX_HYPOTHESES, Bundle, get_active_rows
from sparsey.decay cimport WeightPlanes, mark_lasting, sweep_rows
from sparsey.terms cimport BOOST_SCALE, compute_penalty, subtract_hits


cdef enum:
    MAX_COUNTED_ROWS = 255  # by one call of `count_rows`, which counts in bytes

# The weight of a source's hits, by its hypothesis count - 1: BOOST_SCALE * count ** 0.7.
cdef uint16_t[MAX_HYPOTHESES] BOOSTS = [BOOST_SCALE, 104, 138, 169]


cdef class MacWeights(MacState):
    """Counts, sets and decays the weights of each bundle's `active` rows."""

    cdef inline void count_misses(
        self, Bundle* bundle, Py_ssize_t mac, bint is_boosted
    ) noexcept nogil:
        """Fill `bundle.misses`. If `is_boosted`, hits are weighted by BOOSTS."""
        cdef const uint64_t* weights = bundle.weights + mac * bundle.row_count * self.word_count
        cdef int list_index, start, count
        cdef bint is_first = True
        for list_index in range(MAX_HYPOTHESES):
            start = 0
            while start < bundle.active.counts[list_index]:
                count = min(<int>MAX_COUNTED_ROWS, bundle.active.counts[list_index] - start)
                count_rows(
                    weights, self.word_count, get_active_rows(bundle, list_index) + start, count,
                    self.hits,
                )
                subtract_hits(
                    bundle.misses, self.hits, 64 * self.word_count,
                    BOOSTS[list_index if is_boosted else 0], bundle.link_count, is_first,
                )
                start += count
                is_first = False

    cdef inline bint is_frozen(self, int index, Py_ssize_t mac) noexcept nogil:
        cdef Py_ssize_t offset = mac * BUNDLE_COUNT + index
        if index == UP and self.code_ids:
            if self.codebook.stored_counts[mac] >= self.codebook.capacity:
                return True
        return self.weights_set[offset] >= self.limits[offset]

    cdef inline const uint64_t* pack_winners(self) noexcept nogil:
        """Return `winners` as one row of weights."""
        cdef uint64_t* bits = self.winner_bits
        cdef int group, cell, q = self.q
        memset(bits, 0, 8 * self.word_count)
        for group in range(q):
            cell = self.winners[group] * q + group
            bits[cell >> 6] |= 1ULL << (cell & 63)
        return bits

    cdef void set_weights(self, int index, Py_ssize_t mac) noexcept nogil:
        """Set the weights from the active rows of bundle `index` to `winners`."""
        cdef Bundle* bundle = &self.bundles[index]
        cdef Py_ssize_t word_count = self.word_count
        cdef uint64_t* weights = bundle.weights + mac * bundle.row_count * word_count
        cdef uint16_t* load = bundle.load + mac * 64 * word_count
        cdef uint16_t* penalty = bundle.penalty + mac * 64 * word_count
        cdef const uint64_t* bits = self.pack_winners()
        cdef int group, cell, list_index, q = self.q
        cdef float source_count = self.source_counts[mac * BUNDLE_COUNT + index]
        cdef int64_t added_count = 0
        if bundle.active.counts[1] or bundle.active.counts[2] or bundle.active.counts[3]:
            self.count_misses(bundle, mac, False)  # without boosts, each miss is one new weight
        for group in range(q):
            cell = self.winners[group] * q + group
            load[cell] = min(load[cell] + bundle.misses[cell], 65535)
            added_count += bundle.misses[cell]
            if self.discounts_load:
                penalty[cell] = compute_penalty(load[cell], source_count)
        self.weights_set[mac * BUNDLE_COUNT + index] += added_count
        for list_index in range(MAX_HYPOTHESES):
            if bundle.active.counts[list_index]:
                set_rows(
                    weights, word_count, get_active_rows(bundle, list_index),
                    bundle.active.counts[list_index], bits,
                )
        if bundle.active.self_rows:  # no cell has a weight from its own group
            for group in range(q):
                cell = self.winners[group] * q + group
                weights[bundle.active.self_rows[group] * word_count + (cell >> 6)] &= (
                    ~(1ULL << (cell & 63))
                )

    cdef void decay_weights(self, Py_ssize_t mac, int input_mask, bint is_familiar) noexcept nogil:
        """Mark the weights just used as recent, or lasting if `is_familiar`; advance the sweep."""
        cdef const uint64_t* bits = self.pack_winners()
        cdef int64_t cursor = <uint64_t>self.decay_cursors[mac] % <uint64_t>self.decay
        cdef Py_ssize_t offset, first_cell = mac * 64 * self.word_count
        cdef int index, list_index, count
        cdef int32_t* rows
        cdef Bundle* bundle
        cdef WeightPlanes planes
        for index in range(BUNDLE_COUNT):
            bundle = &self.bundles[index]
            if not bundle.input_count or self.is_frozen(index, mac):
                continue
            offset = mac * bundle.row_count * self.word_count
            planes.word_count = self.word_count
            planes.weights = bundle.weights + offset
            planes.recent = bundle.recent + offset
            planes.lasting = bundle.lasting + offset
            if input_mask >> index & 1:
                for list_index in range(MAX_HYPOTHESES):
                    rows = get_active_rows(bundle, list_index)
                    count = bundle.active.counts[list_index]
                    if is_familiar:
                        mark_lasting(planes, rows, count, bits)
                    else:
                        set_rows(planes.recent, self.word_count, rows, count, bits)
            self.weights_set[mac * BUNDLE_COUNT + index] -= sweep_rows(
                planes,
                cursor * bundle.row_count // self.decay,
                (cursor + 1) * bundle.row_count // self.decay,
                bundle.load + first_cell,
                bundle.penalty + first_cell if self.discounts_load else NULL,
                self.source_counts[mac * BUNDLE_COUNT + index],
            )
        self.decay_cursors[mac] = cursor + 1
