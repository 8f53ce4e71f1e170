# Reading the ports of `cortex.models.voting.ballot` without the GIL.
#
# A ballot is one module's `width` entries. An `offset` counts entries from the start of a port.

from libc.math cimport isfinite
from libc.stdint cimport int32_t

from voting.rigid cimport POSE_SIZE


cdef struct BallotFeed:  # the ballots of one subscription, or those of the group itself
    const int32_t* table  # (modules, fan_in): indices of ballots; -1 where there is none
    const int32_t* units  # (ballots, width); the first -1 ends a ballot
    const float* strengths  # (ballots, width)
    const float* confidence  # (ballots, width)
    const float* poses  # (ballots, width, POSE_SIZE); NULL unless sender and receiver have poses
    int width, fan_in
    bint is_same_level  # the senders belong to the receiving level


cdef inline Py_ssize_t get_sender_ballot(
    const BallotFeed* feed, Py_ssize_t module, int slot
) noexcept nogil:
    """Return the index of the ballot in `slot`, or -1 if there is none or `module` cast it."""
    cdef Py_ssize_t ballot = feed.table[module * feed.fan_in + slot]
    return -1 if feed.is_same_level and ballot == module else ballot


cdef inline const float* get_pose(const BallotFeed* feed, Py_ssize_t offset) noexcept nogil:
    """Return an entry's pose, or NULL if it has none or the pose is not finite."""
    cdef float total = 0
    cdef int i
    if feed.poses == NULL:
        return NULL
    for i in range(POSE_SIZE):
        total += feed.poses[offset * POSE_SIZE + i]
    return feed.poses + offset * POSE_SIZE if isfinite(total) else NULL


cdef inline int collect_confident_entries(
    const BallotFeed* feed, Py_ssize_t ballot, int32_t* entries
) noexcept nogil:
    """Write the indices of a ballot's entries with confidence above 0, and return their count."""
    cdef int entry, entry_count = 0
    for entry in range(feed.width):
        if feed.units[ballot * feed.width + entry] < 0:
            break
        entries[entry_count] = entry
        entry_count += feed.confidence[ballot * feed.width + entry] > 0
    return entry_count
