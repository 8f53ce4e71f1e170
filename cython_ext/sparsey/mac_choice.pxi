# The code selection algorithm for one mac at one step.

from libc.stdint cimport int64_t, uint16_t
from libc.string cimport memcpy, memset

from common.random_streams cimport derive_seed
from common.uint16_vectors cimport UINT16_LANES
from sparsey.bundles cimport MAX_HYPOTHESES, Bundle
from sparsey.codebook cimport clean_up_code, find_code_id, insert_code
from sparsey.prefetching cimport issue_prefetches
from sparsey.selection cimport (
    FAMILIARITY_SCALE, sample_winners, select_winners, select_winners_by_misses, sum_max_support
)
from sparsey.terms cimport compute_terms, multiply_terms


cdef enum:
    MAX_ACTIVE_ROWS = 65535  # of one bundle at one step
    PREFETCH_BATCH = 24  # cache lines that are prefetched between two stages of a step


cdef class MacChoice(MacWeights):
    """Chooses `winners` from each bundle's `active` rows."""

    cdef inline bint count_bundle(self, Bundle* bundle, Py_ssize_t mac) noexcept nogil:
        """Fill `bundle.misses` from its active rows. Return False if the bundle has no input."""
        cdef int list_index
        # No cell has a link from its own group.
        bundle.link_count = -1 if bundle.active.self_rows else 0
        for list_index in range(MAX_HYPOTHESES):
            bundle.link_count += bundle.active.counts[list_index]
        if bundle.link_count > MAX_ACTIVE_ROWS:
            self.has_overflowed = True
            bundle.link_count = MAX_ACTIVE_ROWS
        if bundle.link_count <= 0:
            return False
        self.effort[mac] += 4 + bundle.link_count // 8
        self.count_misses(bundle, mac, True)
        issue_prefetches(&self.queue, PREFETCH_BATCH)
        return True

    cdef inline void fill_terms(self, Bundle* bundle, Py_ssize_t mac) noexcept nogil:
        """Fill `bundle.term` and `bundle.raw_match`, after `count_bundle`."""
        compute_terms(
            bundle.misses, bundle.penalty + mac * 64 * self.word_count, 64 * self.word_count,
            bundle.link_count, bundle.curve, bundle.raw_match, bundle.term,
        )
        issue_prefetches(&self.queue, PREFETCH_BATCH)

    cdef inline int integrate_bundles(self, Py_ssize_t mac, int first_index) noexcept nogil:
        """Integrate the bundles from `first_index` on. Return the mask of those with input."""
        cdef Bundle* bundle
        cdef int index, input_mask = 0
        for index in range(first_index, BUNDLE_COUNT):
            bundle = &self.bundles[index]
            if bundle.active.feature_count and self.count_bundle(bundle, mac):
                self.fill_terms(bundle, mac)
                input_mask |= 1 << index
        return input_mask

    cdef inline bint can_select_by_misses(self) noexcept nogil:
        """Return whether `select_winners_by_misses` applies to the mac that is being stepped."""
        if self.bundles[LATERAL].active.feature_count or self.bundles[DOWN].active.feature_count:
            return False
        return self.q >= UINT16_LANES and not self.supports

    cdef inline const uint16_t* compute_support(self, int bundle_mask) noexcept nogil:
        """Return the product of the bottom-up term and the terms of `bundle_mask`."""
        cdef const uint16_t* support = self.bundles[UP].term
        cdef int index
        for index in range(LATERAL, BUNDLE_COUNT):
            if bundle_mask >> index & 1:
                multiply_terms(
                    support, self.bundles[index].term, 64 * self.word_count, self.product
                )
                support = self.product
        return support

    cdef inline float scale_familiarity(self, int familiarity_sum) noexcept nogil:
        return <float>familiarity_sum / <float>(self.q * FAMILIARITY_SCALE)

    cdef void choose_code(self, Py_ssize_t row, Py_ssize_t mac, bint learn) noexcept nogil:
        """Write the code for an input that passed the gate to `winners`, and learn it if novel."""
        cdef Py_ssize_t offset = row * self.unit_count + mac
        cdef int index, hypothesis_count = 1, familiarity_sum = 0
        cdef bint can_store = learn and not self.is_frozen(UP, mac)
        cdef int input_mask = UP_MASK, used_mask = UP_MASK
        cdef Bundle* up = &self.bundles[UP]
        cdef const uint16_t* support = NULL  # computed only if it is needed
        cdef float strict_familiarity = 0
        if self.can_select_by_misses() and self.count_bundle(up, mac):
            select_winners_by_misses(
                up.misses, up.penalty + mac * 64 * self.word_count, up.link_count, up.curve,
                self.q, self.k, self.max_unsupported_match, self.matches, self.winners,
                &familiarity_sum, &hypothesis_count,
            )
        else:
            input_mask = used_mask = self.integrate_bundles(mac, UP)
            support = self.compute_support(input_mask)
            if not can_store and input_mask != UP_MASK:
                strict_familiarity = self.compute_familiarity(support)
                used_mask = self.find_back_off_mask(input_mask, strict_familiarity)
                if used_mask != input_mask:
                    support = self.compute_support(used_mask)
            select_winners(
                support, up.raw_match, self.q, self.k, self.full_support, self.winners,
                &familiarity_sum, &hypothesis_count,
            )
        cdef float familiarity = self.scale_familiarity(familiarity_sum)
        if used_mask == input_mask:
            strict_familiarity = familiarity

        cdef bint is_novel = strict_familiarity < self.familiar
        cdef bint is_sampled = familiarity < self.familiar if can_store else self.is_probabilistic
        if is_sampled:
            if not support:
                self.fill_terms(up, mac)
                support = up.term
            self.sample_code(
                mac, support, familiarity, self.steps[row] if learn else self.ages[row]
            )
        if self.code_ids:
            self.code_ids[offset] = self.assign_code_id(mac, support, can_store and is_novel)
        if learn and is_novel:
            # `can_store` still holds for UP if this code has just filled the codebook.
            if input_mask & UP_MASK and can_store:
                self.set_weights(UP, mac)
            for index in range(LATERAL, BUNDLE_COUNT):
                if input_mask >> index & 1 and not self.is_frozen(index, mac):
                    self.set_weights(index, mac)
            self.is_new[offset] = can_store
        if learn and self.decay:
            self.decay_weights(mac, input_mask, not is_novel)

        self.hypotheses[offset] = min(hypothesis_count, 255)
        self.familiarity[offset] = familiarity
        self.strict_familiarity[offset] = strict_familiarity
        self.counters[mac].choices += 1
        self.counters[mac].familiarity += familiarity_sum
        self.counters[mac].new += self.is_new[offset]
        self.counters[mac].novel += is_novel

    cdef inline void sample_code(
        self, Py_ssize_t mac, const uint16_t* support, float familiarity, int64_t counter
    ) noexcept nogil:
        """Overwrite `winners` with a sample that is more random the lower `familiarity` is."""
        cdef float one = 1, floor = self.familiarity_floor
        cdef float excess = max(familiarity - floor, <float>0) / (one - floor)
        cdef float gain = excess * excess * (self.chi * <float>self.k)
        sample_winners(
            support, self.q, self.k, gain, self.slope, self.centre,
            derive_seed(self.keys[mac], counter), self.odds, self.winners,
        )

    cdef inline float compute_familiarity(self, const uint16_t* support) noexcept nogil:
        return self.scale_familiarity(sum_max_support(support, self.q, self.k))

    cdef inline int find_back_off_mask(self, int input_mask, float familiarity) noexcept nogil:
        """Return the bundles to choose by, given the `familiarity` with all of `input_mask`."""
        cdef int used_mask = input_mask
        if familiarity >= self.back_off:
            return input_mask
        # The target is relative, so that noisy input does not discard a valid context.
        cdef float target = self.back_off * self.compute_familiarity(self.bundles[UP].term)
        while familiarity < target:
            used_mask = get_back_off_mask(used_mask, input_mask)
            if used_mask == UP_MASK:
                break
            familiarity = self.compute_familiarity(self.compute_support(used_mask))
        return used_mask

    cdef bint predict_code(self, Py_ssize_t row, Py_ssize_t mac) noexcept nogil:
        """If the field is empty, choose `winners` from lateral and top-down input alone.

        Return whether their familiarity reaches `free_run`.
        """
        cdef Py_ssize_t offset = row * self.unit_count + mac
        cdef int familiarity_sum = 0, hypothesis_count = 1
        if self.bundles[UP].active.feature_count:
            return False
        cdef int input_mask = self.integrate_bundles(mac, LATERAL)
        if not input_mask:
            return False
        memset(self.bundles[UP].term, 255, 2 * 64 * self.word_count)  # a term of 1
        cdef const uint16_t* support = self.compute_support(input_mask)
        cdef int tie_break_index = LATERAL if input_mask & LATERAL_MASK else DOWN
        select_winners(
            support, self.bundles[tie_break_index].raw_match, self.q, self.k, self.full_support,
            self.winners, &familiarity_sum, &hypothesis_count,
        )
        self.familiarity[offset] = self.scale_familiarity(familiarity_sum)
        self.strict_familiarity[offset] = self.familiarity[offset]
        self.hypotheses[offset] = min(hypothesis_count, 255)
        if self.code_ids:
            self.code_ids[offset] = self.assign_code_id(mac, support, False)
        return self.familiarity[offset] >= self.free_run

    cdef int assign_code_id(
        self, Py_ssize_t mac, const uint16_t* support, bint is_new
    ) noexcept nogil:
        """Return the id of `winners`, or -1, after inserting or cleaning up the code if due."""
        if self.supports:
            memcpy(self.supports + mac * 64 * self.word_count, support, 2 * 64 * self.word_count)
        if is_new:
            return insert_code(&self.codebook, mac, self.winners)
        if self.always_cleans_up or self.is_frozen(UP, mac):
            return clean_up_code(&self.codebook, mac, self.winners)
        return find_code_id(&self.codebook, mac, self.winners)


cdef inline int get_back_off_mask(int used_mask, int input_mask) noexcept nogil:
    """Return the bundles to try next: all, no top-down, no lateral, then bottom-up only."""
    if used_mask == ALL_MASK:
        return UP_MASK | LATERAL_MASK
    if used_mask == UP_MASK | LATERAL_MASK and input_mask == ALL_MASK:
        return UP_MASK | DOWN_MASK
    return UP_MASK
