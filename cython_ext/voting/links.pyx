"""The voting kernel: it binds a group's link tables and ballots, and iterates over the senders.

link_tables.pxd translates a vote, and link_learning.pxd updates the links. See docs/voting.md.
"""

from libc.math cimport isfinite
from libc.stdint cimport int32_t

from common.feeds cimport get_address
from voting.ballot_feeds cimport BallotFeed, collect_confident_entries, get_pose, get_sender_ballot
from voting.ballots cimport Ballots, Vote
from voting.link_learning cimport (
    LinkLearner, Target, clear_targets, count_targets, update_sender_row,
)
from voting.link_tables cimport (
    RECEIVER, Link, LinkTable, RowHeader, find_bucket, get_links, get_row, get_row_count,
    prefetch_row, translate_vote,
)
from voting.rigid cimport FRAME_SIZE, FRAME_SUPPORT, POSE_SIZE

import numpy as np

from cortex.errors import StateError

include "common/kernel.pxi"

cdef RowHeader _row_header
cdef Link _link
ROW_HEADER_DTYPE = np.asarray(<RowHeader[:1]>&_row_header).dtype
LINK_DTYPE = np.asarray(<Link[:1]>&_link).dtype
# An assignment cannot export these, because the names already denote the C constants.
globals().update(
    FRAME_SIZE=FRAME_SIZE, FRAME_SUPPORT=FRAME_SUPPORT, POSE_SIZE=POSE_SIZE, RECEIVER=RECEIVER
)


cdef struct Sender:  # a slot of a subscription, which each module fills with its own neighbour
    const BallotFeed* feed
    int slot


