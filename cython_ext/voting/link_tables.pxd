# One module's link table: its layout, its hash index, and the translation of a vote through it.
#
# The table has a row for each unit that has been confident, the receiver's or a sender's, in order
# of first occurrence. Only the hash index, which is not state, depends on the value of an id.

from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memmove

from common.simd cimport prefetch
from voting.ballots cimport Vote
from voting.rigid cimport FRAME_SIZE, FRAME_SUPPORT, POSE_SIZE, compose_transforms, is_identity


cdef enum:
    RECEIVER = -1  # the `sender` of the rows of the module's own units


# Stored state: the order of the fields is fixed. A row is this header followed by `fan` links.
# In row 0, `link_count` is the number of rows in use, and `count` covers all confident steps.
cdef struct RowHeader:
    int32_t sender
    int32_t unit
    int32_t link_count
    float count  # steps at which the unit was confident, weighted by confidence


cdef struct Link:
    int32_t target_row  # index of the row of the receiver's unit
    float count  # steps at which both units were confident, weighted by confidence


cdef struct LinkTable:
    char* rows
    float* frames  # (capacity, fan, FRAME_SIZE), or NULL without poses
    int32_t* buckets  # the hash index: row indices with linear probing; 0 marks a free bucket
    Py_ssize_t capacity  # allocated rows
    Py_ssize_t row_bytes
    int fan
    int hash_shift  # 64 - log2(number of buckets)


cdef inline RowHeader* get_row(const LinkTable* table, Py_ssize_t row_index) noexcept nogil:
    return <RowHeader*>(table.rows + row_index * table.row_bytes)


cdef inline int32_t get_row_count(const LinkTable* table) noexcept nogil:
    """Return the number of rows in use, including row 0."""
    return get_row(table, 0).link_count


cdef inline Link* get_links(const RowHeader* row) noexcept nogil:
    return <Link*>(row + 1)


cdef inline float* get_frames(const LinkTable* table, Py_ssize_t row_index) noexcept nogil:
    """Return the frames of a row's links, or NULL if the table has none."""
    return table.frames + row_index * table.fan * FRAME_SIZE if table.frames else NULL


cdef inline uint64_t hash_unit(const LinkTable* table, int sender, int32_t unit) noexcept nogil:
    """Return the index of the bucket at which the search for a unit starts."""
    cdef uint64_t key = <uint64_t><uint32_t>sender << 32 | <uint32_t>unit
    return (key ^ key >> 19) * 0x9E3779B97F4A7C15ULL >> table.hash_shift


cdef inline void prefetch_row(const LinkTable* table, int sender, int32_t unit) noexcept nogil:
    """Prefetch the first 3 cache lines of the unit's row, unless its hash has collided."""
    cdef const char* row = <char*>get_row(table, table.buckets[hash_unit(table, sender, unit)])
    prefetch(row)
    prefetch(row + min(<Py_ssize_t>64, table.row_bytes - 1))
    prefetch(row + min(<Py_ssize_t>128, table.row_bytes - 1))


cdef inline int32_t* find_bucket(const LinkTable* table, int sender, int32_t unit) noexcept nogil:
    """Return the bucket that holds the unit's row index, or the free bucket where it belongs."""
    cdef uint64_t bucket = hash_unit(table, sender, unit)
    cdef const RowHeader* row
    while table.buckets[bucket]:
        row = get_row(table, table.buckets[bucket])
        if row.unit == unit and row.sender == sender:
            break
        bucket = (bucket + 1) & (~0ULL >> table.hash_shift)
    return table.buckets + bucket


cdef inline int32_t find_or_add_row(LinkTable* table, int sender, int32_t unit) noexcept nogil:
    """Return the index of the unit's row. The caller ensures that one more row fits."""
    cdef int32_t* bucket = find_bucket(table, sender, unit)
    if not bucket[0]:
        bucket[0] = get_row_count(table)
        get_row(table, 0).link_count += 1
        get_row(table, bucket[0])[0] = RowHeader(sender, unit, 0, 0)
    return bucket[0]


cdef inline void remove_link(RowHeader* row, float* frames, int slot) noexcept nogil:
    """Delete the link in `slot` and its frame, keeping the order of the others."""
    cdef Link* links = get_links(row)
    cdef int later_count = row.link_count - slot - 1
    row.link_count -= 1
    memmove(links + slot, links + slot + 1, later_count * sizeof(Link))
    if frames:
        memmove(
            frames + slot * FRAME_SIZE,
            frames + (slot + 1) * FRAME_SIZE,
            later_count * FRAME_SIZE * sizeof(float),
        )


cdef inline const float* translate_pose(
    const float* pose, const float* frame, float* storage
) noexcept nogil:
    """Return a sender's `pose` in the receiver's frame, or NULL if `frame` has no support."""
    if is_identity(frame):
        return pose
    if not frame[FRAME_SUPPORT] > 0:
        return NULL
    compose_transforms(pose, frame, storage)
    return storage


cdef inline int translate_vote(
    const LinkTable* table, Vote vote, float threshold, Vote* votes, float* poses, int vote_count
) noexcept nogil:
    """Append to `votes` one vote for each link of `vote.unit` whose strength reaches `threshold`.

    `poses` has storage for one pose per element of `votes`. Return the new `vote_count`.
    """
    cdef Py_ssize_t row_index = find_bucket(table, vote.sender, vote.unit)[0]
    if row_index == 0:
        return vote_count
    cdef const RowHeader* row = get_row(table, row_index)
    cdef const Link* links = get_links(row)
    cdef const RowHeader* target
    cdef float strength, chance, unit_count = row.count
    cdef float confident_step_count = get_row(table, 0).count
    cdef bint is_kept
    cdef Py_ssize_t slot
    for slot in range(row.link_count):
        strength = links[slot].count / unit_count
        if not strength >= threshold:  # the correction for chance can only lower it
            continue
        target = get_row(table, links[slot].target_row)
        is_kept = True
        if strength < <float>1:  # no branch depends on `chance`: it would be mispredicted often
            chance = target.count / confident_step_count
            is_kept = strength > chance
            strength = (strength - chance) / (<float>1 - chance)
            is_kept &= not strength < threshold
        votes[vote_count] = Vote(target.unit, vote.sender, vote.strength * strength, NULL)
        if vote.pose and is_kept:
            votes[vote_count].pose = translate_pose(
                vote.pose, get_frames(table, row_index) + slot * FRAME_SIZE,
                poses + <Py_ssize_t>vote_count * POSE_SIZE,
            )
        vote_count += is_kept
    return vote_count
