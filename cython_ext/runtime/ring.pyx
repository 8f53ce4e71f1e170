"""A message queue in shared memory, for one sending and one receiving process.

The sender never blocks. A message that does not fit bypasses the ring, over another transport, and
the ring records its position in the sequence, so that the receiver keeps the order.
"""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from "runtime/futex.h" nogil:
    uint32_t load_uint32 "cx_load"(uint32_t* address)
    uint64_t load_uint64 "cx_load"(uint64_t* address)
    void store_uint32 "cx_store"(uint32_t* address, uint32_t value)
    void store_uint64 "cx_store"(uint64_t* address, uint64_t value)
    void futex_wait "cx_futex_wait"(uint32_t* word, uint32_t expected, double seconds)
    void futex_wake "cx_futex_wake"(uint32_t* word)
    int memfd_create "cx_memfd_create"(const char* name)

cdef extern from "sched.h" nogil:
    int sched_yield()


cdef struct Header:
    # Written by the sender.
    uint64_t write_offset  # bytes since the start; the position in the ring is this modulo capacity
    uint32_t sent_count  # including bypassed messages. It wraps, and is the futex word.
    uint8_t[52] padding  # keeps each side's fields on its own cache line
    # Written by the receiver.
    uint64_t read_offset
    uint32_t is_attached
    uint32_t is_sleeping

cdef struct Record:  # followed by the message, padded to a multiple of 8 bytes
    uint32_t sequence_number
    uint32_t byte_count

cdef enum:
    HEADER_BYTES = 128
    SPINS_PER_YIELD = 256

# A yield that takes longer shows that another process uses this core. Polling then loses whole time
# slices, whereas a sleeper is scheduled as soon as it wakes, so polling is suspended.
cdef double CONTENDED_YIELD_SECONDS = 0.0005
cdef double POLL_SUSPENSION_SECONDS = 0.1


cdef inline double get_monotonic_seconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


cdef inline uint64_t get_record_size(uint64_t byte_count) noexcept nogil:
    return sizeof(Record) + (byte_count + 7) // 8 * 8


def create_memory_file(str name):
    """Return the descriptor of an empty file in memory, or None if the system provides none."""
    cdef int descriptor = memfd_create(name.encode())
    return descriptor if descriptor >= 0 else None


cdef class Ring:
    """One end of a queue in `memory`, which starts as zeros. Its length is a multiple of 8."""

    cdef uint8_t[::1] memory
    cdef Header* header
    cdef uint8_t* data
    cdef uint64_t capacity
    cdef uint32_t received_count
    cdef double next_poll_time

    def __init__(self, uint8_t[::1] memory):
        if memory.shape[0] <= HEADER_BYTES or memory.shape[0] % 8:
            raise ValueError(f"a ring cannot have a size of {memory.shape[0]} bytes")
        self.memory = memory
        self.header = <Header*>&memory[0]
        self.data = &memory[HEADER_BYTES]
        self.capacity = memory.shape[0] - HEADER_BYTES

    def attach_receiver(self):
        """Declare that the receiver has mapped the ring. Until then, every message bypasses it."""
        store_uint32(&self.header.is_attached, True)

    def push_message(self, bytes message not None):
        """Append `message`. Return False if the caller must send it over the other transport."""
        cdef Header* header = self.header
        cdef uint64_t byte_count = len(message), offset = header.write_offset
        cdef uint64_t stop_offset = offset + get_record_size(byte_count)
        cdef bint has_space = stop_offset - load_uint64(&header.read_offset) <= self.capacity
        cdef bint is_stored = has_space and load_uint32(&header.is_attached)
        cdef uint64_t start = (offset + sizeof(Record)) % self.capacity
        cdef uint64_t head_bytes = min(byte_count, self.capacity - start)
        cdef Record* record = <Record*>(self.data + offset % self.capacity)
        if is_stored:
            record[0] = Record(header.sent_count, byte_count)
            memcpy(self.data + start, <const char*>message, head_bytes)
            memcpy(self.data, <const char*>message + head_bytes, byte_count - head_bytes)
            store_uint64(&header.write_offset, stop_offset)
        # The receiver sets is_sleeping and then reads sent_count, so one side sees the other.
        store_uint32(&header.sent_count, header.sent_count + 1)
        if load_uint32(&header.is_sleeping):
            futex_wake(&header.sent_count)
        return is_stored

    def wait_for_message(self, double poll_seconds, double sleep_seconds):
        """Poll and then sleep until the next message has been sent. Return whether it has."""
        if self.has_message():
            return True
        with nogil:
            if poll_seconds > 0:
                self.poll_for_message(poll_seconds)
            if not self.has_message():
                store_uint32(&self.header.is_sleeping, True)
                futex_wait(&self.header.sent_count, self.received_count, sleep_seconds)
                store_uint32(&self.header.is_sleeping, False)
        return self.has_message()

    def pop_message(self):
        """Return the next message, which has been sent, or None if it bypassed the ring."""
        cdef uint64_t offset = self.header.read_offset
        cdef uint32_t sequence_number = self.received_count
        self.received_count += 1
        if offset == load_uint64(&self.header.write_offset):
            return None
        cdef Record record = (<Record*>(self.data + offset // 8 * 8 % self.capacity))[0]
        if record.sequence_number != sequence_number:
            return None
        if record.byte_count > self.capacity:
            raise ValueError(f"a message of {record.byte_count} bytes exceeds its ring")
        cdef uint64_t start = (offset + sizeof(Record)) % self.capacity
        cdef uint64_t head_bytes = min(<uint64_t>record.byte_count, self.capacity - start)
        cdef bytes message = PyBytes_FromStringAndSize(NULL, record.byte_count)
        memcpy(<char*>message, self.data + start, head_bytes)
        memcpy(<char*>message + head_bytes, self.data, record.byte_count - head_bytes)
        store_uint64(&self.header.read_offset, offset + get_record_size(record.byte_count))
        return message

    cdef void poll_for_message(self, double seconds) noexcept nogil:
        cdef double yield_time, now = get_monotonic_seconds(), deadline = now + seconds
        cdef int _
        while self.next_poll_time <= now < deadline:
            for _ in range(SPINS_PER_YIELD):
                if self.has_message():
                    return
            yield_time = now
            sched_yield()  # the sender may be waiting for this core
            now = get_monotonic_seconds()
            if now - yield_time > CONTENDED_YIELD_SECONDS:
                self.next_poll_time = now + POLL_SUSPENSION_SECONDS

    cdef inline bint has_message(self) noexcept nogil:
        return load_uint32(&self.header.sent_count) != self.received_count