cdef class Links(Kernel):
    """Operates in place on a `Voter`'s link tables and on the ballots of one window.

    The caller checks the shapes of the arrays in `state`, and the kernel checks their values.
    `grow_table(module, row_count)` must replace a module's arrays in `state` by ones with at least
    `row_count` free rows.
    """

    cdef Ballots interface
    cdef LinkLearner learner
    cdef bint is_associative, is_shared, has_poses
    cdef float threshold
    cdef int fan

    cdef dict state
    cdef object grow_table
    cdef object growth_error  # raised by `grow_table` in a nogil section, or None
    cdef LinkTable* tables
    cdef list table_references  # by module: the arrays that its `LinkTable` points into
    cdef object target_numbers  # the array behind `learner.target_numbers`
    cdef Py_ssize_t module_count
    cdef Py_ssize_t max_new_rows  # per module and step

    cdef Sender* senders
    cdef int sender_count
    cdef Vote* votes  # the result of `collect_votes`
    cdef float* poses  # storage for the poses of `votes`
    cdef int32_t* sender_entries
    cdef int32_t* receiver_entries

    def __init__(self, params, feeds, receiver_ballots, dict state, grow_table):
        self.state = state
        self.grow_table = grow_table
        self.module_count = len(state["links"])
        self.has_poses = "link_frames" in state
        self.is_associative = params.mode == "associative"
        self.is_shared = params.mode == "shared"
        self.fan = params.fan
        self.threshold = params.threshold
        self.learner.forgetting = params.forgetting
        self.learner.prune = params.prune
        self.bind_ballots(&self.learner.receiver_ballots, receiver_ballots)
        self.bind_feeds(feeds)
        self.allocate_buffers()
        for module in range(self.module_count):
            self.bind_table(module)
        self.interface = Ballots(<void*>self, _receive_votes, _sum_votes, _update_links)

    @property
    def address(self):
        """The address of this kernel's `Ballots` struct."""
        return <size_t>&self.interface

    cdef bind_ballots(self, BallotFeed* feed, ports):
        feed.width = ports["units"].shape[2]
        feed.units = self.bind_int32(ports["units"])
        feed.strengths = self.bind_float32(ports["strengths"])
        feed.confidence = self.bind_float32(ports["confidence"])
        if self.has_poses and "poses" in ports:
            feed.poses = self.bind_float32(ports["poses"])

    cdef bind_feeds(self, bindings):
        cdef BallotFeed* feed
        cdef int slot, max_senders = sum([binding.source.fan_in for binding in bindings])
        self.senders = <Sender*>self.allocate_scratch(max_senders * sizeof(Sender))
        for binding in bindings:
            feed = <BallotFeed*>self.allocate_scratch(sizeof(BallotFeed))
            self.bind_ballots(feed, {name: binding.data[name] for name in binding.source.ports})
            feed.table = self.bind_int32(binding.table)
            feed.fan_in = binding.source.fan_in
            feed.is_same_level = binding.source.is_own_level
            for slot in range(feed.fan_in):
                self.senders[self.sender_count] = Sender(feed, slot)
                self.sender_count += 1

    cdef allocate_buffers(self):
        cdef Py_ssize_t width = self.learner.receiver_ballots.width
        cdef Py_ssize_t sender, sender_entry_count = 0
        for sender in range(self.sender_count):
            sender_entry_count += self.senders[sender].feed.width
        cdef Py_ssize_t max_votes = sender_entry_count * self.fan
        self.max_new_rows = sender_entry_count + width
        self.votes = <Vote*>self.allocate_scratch(max_votes * sizeof(Vote))
        if self.has_poses:
            self.poses = <float*>self.allocate_scratch(max_votes * POSE_SIZE * sizeof(float))
        self.sender_entries = <int32_t*>self.allocate_scratch(sender_entry_count * sizeof(int32_t))
        self.receiver_entries = <int32_t*>self.allocate_scratch(width * sizeof(int32_t))
        self.learner.targets = <Target*>self.allocate_scratch(width * sizeof(Target))
        self.learner.link_slots = <int32_t*>self.allocate_scratch(width * sizeof(int32_t))
        self.tables = <LinkTable*>self.allocate_scratch(self.module_count * sizeof(LinkTable))
        self.table_references = [None] * self.module_count
        self.target_numbers = np.zeros(0, np.int32)

    cdef bind_table(self, Py_ssize_t module):
        """Point at a module's arrays in `state`, check their values and build the hash index."""
        cdef LinkTable* table = self.tables + module
        cdef const RowHeader* row
        cdef int row_index
        rows = self.state["links"][module]
        frames = self.state["link_frames"][module] if self.has_poses else None
        hash_bits = (2 * len(rows) - 1).bit_length()  # keeps the load factor at most 0.5
        buckets = np.zeros(1 << hash_bits, np.int32)
        # Not `bind_int32`, which would keep the arrays alive after the table has grown again.
        self.table_references[module] = (rows, frames, buckets)
        table.rows = <char*>get_address(rows, "int32")
        table.frames = <float*>get_address(frames, "float32") if self.has_poses else NULL
        table.buckets = <int32_t*>get_address(buckets, "int32")
        table.capacity = len(rows)
        table.row_bytes = sizeof(RowHeader) + self.fan * sizeof(Link)
        table.fan = self.fan
        table.hash_shift = 64 - hash_bits
        check_table_values(table)
        for row_index in range(1, get_row_count(table)):
            row = get_row(table, row_index)
            find_bucket(table, row.sender, row.unit)[0] = row_index
        if len(self.target_numbers) < table.capacity:
            self.target_numbers = np.zeros(table.capacity, np.int32)
            self.learner.target_numbers = <int32_t*>get_address(self.target_numbers, "int32")

    cdef void prefetch_sender_rows(self, Py_ssize_t module) noexcept nogil:
        """Prefetch the rows that `collect_votes` will read, so that their cache misses overlap."""
        cdef const BallotFeed* feed
        cdef Py_ssize_t ballot, offset
        cdef int sender
        for sender in range(self.sender_count):
            feed = self.senders[sender].feed
            ballot = get_sender_ballot(feed, module, self.senders[sender].slot)
            if ballot >= 0:
                for offset in range(ballot * feed.width, (ballot + 1) * feed.width):
                    prefetch_row(self.tables + module, sender, feed.units[offset])

    cdef int collect_votes(self, Py_ssize_t module) noexcept nogil:
        """Fill `votes` with this round's votes for `module`, and return their count."""
        cdef const LinkTable* table = self.tables + module
        cdef const BallotFeed* feed
        cdef Vote vote
        cdef Py_ssize_t ballot, offset
        cdef int sender, vote_count = 0
        if not self.is_associative and not self.is_shared:
            return 0
        if self.is_associative:
            self.prefetch_sender_rows(module)
        for sender in range(self.sender_count):
            feed = self.senders[sender].feed
            ballot = get_sender_ballot(feed, module, self.senders[sender].slot)
            if ballot < 0:
                continue
            for offset in range(ballot * feed.width, (ballot + 1) * feed.width):
                if feed.units[offset] < 0:
                    break
                if not isfinite(feed.strengths[offset]):
                    continue
                vote = Vote(
                    feed.units[offset], sender, feed.strengths[offset], get_pose(feed, offset)
                )
                if self.is_shared:
                    self.votes[vote_count] = vote
                    vote_count += 1
                else:
                    vote_count = translate_vote(
                        table, vote, self.threshold, self.votes, self.poses, vote_count
                    )
        return vote_count

    cdef void update_module_links(self, Py_ssize_t module) noexcept nogil:
        cdef LinkLearner* learner = &self.learner
        cdef LinkTable* table = self.tables + module
        cdef const BallotFeed* feed
        cdef Py_ssize_t ballot, offset
        cdef int sender, i, entry_count
        if not self.is_associative:
            return
        entry_count = collect_confident_entries(
            &learner.receiver_ballots, module, self.receiver_entries
        )
        if entry_count == 0:
            return
        if get_row_count(table) + self.max_new_rows > table.capacity:
            if not self.reserve_rows(module, entry_count):
                return
        count_targets(learner, table, module, self.receiver_entries, entry_count)
        for sender in range(self.sender_count):
            feed = self.senders[sender].feed
            ballot = get_sender_ballot(feed, module, self.senders[sender].slot)
            if ballot < 0:
                continue
            for i in range(collect_confident_entries(feed, ballot, self.sender_entries)):
                offset = ballot * feed.width + self.sender_entries[i]
                update_sender_row(learner, table, feed, sender, offset)
        clear_targets(learner)

    cdef bint reserve_rows(self, Py_ssize_t module, int receiver_entry_count) noexcept nogil:
        """Ensure a free row for every confident entry. Return False if the table cannot grow."""
        cdef const BallotFeed* feed
        cdef Py_ssize_t sender, ballot, new_row_count = receiver_entry_count
        for sender in range(self.sender_count):
            feed = self.senders[sender].feed
            ballot = feed.table[module * feed.fan_in + self.senders[sender].slot]
            if ballot >= 0:
                new_row_count += collect_confident_entries(feed, ballot, self.sender_entries)
        if get_row_count(self.tables + module) + new_row_count <= self.tables[module].capacity:
            return True
        with gil:
            try:
                self.grow_table(module, new_row_count)
                self.bind_table(module)
            except BaseException as error:
                self.growth_error = error
            return self.growth_error is None

    def raise_pending_error(self):
        """Raise the exception, if any, that occurred while a table grew in a nogil section."""
        if self.growth_error is not None:
            raise self.growth_error

    def update_links(self):
        """Update the links of every module from the current ballots."""
        cdef Py_ssize_t module
        with nogil:
            for module in range(self.module_count):
                self.update_module_links(module)
        self.raise_pending_error()

    def sum_votes(self, float[:, ::1] support, int32_t[::1] sender_counts):
        """Add the votes to `support`, (modules, units), and fill `sender_counts`, (modules,)."""
        cdef Py_ssize_t module
        with nogil:
            for module in range(self.module_count):
                sender_counts[module] = _sum_votes(
                    <void*>self, module, &support[module, 0], support.shape[1]
                )

    def receive_votes(self, Py_ssize_t module):
        """Return the votes for `module` as arrays, keyed by the fields of `ReceivedVotes`."""
        cdef int i, j, vote_count = self.collect_votes(module)
        arrays = {
            "units": np.empty(vote_count, np.int32),
            "strengths": np.empty(vote_count, np.float32),
            "senders": np.empty(vote_count, np.int32),
            "poses": np.full((vote_count, POSE_SIZE), np.nan, np.float32),
        }
        cdef int32_t[::1] units = arrays["units"]
        cdef float[::1] strengths = arrays["strengths"]
        cdef int32_t[::1] senders = arrays["senders"]
        cdef float[:, ::1] poses = arrays["poses"]
        for i in range(vote_count):
            units[i] = self.votes[i].unit
            strengths[i] = self.votes[i].strength
            senders[i] = self.votes[i].sender
            if self.votes[i].pose:
                for j in range(POSE_SIZE):
                    poses[i, j] = self.votes[i].pose[j]
        return arrays


