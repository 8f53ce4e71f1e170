# The structured dtypes of the structs that Python reads or writes.

cdef uint64_t[128] PLACEHOLDER  # larger than any struct below; only its address is used

CONTEXT_COUNTERS_DTYPE = np.asarray(<ContextCounters[:1]><ContextCounters*>PLACEHOLDER).dtype
DECODER_COUNTERS_DTYPE = np.asarray(<DecoderCounters[:1]><DecoderCounters*>PLACEHOLDER).dtype
ENCODER_FIELD_DTYPE = np.asarray(<EncoderField[:1]><EncoderField*>PLACEHOLDER).dtype
MEMORY_COUNTERS_DTYPE = np.asarray(<MemoryCounters[:1]><MemoryCounters*>PLACEHOLDER).dtype
PATTERN_COUNTERS_DTYPE = np.asarray(<PatternCounters[:1]><PatternCounters*>PLACEHOLDER).dtype
POOL_COUNTERS_DTYPE = np.asarray(<PoolCounters[:1]><PoolCounters*>PLACEHOLDER).dtype
SEGMENT_DTYPE = np.asarray(<Segment[:1]><Segment*>PLACEHOLDER).dtype
SURPRISE_WEIGHTING_DTYPE = np.asarray(<SurpriseWeighting[:1]><SurpriseWeighting*>PLACEHOLDER).dtype
