"""Binds the arrays of a group of belief nodes to the step in step.pxd."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t

cimport belief.node as layout
from belief.clustering cimport Cluster, ClusteringScratch, Edge, Merge
from belief.context cimport InferenceCache, Outputs, ParentSource, StepContext
from belief.node cimport (
    ChainInput, Dimensions, Node, Progress, forget_chain_inputs, pad_to_vector,
    update_group_visit_counts, update_pattern_cache, update_priors, update_transition_scale
)
from belief.observation cimport CHILD_SOURCE, DENSE_SOURCE, SPARSE_SOURCE, InputSource, Observation
from belief.step cimport step_node
from common.feeds cimport bind_dense_feed, bind_sparse_feed

import numpy as np

include "common/kernel.pxi"

cdef Progress _progress
PROGRESS_DTYPE = np.asarray(<Progress[:1]>&_progress).dtype
MAX_POINTS = 1 << layout.POINT_BITS
POINT_BLOCK = layout.POINT_BLOCK
TRACK_COUNT = layout.TRACK_COUNT

cdef enum:
    TABLE_PADDING = 192  # bytes; SIMD table look-ups read past the end of a table


cdef class BeliefKernel(Kernel):
    """Steps the nodes of a `BeliefGroup` in place."""

    cdef StepContext context
    cdef Py_ssize_t node_count

    def __init__(self, group, window):
        cdef StepContext* context = &self.context
        model = group.model
        self.references += [group.site.feeds, [dict(feed.data) for feed in group.site.feeds]]
        self.node_count = len(group.site.modules)
        context.dims = Dimensions(
            max_points=model.points,
            capacity=model.capacity,
            group_count=model.groups,
            successor_count=model.successors,
            route_count=model.routes,
            value_count=group.state["patterns"].shape[2],
            child_count=len(group.child_group_counts),
            table_size=pad_to_vector(group.child_group_counts.max(initial=0) + 1),
        )
        context.radius = model.radius
        context.tolerance = model.tolerance
        context.floor = model.floor
        context.recycle = model.recycle
        context.generative = model.generative
        context.guidance = model.guidance
        context.cohesion = INFINITY if model.cohesion is None else model.cohesion
        context.observation.precision = model.sigma ** -2
        context.observation.noise = model.noise
        context.random_keys = self.bind_uint64(group.site.keys)
        context.steps = self.bind_int64(window.steps)
        context.ages = self.bind_int64(window.ages)
        context.temporal_flags = self.bind_uint8(group.state["temporal"])
        if group.vote_support is not None:
            context.vote_support = self.bind_float32(group.vote_support)
        self.bind_outputs(window.outputs)
        self.bind_bottom_up_feeds(group, window.outputs)
        self.bind_top_down_feeds(group)
        self.allocate_observation()
        self.allocate_clustering_scratch()
        self.allocate_inference_scratch()
        self.allocate_inference_caches()
        self.bind_nodes(group.state)
        self.build_node_caches()

    def run_rows(self, Py_ssize_t start, Py_ssize_t stop, bint learn):
        """Step every node through the window's rows in [start, stop)."""
        cdef Py_ssize_t node_index, row
        with nogil:
            for node_index in range(self.node_count):
                for row in range(start, stop):
                    step_node(&self.context, node_index, row, learn, False)

    def preview_row(self, Py_ssize_t row):
        """Write each node's bottom-up evidence, without votes, learning or advancing its chain."""
        cdef Py_ssize_t node_index
        with nogil:
            for node_index in range(self.node_count):
                step_node(&self.context, node_index, row, False, True)

    cdef void* allocate_array(self, Py_ssize_t count, Py_ssize_t item_size) except NULL:
        return self.allocate_scratch(count * item_size + TABLE_PADDING)

    cdef float* allocate_floats(self, Py_ssize_t count) except NULL:
        return <float*>self.allocate_array(count, sizeof(float))

    cdef int32_t* allocate_int32(self, Py_ssize_t count) except NULL:
        return <int32_t*>self.allocate_array(count, sizeof(int32_t))

    cdef uint16_t* allocate_uint16(self, Py_ssize_t count) except NULL:
        return <uint16_t*>self.allocate_array(count, sizeof(uint16_t))

    cdef bind_outputs(self, ports):
        cdef Outputs* outputs = &self.context.outputs
        outputs.unit_count = ports["evidence"].shape[1]
        outputs.evidence = self.bind_float32(ports["evidence"])
        outputs.belief = self.bind_float32(ports["belief"])
        outputs.favourite = self.bind_int16(ports["favourite"])
        outputs.cause = self.bind_int16(ports["cause"])
        outputs.point = self.bind_int32(ports["point"])
        outputs.new = self.bind_uint8(ports["new"])
        outputs.anomaly = self.bind_float32(ports["anomaly"])
        if "imagined" in ports:
            outputs.imagined = self.bind_float32(ports["imagined"])
            outputs.expected = self.bind_float32(ports["expected"])

    cdef bind_bottom_up_feeds(self, group, ports):
        cdef Observation* observation = &self.context.observation
        cdef InputSource* source
        cdef int index, count = len(group.input_feeds)
        observation.child_group_counts = self.bind_int32(group.child_group_counts)
        observation.source_count = count
        observation.sources = <InputSource*>self.allocate_array(count, sizeof(InputSource))
        for index, feed in enumerate(group.input_feeds):
            source = observation.sources + index
            if feed.source.port.kind == "dense":
                source.kind = DENSE_SOURCE
                bind_dense_feed(&source.feed, feed, feed.source.port_name, "float32")
            else:
                source.kind = SPARSE_SOURCE
                bind_sparse_feed(&source.feed, feed)
            if "favourite" in feed.source.ports:
                source.kind = CHILD_SOURCE
                source.favourites = self.bind_int16(feed.data["favourite"])
                if self.context.generative:
                    source.messages = self.bind_float32(ports[f"to_{feed.source.name}"])
        if group.attention_feed is not None:
            bind_sparse_feed(&observation.attention, group.attention_feed)

    cdef bind_top_down_feeds(self, group):
        cdef StepContext* context = &self.context
        cdef ParentSource* parent
        cdef int index, count = len(group.parent_feeds)
        context.parent_count = count
        context.parents = <ParentSource*>self.allocate_array(count, sizeof(ParentSource))
        for index, feed in enumerate(group.parent_feeds):
            parent = context.parents + index
            bind_dense_feed(&parent.feed, feed, f"to_{group.site.level}", "float32")
            parent.slots = self.bind_int64(np.ascontiguousarray(feed.slots))
        if group.label_feed is not None:
            bind_sparse_feed(&context.labels, group.label_feed)

    cdef allocate_observation(self):
        cdef const Dimensions* dims = &self.context.dims
        cdef Observation* observation = &self.context.observation
        cdef Py_ssize_t entry_count = <Py_ssize_t>dims.child_count * dims.table_size
        observation.values = self.allocate_floats(dims.value_count)
        observation.mask = <uint8_t*>self.allocate_array(dims.value_count, 1)
        observation.active_indices = self.allocate_int32(dims.value_count)
        observation.child_groups = self.allocate_uint16(dims.child_count)
        observation.likelihoods = self.allocate_floats(entry_count)
        observation.child_costs = self.allocate_floats(entry_count)

    cdef allocate_inference_caches(self):
        """Allocate one block per node, so that a step reads its cache from adjacent lines."""
        cdef const Dimensions* dims = &self.context.dims
        cdef Py_ssize_t index, padded_group_count = pad_to_vector(dims.group_count)
        cdef Py_ssize_t entry_count = <Py_ssize_t>dims.child_count * dims.table_size
        cdef Py_ssize_t padded_value_count = pad_to_vector(dims.value_count)
        cdef Py_ssize_t byte_count = 2 * dims.child_count + dims.value_count
        cdef Py_ssize_t block_length = (
            dims.capacity + 2 * padded_group_count + entry_count + 2 * padded_value_count
            + pad_to_vector(byte_count // sizeof(float) + 1)
        )
        cdef float* blocks = self.allocate_floats(self.node_count * block_length)
        cdef InferenceCache* cache
        self.context.caches = <InferenceCache*>self.allocate_array(
            self.node_count, sizeof(InferenceCache)
        )
        for index in range(self.node_count):
            cache = self.context.caches + index
            cache.point_likelihoods = blocks + index * block_length
            cache.group_biases = cache.point_likelihoods + dims.capacity
            cache.group_forecast = cache.group_biases + padded_group_count
            cache.observation.likelihoods = cache.group_forecast + padded_group_count
            cache.observation.values = cache.observation.likelihoods + entry_count
            cache.observation.active_indices = <int32_t*>(
                cache.observation.values + padded_value_count
            )
            cache.observation.child_groups = <uint16_t*>(
                cache.observation.active_indices + padded_value_count
            )
            cache.observation.mask = <uint8_t*>(cache.observation.child_groups + dims.child_count)

    cdef allocate_clustering_scratch(self):
        cdef const Dimensions* dims = &self.context.dims
        cdef ClusteringScratch* scratch = &self.context.clustering
        cdef Py_ssize_t capacity = dims.capacity, edge_count = 2 * capacity * dims.successor_count
        scratch.edges = <Edge*>self.allocate_array(edge_count, sizeof(Edge))
        scratch.clusters = <Cluster*>self.allocate_array(capacity, sizeof(Cluster))
        scratch.merges = <Merge*>self.allocate_array(capacity, sizeof(Merge))
        scratch.chain = self.allocate_int32(capacity)
        scratch.first_members = self.allocate_int32(capacity)
        scratch.next_members = self.allocate_int32(capacity)
        scratch.group_sums = <double*>self.allocate_array(2 * dims.group_count, sizeof(double))
        scratch.proposed_groups = self.allocate_uint16(capacity)

    cdef allocate_inference_scratch(self):
        cdef StepContext* context = &self.context
        cdef const Dimensions* dims = &context.dims
        context.distribution.items = self.allocate_int32(dims.capacity)
        context.distribution.shares = self.allocate_floats(dims.capacity)
        context.point_weights = self.allocate_floats(dims.capacity)
        context.point_biases = self.allocate_floats(dims.capacity)
        context.group_biases = self.allocate_floats(dims.group_count)
        context.parent_forecast = self.allocate_floats(dims.group_count)
        context.group_scratch = self.allocate_floats(dims.group_count)
        context.lookup_scratch = self.allocate_floats(dims.group_count)
        context.child_scratch = self.allocate_floats(<Py_ssize_t>dims.child_count * dims.table_size)

    cdef bind_nodes(self, state):
        """Point each `Node` at its rows of the state arrays and of newly allocated caches."""
        cdef const Dimensions* dims = &self.context.dims
        cdef Py_ssize_t index, point_offset, padded_offset
        cdef Py_ssize_t padded_total = self.node_count * dims.capacity
        cdef Node first
        first.progress = <Progress*>self.bind_int64(state["progress"])
        first.patterns = self.bind_float32(state["patterns"])
        first.child_groups = self.bind_uint16(state["names"])
        first.point_groups = self.bind_uint16(state["group"])
        first.visit_counts = self.bind_int32(state["visits"])
        first.credits = self.bind_uint8(state["credit"])
        first.successors = self.bind_int32(state["successors"])
        first.transition_counts = self.bind_float32(state["moves"])
        first.route_keys = self.bind_int32(state["routes"])
        first.route_counts = self.bind_float32(state["passes"])
        first.forecasts = self.bind_float32(state["ahead"])
        first.forecast_masses = self.bind_float32(state["placed"])
        first.previous_best_points = self.bind_int32(state["before"])
        first.pattern_columns = self.allocate_floats(padded_total * dims.value_count)
        first.child_group_columns = self.allocate_uint16(padded_total * dims.child_count)
        first.squared_norms = self.allocate_floats(padded_total)
        first.transition_scales = self.allocate_floats(padded_total)
        first.priors = self.allocate_floats(padded_total)
        first.group_visit_counts = <int64_t*>self.allocate_array(
            self.node_count * dims.group_count, sizeof(int64_t)
        )
        first.chain_inputs = <ChainInput*>self.allocate_array(
            self.node_count * layout.TRACK_COUNT, sizeof(ChainInput)
        )
        self.context.nodes = <Node*>self.allocate_array(self.node_count, sizeof(Node))
        for index in range(self.node_count):
            point_offset = index * dims.max_points
            padded_offset = index * dims.capacity
            self.context.nodes[index] = Node(
                progress=first.progress + index,
                patterns=first.patterns + point_offset * dims.value_count,
                child_groups=first.child_groups + point_offset * dims.child_count,
                point_groups=first.point_groups + padded_offset,
                visit_counts=first.visit_counts + padded_offset,
                credits=first.credits + padded_offset,
                successors=first.successors + point_offset * dims.successor_count,
                transition_counts=first.transition_counts + point_offset * dims.successor_count,
                route_keys=first.route_keys + point_offset * dims.route_count,
                route_counts=first.route_counts + point_offset * dims.route_count,
                forecasts=first.forecasts + padded_offset * layout.TRACK_COUNT,
                forecast_masses=first.forecast_masses + index * layout.TRACK_COUNT,
                previous_best_points=first.previous_best_points + index * layout.TRACK_COUNT,
                pattern_columns=first.pattern_columns + padded_offset * dims.value_count,
                child_group_columns=first.child_group_columns + padded_offset * dims.child_count,
                squared_norms=first.squared_norms + padded_offset,
                transition_scales=first.transition_scales + padded_offset,
                priors=first.priors + padded_offset,
                group_visit_counts=first.group_visit_counts + index * dims.group_count,
                chain_inputs=first.chain_inputs + index * layout.TRACK_COUNT,
            )

    cdef build_node_caches(self):
        cdef const Dimensions* dims = &self.context.dims
        cdef Py_ssize_t index, point
        cdef Node* node
        for index in range(self.node_count):
            node = self.context.nodes + index
            for point in range(node.progress.point_count):
                update_pattern_cache(node, dims, point)
                update_transition_scale(node, dims, point)
            forget_chain_inputs(node)
            update_group_visit_counts(node, dims)
            update_priors(node, dims, self.context.lookup_scratch)
