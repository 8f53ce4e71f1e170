# Steps the modules of a group through a window: reads their feeds, and writes their ports.

cpdef enum:  # what a module uses a feed for. Sparse uses come first
    USE_INPUT
    USE_EXTERNAL
    USE_VALUES
    USE_INHIBITION

cpdef enum:  # flags for the phases of a step
    PHASE_SENSE = 1
    PHASE_COMMIT = 2


cdef struct FeedBinding:
    Feed feed
    int use
    int offset  # the index of its first bit or value among all feeds of the same use
    int itemsize


cdef struct PortBuffer:
    char* data  # (rows, unit_count, width)
    Py_ssize_t unit_count, width, itemsize
    int fill_byte  # pads a row after the module's output


@cython.final
cdef class LevelStepper(Kernel):
    cdef PyObject** modules
    cdef FeedBinding* bindings
    cdef PortBuffer* ports
    cdef int32_t* gathered_indices
    cdef const int64_t* ages  # by row: the steps since the episode started
    cdef int module_count, feed_count, port_count
    cdef bint is_recurrent  # whether a feed comes from this level

    def __init__(self, list modules, list feeds, uses, ports, window):
        self.references += [tuple(modules), feeds, [dict(feed.data) for feed in feeds]]
        self.module_count = len(modules)
        self.modules = <PyObject**>self.allocate_scratch(len(modules) * sizeof(PyObject*))
        for index, module in enumerate(modules):
            self.modules[<int>index] = <PyObject*><Module?>module
        self.ages = self.bind_int64(window.ages)
        self.bind_feeds(feeds, uses)
        self.bind_ports(ports, window)

    cdef bind_feeds(self, list feeds, uses):
        cdef FeedBinding* binding
        self.feed_count = len(feeds)
        self.bindings = <FeedBinding*>self.allocate_scratch(len(feeds) * sizeof(FeedBinding))
        offsets = dict.fromkeys(uses, 0)
        gather_capacity = 1
        for index, (feed, use) in enumerate(zip(feeds, uses)):
            source = feed.source
            binding = self.bindings + <int>index
            binding.use = use
            binding.offset = offsets[use]
            binding.itemsize = source.port.dtype.itemsize
            offsets[use] += source.fan_in * source.port.bits
            gather_capacity = max(gather_capacity, source.fan_in * source.port.width + 1)
            self.is_recurrent |= source.is_own_level
            if binding.use < USE_VALUES:
                bind_sparse_feed(&binding.feed, feed)
            else:
                bind_dense_feed(&binding.feed, feed, source.port_name, source.port.dtype)
        self.gathered_indices = <int32_t*>self.allocate_scratch(4 * gather_capacity)

    cdef bind_ports(self, ports, window):
        cdef char* address
        self.port_count = len(ports)
        self.ports = <PortBuffer*>self.allocate_scratch(len(ports) * sizeof(PortBuffer))
        for index, (name, port) in enumerate(ports.items()):
            data = window.outputs[name]
            address = <char*>self.bind_array(data, port.dtype)
            self.ports[<int>index] = PortBuffer(
                address, data.shape[1], port.width, data.itemsize, port.empty
            )

    def run_rows(self, int first, int stop, bint learn, int phases=PHASE_SENSE | PHASE_COMMIT):
        """Run `phases` of the steps in rows [first, stop)."""
        # Independent modules each run all rows in turn, which keeps their state in cache.
        cdef int index, row, batch_length = 1 if self.is_recurrent else stop - first
        with nogil:
            while first < stop:
                for index in range(self.module_count):
                    for row in range(first, first + batch_length):
                        self.step_module(<Module>self.modules[index], index, row, learn, phases)
                first += batch_length

    cdef int step_module(
        self, Module module, int module_index, int row, bint learn, int phases
    ) except -1 nogil:
        if phases & PHASE_SENSE:
            if self.ages[row] == 0:
                module.clear_activity()
            self.read_feeds(module, module_index, row)
            if phases == PHASE_SENSE:
                return module.sense_input(learn)
            module.compute_step(learn)
        else:
            module.commit_step(learn)
        return self.write_ports(module, module_index, row)

    cdef void read_feeds(self, Module module, int module_index, int row) noexcept nogil:
        cdef FeedBinding* binding
        cdef BitSet* bits
        cdef int feed_index, i, count
        cdef bint has_data
        memset(module.input.flags, 0, module.input.width)
        memset(module.external.flags, 0, module.external.width)
        module.inhibition = INHIBIT_NOTHING
        for feed_index in range(self.feed_count):
            binding = self.bindings + feed_index
            has_data = self.ages[row] >= binding.feed.delay
            if binding.use >= USE_VALUES:
                read_dense_feed(binding, module, module_index, row, has_data)
            elif has_data:
                bits = &module.input if binding.use == USE_INPUT else &module.external
                count = gather_field(
                    &binding.feed, row, module_index, binding.offset, self.gathered_indices
                )
                for i in range(count):
                    bits.flags[self.gathered_indices[i]] = 1
        update_indices(&module.input)
        update_indices(&module.external)

    cdef int write_ports(self, Module module, int module_index, int row) except -1 nogil:
        cdef PortBuffer* port
        cdef char* destination
        cdef Py_ssize_t i, row_size, used_size
        for i in range(self.port_count):
            port = self.ports + i
            if module.outputs[i].count > port.width:
                raise_port_overflow(module.outputs[i].count, port.width)
            row_size = port.width * port.itemsize
            used_size = module.outputs[i].count * port.itemsize
            destination = port.data + (row * port.unit_count + module_index) * row_size
            memcpy(destination, module.outputs[i].data, used_size)
            memset(destination + used_size, port.fill_byte, row_size - used_size)
        return 0


cdef int raise_port_overflow(int count, Py_ssize_t width) except -1 with gil:
    raise InputError(
        'more columns are active than the parameter "active" allows: '
        f"{count} cells exceed the port's width of {width}"
    )


cdef void read_dense_feed(
    FeedBinding* binding, Module module, int module_index, int row, bint has_data
) noexcept nogil:
    """Read a feed into `module.values` or `module.inhibition`. A missing value is NaN."""
    cdef Feed* feed = &binding.feed
    cdef Py_ssize_t slot, i, unit, data_index
    cdef double value
    for slot in range(feed.fan_in):
        unit = feed.table[module_index * <Py_ssize_t>feed.fan_in + slot]
        for i in range(feed.width):
            data_index = get_unit_offset(feed, row, unit) + i
            value = NAN
            if unit >= 0 and has_data:
                if binding.use == USE_INHIBITION:
                    module.inhibition = max(module.inhibition, feed.data[data_index])
                elif binding.itemsize == sizeof(double):
                    value = (<const double*>feed.data)[data_index]
                else:
                    value = (<const float*>feed.data)[data_index]
            if binding.use == USE_VALUES:
                module.values[binding.offset + slot * feed.width + i] = value
