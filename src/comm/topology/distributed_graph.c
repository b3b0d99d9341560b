/* Graph topologies of which each rank knows only its own edges. */
#include "comm/api.h"
#include "comm/topology/topology.h"

#include <stdlib.h>

static int check_weights(const char *name, const int *weights, int64_t count)
{
    if (weights == MPI_UNWEIGHTED || count == 0)
        return MPI_SUCCESS;
    if (!weights || weights == MPI_WEIGHTS_EMPTY)
        return error_new(MPI_ERR_ARG, "%s is empty, expected %lld weights", name, (long long)count);
    for (int64_t i = 0; i < count; i++)
        if (weights[i] < 0)
            return error_new(MPI_ERR_ARG, "%s[%lld] is %d, expected at least 0", name, (long long)i,
                             weights[i]);
    return MPI_SUCCESS;
}

/* The standard has no MPI_PROC_NULL neighbors, but stencil codes pass them at their boundaries. */
int dist_graph_create_adjacent(struct comm *comm, int source_count, const int *sources,
                               const int *source_weights, int destination_count,
                               const int *destinations, const int *destination_weights,
                               struct info *info, struct comm **new_comm)
{
    TRY(comm_require_intra(comm));
    TRY(graph_check_ranks("sources", sources, source_count, comm->size, true));
    TRY(graph_check_ranks("destinations", destinations, destination_count, comm->size, true));
    TRY(check_weights("sourceweights", source_weights, source_count));
    TRY(check_weights("destweights", destination_weights, destination_count));
    TRY(comm_check_revoked(comm));
    bool weighted = source_weights != MPI_UNWEIGHTED && destination_weights != MPI_UNWEIGHTED;
    struct topology *graph =
        topology_new(MPI_DIST_GRAPH, (1 + weighted) * ((int64_t)source_count + destination_count));
    graph->neighbors.source_count = source_count;
    graph->neighbors.sources = topology_append_array(graph, sources, source_count);
    graph->neighbors.destination_count = destination_count;
    graph->neighbors.destinations = topology_append_array(graph, destinations, destination_count);
    if (weighted) {
        graph->source_weights = topology_append_array(graph, source_weights, source_count);
        graph->destination_weights =
            topology_append_array(graph, destination_weights, destination_count);
    }
    *new_comm = comm_dup_private(comm);
    topology_attach(*new_comm, graph);
    return comm_set_info(*new_comm, info);
}

/* Each edge is sent to both of its endpoints. */
struct edge_record {
    int is_outgoing, neighbor, weight;
};

/* Edge records, ordered by destination or source rank. */
struct edge_buffer {
    int64_t *sizes, *offsets; /* in bytes, for each rank; `offsets` follows `sizes` */
    int64_t count;
    struct edge_record *records;
};

/* Allocates the records once `sizes` is known. */
static void edge_buffer_allocate(struct edge_buffer *buffer, int rank_count)
{
    int64_t bytes = 0;
    buffer->offsets = buffer->sizes + rank_count;
    for (int rank = 0; rank < rank_count; bytes += buffer->sizes[rank++])
        buffer->offsets[rank] = bytes;
    buffer->count = bytes / (int64_t)sizeof(struct edge_record);
    buffer->records = allocate(buffer->count, sizeof(struct edge_record));
}

/* Before edge_buffer_allocate(), this only counts the record. */
static void edge_buffer_add(struct edge_buffer *buffer, int rank, struct edge_record record)
{
    if (buffer->records)
        buffer->records[(buffer->offsets[rank] + buffer->sizes[rank]) / sizeof record] = record;
    buffer->sizes[rank] += sizeof record;
}

static void add_edge_records(struct edge_buffer *buffer, int count, const int *sources,
                             const int *degrees, const int *destinations, const int *weights)
{
    int64_t edge = 0;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < degrees[i]; j++, edge++) {
            int weight = weights == MPI_UNWEIGHTED ? 0 : weights[edge];
            edge_buffer_add(buffer, sources[i],
                            (struct edge_record){true, destinations[edge], weight});
            edge_buffer_add(buffer, destinations[edge],
                            (struct edge_record){false, sources[i], weight});
        }
}

