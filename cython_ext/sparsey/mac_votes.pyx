"""The voting phases of macs: from cell support to a ballot, and from received votes to a code."""

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset

from common.exp_log cimport exp_from_root, log2_from_bits
from voting.ballots cimport Ballots, Vote, receive_votes, update_links

import numpy as np

include "common/kernel.pxi"


cdef struct SenderRecord:  # the last axis of the state "records"; both sums decay
    float agreement  # of the sender's votes with the mac's ballots at the same steps
    float chance_agreement  # of the sender's votes with the mac's mean ballot


cdef SenderRecord record_prototype
SENDER_RECORD_DTYPE = np.asarray(<SenderRecord[:1]>&record_prototype).dtype


cdef inline int select_largest(
    const float* values, int value_count, int max_count, int32_t* indices
) noexcept nogil:
    """Write the indices of up to `max_count` largest positive values, and return their number.

    They are sorted by descending value, then by ascending index.
    """
    cdef int i, position, count = 0
    cdef float threshold = 0
    for i in range(value_count):
        if values[i] > threshold:
            position = min(count, max_count - 1)
            while position and values[indices[position - 1]] < values[i]:
                indices[position] = indices[position - 1]
                position -= 1
            indices[position] = i
            count = min(count + 1, max_count)
            if count == max_count:
                threshold = values[indices[max_count - 1]]
    return count


cdef inline int sum_code_support(
    const uint16_t* support, const int16_t* code, Py_ssize_t q
) noexcept nogil:
    cdef Py_ssize_t group
    cdef int total = 0
    for group in range(q):
        total += (support + group)[code[group] * q]
    return total


cdef inline float compute_sender_weight(const SenderRecord* record) noexcept nogil:
    """Return 0 for a sender that agrees up to 1.1 times as much as chance, rising to 1 at 1.4.

    Single coincidences create links from unrelated senders too, and their votes reduce accuracy.
    The added constants give a sender with no record a ratio of 2.
    """
    cdef float ratio = (record.agreement + <float>0.04) / (record.chance_agreement + <float>0.02)
    return min(max((ratio - <float>1.1) / <float>0.3, <float>0), <float>1)


def compute_sender_weights(const float[:, :, ::1] records):
    """Return the (macs, senders) weights, from 0 to 1, for the state "records"."""
    cdef Py_ssize_t mac, sender
    weights = np.empty((records.shape[0], records.shape[1]))
    for mac, sender in np.ndindex(weights.shape):
        weights[mac, sender] = compute_sender_weight(<const SenderRecord*>&records[mac, sender, 0])
    return weights


