# Binding a group of macs: parameters, state, outputs and scratch memory.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t, uint64_t

from common.feeds cimport CODES, bind_sparse_feed
from common.uint16_vectors cimport UINT16_LANES
from sparsey.bundles cimport MAX_HYPOTHESES, ActiveRows, Bundle, BundleInput
from sparsey.codebook cimport Codebook
from sparsey.prefetching cimport PrefetchQueue
from sparsey.selection cimport FAMILIARITY_SCALE, GROUP_LANES, find_max_unsupported_match
from sparsey.terms cimport PENALTY_SCALE, create_term_curve

import numpy as np


cdef enum:  # bundle indices, in the order of BUNDLE_ROLES
    UP = 0
    LATERAL = 1
    DOWN = 2
    BUNDLE_COUNT = 3

cdef enum:  # a set of bundles is a bit mask
    UP_MASK = 1
    LATERAL_MASK = 2
    DOWN_MASK = 4
    ALL_MASK = 7

cdef enum:
    CACHE_WORDS = 1 << 18  # a group with more words of weights than this prefetches them


cdef struct MacCounters:  # one row of the state "counts"
    int64_t active  # steps with a code
    int64_t choices  # steps at which a code was chosen, not held
    int64_t familiarity  # the sum over choices, in units of 1 / (q * FAMILIARITY_SCALE)
    int64_t new  # choices that were stored
    int64_t novel  # choices with a strict familiarity below `familiar`


cdef MacCounters counters_prototype
COUNTERS_DTYPE = np.asarray(<MacCounters[:1]>&counters_prototype).dtype
BUNDLE_ROLES = ("up", "lateral", "down")
# These names are C constants in this module, so an assignment cannot export them.
globals().update(
    FAMILIARITY_SCALE=FAMILIARITY_SCALE, MAX_HYPOTHESES=MAX_HYPOTHESES, PENALTY_SCALE=PENALTY_SCALE
)


