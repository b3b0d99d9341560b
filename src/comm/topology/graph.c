/* Graph topologies that every rank knows in full. */
#include "comm/topology/topology.h"

int graph_check_ranks(const char *name, const int *ranks, int64_t count, int size,
                      bool allows_proc_null)
{
    if (count > 0 && !ranks)
        return error_new(MPI_ERR_ARG, "%s is NULL", name);
    for (int64_t i = 0; i < count; i++)
        if ((ranks[i] < 0 || ranks[i] >= size) && !(allows_proc_null && ranks[i] == MPI_PROC_NULL))
            return error_new(MPI_ERR_RANK, "%s[%lld] is %d, expected a value in [0, %d)", name,
                             (long long)i, ranks[i], size);
    return MPI_SUCCESS;
}

static int get_first_edge(const int *edge_ends, int node)
{
    return node > 0 ? edge_ends[node - 1] : 0;
}

static int check_graph(const struct comm *comm, int node_count, const int *edge_ends,
                       const int *edges)
{
    TRY(comm_require_intra(comm));
    if (node_count > comm->size)
        return error_new(MPI_ERR_ARG, "nnodes is %d, expected at most the communicator size %d",
                         node_count, comm->size);
    for (int node = 0; node < node_count; node++)
        if (edge_ends[node] < get_first_edge(edge_ends, node))
            return error_new(MPI_ERR_ARG, "index[%d] is %d, expected at least %d", node,
                             edge_ends[node], get_first_edge(edge_ends, node));
    return graph_check_ranks("edges", edges, get_first_edge(edge_ends, node_count), node_count,
                             false);
}

int graph_create(struct comm *comm, int node_count, const int *edge_ends, const int *edges,
                 struct comm **new_comm)
{
    TRY(check_graph(comm, node_count, edge_ends, edges));
    TRY(comm_check_revoked(comm));
    *new_comm = comm_create_from_first_ranks(comm, node_count);
    if (!*new_comm)
        return MPI_SUCCESS;
    int edge_count = get_first_edge(edge_ends, node_count),
        first = get_first_edge(edge_ends, comm->rank);
    struct topology *graph = topology_new(MPI_GRAPH, (int64_t)node_count + edge_count);
    graph->node_count = node_count;
    graph->edge_ends = topology_append_array(graph, edge_ends, node_count);
    graph->edges = topology_append_array(graph, edges, edge_count);
    int degree = edge_ends[comm->rank] - first;
    graph->neighbors =
        (struct neighbors){degree, degree, graph->edges + first, graph->edges + first, false};
    topology_attach(*new_comm, graph);
    return MPI_SUCCESS;
}

int graph_map(struct comm *comm, int node_count, const int *edge_ends, const int *edges, int *rank)
{
    TRY(check_graph(comm, node_count, edge_ends, edges));
    *rank = comm->rank < node_count ? comm->rank : MPI_UNDEFINED;
    return MPI_SUCCESS;
}

int graph_get_dimensions(struct comm *comm, int *node_count, int *edge_count)
{
    const struct topology *graph;
    TRY(topology_get_checked(comm, MPI_GRAPH, &graph));
    *node_count = graph->node_count;
    *edge_count = get_first_edge(graph->edge_ends, graph->node_count);
    return MPI_SUCCESS;
}

int graph_get(struct comm *comm, int node_capacity, int edge_capacity, int *edge_ends, int *edges)
{
    const struct topology *graph;
    TRY(topology_get_checked(comm, MPI_GRAPH, &graph));
    topology_copy_array(edge_ends, node_capacity, graph->edge_ends, graph->node_count);
    topology_copy_array(edges, edge_capacity, graph->edges,
                        get_first_edge(graph->edge_ends, graph->node_count));
    return MPI_SUCCESS;
}

int graph_get_neighbor_count(struct comm *comm, int rank, int *count)
{
    const struct topology *graph;
    TRY(topology_get_checked(comm, MPI_GRAPH, &graph));
    if (rank < 0 || rank >= graph->node_count)
        return error_new(MPI_ERR_RANK, "rank is %d, expected a value in [0, %d)", rank,
                         graph->node_count);
    *count = graph->edge_ends[rank] - get_first_edge(graph->edge_ends, rank);
    return MPI_SUCCESS;
}

int graph_get_neighbors(struct comm *comm, int rank, int capacity, int *neighbors)
{
    int count = 0;
    TRY(graph_get_neighbor_count(comm, rank, &count));
    const struct topology *graph = comm->details->topology;
    topology_copy_array(neighbors, capacity, graph->edges + get_first_edge(graph->edge_ends, rank),
                        count);
    return MPI_SUCCESS;
}
