# A bundle's per-cell arithmetic: from counted hits to its term in the cell's support.
#
# Values are 16-bit fixed point, so a vector holds twice as many as it would floats. A cell's match
# is 1 - penalty * misses / link_count: 1 with no miss, and 0 at chance.

from libc.stdint cimport uint8_t, uint16_t

from common.simd cimport count_leading_zeros
from common.uint16_vectors cimport (
    UINT16_LANES, Uint16Vector, broadcast_lanes, compare_signed, load_bytes, multiply_high,
    subtract_saturating
)


cdef enum:
    # The fixed-point value of 1 for each quantity. For terms and support it is 65536, saturated.
    MATCH_SCALE = 2048
    PENALTY_SCALE = 4096
    BOOST_SCALE = 64


cdef struct TermCurve:  # the function from a match to a term; it never falls
    uint16_t low_cutoff, high_cutoff  # in MATCH_SCALE, and below it
    int exponent


cdef struct Divisor:  # division by a link count is a shift and a multiplication
    uint16_t shift_factor, reciprocal


cdef inline TermCurve create_term_curve(model, int bundle_index) except *:
    low_cutoff, high_cutoff = model.cutoffs
    return TermCurve(
        int(low_cutoff * MATCH_SCALE), int(high_cutoff * MATCH_SCALE), model.exponents[bundle_index]
    )


cdef inline void subtract_hits(
    uint16_t* misses, const uint8_t* hits, int cell_count, uint16_t boost, uint16_t link_count,
    bint is_first
) noexcept nogil:
    """Subtract `hits` times `boost` from `misses`, which start at `link_count` if `is_first`."""
    cdef Uint16Vector* vector = <Uint16Vector*>misses
    cdef const uint8_t* stop = hits + cell_count
    cdef Uint16Vector previous
    if is_first and boost == BOOST_SCALE:
        while hits < stop:
            vector[0] = subtract_saturating(broadcast_lanes(link_count), load_bytes(hits))
            vector += 1
            hits += UINT16_LANES
        return
    while hits < stop:
        previous = broadcast_lanes(link_count) if is_first else vector[0]
        vector[0] = subtract_saturating(previous, load_bytes(hits) * broadcast_lanes(boost) >> 6)
        vector += 1
        hits += UINT16_LANES


cdef inline uint16_t compute_penalty(float load, float source_count) noexcept nogil:
    """Return the cost of a miss for a cell with `load` set weights: 1 / its unset fraction."""
    cdef float unset_count = max(source_count - load, <float>1)
    return <uint16_t>min(<float>PENALTY_SCALE * source_count / unset_count, <float>65535)


cdef inline Divisor create_divisor(uint16_t link_count) noexcept nogil:
    cdef int bit_count = 32 - count_leading_zeros(link_count)
    return Divisor(1 << (16 - bit_count), ((1U << (15 + bit_count)) - 1) // link_count)


cdef inline Uint16Vector compute_shifted_match(
    const uint16_t* misses, const uint16_t* penalty, Divisor divisor
) noexcept nogil:
    """Return match + 1, in MATCH_SCALE and at least 0, for one vector of cells."""
    cdef Uint16Vector miss_fraction = multiply_high(
        (<const Uint16Vector*>misses)[0] * broadcast_lanes(divisor.shift_factor),
        broadcast_lanes(divisor.reciprocal),
    )
    cdef Uint16Vector deficit = multiply_high(miss_fraction, (<const Uint16Vector*>penalty)[0])
    return subtract_saturating(broadcast_lanes(2 * MATCH_SCALE), deficit)


cdef inline Uint16Vector compute_term(Uint16Vector shifted_match, TermCurve curve) noexcept nogil:
    """Return the match, after the cutoffs, to the power `curve.exponent`."""
    cdef Uint16Vector match = subtract_saturating(shifted_match, broadcast_lanes(MATCH_SCALE))
    match = (
        (match << 5 & compare_signed(match, broadcast_lanes(curve.low_cutoff)))
        | compare_signed(match, broadcast_lanes(curve.high_cutoff))
    )
    cdef Uint16Vector power = multiply_high(match, match)
    if curve.exponent > 2:
        power = multiply_high(power, power if curve.exponent == 4 else match)
    return match if curve.exponent == 1 else power


cdef inline void compute_terms(
    const uint16_t* misses, const uint16_t* penalty, int cell_count, uint16_t link_count,
    TermCurve curve, uint16_t* raw_match, uint16_t* term
) noexcept nogil:
    """Write each cell's `term`, and to break near ties, its shifted match / 4 to `raw_match`."""
    cdef Divisor divisor = create_divisor(link_count)
    cdef Uint16Vector match
    cdef Py_ssize_t i
    for i in range(cell_count // UINT16_LANES):
        match = compute_shifted_match(
            misses + i * UINT16_LANES, penalty + i * UINT16_LANES, divisor
        )
        (<Uint16Vector*>raw_match)[i] = match >> 2
        (<Uint16Vector*>term)[i] = compute_term(match, curve)


cdef inline void multiply_terms(
    const uint16_t* support, const uint16_t* term, int cell_count, uint16_t* product
) noexcept nogil:
    cdef int i
    for i in range(cell_count // UINT16_LANES):
        (<Uint16Vector*>product)[i] = multiply_high(
            (<Uint16Vector*>support)[i], (<Uint16Vector*>term)[i]
        )
