# Everything that a step of a group of belief nodes reads and writes. belief.pyx fills it.

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint64_t

from belief.clustering cimport ClusteringScratch
from belief.node cimport Dimensions, Node
from belief.observation cimport Observation, ObservationCopy
from common.feeds cimport Feed
from common.floats cimport SparseDistribution


cdef struct ParentSource:
    Feed feed
    const int64_t* slots  # (nodes, fan_in): the node's index among each parent's children


cdef struct Outputs:  # the ports, each of shape (rows, unit_count, width)
    Py_ssize_t unit_count
    float* evidence
    float* belief
    int16_t* favourite
    int16_t* cause
    int32_t* point
    uint8_t* new
    float* anomaly
    float* imagined  # or NULL
    float* expected  # or NULL


cdef struct InferenceCache:  # what a node can reuse while its inputs repeat and learning is off
    ObservationCopy observation
    bint is_valid  # the next three fields belong to `observation`
    float* point_likelihoods  # relative to the highest; costs during quantization
    int point  # the nearest, or -1
    bint is_novel
    bint has_new_input  # since the node's last complete step
    bint had_bias  # in the last top-down pass
    float* group_biases  # of that pass
    float* group_forecast  # the top-down track's forecast before that pass, summed by group


cdef struct StepContext:
    Dimensions dims
    Observation observation
    Outputs outputs
    ClusteringScratch clustering
    Node* nodes
    InferenceCache* caches  # by node
    ParentSource* parents
    int parent_count
    Feed labels  # `data` is NULL without labels
    const float* vote_support  # (nodes, group_count), or NULL without votes
    const uint64_t* random_keys  # by node
    const uint8_t* temporal_flags  # by node
    const int64_t* steps  # by row
    const int64_t* ages  # by row: the index of the step within its episode
    # Parameters of `Belief`.
    int tolerance
    bint recycle, generative
    float radius, floor, guidance, cohesion
    # The remaining fields describe the node being stepped.
    bint is_temporal
    float cutoff
    SparseDistribution distribution  # over points
    InferenceCache* cache
    float* point_weights
    float* point_biases  # the bias of each point's group
    float* group_biases
    float* parent_forecast  # by group
    float* group_scratch
    float* lookup_scratch  # by group; `gather_table` overwrites it
    float* child_scratch  # (child_count, table_size)
