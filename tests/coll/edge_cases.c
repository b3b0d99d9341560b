/* Cases that reference.c does not cover: topologies, calls in flight together, the reuse of shared
 * memory, reproducible sums, threads, and ranks whose calls do not match.
 * test: ranks=2,4 threaded
 * test: ranks=6 env=TUTTI_PRETEND_HOSTS=2 */
#include "check.h"

#include <pthread.h>
#include <stdbool.h>

enum { CALLS_FOR_SHARED_MEMORY = 70, LARGE_COUNT = 100000 };

static int rank, size;

static MPI_Comm duplicate_comm(MPI_Comm parent, bool with_shared_memory)
{
    MPI_Comm comm;
    MPI_Comm_dup(parent, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int i = 0; with_shared_memory && i < CALLS_FOR_SHARED_MEMORY; i++)
        MPI_Barrier(comm);
    return comm;
}

static void check_allreduce(MPI_Comm comm)
{
    int members = 1;
    CHECK_SUCCESS(MPI_Allreduce(MPI_IN_PLACE, &members, 1, MPI_INT, MPI_SUM, comm));
    CHECK_EQUAL(members, size);
}

/* Both neighbors in a periodic dimension of size 1 or 2 are the same rank. */
static void test_small_dimensions(bool with_shared_memory)
{
    MPI_Comm grid;
    MPI_Cart_create(MPI_COMM_WORLD, 3, (int[]){1, 2, size / 2}, (int[]){1, 1, 0}, 0, &grid);
    MPI_Comm comm = duplicate_comm(grid, with_shared_memory);
    static int out[6 * LARGE_COUNT], in[6 * LARGE_COUNT];
    for (int count = 1; count <= LARGE_COUNT; count *= 300) {
        for (int i = 0; i < 6 * count; i++)
            out[i] = 10 * rank + i / count, in[i] = -1;
        MPI_Neighbor_alltoall(out, count, MPI_INT, in, count, MPI_INT, comm);
        int peers[6], ranks[6] = {-1, -1, -1, -1, -1, -1};
        MPI_Neighbor_allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, comm);
        for (int i = 0; i < 6; i += 2)
            MPI_Cart_shift(comm, i / 2, 1, &peers[i], &peers[i + 1]);
        for (int i = 0; i < 6; i++) {
            bool is_proc_null = peers[i] == MPI_PROC_NULL;
            CHECK_EQUAL(ranks[i], is_proc_null ? -1 : peers[i]);
            CHECK_EQUAL(in[(i + 1) * count - 1], is_proc_null ? -1 : 10 * peers[i] + (i ^ 1));
        }
    }
    MPI_Comm_free(&comm);
    MPI_Comm_free(&grid);
}

static void test_repeated_edges(void)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, weights[] = {1, 1, 1};
    MPI_Comm graph;
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 3, (int[]){previous, previous, rank}, weights, 3,
                                   (int[]){next, rank, next}, weights, MPI_INFO_NULL, 0, &graph);
    int out[] = {10 * rank, 10 * rank + 1, 10 * rank + 2}, in[3];
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, graph);
    CHECK(in[0] == 10 * previous && in[1] == 10 * previous + 2 && in[2] == 10 * rank + 1);
    MPI_Comm_free(&graph);

    MPI_Comm no_topology = duplicate_comm(MPI_COMM_WORLD, false);
    CHECK_ERROR(MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, no_topology),
                MPI_ERR_TOPOLOGY);
    MPI_Comm_free(&no_topology);
}

/* The root starts all calls before the others start any, so it must run out of buffer space without
 * waiting, and the communicator is freed while they are in flight. */
static void test_many_in_flight(void)
{
    enum { CALLS = 200, COUNT = 5000 };
    static int data[CALLS][COUNT];
    MPI_Request requests[CALLS];
    MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD, false);
    if (rank != 0)
        MPI_Barrier(MPI_COMM_WORLD);
    for (int call = 0; call < CALLS; call++) {
        int count = call % 2 ? COUNT : 1;
        data[call][count - 1] = rank == 0 ? call : -1;
        MPI_Ibcast(data[call], count, MPI_INT, 0, comm, &requests[call]);
    }
    if (rank == 0)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Comm_free(&comm);
    for (int call = CALLS - 1; call >= 0; call--) {
        MPI_Wait(&requests[call], MPI_STATUS_IGNORE);
        CHECK_EQUAL(data[call][call % 2 ? COUNT - 1 : 0], call);
    }
}

static void test_nonblocking_and_blocking_order(void)
{
    int sum = 1;
    MPI_Request request;
    if (rank % 2)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    if (rank % 2 == 0)
        MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQUAL(sum, size);
}

