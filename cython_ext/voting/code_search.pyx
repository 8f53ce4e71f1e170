"""Batch operations on the codebook of one voting mac, outside a simulator."""

from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t

from common.simd cimport count_rows
from sparsey.codebook cimport Codebook, insert_code
from sparsey.terms cimport BOOST_SCALE, TermCurve, compute_terms, create_term_curve, subtract_hits

import numpy as np

from cortex.errors import InputError

include "common/kernel.pxi"


cdef enum:
    MAX_ACTIVE_ROWS = 255  # `count_rows` counts in bytes


cdef class CodeSearch(Kernel):
    """Finds the stored code that a frozen voting mac's ballot is confident in.

    The result equals that of `MacKernel` followed by `MacVotingKernel.add_evidence`. The weights
    are copied into one column per group of each stored code, so cells without a code cost nothing,
    and a code's supports are summed without a gather.
    """

    cdef int q, code_count, row_count, min_active, max_active
    cdef int group_stride  # columns per group: `code_count`, rounded up to whole words
    cdef TermCurve curve
    cdef uint64_t* weights  # (row_count, q * group_stride / 64)
    cdef uint16_t* penalty  # (q, group_stride)
    # Scratch: (q, group_stride), except `active_rows` and `fits`.
    cdef uint8_t* hits
    cdef uint16_t* misses
    cdef uint16_t* raw_match
    cdef uint16_t* supports
    cdef int32_t* active_rows
    cdef uint32_t* fits

    def __init__(
        self, model, const uint64_t[:, ::1] weights, const uint16_t[::1] penalty,
        const int16_t[:, ::1] codes,
    ):
        """Copy one mac's "up" and "up_penalty" for its `codes`, of shape (stored codes, q)."""
        self.code_count, self.q = codes.shape[0], codes.shape[1]
        self.row_count = weights.shape[0]
        self.group_stride = (self.code_count + 63) // 64 * 64
        self.min_active = model.min_active
        self.max_active = model.max_active or MAX_ACTIVE_ROWS
        self.curve = create_term_curve(model, 0)
        cdef Py_ssize_t column_count = self.q * self.group_stride
        self.weights = <uint64_t*>self.allocate_scratch(self.row_count * column_count // 8)
        self.penalty = <uint16_t*>self.allocate_scratch(2 * column_count)
        self.hits = <uint8_t*>self.allocate_scratch(column_count)
        self.misses = <uint16_t*>self.allocate_scratch(2 * column_count)
        self.raw_match = <uint16_t*>self.allocate_scratch(2 * column_count)
        self.supports = <uint16_t*>self.allocate_scratch(2 * column_count)
        self.active_rows = <int32_t*>self.allocate_scratch(4 * MAX_ACTIVE_ROWS)
        self.fits = <uint32_t*>self.allocate_scratch(4 * self.group_stride)

        cells = np.zeros((self.q, self.group_stride), np.int32)
        cells[:, :self.code_count] = (np.asarray(codes, np.int32) * self.q + np.arange(self.q)).T
        cell_count = min(64 * weights.shape[1], penalty.shape[0])
        if cells.size and not 0 <= cells.min() <= cells.max() < cell_count:
            raise InputError(f"codes contain a cell outside [0, {cell_count})")
        cdef const int32_t[::1] column_cells = cells.ravel()
        cdef Py_ssize_t row, word, column
        cdef uint64_t bits
        cdef int bit, cell
        for column in range(column_count):
            self.penalty[column] = penalty[column_cells[column]]
        for row in range(self.row_count):
            for word in range(column_count // 64):
                bits = 0
                for bit in range(64):
                    cell = column_cells[64 * word + bit]
                    bits |= (weights[row, cell >> 6] >> (cell & 63) & 1) << bit
                self.weights[row * (column_count // 64) + word] = bits

    def find_codes(self, const int32_t[:, :] frames):
        """Return the id for each row of active indices; -1 where the mac is inactive."""
        if frames.shape[1] > MAX_ACTIVE_ROWS:
            raise InputError(f"frames have width {frames.shape[1]}; at most {MAX_ACTIVE_ROWS}")
        ids = np.full(frames.shape[0], -1, np.int32)
        cdef int32_t[::1] code_ids = ids
        cdef Py_ssize_t step, slot
        cdef int active_count
        with nogil:
            for step in range(frames.shape[0] if self.code_count else 0):
                active_count = 0
                for slot in range(frames.shape[1]):
                    if 0 <= frames[step, slot] < self.row_count:
                        self.active_rows[active_count] = frames[step, slot]
                        active_count += 1
                if self.min_active <= active_count <= self.max_active:
                    code_ids[step] = self.find_best_code(active_count)
        return ids

    cdef int find_best_code(self, int active_count) noexcept nogil:
        """Return the lowest id among the codes with the largest summed support."""
        cdef int group, i, stride = self.group_stride, code_count = self.code_count
        cdef int column_count = self.q * stride
        cdef const uint16_t* supports = self.supports
        cdef uint32_t* fits = self.fits
        cdef uint32_t best_fit = 0
        count_rows(self.weights, column_count // 64, self.active_rows, active_count, self.hits)
        subtract_hits(self.misses, self.hits, column_count, BOOST_SCALE, active_count, True)
        compute_terms(
            self.misses, self.penalty, column_count, active_count, self.curve, self.raw_match,
            self.supports,
        )
        for i in range(stride):
            fits[i] = 0
        for group in range(self.q):
            for i in range(stride):
                fits[i] += (supports + group * stride)[i]
        for i in range(code_count):
            best_fit = max(best_fit, fits[i])
        i = 0
        while fits[i] != best_fit:
            i += 1
        return i


def insert_codes(dict state, Py_ssize_t mac, const int16_t[:, ::1] codes):
    """Store `codes` in order in the empty codebook of `mac`, in place in a level's `state`."""
    cdef int32_t[::1] stored_counts = state["stored"]
    cdef int16_t[:, :, ::1] stored_codes = state["stored_codes"]
    cdef uint64_t[:, :, ::1] members = state["code_members"]
    cdef uint16_t[:, ::1] index = state["code_index"]
    cdef Codebook book
    cdef Py_ssize_t i
    book.capacity, book.q = stored_codes.shape[1], stored_codes.shape[2]
    book.k = members.shape[1] // book.q
    book.word_count = members.shape[2]
    book.slot_count = index.shape[1]
    book.stored_counts = &stored_counts[0]
    book.codes = &stored_codes[0, 0, 0]
    book.members = &members[0, 0, 0]
    book.index = &index[0, 0]
    winners = np.asarray(codes)
    if (
        state["stored"][mac] or len(winners) > book.capacity or winners.shape[1] != book.q
        or ((winners < 0) | (winners >= book.k)).any()
    ):
        raise InputError(f"codes of shape {winners.shape} do not fit the codebook of mac {mac}")
    for i in range(codes.shape[0]):
        insert_code(&book, mac, &codes[i, 0])
