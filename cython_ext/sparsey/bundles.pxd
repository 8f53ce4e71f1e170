# A mac's bundles (bottom-up, lateral, top-down): their weights, and the rows active at a step.
#
# A bundle has one row of weights for each source bit, and one bit in that row for each cell.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memset

from common.feeds cimport CODES, Feed, gather_field, gather_unit
from sparsey.terms cimport TermCurve


cdef enum:
    MAX_HYPOTHESES = 4  # a source mac with more hypotheses is always ignored


cdef struct BundleInput:
    Feed feed
    const uint8_t* hypotheses  # (rows, units); NULL unless the source is a level of macs
    int32_t first_row  # in the bundle's weights
    bint is_same_level


cdef struct ActiveRows:  # of one bundle of one mac at one step
    int32_t* rows  # (MAX_HYPOTHESES, max_active_rows), by the source's hypothesis count - 1
    int[MAX_HYPOTHESES] counts  # the length of each list in `rows`
    int feature_count  # active source bits or source macs
    int32_t* self_rows  # the rows of this mac's previous code in `rows`, or NULL


cdef struct Bundle:
    BundleInput* inputs
    int input_count
    TermCurve curve
    Py_ssize_t row_count, max_active_rows
    uint64_t* weights  # (macs, row_count, words)
    uint64_t* recent  # with decay, two more bit planes with the shape of `weights`
    uint64_t* lasting
    uint16_t* load  # (macs, cells): the number of set weights onto each cell
    uint16_t* penalty  # (macs, cells): the cost of one miss
    ActiveRows* upcoming  # of the mac whose weights are being prefetched
    # The remaining fields describe the mac that is being stepped.
    ActiveRows* active
    int link_count  # the active rows that can have a weight to one cell
    uint16_t* misses  # (cells,): active rows with no weight to the cell
    uint16_t* raw_match  # (cells,): see `compute_terms`
    uint16_t* term  # (cells,): the bundle's factor in the cell's support


cdef inline void collect_active_rows(
    const Bundle* bundle, Py_ssize_t row, Py_ssize_t mac, int64_t age, int mute_above,
    ActiveRows* active
) noexcept nogil:
    """Fill `active` for one mac and step."""
    cdef const BundleInput* source
    cdef const Feed* feed
    cdef int32_t* output
    cdef int i, slot, unit, hypothesis_count, list_index, count
    memset(active.counts, 0, sizeof(active.counts))
    active.feature_count = 0
    active.self_rows = NULL
    for i in range(bundle.input_count):
        source = bundle.inputs + i
        feed = &source.feed
        if feed.delay > age:  # the source step is before the start of the episode
            continue
        if feed.kind != CODES:
            output = active.rows + active.counts[0]
            count = gather_field(feed, row, mac, source.first_row, output)
            active.counts[0] += count
            active.feature_count += count
            continue
        for slot in range(feed.fan_in):
            unit = feed.table[mac * feed.fan_in + slot]
            if unit < 0:
                continue
            hypothesis_count = 1
            if source.hypotheses:
                hypothesis_count = source.hypotheses[(row - feed.delay) * feed.units + unit]
            if not 1 <= hypothesis_count <= mute_above:
                continue
            list_index = hypothesis_count - 1
            output = active.rows + list_index * bundle.max_active_rows + active.counts[list_index]
            count = gather_unit(feed, row, unit, source.first_row + slot * feed.bits, output)
            active.counts[list_index] += count
            active.feature_count += count > 0
            if count and source.is_same_level and unit == mac:
                active.self_rows = output


cdef inline int32_t* get_active_rows(const Bundle* bundle, int list_index) noexcept nogil:
    """Return the active rows of the sources that have `list_index + 1` hypotheses."""
    return bundle.active.rows + list_index * bundle.max_active_rows
