# Each mac's stored codes, by id, and clean-up: replacing a code with the nearest stored code.
#
# Clean-up is one more layer of binary weights, from the mac's cells to one unit for each id. All
# `capacity` units are always summed, so its cost does not depend on the number of stored codes.

from libc.stdint cimport int16_t, int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy

from common.random_streams cimport mix_bits
from common.simd cimport count_rows


cdef enum:
    MAX_COMPARED_GROUPS = 255  # overlaps are counted in one byte


cdef struct Codebook:
    int capacity  # 0 if the macs store no codes
    int q, k
    int word_count  # in one row of `members`
    int slot_count  # in one mac's `index`; a power of 2
    int32_t* stored_counts  # (macs,)
    int16_t* codes  # (macs, capacity, q)
    uint64_t* members  # (macs, k * q, word_count): bit set of the ids whose codes contain the cell
    uint16_t* index  # (macs, slot_count): hash table with linear probing; id + 1, or 0 if free
    uint8_t* overlaps  # scratch: (64 * word_count,)


cdef inline int16_t* get_code(const Codebook* book, Py_ssize_t mac, int code_id) noexcept nogil:
    return book.codes + (mac * book.capacity + code_id) * book.q


cdef inline uint64_t* get_members(const Codebook* book, Py_ssize_t mac) noexcept nogil:
    return book.members + mac * book.k * book.q * book.word_count


cdef inline uint16_t* find_slot(
    const Codebook* book, Py_ssize_t mac, const int16_t* code
) noexcept nogil:
    """Return the slot of the hash table that holds `code`, or the free slot where it belongs."""
    cdef uint16_t* index = book.index + mac * book.slot_count
    cdef uint32_t code_hash = 0, term, group
    for group in range(<uint32_t>book.q):
        term = (<uint32_t>code[group] + (group << 12)) * 0x9E3779B9U
        code_hash += (term ^ term >> 15) * 0x85EBCA6BU
    cdef int slot = mix_bits(code_hash) & (book.slot_count - 1)
    while index[slot] and memcmp(get_code(book, mac, index[slot] - 1), code, 2 * book.q):
        slot = (slot + 1) & (book.slot_count - 1)
    return index + slot


cdef inline int find_code_id(
    const Codebook* book, Py_ssize_t mac, const int16_t* code
) noexcept nogil:
    """Return the id of the stored code that equals `code`, or -1."""
    return find_slot(book, mac, code)[0] - 1


cdef inline int insert_code(Codebook* book, Py_ssize_t mac, const int16_t* code) noexcept nogil:
    """Store `code` unless it is already stored, and return its id. The mac must not be full."""
    cdef uint16_t* slot = find_slot(book, mac, code)
    cdef int group, new_id = book.stored_counts[mac]
    cdef Py_ssize_t cell
    cdef uint64_t* members = get_members(book, mac) + (new_id >> 6)
    if not slot[0]:
        slot[0] = new_id + 1
        book.stored_counts[mac] = new_id + 1
        memcpy(get_code(book, mac, new_id), code, 2 * book.q)
        for group in range(book.q):
            cell = code[group] * book.q + group
            members[cell * book.word_count] |= 1ULL << (new_id & 63)
    return slot[0] - 1


cdef inline int clean_up_code(Codebook* book, Py_ssize_t mac, int16_t* code) noexcept nogil:
    """Overwrite `code` with the stored code of largest overlap; ties go to the lowest id.

    Return that id, or -1 if no code is stored.
    """
    cdef int32_t[MAX_COMPARED_GROUPS] cells
    cdef int i, code_id = find_code_id(book, mac, code)
    cdef int group_count = min(book.q, <int>MAX_COMPARED_GROUPS)
    cdef uint8_t max_overlap = 0
    cdef uint8_t* overlaps = book.overlaps
    if code_id >= 0 or not book.stored_counts[mac]:
        return code_id
    for i in range(group_count):
        cells[i] = code[i] * book.q + i
    count_rows(get_members(book, mac), book.word_count, cells, group_count, overlaps)
    for i in range(64 * book.word_count):
        max_overlap = max(max_overlap, overlaps[i])
    code_id = <uint8_t*>memchr(overlaps, max_overlap, 64 * book.word_count) - overlaps
    memcpy(code, get_code(book, mac, code_id), 2 * book.q)
    return code_id
