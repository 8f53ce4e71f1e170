"""The step of a group of Sparsey macs. docs/sparsey.md describes the algorithm."""

from libc.stdint cimport int16_t
from libc.string cimport memcpy, memset

from sparsey.bundles cimport ActiveRows, Bundle, collect_active_rows
from sparsey.prefetching cimport enqueue_bundle, issue_prefetches, reset_queue

from cortex.errors import InputError

include "common/kernel.pxi"
include "sparsey/mac_state.pxi"
include "sparsey/mac_weights.pxi"
include "sparsey/mac_choice.pxi"


cdef enum:
    # A tile is the macs that run through a window together, so that their weights stay in cache.
    # Larger tiles read and write longer runs of the window.
    MIN_TILE_MACS = 8
    TILE_BYTES = 1 << 17


cdef class MacKernel(MacChoice):
    """Steps the macs of a `MacGroup`, in place in its state and in the window's outputs."""

    def run_rows(self, Py_ssize_t first_row, Py_ssize_t stop_row, bint learn):
        """Step every mac through the window's rows [first_row, stop_row)."""
        cdef Py_ssize_t tile_size = self.get_tile_size()
        cdef Py_ssize_t first_mac = 0, stop_mac, row
        with nogil:
            while first_mac < self.mac_count:
                stop_mac = min(first_mac + tile_size, self.mac_count)
                for row in range(first_row, stop_row):
                    self.step_tile(row, first_mac, stop_mac, learn)
                first_mac = stop_mac
        self.check_overflow()

    def run_ranges(self, const int64_t[:, ::1] ranges, Py_ssize_t row, bint learn):
        """Step the macs of each [start, stop) in `ranges` through `row`."""
        cdef Py_ssize_t index
        with nogil:
            for index in range(ranges.shape[0]):
                self.step_tile(row, ranges[index, 0], ranges[index, 1], learn)
        self.check_overflow()

    cdef check_overflow(self):
        if self.has_overflowed:
            self.has_overflowed = False
            raise InputError(
                f"more than {MAX_ACTIVE_ROWS:,} bits are active in one mac's field; use more macs"
            )

    cdef inline Py_ssize_t get_tile_size(self) noexcept:
        if self.is_recurrent:  # each mac needs the whole previous row of its level
            return self.mac_count
        return max(TILE_BYTES // self.mac_bytes, <Py_ssize_t>MIN_TILE_MACS)

    cdef inline void step_tile(
        self, Py_ssize_t row, Py_ssize_t first_mac, Py_ssize_t stop_mac, bint learn
    ) noexcept nogil:
        """Step the macs [first_mac, stop_mac), each while the next one's weights are prefetched."""
        cdef Py_ssize_t mac
        cdef Bundle* bundle
        cdef int index
        for mac in range(first_mac, stop_mac + 1):
            for index in range(BUNDLE_COUNT):
                bundle = &self.bundles[index]
                bundle.active, bundle.upcoming = bundle.upcoming, bundle.active
            if mac < stop_mac and not self.is_holding(row, mac):
                self.collect_upcoming_rows(row, mac, learn)
            if mac > first_mac:
                self.step_mac(row, mac - 1, learn)
            issue_prefetches(&self.queue, self.queue.count)

    cdef inline bint is_holding(self, Py_ssize_t row, Py_ssize_t mac) noexcept nogil:
        """Return whether the previous code persists at this step."""
        return self.hold_steps[mac] > 0 and self.ages[row] > 0

    cdef inline bint passes_gate(self, const ActiveRows* bottom_up) noexcept nogil:
        return self.min_active <= bottom_up.feature_count <= self.max_active

    cdef inline void collect_upcoming_rows(
        self, Py_ssize_t row, Py_ssize_t mac, bint learn
    ) noexcept nogil:
        """Fill `upcoming` of each bundle that `mac` will integrate, and queue its prefetches."""
        cdef Bundle* bundle
        cdef int index
        reset_queue(&self.queue)
        for index in range(BUNDLE_COUNT):
            bundle = &self.bundles[index]
            if not bundle.input_count:
                continue
            collect_active_rows(bundle, row, mac, self.ages[row], self.mute_above, bundle.upcoming)
            if index == UP and not self.passes_gate(bundle.upcoming):
                if learn or not self.free_run:
                    return
            if self.is_prefetching:
                enqueue_bundle(&self.queue, bundle, mac, self.word_count)
        issue_prefetches(&self.queue, PREFETCH_BATCH)

    cdef inline void step_mac(self, Py_ssize_t row, Py_ssize_t mac, bint learn) noexcept nogil:
        cdef Py_ssize_t offset = row * self.unit_count + mac
        cdef Py_ssize_t previous_offset = offset - self.unit_count
        cdef int16_t* code = self.codes + offset * self.q
        cdef int q = self.q
        self.is_new[offset] = 0
        self.effort[mac] += 1
        if self.is_holding(row, mac):
            self.hold_steps[mac] -= 1
            memcpy(code, self.codes + previous_offset * q, 2 * q)
            self.hypotheses[offset] = self.hypotheses[previous_offset]
            self.familiarity[offset] = self.familiarity[previous_offset]
            self.strict_familiarity[offset] = self.strict_familiarity[previous_offset]
            if self.code_ids:
                self.code_ids[offset] = self.code_ids[previous_offset]
        else:
            if self.passes_gate(self.bundles[UP].active):
                self.choose_code(row, mac, learn)
            elif learn or not self.free_run or not self.predict_code(row, mac):  # inactive
                memset(code, -1, 2 * q)
                self.hold_steps[mac] = self.hypotheses[offset] = 0
                self.familiarity[offset] = self.strict_familiarity[offset] = 0
                if self.code_ids:
                    self.code_ids[offset] = -1
                return
            memcpy(code, self.winners, 2 * q)
            self.hold_steps[mac] = self.persistence - 1
        self.counters[mac].active += 1
