# Agglomerative clustering of a transition graph.
#
# The affinity of two clusters is their transition count divided by the product of their visit
# counts. A merged cluster is never closer to a third than its nearer half was, so the
# nearest-neighbour chain algorithm finds the same merges as the greedy order, in about linear time.

from libc.stdint cimport int32_t, uint16_t
from libc.stdlib cimport qsort


cdef struct Edge:
    int32_t target, next
    double weight


cdef struct Cluster:
    int32_t parent  # in a union-find forest
    int32_t first_edge, last_edge  # the ends of its linked list of edges
    int32_t incoming_edge  # from the cluster whose neighbours are being searched, or -1
    bint is_closed  # it has no neighbour left, or is on the chain
    double visit_count


cdef struct Merge:
    double sort_key  # ascending; `order` breaks ties
    int32_t order, kept, absorbed


cdef struct ClusteringScratch:  # for n points with k successors each, and g groups
    Edge* edges  # (2 n k,)
    Cluster* clusters  # (n,)
    Merge* merges  # (n,)
    int32_t* chain  # (n,): the stack of nearest neighbours
    int32_t* first_members  # (n,): by root, the head of a linked list of the cluster's points
    int32_t* next_members  # (n,): by point, the next in that list, or -1
    double* group_sums  # (2 g,)
    uint16_t* proposed_groups  # (n,)


cdef inline int compare_merges(const void* left_item, const void* right_item) noexcept nogil:
    cdef const Merge* left = <const Merge*>left_item
    cdef const Merge* right = <const Merge*>right_item
    if left.sort_key == right.sort_key:
        return left.order - right.order
    return -1 if left.sort_key < right.sort_key else 1


cdef inline int find_root(Cluster* clusters, int index) noexcept nogil:
    while clusters[index].parent != index:
        clusters[index].parent = clusters[clusters[index].parent].parent
        index = clusters[index].parent
    return index


cdef inline void append_edges(
    ClusteringScratch* scratch, int cluster_index, int first_edge, int last_edge
) noexcept nogil:
    """Append a linked list of edges to a cluster's list. `first_edge` is -1 for an empty list."""
    cdef Cluster* cluster = scratch.clusters + cluster_index
    if first_edge < 0:
        return
    if cluster.first_edge < 0:
        cluster.first_edge = first_edge
    else:
        scratch.edges[cluster.last_edge].next = first_edge
    cluster.last_edge = last_edge
    scratch.edges[last_edge].next = -1


cdef inline void reset_clusters(
    ClusteringScratch* scratch, const int32_t* visit_counts, int point_count
) noexcept nogil:
    """Make one cluster of each point, with no edges."""
    cdef int point
    for point in range(point_count):
        scratch.clusters[point] = Cluster(
            parent=point,
            first_edge=-1,
            last_edge=-1,
            incoming_edge=-1,
            is_closed=False,
            visit_count=visit_counts[point],
        )


cdef inline void combine_parallel_edges(ClusteringScratch* scratch, int index) noexcept nogil:
    """Leave cluster `index` one edge per neighbour, and set each neighbour's `incoming_edge`."""
    cdef Cluster* clusters = scratch.clusters
    cdef Edge* edges = scratch.edges
    cdef int edge = clusters[index].first_edge, next_edge, neighbour
    clusters[index].first_edge = -1
    while edge >= 0:
        next_edge = edges[edge].next
        neighbour = find_root(clusters, edges[edge].target)
        if clusters[neighbour].incoming_edge >= 0:
            edges[clusters[neighbour].incoming_edge].weight += edges[edge].weight
        elif neighbour != index:
            clusters[neighbour].incoming_edge = edge
            edges[edge].target = neighbour
            append_edges(scratch, index, edge, edge)
        edge = next_edge


cdef inline int find_nearest_cluster(
    ClusteringScratch* scratch, int index, double* max_affinity
) noexcept nogil:
    """Return the neighbour of cluster `index` with the highest affinity, or -1 if it has none."""
    cdef Cluster* clusters = scratch.clusters
    cdef Edge* edges = scratch.edges
    cdef int edge, neighbour, nearest = -1
    cdef double affinity, visit_product
    combine_parallel_edges(scratch, index)
    max_affinity[0] = 0
    edge = clusters[index].first_edge
    while edge >= 0:
        neighbour = edges[edge].target
        visit_product = clusters[index].visit_count * clusters[neighbour].visit_count
        affinity = edges[edge].weight / visit_product
        if affinity > max_affinity[0] or (affinity == max_affinity[0] and neighbour < nearest):
            nearest = neighbour
            max_affinity[0] = affinity
        clusters[neighbour].incoming_edge = -1
        edge = edges[edge].next
    return nearest


cdef inline int compute_merges(ClusteringScratch* scratch, int point_count) noexcept nogil:
    """Merge clusters until none has a neighbour, and return the number of merges.

    `scratch.merges` lists them by descending affinity; `sort_key` is the negated affinity.
    """
    cdef Cluster* clusters = scratch.clusters
    cdef int start, current, nearest, kept, absorbed, depth, merge_count = 0
    cdef double affinity
    for start in range(point_count):
        while clusters[start].parent == start and not clusters[start].is_closed:
            scratch.chain[0] = start
            depth = 1
            while depth:
                current = scratch.chain[depth - 1]
                clusters[current].is_closed = True
                nearest = find_nearest_cluster(scratch, current, &affinity)
                if nearest < 0:
                    depth -= 1
                elif not clusters[nearest].is_closed:
                    scratch.chain[depth] = nearest
                    depth += 1
                else:
                    # `nearest` precedes `current` on the chain, unless rounding made a longer loop.
                    while clusters[nearest].is_closed:
                        depth -= 1
                        clusters[scratch.chain[depth]].is_closed = False
                    kept = max(current, nearest)  # so that the outer loop still reaches it
                    absorbed = min(current, nearest)
                    scratch.merges[merge_count] = Merge(-affinity, merge_count, kept, absorbed)
                    merge_count += 1
                    clusters[absorbed].parent = kept
                    clusters[kept].visit_count += clusters[absorbed].visit_count
                    append_edges(
                        scratch, kept, clusters[absorbed].first_edge, clusters[absorbed].last_edge
                    )
    qsort(scratch.merges, merge_count, sizeof(Merge), compare_merges)
    return merge_count