cdef class MacVotingKernel(Kernel):
    """Runs the voting phases of a `VotingMacGroup`, after `MacKernel` has stepped the row."""

    cdef Ballots* ballots  # NULL if the macs receive no votes
    cdef Py_ssize_t mac_count, unit_count, cell_count, sender_count
    cdef int q, capacity, ballot_width
    cdef float spread, retain, inverse_doubt, trust, record_retention
    cdef bint fill_in
    cdef const uint16_t* supports  # (macs, cell_count)
    cdef const uint8_t* has_chosen  # (macs,): the mac chose a code at this step
    # State.
    cdef const int32_t* stored_counts  # (macs,)
    cdef const int16_t* stored_codes  # (macs, capacity, q)
    cdef float* evidence  # (macs, capacity)
    cdef int32_t* sensed_ids  # (macs,): the best code for the latest retained input, or -1
    cdef float* ballot_sums  # (macs, capacity): the decaying sum of the mac's past ballots
    cdef SenderRecord* records  # (macs, sender_count)
    # Ballots: (macs, ballot_width).
    cdef int32_t* offered_ids
    cdef float* strengths
    cdef float* confidence
    # Outputs: (rows, units), and (rows, units, q) for `codes`.
    cdef int16_t* codes
    cdef int32_t* code_ids
    cdef int32_t* own_ids
    cdef uint8_t* hypotheses
    cdef const uint8_t* is_new
    # Scratch.
    cdef int32_t* elected_ids  # (macs,): the code that voting selected, or -1
    cdef uint8_t* is_rating  # (macs,): the mac updates its senders' records at this step
    cdef float* ballot_shares  # (macs,): the ballot's total over the total of `ballot_sums`
    cdef SenderRecord* next_records  # as `records`, after the latest round's votes
    cdef float* fits  # (capacity,)
    cdef float* strength_by_id  # (capacity,): all zero between calls
    cdef int64_t* scores  # (capacity,)

    def __init__(self, group, window):
        model, state, outputs, votes = group.model, group.state, window.outputs, window.votes
        self.references.append(group.voter)
        self.ballots = <Ballots*><size_t>group.voter.address
        self.mac_count, self.cell_count = group.supports.shape
        self.unit_count = outputs["codes"].shape[1]
        self.sender_count = state["records"].shape[1]
        self.ballot_width = votes["units"].shape[2]
        self.q = model.q
        self.capacity = model.stored_codes
        self.spread = model.spread
        self.retain = model.retain
        self.inverse_doubt = 1 / model.doubt
        self.trust = model.trust
        self.record_retention = 1 - model.voting.forgetting / 4
        self.fill_in = model.fill_in
        self.supports = self.bind_uint16(group.supports)
        self.has_chosen = self.bind_uint8(group.has_chosen)
        self.stored_counts = self.bind_int32(state["stored"])
        self.stored_codes = self.bind_int16(state["stored_codes"])
        self.evidence = self.bind_float32(state["evidence"])
        self.sensed_ids = self.bind_int32(state["sensed"])
        self.ballot_sums = self.bind_float32(state["usual"])
        self.records = <SenderRecord*>self.bind_float32(state["records"])
        self.offered_ids = self.bind_int32(votes["units"])
        self.strengths = self.bind_float32(votes["strengths"])
        self.confidence = self.bind_float32(votes["confidence"])
        self.codes = self.bind_int16(outputs["codes"])
        self.code_ids = self.bind_int32(outputs["code_id"])
        self.own_ids = self.bind_int32(outputs["own_id"])
        self.hypotheses = self.bind_uint8(outputs["hypotheses"])
        self.is_new = self.bind_uint8(outputs["new"])
        self.elected_ids = <int32_t*>self.allocate_scratch(4 * self.mac_count)
        self.is_rating = <uint8_t*>self.allocate_scratch(self.mac_count)
        self.ballot_shares = <float*>self.allocate_scratch(4 * self.mac_count)
        self.next_records = <SenderRecord*>self.allocate_scratch(state["records"].nbytes)
        self.fits = <float*>self.allocate_scratch(4 * self.capacity)
        self.strength_by_id = <float*>self.allocate_scratch(4 * self.capacity)
        self.scores = <int64_t*>self.allocate_scratch(8 * self.capacity)

    def write_ballots(self, Py_ssize_t row, bint learn):
        """Update each mac's evidence with its input at `row`, and write its ballot."""
        cdef Py_ssize_t mac, offset
        cdef bint is_learning = learn and self.ballots != NULL
        with nogil:
            for mac in range(self.mac_count):
                offset = row * self.unit_count + mac
                if self.has_chosen[mac] and self.stored_counts[mac]:
                    self.add_evidence(mac, self.code_ids[offset] if self.is_new[offset] else -1)
                elif self.retain == 0 and self.codes[offset * self.q] < 0:
                    memset(self.evidence + mac * self.capacity, 0, 4 * self.capacity)
                    self.sensed_ids[mac] = -1
                self.own_ids[offset] = self.elected_ids[mac] = self.write_ballot(mac)
                self.is_rating[mac] = False
                if is_learning and self.has_chosen[mac] and not self.is_new[offset]:
                    self.update_ballot_sums(mac)

    cdef void add_evidence(self, Py_ssize_t mac, int new_id) noexcept nogil:
        """Divide up to one unit of evidence among the stored codes with the most support.

        A code stored at this step (`new_id` >= 0) receives all of it.
        """
        cdef const uint16_t* support = self.supports + mac * self.cell_count
        cdef const int16_t* code = self.stored_codes + mac * self.capacity * self.q
        cdef float* evidence = self.evidence + mac * self.capacity
        cdef float* fits = self.fits
        cdef int32_t* best_ids = self.offered_ids + mac * self.ballot_width
        cdef int i, support_sum, count, q = self.q, stored_count = self.stored_counts[mac]
        cdef float best_fit, scale, root, quality, total = 0, perfect_fit = 65536 * q, one = 1
        for i in range(self.capacity):
            evidence[i] *= self.retain
        if new_id >= 0:
            evidence[new_id] += one
            self.sensed_ids[mac] = new_id
            return
        for i in range(self.capacity):  # unused ids too, so that the cost is constant
            support_sum = 1 + sum_code_support(support, code, q)
            fits[i] = support_sum if i < stored_count else 0
            code += q
        count = select_largest(fits, self.capacity, self.ballot_width, best_ids)
        best_fit = fits[best_ids[0]]
        scale = one / (<float>8 * self.spread * (perfect_fit - best_fit + perfect_fit / <float>50))
        for i in range(count):
            root = max(one - (best_fit - fits[best_ids[i]]) * scale, <float>0)
            fits[best_ids[i]] = exp_from_root(root, 3)
            total += fits[best_ids[i]]
        # A best fit below `trust` scales the evidence by the sixth power of their ratio.
        quality = min(best_fit / (perfect_fit * self.trust), one)
        quality *= quality * quality
        for i in range(count):
            evidence[best_ids[i]] += fits[best_ids[i]] / total * (quality * quality)
        self.sensed_ids[mac] = best_ids[0]

    cdef int write_ballot(self, Py_ssize_t mac) noexcept nogil:
        """Offer the codes with the most evidence. Return the best one's id, or -1.

        The code of the latest input is always offered, and is the only one with confidence.
        """
        cdef const float* evidence = self.evidence + mac * self.capacity
        cdef int32_t* ids = self.offered_ids + mac * self.ballot_width
        cdef float* strengths = self.strengths + mac * self.ballot_width
        cdef int i
        cdef int count = select_largest(evidence, self.stored_counts[mac], self.ballot_width, ids)
        cdef int best_id = ids[0] if count else -1, sensed_id = self.sensed_ids[mac]
        cdef bint has_sensed_id = False
        cdef float total = 0
        for i in range(count):
            has_sensed_id |= ids[i] == sensed_id
        if count == self.ballot_width and not has_sensed_id and 0 <= sensed_id < self.capacity:
            ids[count - 1] = sensed_id
        for i in range(count):
            total += evidence[ids[i]]
        for i in range(self.ballot_width):
            strengths[i] = evidence[ids[i]] / max(total, <float>1) if i < count else 0
            self.confidence[mac * self.ballot_width + i] = i < count and ids[i] == sensed_id
            if i >= count:
                ids[i] = -1
        return best_id

    cdef void update_ballot_sums(self, Py_ssize_t mac) noexcept nogil:
        """Add the mac's ballot to `ballot_sums`, and prepare it for `rate_senders`."""
        cdef float* ballot_sums = self.ballot_sums + mac * self.capacity
        cdef float history_total = 0, ballot_total = 0, retention = self.record_retention
        cdef Py_ssize_t i
        for i in range(mac * self.ballot_width, (mac + 1) * self.ballot_width):
            if self.offered_ids[i] >= 0:
                ballot_sums[self.offered_ids[i]] += self.strengths[i]
                ballot_total += self.strengths[i]
        for i in range(self.capacity):
            ballot_sums[i] *= retention
            history_total += ballot_sums[i]
        if history_total > 0:
            self.is_rating[mac] = True
            self.ballot_shares[mac] = ballot_total / history_total
            self.copy_records(mac, self.records, self.next_records)

    cdef inline void copy_records(
        self, Py_ssize_t mac, const SenderRecord* source, SenderRecord* destination
    ) noexcept nogil:
        cdef Py_ssize_t offset = mac * self.sender_count
        memcpy(destination + offset, source + offset, self.sender_count * sizeof(SenderRecord))

    def apply_votes(self):
        """Select each mac's code from its ballot and the votes of this round."""
        cdef const Vote* votes
        cdef Py_ssize_t mac
        cdef int vote_count
        cdef bint is_electing
        if not self.ballots:
            return
        with nogil:
            for mac in range(self.mac_count):
                is_electing = self.fill_in or self.offered_ids[mac * self.ballot_width] >= 0
                if not is_electing and not self.is_rating[mac]:
                    continue
                vote_count = receive_votes(self.ballots, mac, &votes)
                if is_electing and vote_count:
                    self.elect_code(mac, votes, vote_count)
                if self.is_rating[mac]:
                    self.rate_senders(mac, votes, vote_count)

    cdef void elect_code(self, Py_ssize_t mac, const Vote* votes, int vote_count) noexcept nogil:
        """Select the code with the largest product of doubt + vote over the mac and its senders."""
        cdef int64_t* scores = self.scores
        cdef float* strength_by_id = self.strength_by_id
        cdef int i, code_id, sender, first = 0, stop = 0
        cdef int stored_count = self.stored_counts[mac]
        cdef float strength, weight, log_odds, inverse_doubt = self.inverse_doubt, one = 1
        cdef int64_t best_score = 0
        memset(scores, 0, 8 * self.capacity)
        for i in range(mac * self.ballot_width, (mac + 1) * self.ballot_width):
            code_id = self.offered_ids[i]
            if code_id >= 0:
                scores[code_id] = log2_from_bits(one + self.strengths[i] * inverse_doubt)
        while first < vote_count:  # votes [first, stop) are from one sender
            sender = votes[first].sender
            weight = compute_sender_weight(self.records + mac * self.sender_count + sender)
            while stop < vote_count and votes[stop].sender == sender:
                if votes[stop].unit < stored_count:
                    strength_by_id[votes[stop].unit] += votes[stop].strength
                stop += 1
            for i in range(first, stop):
                code_id = votes[i].unit
                if code_id < stored_count:
                    strength = min(max(strength_by_id[code_id], <float>0), one)
                    log_odds = <float>log2_from_bits(one + strength * inverse_doubt)
                    scores[code_id] += <int64_t>(log_odds * weight)
                    strength_by_id[code_id] = 0
            first = stop
        for i in range(self.capacity):
            if scores[i] > best_score:
                best_score = scores[i]
                self.elected_ids[mac] = i

    cdef void rate_senders(self, Py_ssize_t mac, const Vote* votes, int vote_count) noexcept nogil:
        """Fill the mac's `next_records`. Only those of the last round are committed."""
        cdef const float* ballot_sums = self.ballot_sums + mac * self.capacity
        cdef float* strength_by_id = self.strength_by_id
        cdef float strength, ballot_share = self.ballot_shares[mac]
        cdef SenderRecord record
        cdef Py_ssize_t i, sender, code_id, capacity = self.capacity
        for i in range(mac * self.ballot_width, (mac + 1) * self.ballot_width):
            if self.offered_ids[i] >= 0:
                strength_by_id[self.offered_ids[i]] = self.strengths[i]
        self.copy_records(mac, self.records, self.next_records)
        i = 0
        while i < vote_count:
            sender = votes[i].sender
            record = self.records[mac * self.sender_count + sender]
            record.agreement *= self.record_retention
            record.chance_agreement *= self.record_retention
            while i < vote_count and votes[i].sender == sender:
                code_id, strength = votes[i].unit, votes[i].strength
                if code_id < capacity and 0 < strength <= 1:
                    record.agreement += strength * strength_by_id[code_id]
                    record.chance_agreement += strength * ballot_sums[code_id] * ballot_share
                i += 1
            self.next_records[mac * self.sender_count + sender] = record
        memset(strength_by_id, 0, 4 * capacity)

    def commit_codes(self, Py_ssize_t row, bint learn):
        """Learn links, and output the elected codes. A new or persisting code is not replaced."""
        cdef Py_ssize_t mac, offset
        cdef int code_id
        cdef bint is_inactive
        with nogil:
            for mac in range(self.mac_count):
                offset = row * self.unit_count + mac
                is_inactive = self.codes[offset * self.q] < 0
                if self.is_rating[mac]:
                    self.copy_records(mac, self.next_records, self.records)
                if learn and self.has_chosen[mac] and self.ballots:
                    update_links(self.ballots, mac)
                code_id = self.elected_ids[mac]
                if code_id < 0 or self.is_new[offset]:
                    continue
                if self.has_chosen[mac] or is_inactive:
                    self.code_ids[offset] = code_id
                    memcpy(
                        self.codes + offset * self.q,
                        self.stored_codes + (mac * self.capacity + code_id) * self.q,
                        2 * self.q,
                    )
                    self.hypotheses[offset] = 1
