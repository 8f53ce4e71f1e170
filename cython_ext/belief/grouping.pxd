# Temporal pooling: partition a node's points into groups whose members follow one another in time.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint16_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

from belief.clustering cimport (
    Cluster, ClusteringScratch, Edge, Merge, append_edges, compare_merges, compute_merges,
    find_root, reset_clusters
)
from belief.node cimport Dimensions, Node, Progress, update_group_visit_counts


cdef enum:
    MIN_REGROUP_INTERVAL = 32  # learning steps
    GROUP_TAKEN = -1  # in place of an overlap


cdef inline void build_transition_graph(
    const Node* node, const Dimensions* dims, ClusteringScratch* scratch
) noexcept nogil:
    """Make one cluster per point, with an edge in both directions for each transition."""
    cdef int point, slot, successor, edge_count = 0, slot_count = dims.successor_count
    cdef const float* counts = node.transition_counts
    reset_clusters(scratch, node.visit_counts, node.progress.point_count)
    for point in range(node.progress.point_count):
        for slot in range(point * slot_count, (point + 1) * slot_count):
            successor = node.successors[slot]
            if counts[slot] > 0 and successor != point:
                scratch.edges[edge_count] = Edge(successor, -1, counts[slot] * 0.5)
                scratch.edges[edge_count + 1] = Edge(point, -1, counts[slot] * 0.5)
                append_edges(scratch, point, edge_count, edge_count)
                append_edges(scratch, successor, edge_count + 1, edge_count + 1)
                edge_count += 2


cdef inline void cut_dendrogram(
    const Node* node, int max_groups, double cohesion, int merge_count, ClusteringScratch* scratch
) noexcept nogil:
    """Replay merges until at most `max_groups` clusters remain and affinity is below `cohesion`.

    With a finite `cohesion`, small clusters are not counted, so that two large ones are never
    merged because of, for example, the points left over from before a child regrouped.
    """
    cdef Cluster* clusters = scratch.clusters
    cdef const Merge* merge
    cdef int point, merge_index, kept, absorbed, large_count = 0
    cdef int point_count = node.progress.point_count
    cdef double total_visits = 0, small_limit
    reset_clusters(scratch, node.visit_counts, point_count)
    for point in range(point_count):
        total_visits += node.visit_counts[point]
    small_limit = 0 if cohesion == INFINITY else total_visits / (4 * max_groups)
    for point in range(point_count):
        large_count += node.visit_counts[point] > small_limit
    for merge_index in range(merge_count):
        merge = scratch.merges + merge_index
        if large_count <= max_groups and -merge.sort_key * total_visits < cohesion:
            break
        kept = find_root(clusters, merge.kept)
        absorbed = find_root(clusters, merge.absorbed)
        large_count -= clusters[kept].visit_count > small_limit
        large_count -= clusters[absorbed].visit_count > small_limit
        clusters[absorbed].parent = kept
        clusters[kept].visit_count += clusters[absorbed].visit_count
        large_count += clusters[kept].visit_count > small_limit


cdef inline int sort_clusters_by_size(ClusteringScratch* scratch, int point_count) noexcept nogil:
    """List each cluster's members, and the roots in `merges[:].kept` by descending visit count.

    Return the number of clusters.
    """
    cdef int point, root, cluster_count = 0
    for point in range(point_count):
        scratch.first_members[point] = -1
    for point in range(point_count):
        root = find_root(scratch.clusters, point)
        scratch.next_members[point] = scratch.first_members[root]
        scratch.first_members[root] = point
        if root == point:
            scratch.merges[cluster_count] = Merge(
                -scratch.clusters[root].visit_count, root, root, root
            )
            cluster_count += 1
    qsort(scratch.merges, cluster_count, sizeof(Merge), compare_merges)
    return cluster_count