static void test_persistent_start_order(void)
{
    int in[3], out[3];
    MPI_Request requests[3];
    for (int i = 0; i < 3; i++)
        MPI_Allreduce_init(&in[i], &out[i], 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL,
                           &requests[i]);
    for (int round = 0; round < CALLS_FOR_SHARED_MEMORY; round++) {
        for (int position = 0; position < 3; position++) {
            int i = (position + rank) % 3;
            in[i] = round + 100 * i;
            MPI_Start(&requests[i]);
        }
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 3; i++)
            CHECK_EQUAL(out[i], size * (round + 100 * i));
    }
    for (int i = 0; i < 3; i++)
        MPI_Request_free(&requests[i]);
}

/* Creates more communicators than TUTTI_COLL_SHM_SEGMENT_COUNT, twice. */
static void test_many_communicators(void)
{
    MPI_Comm comms[36];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 36; i++)
            comms[i] = duplicate_comm(MPI_COMM_WORLD, true);
        for (int i = 0; i < 36; i++) {
            check_allreduce(comms[i]);
            MPI_Comm_free(&comms[i]);
        }
    }
}

/* Sums whose rounding depends on their order agree between ranks, and with and without shared
 * memory. */
static void test_bitwise_reproducibility(int count)
{
    static double in[LARGE_COUNT], first[LARGE_COUNT], second[LARGE_COUNT];
    uint64_t state = test_seed() + rank;
    for (int i = 0; i < count; i++)
        in[i] = (double)(int64_t)random_next(&state) / (double)(1ULL << random_below(&state, 60));
    MPI_Comm message_comm = duplicate_comm(MPI_COMM_WORLD, false),
             shm_comm = duplicate_comm(MPI_COMM_WORLD, true);
    MPI_Allreduce(in, first, count, MPI_DOUBLE, MPI_SUM, message_comm);
    MPI_Allreduce(in, second, count, MPI_DOUBLE, MPI_SUM, shm_comm);
    MPI_Bcast(first, count, MPI_DOUBLE, size - 1, message_comm);
    CHECK(memcmp(first, second, count * sizeof *in) == 0);
    MPI_Comm_free(&message_comm);
    MPI_Comm_free(&shm_comm);
}

static void *reduce_repeatedly(void *comm)
{
    for (int i = 0; i < CALLS_FOR_SHARED_MEMORY; i++) {
        MPI_Request request;
        MPI_Ibarrier(*(MPI_Comm *)comm, &request);
        check_allreduce(*(MPI_Comm *)comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void test_threads(void)
{
    MPI_Comm comms[3];
    pthread_t workers[3];
    for (int i = 0; i < 3; i++) {
        comms[i] = duplicate_comm(MPI_COMM_WORLD, false);
        pthread_create(&workers[i], NULL, reduce_repeatedly, &comms[i]);
    }
    for (int i = 0; i < 3; i++) {
        pthread_join(workers[i], NULL);
        MPI_Comm_free(&comms[i]);
    }
}

static void test_mismatches(bool with_shared_memory)
{
    static int in[LARGE_COUNT], out[LARGE_COUNT];
    MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD, with_shared_memory);
    bool is_mismatched_rank = rank == size - 1;

    /* Calls that make the same transfers fail, and leave the communicator usable. */
    int error = MPI_Bcast(in, is_mismatched_rank ? 1 : 2, MPI_INT, 0, comm);
    CHECK_ERROR(error, is_mismatched_rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK(MPI_Allreduce(in, out, is_mismatched_rank ? 1 : 2, MPI_INT, MPI_SUM, comm) !=
          MPI_SUCCESS);
    CHECK(MPI_Allreduce(in, out, 1, MPI_INT, is_mismatched_rank ? MPI_MAX : MPI_SUM, comm) !=
          MPI_SUCCESS);
    CHECK_ERROR(MPI_Allreduce(in, in, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    check_allreduce(comm);

    CHECK(MPI_Allreduce(in, out, is_mismatched_rank ? 1 : LARGE_COUNT, MPI_INT, MPI_SUM, comm) !=
          MPI_SUCCESS);
    CHECK_ERROR(MPI_Barrier(comm), MPI_ERR_NOT_SAME);
    MPI_Comm_free(&comm);

    comm = duplicate_comm(MPI_COMM_WORLD, with_shared_memory);
    error =
        is_mismatched_rank ? MPI_Barrier(comm) : MPI_Allreduce(in, out, 1, MPI_INT, MPI_SUM, comm);
    CHECK_ERROR(error, MPI_ERR_NOT_SAME);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int with_shared_memory = 0; with_shared_memory < 2; with_shared_memory++) {
        test_small_dimensions(with_shared_memory);
        test_mismatches(with_shared_memory);
    }
    test_repeated_edges();
    test_many_in_flight();
    test_nonblocking_and_blocking_order();
    test_persistent_start_order();
    test_many_communicators();
    test_bitwise_reproducibility(100);
    test_bitwise_reproducibility(LARGE_COUNT);
    test_threads();
    MPI_Finalize();
}
