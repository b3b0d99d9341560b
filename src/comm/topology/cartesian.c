/* Cartesian topologies. Ranks are in row-major order. */
#include "comm/topology/topology.h"

#include <stdlib.h>

/* The rank at `distance` from `rank` along `dimension`, in which neighbors are `stride` apart; or
 * MPI_PROC_NULL. */
static int get_shifted_rank(const struct topology *grid, int rank, int dimension, int stride,
                            int64_t distance)
{
    int size = grid->sizes[dimension], coordinate = rank / stride % size;
    int64_t shifted_coordinate = coordinate + distance;
    if (grid->periodic[dimension])
        shifted_coordinate = (shifted_coordinate % size + size) % size;
    return shifted_coordinate >= 0 && shifted_coordinate < size
               ? rank + (int)(shifted_coordinate - coordinate) * stride
               : MPI_PROC_NULL;
}

/* Attaches a grid with the dimensions selected by `remain_dims`, or with all if that is NULL. */
static void attach_grid(struct comm *comm, int dimension_count, const int *sizes,
                        const int *periodic, const int *remain_dims)
{
    struct topology *grid = topology_new(MPI_CART, 4 * (int64_t)dimension_count);
    int *grid_sizes = topology_append_array(grid, NULL, dimension_count);
    int *grid_periodic = topology_append_array(grid, NULL, dimension_count);
    for (int i = 0; i < dimension_count; i++)
        if (!remain_dims || remain_dims[i]) {
            grid_sizes[grid->dimension_count] = sizes[i];
            grid_periodic[grid->dimension_count++] = periodic[i] != 0;
        }
    grid->sizes = grid_sizes;
    grid->periodic = grid_periodic;

    int count = 2 * grid->dimension_count, *ranks = topology_append_array(grid, NULL, count);
    grid->neighbors = (struct neighbors){count, count, ranks, ranks, .is_cartesian = true};
    for (int i = 0, stride = comm->size; i < grid->dimension_count; i++) {
        stride /= grid_sizes[i];
        *ranks++ = get_shifted_rank(grid, comm->rank, i, stride, -1);
        *ranks++ = get_shifted_rank(grid, comm->rank, i, stride, 1);
    }
    topology_attach(comm, grid);
}

int cart_check_dimension_count(int dimension_count)
{
    return dimension_count < 0
               ? error_new(MPI_ERR_DIMS, "ndims is %d, expected at least 0", dimension_count)
               : MPI_SUCCESS;
}

static int count_nodes(const struct comm *comm, int dimension_count, const int *sizes,
                       int *node_count)
{
    TRY(comm_require_intra(comm));
    TRY(cart_check_dimension_count(dimension_count));
    *node_count = 1;
    for (int i = 0; i < dimension_count; i++) {
        if (sizes[i] <= 0)
            return error_new(MPI_ERR_DIMS, "dims[%d] is %d, expected at least 1", i, sizes[i]);
        if (sizes[i] > comm->size / *node_count)
            return error_new(MPI_ERR_ARG, "the product of dims exceeds the communicator size %d",
                             comm->size);
        *node_count *= sizes[i];
    }
    return MPI_SUCCESS;
}

int cart_create(struct comm *comm, int dimension_count, const int *sizes, const int *periodic,
                struct comm **new_comm)
{
    int node_count;
    TRY(count_nodes(comm, dimension_count, sizes, &node_count));
    TRY(comm_check_revoked(comm));
    *new_comm = comm_create_from_first_ranks(comm, node_count);
    if (*new_comm)
        attach_grid(*new_comm, dimension_count, sizes, periodic, NULL);
    return MPI_SUCCESS;
}

int cart_map(struct comm *comm, int dimension_count, const int *sizes, int *rank)
{
    int node_count;
    TRY(count_nodes(comm, dimension_count, sizes, &node_count));
    *rank = comm->rank < node_count ? comm->rank : MPI_UNDEFINED;
    return MPI_SUCCESS;
}

/* Gets the grid, and checks that the per-dimension argument `array` is not NULL. */
static int get_grid_and_check_array(struct comm *comm, const int *array, const char *name,
                                    const struct topology **grid)
{
    TRY(topology_get_checked(comm, MPI_CART, grid));
    return array || (*grid)->dimension_count == 0 ? MPI_SUCCESS
                                                  : error_new(MPI_ERR_ARG, "%s is NULL", name);
}