cdef inline void propose_groups(
    const Node* node, int max_groups, ClusteringScratch* scratch
) noexcept nogil:
    """Assign each cluster, largest first, the free group id that it overlaps most.

    This keeps ids stable. Points outside the `max_groups` largest clusters keep their group.
    """
    cdef uint16_t* groups = scratch.proposed_groups
    cdef double* overlaps = scratch.group_sums
    cdef int point, root, rank, group, best_group
    cdef int cluster_count = sort_clusters_by_size(scratch, node.progress.point_count)
    memcpy(groups, node.point_groups, sizeof(uint16_t) * node.progress.point_count)
    for group in range(max_groups):
        overlaps[group] = 0
    for rank in range(min(cluster_count, max_groups)):
        root = scratch.merges[rank].kept
        point = scratch.first_members[root]
        while point >= 0:
            if overlaps[groups[point]] >= 0:
                overlaps[groups[point]] += node.visit_counts[point]
            point = scratch.next_members[point]
        best_group = 0
        for group in range(max_groups):
            if overlaps[group] > overlaps[best_group]:
                best_group = group
        for group in range(max_groups):
            overlaps[group] = min(overlaps[group], 0)
        overlaps[best_group] = <int>GROUP_TAKEN
        point = scratch.first_members[root]
        while point >= 0:
            groups[point] = best_group
            point = scratch.next_members[point]


cdef inline double score_grouping(
    const Node* node, const Dimensions* dims, const uint16_t* groups, ClusteringScratch* scratch
) noexcept nogil:
    """Return the probability that a transition stays in its group, summed over groups."""
    cdef double* internal_counts = scratch.group_sums
    cdef double* total_counts = scratch.group_sums + dims.group_count
    cdef const float* counts = node.transition_counts
    cdef double score = 0
    cdef int point, slot, group, slot_count = dims.successor_count
    memset(scratch.group_sums, 0, 2 * sizeof(double) * dims.group_count)
    for point in range(node.progress.point_count):
        group = groups[point]
        for slot in range(point * slot_count, (point + 1) * slot_count):
            if counts[slot] > 0:
                total_counts[group] += counts[slot]
                if groups[node.successors[slot]] == group:
                    internal_counts[group] += counts[slot]
    for group in range(dims.group_count):
        score += internal_counts[group] / max(total_counts[group], 1)
    return score


cdef inline bint is_proposal_better(
    const Node* node, const Dimensions* dims, ClusteringScratch* scratch
) noexcept nogil:
    """Return whether the proposal scores 10% more, or halves the shortfall from a perfect score."""
    cdef double new_score = score_grouping(node, dims, scratch.proposed_groups, scratch)
    cdef double old_score = score_grouping(node, dims, node.point_groups, scratch)
    cdef int max_score = dims.group_count
    return new_score >= 1.1 * old_score or max_score - new_score < 0.5 * (max_score - old_score)


cdef inline bint is_regroup_due(const Progress* progress) noexcept nogil:
    """The interval grows with the point count, which bounds the amortised cost per step."""
    cdef int64_t elapsed = progress.learning_step_count - progress.last_regroup_step
    if progress.is_supervised or elapsed < MIN_REGROUP_INTERVAL:
        return False
    if elapsed < progress.point_count // 4:
        return False
    return (
        elapsed >= progress.learning_step_count // 8
        or progress.new_point_count * 64 >= progress.point_count
    )


cdef inline void regroup_points(
    Node* node, const Dimensions* dims, double cohesion, ClusteringScratch* scratch
) noexcept nogil:
    """Recompute `node.point_groups`.

    With an infinite `cohesion`, only a clearly better grouping is adopted, so the node converges.
    """
    cdef Progress* progress = node.progress
    cdef int merge_count
    build_transition_graph(node, dims, scratch)
    merge_count = compute_merges(scratch, progress.point_count)
    cut_dendrogram(node, dims.group_count, cohesion, merge_count, scratch)
    propose_groups(node, dims.group_count, scratch)
    if cohesion != INFINITY or is_proposal_better(node, dims, scratch):
        memcpy(node.point_groups, scratch.proposed_groups, sizeof(uint16_t) * progress.point_count)
    progress.last_regroup_step = progress.learning_step_count
    progress.new_point_count = 0
    update_group_visit_counts(node, dims)