cdef class MacState(Kernel):
    """The parameters of a `MacGroup`, and pointers to its state and to the window's outputs."""

    cdef Bundle[BUNDLE_COUNT] bundles
    cdef Py_ssize_t mac_count, unit_count, word_count  # unit_count: macs in a row of the outputs
    cdef Py_ssize_t mac_bytes  # of one mac's weights and bottom-up penalties
    # Parameters: see `Sparsey`.
    cdef int q, k, min_active, max_active, persistence, mute_above
    cdef bint is_probabilistic, is_recurrent, discounts_load, is_prefetching, has_overflowed
    cdef uint16_t full_support, max_unsupported_match  # see selection.pxd
    cdef int64_t decay  # 0 if disabled
    cdef float free_run  # 0 if disabled
    cdef float familiar, back_off, familiarity_floor, chi, slope, centre
    cdef const uint64_t* keys  # (macs,): of the random streams
    cdef const int64_t* steps  # (rows,)
    cdef const int64_t* ages  # (rows,): steps since the start of the episode
    cdef const int32_t* source_counts  # (macs, BUNDLE_COUNT): weight rows that have a source
    # State.
    cdef const int64_t* limits  # (macs, BUNDLE_COUNT): the `weights_set` that freezes a bundle
    cdef int64_t* weights_set  # (macs, BUNDLE_COUNT)
    cdef int32_t* hold_steps  # (macs,): further steps for which the current code persists
    cdef int32_t* decay_cursors  # (macs,): the phase of the sweep, out of `decay`
    cdef MacCounters* counters  # (macs,)
    cdef int64_t* effort  # (macs,): work done, for load balancing
    # Outputs: (rows, units), and (rows, units, q) for `codes`.
    cdef int16_t* codes
    cdef uint8_t* hypotheses
    cdef uint8_t* is_new
    cdef float* familiarity
    cdef float* strict_familiarity
    # Scratch for the mac that is being stepped.
    cdef uint8_t* hits
    cdef uint64_t* winner_bits
    cdef int16_t* winners
    cdef uint16_t* product
    cdef uint16_t* matches  # k vectors
    cdef float* odds
    cdef PrefetchQueue queue  # empty if the group's weights fit in cache
    # With `stored_codes` only.
    cdef Codebook codebook
    cdef bint always_cleans_up
    cdef int32_t* code_ids  # output; NULL without a codebook
    cdef uint16_t* supports  # (macs, 64 * word_count), for the voting phases; NULL without them

    def __init__(self, group, window):
        model, state, site = group.model, group.state, group.site
        self.references += [site.feeds, [dict(feed.data) for feed in site.feeds]]
        self.mac_count = len(site.modules)
        self.read_parameters(model)
        self.keys = self.bind_uint64(site.keys)
        self.source_counts = self.bind_int32(group.source_counts)
        self.effort = self.bind_int64(group.effort)
        self.limits = self.bind_int64(state["limits"])
        self.weights_set = self.bind_int64(state["weights_set"])
        self.hold_steps = self.bind_int32(state["hold"])
        self.counters = <MacCounters*>self.bind_int64(state["counts"])
        self.bind_window(window)

        self.hits = <uint8_t*>self.allocate_scratch(64 * self.word_count)
        self.winner_bits = <uint64_t*>self.allocate_scratch(8 * self.word_count)
        self.winners = <int16_t*>self.allocate_scratch(2 * (self.q + GROUP_LANES))
        self.product = self.allocate_cell_array()
        self.matches = <uint16_t*>self.allocate_scratch(2 * UINT16_LANES * self.k)
        self.odds = <float*>self.allocate_scratch(4 * (64 * self.word_count + GROUP_LANES))

        for index, role in enumerate(BUNDLE_ROLES):
            if group.feeds_by_role[role]:
                self.bind_bundle(&self.bundles[<int>index], group.feeds_by_role[role], state, role)
            self.bundles[index].active = self.allocate_active_rows(&self.bundles[<int>index])
            self.bundles[index].upcoming = self.allocate_active_rows(&self.bundles[<int>index])
        row_count = sum([self.bundles[i].row_count for i in range(BUNDLE_COUNT)])
        self.mac_bytes = (8 * row_count + 2 * 64) * self.word_count
        self.is_prefetching = (
            self.mac_count > 1 and self.mac_count * row_count * self.word_count > CACHE_WORDS
        )
        if model.decay:
            self.decay_cursors = self.bind_int32(state["hand"])
        if model.stored_codes:
            self.code_ids = self.bind_int32(window.outputs["code_id"])
            self.bind_codebook(state)
        if group.supports is not None:
            self.supports = self.bind_uint16(group.supports)

    cdef read_parameters(self, model):
        self.q = model.q
        self.k = model.k
        self.word_count = model.word_count
        self.min_active = model.min_active
        self.max_active = 2**31 - 1 if model.max_active is None else model.max_active
        self.persistence = model.persistence
        self.mute_above = model.mute_above
        self.is_probabilistic = model.retrieval == "probabilistic"
        for index in range(BUNDLE_COUNT):
            self.bundles[index].curve = create_term_curve(model, index)
        self.full_support = 8 * self.bundles[UP].curve.high_cutoff
        self.max_unsupported_match = find_max_unsupported_match(
            self.bundles[UP].curve, self.full_support
        )
        self.discounts_load = model.discount_load
        self.familiar = model.familiar
        self.back_off = model.back_off or 0
        self.familiarity_floor = model.familiarity_floor
        self.chi = model.chi
        self.slope = model.slope
        self.centre = model.centre
        self.decay = model.decay or 0
        self.free_run = model.free_run or 0
        self.always_cleans_up = model.clean_up == "always"

    cdef bind_window(self, window):
        outputs = window.outputs
        self.unit_count = outputs["codes"].shape[1]
        self.steps = self.bind_int64(window.steps)
        self.ages = self.bind_int64(window.ages)
        self.codes = self.bind_int16(outputs["codes"])
        self.hypotheses = self.bind_uint8(outputs["hypotheses"])
        self.is_new = self.bind_uint8(outputs["new"])
        self.familiarity = self.bind_float32(outputs["familiarity"])
        self.strict_familiarity = self.bind_float32(outputs["strict_familiarity"])

    cdef bind_codebook(self, state):
        cdef Codebook* book = &self.codebook
        book.q = self.q
        book.k = self.k
        book.capacity = state["stored_codes"].shape[1]
        book.word_count = state["code_members"].shape[2]
        book.slot_count = state["code_index"].shape[1]
        book.stored_counts = self.bind_int32(state["stored"])
        book.codes = self.bind_int16(state["stored_codes"])
        book.members = self.bind_uint64(state["code_members"])
        book.index = self.bind_uint16(state["code_index"])
        book.overlaps = <uint8_t*>self.allocate_scratch(64 * book.word_count)

    cdef uint16_t* allocate_cell_array(self) except NULL:
        return <uint16_t*>self.allocate_scratch(2 * (64 * self.word_count + GROUP_LANES))

    cdef ActiveRows* allocate_active_rows(self, const Bundle* bundle) except NULL:
        cdef ActiveRows* active = <ActiveRows*>self.allocate_scratch(sizeof(ActiveRows))
        active.rows = <int32_t*>self.allocate_scratch(4 * MAX_HYPOTHESES * bundle.max_active_rows)
        return active

    cdef bind_bundle(self, Bundle* bundle, feeds, state, role):
        cdef BundleInput* source
        bundle.input_count = len(feeds)
        bundle.inputs = <BundleInput*>self.allocate_scratch(len(feeds) * sizeof(BundleInput))
        for index, feed in enumerate(feeds):
            source = bundle.inputs + <int>index
            bind_sparse_feed(&source.feed, feed)
            source.first_row = bundle.row_count
            source.is_same_level = feed.source.is_own_level
            if source.feed.kind == CODES and "hypotheses" in feed.data:
                source.hypotheses = self.bind_uint8(feed.data["hypotheses"])
            self.is_recurrent |= source.is_same_level
            bundle.row_count += source.feed.fan_in * source.feed.bits
            bundle.max_active_rows += source.feed.fan_in * source.feed.width
        bundle.weights = self.bind_uint64(state[role])
        if self.decay:
            bundle.recent = self.bind_uint64(state[f"{role}_recent"])
            bundle.lasting = self.bind_uint64(state[f"{role}_lasting"])
        bundle.load = self.bind_uint16(state[f"{role}_load"])
        bundle.penalty = self.bind_uint16(state[f"{role}_penalty"])
        bundle.misses = self.allocate_cell_array()
        bundle.raw_match = self.allocate_cell_array()
        bundle.term = self.allocate_cell_array()
