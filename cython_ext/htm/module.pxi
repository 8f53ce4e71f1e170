# The base class of the HTM modules: input buffers, outputs, and single steps from Python.

cpdef enum:  # inhibition levels, as published by an attention gate
    INHIBIT_NOTHING
    INHIBIT_LEARNING
    INHIBIT_STEP

cdef enum:
    MAX_OUTPUTS = 4


cdef struct Output:  # the values that the last step produced for one port
    const void* data
    int count


cdef class Module(StatefulKernel):
    """A step reads `input`, `external`, `values` and `inhibition`, and sets `outputs`."""

    cdef uint64_t random_key
    cdef BitSet input, external
    cdef double* values
    cdef int value_count, inhibition
    cdef Output[MAX_OUTPUTS] outputs  # in the order of the model's ports
    cdef public float anomaly

    def __init__(self, model, layout, random_key, dict state, str prefix=""):
        self.attach_state(state, prefix)
        self.random_key = random_key
        self.input = self.allocate_bit_set(layout.inputs)
        self.external = self.allocate_bit_set(layout.external)
        self.value_count = layout.values
        self.values = <double*>self.allocate_scratch(sizeof(double) * self.value_count)
        self.initialize(model, layout)

    cdef initialize(self, model, layout):
        """Read the parameters of `model`, bind and validate the state, and allocate buffers."""
        raise NotImplementedError

    cdef int clear_activity(self) except -1 nogil:
        """Clear the activity of the current episode. Learned state is kept."""
        return 0

    cdef int compute_step(self, bint learn) except -1 nogil:
        return 0

    cdef int sense_input(self, bint learn) except -1 nogil:
        """Run the part of `compute_step` that precedes voting."""
        return 0

    cdef int commit_step(self, bint learn) except -1 nogil:
        """Run the part of `compute_step` that follows voting."""
        return self.compute_step(learn)

    cdef BitSet allocate_bit_set(self, int width) except *:
        cdef uint8_t* flags = <uint8_t*>self.allocate_scratch(width)
        cdef int32_t* indices = <int32_t*>self.allocate_scratch(sizeof(int32_t) * width)
        return BitSet(flags, indices, 0, width)

    cdef int step_submodule(self, Module submodule, bint learn) except -1 nogil:
        """Step `submodule` on this module's input."""
        submodule.input = self.input
        return submodule.compute_step(learn)

    def step_bits(self, active, bint learn, external=None, int inhibition=INHIBIT_NOTHING):
        """Step on the bit indices `active` and `external`, and on the current values."""
        load_bit_set(&self.input, active)
        self.external.count = 0
        self.inhibition = inhibition
        if external is not None:
            load_bit_set(&self.external, external)
        self.compute_step(learn)

    def set_value(self, int index, double value):
        """Set one dense input value for the following steps."""
        if 0 <= index < self.value_count:
            self.values[index] = value

    def step_values(self, bint learn):
        """Step on the values from `set_value`."""
        self.compute_step(learn)

    def reset_episode(self):
        self.clear_activity()

    def get_output(self, int output_index, dtype):
        """Return a copy of one output of the last step. `dtype` must be that output's dtype."""
        cdef const Output* output = &self.outputs[output_index]
        return copy_to_array(output.data, output.count, dtype)
