# What feature macs and episodic macs share: gating, persistence, counting and context.
#
# A subclass implements `choose_code`. It is included, so that no extension imports another.

from libc.string cimport memcpy, memset

from common.feeds cimport CODES, Feed, bind_sparse_feed, gather_field
from common.simd cimport count_rows

include "common/kernel.pxi"

from cortex.kernels.sparsey import BUNDLE_ROLES, COUNTERS_DTYPE, FAMILIARITY_SCALE

cdef enum:  # bundle indices, in the order of BUNDLE_ROLES
    UP = 0
    LATERAL = 1
    DOWN = 2
    BUNDLE_COUNT = 3

cdef enum:
    BLOCK_ROWS = 240  # whose hits are counted in bytes
    # Wide rows are read a few at a time, so that the processor's prefetcher can follow each.
    WIDE_ROW_WORDS = 64
    WIDE_CHUNK_ROWS = 16
    TILE_MACS = 8  # macs that run through a window together, so that their weights stay in cache


cdef struct WeightBundle:
    Feed* feeds
    int feed_count
    Py_ssize_t row_count  # one for each source bit
    uint64_t* weights  # (macs, row_count, words)
    int32_t* load  # (macs, 64 * words): the number of set weights onto each cell
    int32_t* active_rows  # of the mac that is being stepped
    int active_count


cdef struct CounterColumns:  # in a row of the state "counts"
    int count, active, choices, familiarity, new, novel


cdef struct Choice:
    bint is_active, is_new
    float familiarity
    float context_match  # of the chosen code; 1 without context


