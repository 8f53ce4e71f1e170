# The interface through which other kernels receive votes and update links without the GIL.
#
# links.pyx implements it. A kernel reads its `Ballots*` from `cortex.models.voting.Voter.address`
# after every `Voter.attach`, which invalidates the previous pointer.

from libc.stdint cimport int32_t


cdef struct Vote:
    int32_t unit  # in the receiver's ids
    int32_t sender  # index among all senders of the receiver
    float strength
    const float* pose  # the receiver's model in the world: rotation (9), origin (3); or NULL


cdef struct Ballots:
    void* kernel  # the `Links` object, passed as the first argument of each function
    int (*receive_votes)(void*, Py_ssize_t, const Vote**) noexcept nogil
    int (*sum_votes)(void*, Py_ssize_t, float*, Py_ssize_t) noexcept nogil
    void (*update_links)(void*, Py_ssize_t) noexcept nogil


cdef inline int receive_votes(
    Ballots* ballots, Py_ssize_t module, const Vote** votes
) noexcept nogil:
    """Point `votes` at this round's votes for `module`, and return their count.

    They are in the module's ids and frames, ordered by sender, and valid until the next call.
    """
    return ballots.receive_votes(ballots.kernel, module, votes)


cdef inline int sum_votes(
    Ballots* ballots, Py_ssize_t module, float* support, Py_ssize_t unit_count
) noexcept nogil:
    """Add each vote for a unit below `unit_count` to `support`, and return the sender count."""
    return ballots.sum_votes(ballots.kernel, module, support, unit_count)


cdef inline void update_links(Ballots* ballots, Py_ssize_t module) noexcept nogil:
    """Strengthen the links from the senders' confident units to those of `module`."""
    ballots.update_links(ballots.kernel, module)