int cart_sub(struct comm *comm, const int *remain_dims, struct comm **new_comm)
{
    const struct topology *grid;
    TRY(get_grid_and_check_array(comm, remain_dims, "remain_dims", &grid));
    TRY(comm_check_revoked(comm));
    /* Starting from this rank alone, each kept dimension repeats the list along its length. */
    int *ranks = allocate(comm->size, sizeof *ranks), count = 1;
    ranks[0] = comm->rank;
    for (int i = grid->dimension_count - 1, stride = 1; i >= 0; stride *= grid->sizes[i--]) {
        if (!remain_dims[i])
            continue;
        int size = grid->sizes[i], coordinate = comm->rank / stride % size;
        for (int j = count * size - 1; j >= 0; j--)
            ranks[j] = ranks[j % count] + (j / count - coordinate) * stride;
        count *= size;
    }
    *new_comm =
        comm_new_child(comm, group_create_from_ranks(comm->local_group, count, ranks), NULL);
    free(ranks);
    attach_grid(*new_comm, grid->dimension_count, grid->sizes, grid->periodic, remain_dims);
    return MPI_SUCCESS;
}

int cart_get_dimension_count(struct comm *comm, int *dimension_count)
{
    const struct topology *grid;
    TRY(topology_get_checked(comm, MPI_CART, &grid));
    *dimension_count = grid->dimension_count;
    return MPI_SUCCESS;
}

int cart_get_coordinates(struct comm *comm, int rank, int capacity, int *coordinates)
{
    const struct topology *grid;
    TRY(topology_get_checked(comm, MPI_CART, &grid));
    if (rank < 0 || rank >= comm->size)
        return error_new(MPI_ERR_RANK, "rank is %d, expected a value in [0, %d)", rank, comm->size);
    if (capacity < grid->dimension_count)
        return error_new(MPI_ERR_ARG, "maxdims is %d, expected at least ndims (%d)", capacity,
                         grid->dimension_count);
    for (int i = grid->dimension_count - 1; i >= 0; rank /= grid->sizes[i--])
        coordinates[i] = rank % grid->sizes[i];
    return MPI_SUCCESS;
}

int cart_get(struct comm *comm, int capacity, int *sizes, int *periodic, int *coordinates)
{
    TRY(cart_get_coordinates(comm, comm->rank, capacity, coordinates));
    const struct topology *grid = comm->details->topology;
    topology_copy_array(sizes, capacity, grid->sizes, grid->dimension_count);
    topology_copy_array(periodic, capacity, grid->periodic, grid->dimension_count);
    return MPI_SUCCESS;
}

int cart_get_rank(struct comm *comm, const int *coordinates, int *rank)
{
    const struct topology *grid;
    TRY(get_grid_and_check_array(comm, coordinates, "coords", &grid));
    int result = 0;
    for (int i = 0; i < grid->dimension_count; i++) {
        int coordinate = get_shifted_rank(grid, 0, i, 1, coordinates[i]);
        if (coordinate == MPI_PROC_NULL)
            return error_new(MPI_ERR_ARG, "coords[%d] is %d, expected a value in [0, %d)", i,
                             coordinates[i], grid->sizes[i]);
        result = result * grid->sizes[i] + coordinate;
    }
    *rank = result;
    return MPI_SUCCESS;
}

int cart_shift(struct comm *comm, int dimension, int distance, int *source, int *destination)
{
    const struct topology *grid;
    TRY(topology_get_checked(comm, MPI_CART, &grid));
    if (dimension < 0 || dimension >= grid->dimension_count)
        return error_new(MPI_ERR_DIMS, "direction is %d, expected a value in [0, %d)", dimension,
                         grid->dimension_count);
    int stride = 1;
    for (int i = dimension + 1; i < grid->dimension_count; i++)
        stride *= grid->sizes[i];
    *source = get_shifted_rank(grid, comm->rank, dimension, stride, -(int64_t)distance);
    *destination = get_shifted_rank(grid, comm->rank, dimension, stride, distance);
    return MPI_SUCCESS;
}
