"""Copies between bytes and fixed parts of each row of several buffers."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

import numpy as np


cdef struct Span:  # consecutive units of one buffer
    uint8_t* start  # in row 0
    Py_ssize_t row_stride
    Py_ssize_t byte_count


cdef class RowSpans:
    """Selected units of several buffers, resolved to addresses once.

    `selections` are pairs of a contiguous array (rows, units, width) and int64 unit indices. As
    bytes, a row is the selected units of each buffer in turn.
    """

    cdef list references  # keeps the buffers and the spans alive
    cdef Span* spans
    cdef Py_ssize_t span_count, row_count
    cdef readonly Py_ssize_t row_bytes

    def __init__(self, selections):
        self.references = [buffer.view(np.uint8) for buffer, _ in selections]
        self.row_count = min([len(buffer) for buffer in self.references], default=2**62)
        run_count = sum([np.count_nonzero(np.diff(units) != 1) + 1 for _, units in selections])
        cdef uint8_t[::1] memory = np.empty((run_count + 1) * sizeof(Span), np.uint8)
        self.spans = <Span*>&memory[0]
        for buffer, (_, units) in zip(self.references, selections):
            self.add_spans(buffer, units)
        self.references.append(memory)

    cdef add_spans(self, uint8_t[:, :, ::1] buffer, const int64_t[::1] units):
        cdef Py_ssize_t index, unit_count = buffer.shape[1], unit_bytes = buffer.shape[2]
        for index in range(units.shape[0]):
            if not 0 <= units[index] < unit_count:
                raise IndexError(f"unit {units[index]} is outside [0, {unit_count})")
            if index == 0 or units[index] != units[index - 1] + 1:
                self.spans[self.span_count] = Span(
                    &buffer[0, units[index], 0], unit_count * unit_bytes, 0
                )
                self.span_count += 1
            self.spans[self.span_count - 1].byte_count += unit_bytes
            self.row_bytes += unit_bytes

    cdef inline check_rows(self, Py_ssize_t start_row, Py_ssize_t stop_row):
        if not 0 <= start_row <= stop_row <= self.row_count:
            raise ValueError(f"rows [{start_row}, {stop_row}) are outside [0, {self.row_count})")

    def read_rows(self, Py_ssize_t start_row, Py_ssize_t stop_row):
        """Return the rows [start_row, stop_row) as bytes."""
        self.check_rows(start_row, stop_row)
        cdef bytes data = PyBytes_FromStringAndSize(NULL, (stop_row - start_row) * self.row_bytes)
        cdef char* target = data
        cdef Py_ssize_t row
        cdef Span span
        for row in range(start_row, stop_row):
            for span in self.spans[:self.span_count]:
                memcpy(target, span.start + row * span.row_stride, span.byte_count)
                target += span.byte_count
        return data

    def write_rows(self, Py_ssize_t start_row, bytes data not None):
        """Invert `read_rows`. `data` must hold whole rows."""
        if not self.row_bytes or len(data) % self.row_bytes:
            raise ValueError(f"{len(data)} bytes are not whole rows of {self.row_bytes} bytes")
        cdef Py_ssize_t row, stop_row = start_row + len(data) // self.row_bytes
        self.check_rows(start_row, stop_row)
        cdef const char* source = data
        cdef Span span
        for row in range(start_row, stop_row):
            for span in self.spans[:self.span_count]:
                memcpy(span.start + row * span.row_stride, source, span.byte_count)
                source += span.byte_count

    def copy_to_first_row(self, Py_ssize_t row):
        """Copy `row`, which is not 0, to row 0."""
        self.check_rows(1, row + 1)
        cdef Span span
        for span in self.spans[:self.span_count]:
            memcpy(span.start, span.start + row * span.row_stride, span.byte_count)