static int exchange_edges(struct comm *comm, const struct edge_buffer *out, struct edge_buffer *in)
{
    TRY(coll_alltoall_bytes(comm, out->sizes, sizeof(int64_t), in->sizes));
    edge_buffer_allocate(in, comm->size);
    return coll_alltoallv_bytes(comm, out->records, out->sizes, out->offsets, in->records,
                                in->sizes, in->offsets);
}

static int create_from_edge_records(struct comm *comm, const struct edge_buffer *in, bool weighted,
                                    struct info *info, struct comm **new_comm)
{
    if (in->count > INT_MAX)
        return error_new(MPI_ERR_ARG, "this rank has %lld edges, expected at most %d",
                         (long long)in->count, INT_MAX);
    int *lists = allocate(4 * in->count, sizeof *lists), counts[2] = {0};
    int *ranks[2] = {lists, lists + in->count};
    int *weights[2] = {lists + 2 * in->count, lists + 3 * in->count};
    for (const struct edge_record *record = in->records; record < in->records + in->count;
         record++) {
        int direction = record->is_outgoing;
        ranks[direction][counts[direction]] = record->neighbor;
        weights[direction][counts[direction]++] = record->weight;
    }
    int error = dist_graph_create_adjacent(comm, counts[0], ranks[0],
                                           weighted ? weights[0] : MPI_UNWEIGHTED, counts[1],
                                           ranks[1], weights[1], info, new_comm);
    free(lists);
    return error;
}

int dist_graph_create(struct comm *comm, int count, const int *sources, const int *degrees,
                      const int *destinations, const int *weights, struct info *info,
                      struct comm **new_comm)
{
    TRY(comm_require_intra(comm));
    int64_t edge_count = 0;
    for (int i = 0; i < count; edge_count += degrees[i++])
        if (degrees[i] < 0)
            return error_new(MPI_ERR_ARG, "degrees[%d] is %d, expected at least 0", i, degrees[i]);
    TRY(graph_check_ranks("sources", sources, count, comm->size, false));
    TRY(graph_check_ranks("destinations", destinations, edge_count, comm->size, false));
    TRY(check_weights("weights", weights, edge_count));

    int64_t *layouts = allocate(comm->size, 4 * sizeof *layouts);
    struct edge_buffer out = {.sizes = layouts}, in = {.sizes = layouts + 2 * (size_t)comm->size};
    add_edge_records(&out, count, sources, degrees, destinations, weights);
    edge_buffer_allocate(&out, comm->size);
    memset(out.sizes, 0, comm->size * sizeof *out.sizes);
    add_edge_records(&out, count, sources, degrees, destinations, weights);
    int error = exchange_edges(comm, &out, &in);
    if (!error)
        error = create_from_edge_records(comm, &in, weights != MPI_UNWEIGHTED, info, new_comm);
    free(layouts);
    free(out.records);
    free(in.records);
    return error;
}

int dist_graph_get_neighbor_counts(struct comm *comm, int *source_count, int *destination_count,
                                   int *weighted)
{
    const struct topology *graph;
    TRY(topology_get_checked(comm, MPI_DIST_GRAPH, &graph));
    *source_count = graph->neighbors.source_count;
    *destination_count = graph->neighbors.destination_count;
    *weighted = graph->source_weights != NULL;
    return MPI_SUCCESS;
}

static void copy_weights(int *destination, int capacity, const int *weights, int count)
{
    if (weights && destination && destination != MPI_UNWEIGHTED && destination != MPI_WEIGHTS_EMPTY)
        topology_copy_array(destination, capacity, weights, count);
}

int dist_graph_get_neighbors(struct comm *comm, int source_capacity, int *sources,
                             int *source_weights, int destination_capacity, int *destinations,
                             int *destination_weights)
{
    const struct topology *graph;
    TRY(topology_get_checked(comm, MPI_DIST_GRAPH, &graph));
    const struct neighbors *neighbors = &graph->neighbors;
    topology_copy_array(sources, source_capacity, neighbors->sources, neighbors->source_count);
    topology_copy_array(destinations, destination_capacity, neighbors->destinations,
                        neighbors->destination_count);
    copy_weights(source_weights, source_capacity, graph->source_weights, neighbors->source_count);
    copy_weights(destination_weights, destination_capacity, graph->destination_weights,
                 neighbors->destination_count);
    return MPI_SUCCESS;
}
