# Encoders. A code is a concatenation of fields, each of which converts the input values to bits.

cpdef enum:
    ENCODER_BITS_OUTPUT

cpdef enum:
    FIELD_LINEAR
    FIELD_PERIODIC
    FIELD_WEEKEND
    FIELD_RANDOM_SCALAR
    FIELD_CATEGORY
    FIELD_COORDINATE
    FIELD_DISTINCT_SCALAR


cdef struct EncoderField:
    double origin, unit  # a value is normalized as (value - origin) / unit
    int32_t kind, size, active_count, radius


cdef inline int32_t pick_lane_bit(
    uint64_t random_bits, int lane, int size, int lane_count
) noexcept nogil:
    """Return a random bit index in one of `lane_count` disjoint ranges that divide [0, size)."""
    cdef int64_t start = <int64_t>lane * size // lane_count
    cdef int64_t stop = <int64_t>(lane + 1) * size // lane_count
    return start + ((random_bits >> 32) * (stop - start) >> 32)


cdef inline int64_t floor_to_int64(double value) noexcept nogil:
    return <int64_t>floor(min(max(value, -4e18), 4e18))


cdef inline void encode_bucket(
    uint64_t random_key, int64_t bucket, const EncoderField* field, uint8_t* flags
) noexcept nogil:
    """Set one bit in each lane. The next bucket draws the bit of one lane anew.

    In a distinct field, a lane's successive draws alternate between its halves, so they differ.
    """
    cdef int lane_count = field.active_count, period = 2 * lane_count
    cdef int i, lane, half, phase = (bucket % period + period) % period
    cdef uint64_t random_bits
    for i in range(lane_count):
        random_bits = derive_seed(random_key, bucket + i)
        half = phase >= lane_count
        lane = phase - half * lane_count
        if field.kind == FIELD_DISTINCT_SCALAR:
            flags[pick_lane_bit(random_bits, 2 * lane + half, field.size, period)] = 1
        else:
            flags[pick_lane_bit(random_bits, lane, field.size, lane_count)] = 1
        phase = phase + 1 if phase + 1 < period else 0


@cython.final
cdef class EncoderKernel(Module):
    cdef const EncoderField* fields
    cdef int field_count
    cdef BitSet code
    cdef uint64_t* top_weights  # ascending; used by coordinate fields

    cdef initialize(self, model, layout):
        fields = np.zeros(len(model.list_fields()), ENCODER_FIELD_DTYPE)
        for name in ENCODER_FIELD_DTYPE.names:
            fields[name] = [getattr(field, name) for field in model.list_fields()]
        self.fields = <EncoderField*>self.bind_array(fields, ENCODER_FIELD_DTYPE)
        self.field_count = len(fields)
        # The module's own key is ignored, so that a value has the same code in every module.
        self.random_key = mix_bits(getattr(model, "seed", 0))
        self.code = self.allocate_bit_set(model.bits)
        self.top_weights = <uint64_t*>self.allocate_scratch(8 * model.max_active_bits)
        self.outputs[ENCODER_BITS_OUTPUT].data = self.code.indices

    cdef int compute_step(self, bint learn) except -1 nogil:
        cdef int i, offset = 0
        cdef bint is_finite = True
        memset(self.code.flags, 0, self.code.width)
        for i in range(self.value_count):
            is_finite &= isfinite(self.values[i]) != 0
        if is_finite:
            for i in range(self.field_count):
                self.encode_field(self.fields + i, self.code.flags + offset)
                offset += self.fields[i].size
        update_indices(&self.code)
        self.outputs[ENCODER_BITS_OUTPUT].count = self.code.count
        return 0

    cdef void encode_field(self, const EncoderField* field, uint8_t* flags) noexcept nogil:
        cdef int i, start, size = field.size, active_count = field.active_count
        # Adding 0.0 converts -0.0 to 0.0, so that both are the same category.
        cdef double position = (self.values[0] - field.origin) / field.unit + 0.0
        cdef uint64_t category, category_key
        if field.kind == FIELD_COORDINATE:
            self.encode_coordinates(field, flags)
        elif field.kind == FIELD_CATEGORY:
            memcpy(&category, &position, sizeof(category))
            category_key = mix_bits(self.random_key ^ category)
            for i in range(active_count):
                flags[pick_lane_bit(derive_seed(category_key, i), i, size, active_count)] = 1
        elif field.kind == FIELD_RANDOM_SCALAR or field.kind == FIELD_DISTINCT_SCALAR:
            encode_bucket(self.random_key, floor_to_int64(position + 0.5), field, flags)
        elif field.kind == FIELD_PERIODIC:
            start = <int>((position - floor(position)) * size + 0.5) if isfinite(position) else 0
            for i in range(active_count):
                flags[(start + i) % size] = 1
        else:
            if field.kind == FIELD_WEEKEND:
                position = compute_weekend_level(position)
            start = <int>(min(max(position, 0), 1) * (size - active_count) + 0.5)
            memset(flags + start, 1, active_count)

    cdef void encode_coordinates(self, const EncoderField* field, uint8_t* flags) noexcept nogil:
        """Hash each grid point within the radius to a weight. Each top weight sets a bit."""
        cdef int radius = field.radius, side = 2 * radius + 1, active_count = field.active_count
        cdef int point_count = 1, point, remainder, axis, rank
        cdef int64_t centre
        cdef uint64_t weight
        for axis in range(self.value_count):
            point_count *= side
        memset(self.top_weights, 0, sizeof(uint64_t) * active_count)
        for point in range(point_count):
            weight = self.random_key
            remainder = point
            for axis in range(self.value_count):
                centre = floor_to_int64(self.values[axis] / field.unit + 0.5)
                weight = derive_seed(weight, centre + remainder % side - radius)
                remainder //= side
            rank = 0
            while rank < active_count and weight > self.top_weights[rank]:
                if rank:
                    self.top_weights[rank - 1] = self.top_weights[rank]
                rank += 1
            if rank:
                self.top_weights[rank - 1] = weight
        for rank in range(active_count):
            flags[mix_bits(self.top_weights[rank]) % <uint64_t>field.size] = 1


cdef inline double compute_weekend_level(double weeks) noexcept nogil:
    """Return at least 1 on weekends and at most 0 on weekdays, with 6-hour linear transitions.

    `weeks` is measured from the middle of a weekend. A week has 28 periods of 6 hours.
    """
    if not isfinite(weeks):
        return 0
    return 0.5 + 28 * (1. / 7 - fabs(weeks - floor(weeks + 0.5)))
