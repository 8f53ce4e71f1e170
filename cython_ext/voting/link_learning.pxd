# The learning rule of the links. docs/voting.md describes it.
#
# One update of a module is `count_targets`, then `update_sender_row` for each confident entry of
# each sender, then `clear_targets`. A target is a unit of the receiver that is confident now.

from libc.stdint cimport int32_t
from libc.string cimport memset

from voting.ballot_feeds cimport BallotFeed, get_pose
from voting.link_tables cimport (
    RECEIVER, Link, LinkTable, RowHeader, find_or_add_row, get_frames, get_links, get_row,
    get_row_count, remove_link,
)
from voting.rigid cimport FRAME_SIZE, POSE_SIZE, compute_relative_transform, update_frame


cdef enum:
    MAX_COUNT = 4194304  # larger counts are halved, so that adding 1 to a float stays effective


cdef struct Target:
    Py_ssize_t offset  # of its entry in the group's ballots
    int32_t row_index
    float weight  # its confidence, at most 1


cdef struct LinkLearner:
    float forgetting, prune
    BallotFeed receiver_ballots
    # Scratch for the module that is being updated:
    Target* targets
    int target_count
    float max_weight  # among the targets
    int32_t* target_numbers  # by row index: 1 + the index in `targets`, or 0 for any other row
    int32_t* link_slots  # by target: the slot of its link in the current row, or -1


cdef inline void count_targets(
    LinkLearner* learner, LinkTable* table, Py_ssize_t module, const int32_t* entries,
    int entry_count,
) noexcept nogil:
    """Make targets of the module's confident `entries`, and count each distinct unit once."""
    cdef const BallotFeed* ballots = &learner.receiver_ballots
    cdef Py_ssize_t offset
    cdef int i, row_index, target_count = 0
    cdef float weight, max_weight = 0
    for i in range(entry_count):
        offset = module * ballots.width + entries[i]
        row_index = find_or_add_row(table, RECEIVER, ballots.units[offset])
        if not learner.target_numbers[row_index]:
            weight = min(ballots.confidence[offset], <float>1)
            learner.targets[target_count] = Target(offset, row_index, weight)
            target_count += 1
            learner.target_numbers[row_index] = target_count
            get_row(table, row_index).count += weight
            max_weight = max(max_weight, weight)
    learner.target_count = target_count
    learner.max_weight = max_weight
    get_row(table, 0).count += max_weight
    if get_row(table, 0).count > MAX_COUNT:
        for row_index in range(get_row_count(table)):
            if get_row(table, row_index).sender == RECEIVER:  # includes row 0
                get_row(table, row_index).count *= <float>0.5


cdef inline void clear_targets(LinkLearner* learner) noexcept nogil:
    cdef int i
    for i in range(learner.target_count):
        learner.target_numbers[learner.targets[i].row_index] = 0


cdef inline int find_free_link_slot(
    const LinkLearner* learner, RowHeader* row, int fan, float increment
) noexcept nogil:
    """Return the slot for a new link whose count is `increment`, or -1 if there is none.

    In a full row, the weakest link to a unit that is not a target is replaced if its count is at
    most `increment`. Otherwise its count is reduced by `increment`.
    """
    cdef Link* links = get_links(row)
    cdef int slot, weakest = -1
    if row.link_count < fan:
        row.link_count += 1
        return row.link_count - 1
    for slot in range(fan):
        if not learner.target_numbers[links[slot].target_row]:
            if weakest < 0 or links[slot].count < links[weakest].count:
                weakest = slot
    if weakest >= 0 and links[weakest].count > increment:
        links[weakest].count -= increment
        return -1
    return weakest


cdef inline void update_existing_links(
    LinkLearner* learner, RowHeader* row, float* frames, float weight
) noexcept nogil:
    """Decay a row's counts, increment its links to targets and prune the rest; set `link_slots`."""
    cdef Link* links = get_links(row)
    cdef float decay = <float>1 - learner.forgetting * weight * learner.max_weight
    cdef int target_index, slot = 0
    if row.count > MAX_COUNT:
        decay *= <float>0.5
    row.count = row.count * decay + weight * learner.max_weight
    memset(learner.link_slots, -1, learner.target_count * sizeof(int32_t))
    while slot < row.link_count:
        links[slot].count *= decay
        target_index = learner.target_numbers[links[slot].target_row] - 1
        if target_index >= 0:
            links[slot].count += weight * learner.targets[target_index].weight
            learner.link_slots[target_index] = slot
        elif links[slot].count < learner.prune:
            remove_link(row, frames, slot)
            continue
        slot += 1


cdef inline void update_sender_row(
    LinkLearner* learner, LinkTable* table, const BallotFeed* feed, int sender, Py_ssize_t offset
) noexcept nogil:
    """Update the links and frames of the confident unit at `offset` in a sender's ballot."""
    cdef Py_ssize_t row_index = find_or_add_row(table, sender, feed.units[offset])
    cdef RowHeader* row = get_row(table, row_index)
    cdef Link* links = get_links(row)
    cdef float* frames = get_frames(table, row_index)
    cdef const float* sender_pose = get_pose(feed, offset)
    cdef const float* receiver_pose
    cdef const Target* target
    cdef float[POSE_SIZE] observed
    cdef float weight = min(feed.confidence[offset], <float>1)
    cdef float increment
    cdef int slot, target_index
    update_existing_links(learner, row, frames, weight)
    for target_index in range(learner.target_count):
        target = learner.targets + target_index
        increment = weight * target.weight
        slot = learner.link_slots[target_index]
        if slot < 0:
            slot = find_free_link_slot(learner, row, table.fan, increment)
            if slot < 0:
                continue
            links[slot] = Link(target.row_index, increment)
            if frames:
                memset(frames + slot * FRAME_SIZE, 0, FRAME_SIZE * sizeof(float))
        receiver_pose = get_pose(&learner.receiver_ballots, target.offset)
        if sender_pose and receiver_pose:
            compute_relative_transform(sender_pose, receiver_pose, observed)
            update_frame(frames + slot * FRAME_SIZE, observed, increment, links[slot].count)