cdef class StableMacKernel(Kernel):
    """Steps the macs of a `StableMacGroup`, in place in its state and in the window's outputs."""

    cdef WeightBundle[BUNDLE_COUNT] bundles
    cdef Py_ssize_t mac_count, unit_count, word_count, cell_count
    cdef int q, k, min_active, max_active, persistence, familiarity_scale
    cdef float familiar, context_weight
    cdef bint is_recurrent
    cdef const int64_t* ages  # (rows,)
    # State.
    cdef const int64_t* limits  # (macs, BUNDLE_COUNT): `stored` for UP, else `weights_set`
    cdef int64_t* weights_set  # (macs, BUNDLE_COUNT)
    cdef int32_t* stored_counts  # (macs,)
    cdef int32_t* hold_steps  # (macs,)
    cdef int64_t* counts  # (macs, columns.count)
    cdef CounterColumns columns
    cdef int64_t* effort  # (macs,)
    # Outputs: (rows, units), and (rows, units, q) for `codes`.
    cdef int16_t* codes
    cdef uint8_t* hypotheses
    cdef uint8_t* is_new
    cdef float* familiarity
    cdef float* strict_familiarity
    # Scratch for the mac that is being stepped.
    cdef uint8_t* chunk_hits
    cdef uint8_t* block_hits
    cdef int32_t* hits  # (cells,)
    cdef float* context  # (cells,): the mean lateral and top-down match
    cdef int32_t* winners  # (q,): within each group
    cdef int32_t* winner_cells  # (q,): within a row of weights

    def __init__(self, group, window):
        model, state, outputs = group.model, group.state, window.outputs
        self.references += [group.site.feeds, [dict(feed.data) for feed in group.site.feeds]]
        self.mac_count = len(group.site.modules)
        self.unit_count = outputs["codes"].shape[1]
        self.q, self.k = model.q, model.k
        self.word_count, self.cell_count = model.word_count, model.cell_count
        self.min_active = model.min_active
        self.max_active = 2**31 - 1 if model.max_active is None else model.max_active
        self.persistence = model.persistence
        self.familiar = model.familiar
        self.context_weight = model.context_weight
        self.familiarity_scale = FAMILIARITY_SCALE * self.q
        self.columns = {name: index for index, name in enumerate(COUNTERS_DTYPE.names)} | {
            "count": len(COUNTERS_DTYPE.names)
        }

        self.ages = self.bind_int64(window.ages)
        self.effort = self.bind_int64(group.effort)
        self.limits = self.bind_int64(state["limits"])
        self.weights_set = self.bind_int64(state["weights_set"])
        self.stored_counts = self.bind_int32(state["stored"])
        self.hold_steps = self.bind_int32(state["hold"])
        self.counts = self.bind_int64(state["counts"])
        self.codes = self.bind_int16(outputs["codes"])
        self.hypotheses = self.bind_uint8(outputs["hypotheses"])
        self.is_new = self.bind_uint8(outputs["new"])
        self.familiarity = self.bind_float32(outputs["familiarity"])
        self.strict_familiarity = self.bind_float32(outputs["strict_familiarity"])

        self.chunk_hits = <uint8_t*>self.allocate_scratch(64 * self.word_count)
        self.block_hits = <uint8_t*>self.allocate_scratch(64 * self.word_count)
        self.hits = <int32_t*>self.allocate_scratch(4 * self.cell_count)
        self.context = <float*>self.allocate_scratch(4 * self.cell_count)
        self.winners = <int32_t*>self.allocate_scratch(4 * self.q)
        self.winner_cells = <int32_t*>self.allocate_scratch(4 * self.q)
        for index, role in enumerate(BUNDLE_ROLES):
            feeds = group.feeds_by_role[role]
            if feeds:
                self.bind_feeds(&self.bundles[<int>index], feeds)
                self.bundles[index].weights = self.bind_uint64(state[role])
                self.bundles[index].load = self.bind_int32(state[f"{role}_load"])

    cdef bind_feeds(self, WeightBundle* bundle, feeds):
        cdef Feed* feed
        cdef Py_ssize_t max_active_rows = 0
        bundle.feed_count = len(feeds)
        bundle.feeds = <Feed*>self.allocate_scratch(len(feeds) * sizeof(Feed))
        for index, binding in enumerate(feeds):
            feed = bundle.feeds + <int>index
            bind_sparse_feed(feed, binding)
            self.is_recurrent |= binding.source.is_own_level
            bundle.row_count += feed.fan_in * feed.bits
            max_active_rows += feed.fan_in * feed.width
        bundle.active_rows = <int32_t*>self.allocate_scratch(4 * max_active_rows)

    def run_rows(self, Py_ssize_t first_row, Py_ssize_t stop_row, bint learn):
        """Step every mac through the window's rows [first_row, stop_row)."""
        # Macs that read their own level need all of its previous row, so they form one tile.
        cdef Py_ssize_t tile_size = self.mac_count if self.is_recurrent else TILE_MACS
        cdef Py_ssize_t first_mac = 0, row, mac
        with nogil:
            while first_mac < self.mac_count:
                for row in range(first_row, stop_row):
                    for mac in range(first_mac, min(first_mac + tile_size, self.mac_count)):
                        self.step_mac(row, mac, learn)
                first_mac += tile_size

    cdef Choice choose_code(self, Py_ssize_t row, Py_ssize_t mac, bint learn) noexcept nogil:
        """Fill `winners` and `winner_cells` for an input that passed the gate."""
        return Choice(False, False, 0, 0)

    cdef Choice predict_code(self, Py_ssize_t row, Py_ssize_t mac) noexcept nogil:
        """Fill `winners` for an empty field with learning off. By default the mac is inactive."""
        return Choice(False, False, 0, 0)

    cdef void step_mac(self, Py_ssize_t row, Py_ssize_t mac, bint learn) noexcept nogil:
        cdef Py_ssize_t offset = row * self.unit_count + mac
        cdef Py_ssize_t previous_offset = offset - self.unit_count
        cdef int16_t* code = self.codes + offset * self.q
        cdef int64_t* counts = self.counts + mac * self.columns.count
        cdef WeightBundle* up = &self.bundles[UP]
        cdef Choice choice = Choice(False, False, 0, 0)
        cdef int group, feature_count
        self.effort[mac] += 1
        if self.hold_steps[mac] > 0 and self.ages[row] > 0:  # the previous code persists
            self.hold_steps[mac] -= 1
            memcpy(code, self.codes + previous_offset * self.q, 2 * self.q)
            self.hypotheses[offset], self.is_new[offset] = 1, 0
            self.familiarity[offset] = self.familiarity[previous_offset]
            self.strict_familiarity[offset] = self.strict_familiarity[previous_offset]
            counts[self.columns.active] += 1
            return

        feature_count = self.gather_rows(up, row, mac)
        if up.feeds.kind == CODES:
            feature_count //= up.feeds.width
        if self.min_active <= feature_count <= self.max_active:
            choice = self.choose_code(row, mac, learn)
            counts[self.columns.choices] += 1
            counts[self.columns.familiarity] += <int>(choice.familiarity * self.familiarity_scale)
            counts[self.columns.new] += choice.is_new
            counts[self.columns.novel] += choice.familiarity < self.familiar
        elif not learn and not feature_count:
            choice = self.predict_code(row, mac)

        for group in range(self.q):
            code[group] = self.winners[group] if choice.is_active else -1
        self.hold_steps[mac] = self.persistence - 1 if choice.is_active else 0
        self.hypotheses[offset], self.is_new[offset] = choice.is_active, choice.is_new
        self.familiarity[offset] = choice.familiarity
        self.strict_familiarity[offset] = choice.familiarity * choice.context_match
        counts[self.columns.active] += choice.is_active

    cdef inline int gather_rows(
        self, WeightBundle* bundle, Py_ssize_t row, Py_ssize_t mac
    ) noexcept nogil:
        """Fill `bundle.active_rows`, and return their number."""
        cdef const Feed* feed
        cdef int index, first_row = 0, count = 0
        for index in range(bundle.feed_count):
            feed = bundle.feeds + index
            if feed.delay <= self.ages[row]:
                count += gather_field(feed, row, mac, first_row, bundle.active_rows + count)
            first_row += feed.fan_in * feed.bits
        bundle.active_count = count
        return count

    cdef inline void count_hits(self, const WeightBundle* bundle, Py_ssize_t mac) noexcept nogil:
        """Fill `hits` with the number of active rows that have a weight to each cell."""
        cdef const uint64_t* weights = bundle.weights + mac * bundle.row_count * self.word_count
        cdef int32_t* hits = self.hits
        cdef uint8_t* block_hits = self.block_hits
        cdef uint8_t* chunk_hits = self.chunk_hits
        cdef Py_ssize_t cell, cell_count = self.cell_count, word_count = self.word_count
        cdef int chunk_rows = WIDE_CHUNK_ROWS if word_count >= WIDE_ROW_WORDS else BLOCK_ROWS
        cdef int start = 0, block_stop, count
        self.effort[mac] += 4 + bundle.active_count // 8
        memset(hits, 0, 4 * cell_count)
        while start < bundle.active_count:
            block_stop = min(start + BLOCK_ROWS, bundle.active_count)
            count = min(chunk_rows, block_stop - start)
            count_rows(weights, word_count, bundle.active_rows + start, count, block_hits)
            start += count
            while start < block_stop:
                count = min(chunk_rows, block_stop - start)
                count_rows(weights, word_count, bundle.active_rows + start, count, chunk_hits)
                start += count
                for cell in range(cell_count):
                    block_hits[cell] += chunk_hits[cell]
            for cell in range(cell_count):
                hits[cell] += block_hits[cell]

    cdef inline void add_matches(
        self, const WeightBundle* bundle, Py_ssize_t mac, float scale, float* total
    ) noexcept nogil:
        """Add `scale` times each cell's match to `total`: 1 with no miss, 0 at or below chance."""
        cdef const int32_t* load = bundle.load + mac * 64 * self.word_count
        cdef const int32_t* hits = self.hits
        cdef float row_count = bundle.row_count, active_count = bundle.active_count
        cdef float zero = 0, one = 1, miss_cost = row_count / active_count, unset_count, deficit
        cdef Py_ssize_t cell
        self.count_hits(bundle, mac)
        for cell in range(self.cell_count):
            unset_count = max(row_count - <float>load[cell], one)
            deficit = (active_count - <float>hits[cell]) * miss_cost / unset_count
            total[cell] += scale * max(one - deficit, zero)

    cdef inline bint integrate_context(self, Py_ssize_t row, Py_ssize_t mac) noexcept nogil:
        """Fill `context`. Return False, and leave it unset, if no such bundle has input."""
        cdef int index, input_count = 0
        for index in range(LATERAL, BUNDLE_COUNT):
            input_count += self.gather_rows(&self.bundles[index], row, mac) > 0
        if not input_count:
            return False
        memset(self.context, 0, 4 * self.cell_count)
        for index in range(LATERAL, BUNDLE_COUNT):
            if self.bundles[index].active_count:
                self.add_matches(&self.bundles[index], mac, <float>1 / input_count, self.context)
        return True

    cdef inline float average_over_winners(self, const float* values) noexcept nogil:
        cdef float total = 0
        cdef int group
        for group in range(self.q):
            total += values[self.winner_cells[group]]
        return total / self.q

    cdef inline void learn_context(self, Py_ssize_t mac) noexcept nogil:
        """Set the weights from the rows that `integrate_context` found, in unfrozen bundles."""
        cdef int index
        cdef Py_ssize_t offset
        for index in range(LATERAL, BUNDLE_COUNT):
            offset = mac * BUNDLE_COUNT + index
            if self.bundles[index].active_count and self.weights_set[offset] < self.limits[offset]:
                self.set_weights(index, mac, self.winner_cells, self.q)

    cdef void set_weights(
        self, int index, Py_ssize_t mac, const int32_t* cells, int cell_count
    ) noexcept nogil:
        """Set the weights from the active rows of bundle `index` to `cells`."""
        cdef const WeightBundle* bundle = &self.bundles[index]
        cdef Py_ssize_t word_count = self.word_count
        cdef uint64_t* weights = bundle.weights + mac * bundle.row_count * word_count
        cdef uint64_t* word
        cdef uint64_t bit
        cdef int i, j, added_count
        for i in range(cell_count):
            bit = 1ULL << (cells[i] & 63)
            added_count = 0
            for j in range(bundle.active_count):
                word = weights + bundle.active_rows[j] * word_count + (cells[i] >> 6)
                added_count += not word[0] & bit
                word[0] |= bit
            bundle.load[mac * 64 * word_count + cells[i]] += added_count
            self.weights_set[mac * BUNDLE_COUNT + index] += added_count
