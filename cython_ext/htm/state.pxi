# Binding, growing and validating the state arrays of an HTM kernel.

cdef int64_t COUNTER_LIMIT = 1LL << 62  # a stored counter below this cannot overflow in a run


cdef class StatefulKernel(Kernel):
    """A kernel whose persistent arrays are the entries of `state` that start with `prefix`."""

    cdef readonly dict state
    cdef str prefix

    cdef attach_state(self, dict state, str prefix):
        self.state = state
        self.prefix = prefix

    cdef bint has_state(self, str name):
        return self.prefix + name in self.state

    cdef get_state(self, str name):
        return self.state[self.prefix + name]

    cdef Py_ssize_t get_row_count(self, str name) except -1:
        return len(self.get_state(name))

    cdef void* bind_state(self, str name, tuple shape, str dtype, bint can_grow=False) except NULL:
        """Return the address of entry `name`, which is created as zeros of `shape` if missing.

        If `can_grow`, an existing entry may have any number of rows.
        """
        key = self.prefix + name
        array = self.state[key] if key in self.state else np.zeros(shape, dtype)
        check_state_layout("HTM", key, array, dtype, (None, *shape[1:]) if can_grow else shape)
        array = np.require(array, requirements=("C_CONTIGUOUS", "OWNDATA", "WRITEABLE"))
        self.state[key] = array
        return get_address(array, dtype)

    cdef void* grow_state(self, str name, Py_ssize_t row_count, str dtype) except NULL:
        """Resize entry `name` in place, and return its new address. No view of it may exist."""
        array = self.get_state(name)
        array.resize((row_count, *array.shape[1:]), refcheck=False)
        return get_address(array, dtype)

    cdef int raise_state_error(self, str name, str problem) except -1:
        raise StateError("HTM", self.prefix + name, problem)

    cdef int check_range(
        self, str name, str quantity, int64_t value, int64_t start, int64_t stop
    ) except -1:
        """Raise `StateError` unless `value`, a `quantity` in entry `name`, is in [start, stop)."""
        if not start <= value < stop:
            check_state_range("HTM", self.prefix + name, quantity, value, start, stop)
        return 0

    cdef int mark_used(
        self, str name, str quantity, uint8_t[::1] is_used, int64_t start, int64_t count
    ) except -1:
        """Set `count` flags of `is_used` from `start`. Raise `StateError` if one is already set."""
        cdef int64_t index
        self.check_range(name, quantity, start, 0, is_used.shape[0] - count + 1)
        for index in range(start, start + count):
            if is_used[index]:
                self.raise_state_error(name, f"{quantity} {index} is referenced more than once")
            is_used[index] = True
        return 0
