/* Balanced dimensions, grids and graphs.
 * test: ranks=7 quick */
#include "check.h"

#include <limits.h>

#define CHECK_LIST(list, ...) \
    CHECK(memcmp(list, (int[]){__VA_ARGS__}, sizeof(int[]){__VA_ARGS__}) == 0)

static int rank, size;

static int compute_min_spread(int node_count)
{
    int min_spread = INT_MAX;
    for (int low = 1; low * low * low <= node_count; low++)
        for (int middle = low; low * middle * middle <= node_count; middle++)
            if (node_count % (low * middle) == 0 && node_count / (low * middle) - low < min_spread)
                min_spread = node_count / (low * middle) - low;
    return min_spread;
}

static void test_dims_create(void)
{
    for (int node_count = 1 + rank; node_count < 5000; node_count += size) {
        int sizes[3] = {0};
        MPI_Dims_create(node_count, 3, sizes);
        CHECK(sizes[0] >= sizes[1] && sizes[1] >= sizes[2]);
        CHECK_EQUAL(sizes[0] * sizes[1] * sizes[2], node_count);
        CHECK_EQUAL(sizes[0] - sizes[2], compute_min_spread(node_count));
    }
    int many[100] = {0, 3}, tied[5] = {0}, prime[2] = {0};
    MPI_Dims_create(2095133040, 100, many); /* the int with the most divisors */
    CHECK_LIST(many, 19, 3, 17, 13, 11, 7, 5, 3, 3, 3, 2, 2, 2, 2, 1);
    MPI_Dims_create(218736, 5, tied);
    CHECK_LIST(tied, 31, 14, 9, 8, 7);
    MPI_Dims_create(INT_MAX, 2, prime);
    CHECK_LIST(prime, INT_MAX, 1);
    CHECK_ERROR(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS);
    CHECK_ERROR(MPI_Dims_create(1, -1, NULL), MPI_ERR_DIMS);
    CHECK_SUCCESS(MPI_Dims_create(1, 0, NULL));
}

static void test_cartesian(void)
{
    MPI_Comm grid, duplicate, column;
    CHECK_ERROR(MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){65536, 65536}, (int[]){0, 0}, 0, &grid),
                MPI_ERR_ARG);
    CHECK_ERROR(MPI_Cart_create(MPI_COMM_WORLD, -1, NULL, NULL, 0, &grid), MPI_ERR_DIMS);
    MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){2, 3}, (int[]){0, 1}, 0, &grid);
    CHECK_EQUAL(grid == MPI_COMM_NULL, rank >= 6);
    if (rank >= 6)
        return;
    MPI_Comm_dup(grid, &duplicate);
    MPI_Comm_free(&grid);
    int row = rank / 3, column_index = rank % 3, actual[2];
    MPI_Cart_coords(duplicate, rank, 2, actual);
    CHECK_LIST(actual, row, column_index);
    MPI_Cart_shift(duplicate, 0, 1, &actual[0], &actual[1]);
    CHECK_LIST(actual, row ? column_index : MPI_PROC_NULL, row ? MPI_PROC_NULL : rank + 3);
    MPI_Cart_shift(duplicate, 1, INT_MAX, &actual[0], &actual[1]);
    CHECK_LIST(actual, 3 * row + (column_index + 2) % 3, 3 * row + (column_index + 1) % 3);
    MPI_Cart_rank(duplicate, (int[]){1, -4}, actual);
    CHECK_EQUAL(*actual, 5);
    CHECK_ERROR(MPI_Cart_rank(duplicate, (int[]){2, 0}, actual), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Graphdims_get(duplicate, &actual[0], &actual[1]), MPI_ERR_TOPOLOGY);
    MPI_Cart_sub(duplicate, (int[]){1, 0}, &column);
    MPI_Allgather(&rank, 1, MPI_INT, actual, 1, MPI_INT, column);
    CHECK_LIST(actual, column_index, column_index + 3);
    MPI_Cart_sub(duplicate, (int[]){0, 0}, &column);
    MPI_Comm_size(column, &actual[0]);
    MPI_Cartdim_get(column, &actual[1]);
    CHECK_LIST(actual, 1, 0);
}

static void test_graphs(void)
{
    MPI_Comm graph;
    int actual[3], weights[2], targets[2], target_weights[2];
    CHECK_ERROR(MPI_Graph_create(MPI_COMM_WORLD, 1, (int[]){1}, (int[]){1}, 0, &graph),
                MPI_ERR_RANK);
    MPI_Graph_create(MPI_COMM_WORLD, 3, (int[]){3, 4, 6}, (int[]){2, 1, 2, 0, 0, 0}, 0, &graph);
    if (rank < 3) {
        MPI_Graph_neighbors(graph, 0, 3, actual);
        CHECK_LIST(actual, 2, 1, 2);
    }
    /* Each rank specifies two edges between the next two ranks. */
    int from = (rank + 1) % size, to = (rank + 2) % size, previous = (rank + size - 1) % size;
    MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &from, (int[]){2}, (int[]){to, to}, (int[]){from, 50},
                          MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors_count(graph, &actual[0], &actual[1], &actual[2]);
    CHECK_LIST(actual, 2, 2, 1);
    MPI_Dist_graph_neighbors(graph, 2, actual, weights, 2, targets, target_weights);
    CHECK_LIST(actual, previous, previous);
    CHECK_LIST(weights, previous, 50);
    CHECK_LIST(targets, from, from);
    CHECK_LIST(target_weights, rank, 50);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    test_dims_create();
    test_cartesian();
    test_graphs();
    MPI_Finalize();
    return 0;
}
