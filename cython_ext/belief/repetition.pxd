# Repeating a node's outputs of the previous step.
#
# A pass is a function of the observation, the bias and its track's forecast. If none of them has
# changed, as on a still background, its results are copied instead of computed.

from libc.string cimport memcpy

from belief.context cimport Outputs, StepContext
from belief.observation cimport CHILD_SOURCE, InputSource


cdef inline void repeat_floats(
    const Outputs* outputs, float* port, Py_ssize_t output_index, Py_ssize_t width
) noexcept nogil:
    cdef float* values = port + output_index * width
    memcpy(values, values - outputs.unit_count * width, sizeof(float) * width)


cdef inline void repeat_bottom_up_outputs(
    const StepContext* context, Py_ssize_t output_index
) noexcept nogil:
    cdef const Outputs* outputs = &context.outputs
    repeat_floats(outputs, outputs.evidence, output_index, context.dims.group_count)
    repeat_floats(outputs, outputs.anomaly, output_index, 1)
    outputs.favourite[output_index] = outputs.favourite[output_index - outputs.unit_count]


cdef inline void repeat_child_messages(
    const StepContext* context, Py_ssize_t output_index
) noexcept nogil:
    cdef const InputSource* source
    cdef Py_ssize_t index, width
    for index in range(context.observation.source_count):
        source = context.observation.sources + index
        if source.kind == CHILD_SOURCE:
            width = <Py_ssize_t>source.feed.fan_in * source.feed.width
            repeat_floats(&context.outputs, source.messages, output_index, width)


cdef inline void repeat_top_down_outputs(
    const StepContext* context, Py_ssize_t output_index
) noexcept nogil:
    cdef const Outputs* outputs = &context.outputs
    repeat_floats(outputs, outputs.belief, output_index, context.dims.group_count)
    outputs.cause[output_index] = outputs.cause[output_index - outputs.unit_count]
    if outputs.imagined != NULL:
        repeat_floats(outputs, outputs.imagined, output_index, context.dims.value_count)
        repeat_floats(outputs, outputs.expected, output_index, context.dims.value_count)
    if context.generative:
        repeat_child_messages(context, output_index)
