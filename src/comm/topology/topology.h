/* Virtual topologies and the implementations of their MPI calls. Ranks are never reordered, so only
 * MPI_Dist_graph_create communicates. */
#pragma once

#include "coll/coll.h"
#include "comm/comm_internal.h"

/* Immutable, so duplicates share it. The arrays point into `storage`. */
struct topology {
    atomic_int reference_count;
    int kind; /* MPI_CART, MPI_GRAPH or MPI_DIST_GRAPH */
    struct neighbors neighbors;
    union {
        struct {
            int dimension_count;
            const int *sizes, *periodic;
        };
        struct {
            int node_count;
            const int *edge_ends, *edges;
        };
        struct {
            const int *source_weights, *destination_weights; /* NULL if unweighted */
        };
    };
    int64_t storage_used;
    int storage[];
};

/* Allocates a topology with `capacity` ints of storage. It has no reference until it is
 * attached. */
struct topology *topology_new(int kind, int64_t capacity);

/* Reserves `count` ints of storage, and copies `values` there unless that is NULL. */
int *topology_append_array(struct topology *topology, const int *values, int count);

/* Returns an error unless `comm` has a topology of this `kind`. */
int topology_get_checked(const struct comm *comm, int kind, const struct topology **topology);

/* Creates a child of the first `size` ranks of `comm`; returns NULL on the other ranks. */
struct comm *comm_create_from_first_ranks(struct comm *comm, int size);

/* Returns an error unless the argument `name` holds `count` ranks in [0, `size`), or MPI_PROC_NULL
 * if that is allowed. */
int graph_check_ranks(const char *name, const int *ranks, int64_t count, int size,
                      bool allows_proc_null);

/* Returns an error if `dimension_count` is negative. */
int cart_check_dimension_count(int dimension_count);

/* Copies at most `capacity` of the `count` entries of `source`. */
void topology_copy_array(int *destination, int capacity, const int *source, int count);

int topology_get_kind(const struct comm *comm);
int dims_create(int node_count, int dimension_count, int *sizes);

int cart_create(struct comm *comm, int dimension_count, const int *sizes, const int *periodic,
                struct comm **new_comm);
int cart_sub(struct comm *comm, const int *remain_dims, struct comm **new_comm);
int cart_map(struct comm *comm, int dimension_count, const int *sizes, int *rank);
int cart_get_dimension_count(struct comm *comm, int *dimension_count);
int cart_get(struct comm *comm, int capacity, int *sizes, int *periodic, int *coordinates);
int cart_get_rank(struct comm *comm, const int *coordinates, int *rank);
int cart_get_coordinates(struct comm *comm, int rank, int capacity, int *coordinates);
int cart_shift(struct comm *comm, int dimension, int distance, int *source, int *destination);

int graph_create(struct comm *comm, int node_count, const int *edge_ends, const int *edges,
                 struct comm **new_comm);
int graph_map(struct comm *comm, int node_count, const int *edge_ends, const int *edges, int *rank);
int graph_get_dimensions(struct comm *comm, int *node_count, int *edge_count);
int graph_get(struct comm *comm, int node_capacity, int edge_capacity, int *edge_ends, int *edges);
int graph_get_neighbor_count(struct comm *comm, int rank, int *count);
int graph_get_neighbors(struct comm *comm, int rank, int capacity, int *neighbors);

int dist_graph_create(struct comm *comm, int count, const int *sources, const int *degrees,
                      const int *destinations, const int *weights, struct info *info,
                      struct comm **new_comm);
int dist_graph_create_adjacent(struct comm *comm, int source_count, const int *sources,
                               const int *source_weights, int destination_count,
                               const int *destinations, const int *destination_weights,
                               struct info *info, struct comm **new_comm);
int dist_graph_get_neighbor_counts(struct comm *comm, int *source_count, int *destination_count,
                                   int *weighted);
int dist_graph_get_neighbors(struct comm *comm, int source_capacity, int *sources,
                             int *source_weights, int destination_capacity, int *destinations,
                             int *destination_weights);