cdef inline int check_range(
    str quantity, long long value, long long start, long long stop
) except -1:
    if not start <= value < stop:
        raise StateError("voting", "links", f"{quantity} {value} is outside [{start}, {stop})")
    return 0


cdef int check_table_values(const LinkTable* table) except -1:
    """Raise `StateError` if a value that is used as an index is out of range."""
    cdef const RowHeader* row
    cdef int row_index, slot
    if table.capacity == 0:
        raise StateError("voting", "links", "expected at least 1 row, got 0")
    check_range("row count", get_row_count(table), 1, table.capacity + 1)
    for row_index in range(1, get_row_count(table)):
        row = get_row(table, row_index)
        check_range("unit id", row.unit, 0, 1LL << 31)
        check_range("link count", row.link_count, 0, table.fan + 1)
        for slot in range(row.link_count):
            check_range("target row", get_links(row)[slot].target_row, 1, get_row_count(table))
    return 0


# The functions of the `Ballots` interface, which ballots.pxd documents.

cdef int _receive_votes(void* kernel, Py_ssize_t module, const Vote** votes) noexcept nogil:
    votes[0] = (<Links>kernel).votes
    return (<Links>kernel).collect_votes(module)


cdef int _sum_votes(
    void* kernel, Py_ssize_t module, float* support, Py_ssize_t unit_count
) noexcept nogil:
    cdef const Vote* votes
    cdef int i, sender_count = 0, previous_sender = -1
    for i in range(_receive_votes(kernel, module, &votes)):
        if votes[i].unit < unit_count:
            support[votes[i].unit] += votes[i].strength
            sender_count += votes[i].sender != previous_sender
            previous_sender = votes[i].sender
    return sender_count


cdef void _update_links(void* kernel, Py_ssize_t module) noexcept nogil:
    (<Links>kernel).update_module_links(module)
