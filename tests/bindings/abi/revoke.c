/* The fault-tolerance extension. ld_audit.py builds this for each other MPI too; natively it calls
 * the core's private names, which lets the sanitizers and the networks see it.
 * test: ranks=2,5 */
#include "check.h"

#if !defined(MPICH) && !defined(OPEN_MPI)
#define EXTENSION(name) __asm__("tutti_Comm_" #name)
#define MPIX_ERR_REVOKED 100
#else
#define EXTENSION(name) __attribute__((weak)) /* MPICH's own library lacks some */
#endif
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

int MPIX_Comm_revoke(MPI_Comm comm) EXTENSION(revoke);
int MPIX_Comm_is_revoked(MPI_Comm comm, int *flag) EXTENSION(is_revoked);
int MPIX_Comm_agree(MPI_Comm comm, int *flag) EXTENSION(agree);
int MPIX_Comm_iagree(MPI_Comm comm, int *flag, MPI_Request *request) EXTENSION(iagree);
int MPIX_Comm_shrink(MPI_Comm comm, MPI_Comm *created) EXTENSION(shrink);
int MPIX_Comm_get_failed(MPI_Comm comm, MPI_Group *failed) EXTENSION(get_failed);

#define CHECK_REVOKED(call) CHECK_ERROR(call, MPIX_ERR_REVOKED)
#define CHECK_WAIT_REVOKED(request) CHECK_REVOKED(MPI_Wait(&(request), MPI_STATUS_IGNORE))

enum { LARGE = 2 << 20, MESSAGE_COUNT = 3000 };
static char large[LARGE];
static int rank, size, value;

static MPI_Comm duplicate_comm(MPI_Comm parent)
{
    MPI_Comm comm;
    CHECK_SUCCESS(MPI_Comm_dup(parent, &comm));
    return comm;
}

/* Gives the other ranks time to block, and some of them to sleep. */
static void revoke_after_delay(MPI_Comm comm)
{
    for (double start = MPI_Wtime(); MPI_Wtime() - start < 0.01;) {
    }
    CHECK_SUCCESS(MPIX_Comm_revoke(comm));
}

static void check_later_calls(MPI_Comm comm)
{
    int flag;
    MPI_Comm child;
    MPI_Request request;
    CHECK_SUCCESS(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(flag);
    CHECK_REVOKED(MPI_Send(&value, 1, MPI_INT, 0, 0, comm));
    CHECK_REVOKED(MPI_Send(&value, 1, MPI_INT, MPI_PROC_NULL, 0, comm));
    CHECK_REVOKED(MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE));
    CHECK_REVOKED(MPI_Sendrecv_replace(&value, 1, MPI_INT, 0, 0, 0, 0, comm, MPI_STATUS_IGNORE));
    CHECK_REVOKED(MPI_Iprobe(0, 0, comm, &flag, MPI_STATUS_IGNORE));
    CHECK_REVOKED(MPI_Barrier(comm));
    CHECK_REVOKED(MPI_Comm_dup(comm, &child));
    CHECK_REVOKED(MPI_Comm_split(comm, 0, 0, &child));
    CHECK_SUCCESS(MPI_Isend(&value, 1, MPI_INT, 0, 0, comm, &request));
    CHECK_WAIT_REVOKED(request);
    CHECK_SUCCESS(MPI_Ibarrier(comm, &request));
    CHECK_WAIT_REVOKED(request);
}

/* `participant_mask` has a bit for each world rank whose flag contributes here. */
static void check_recovery(MPI_Comm comm, int participant_mask)
{
    int votes[2] = {~(1 << rank), ~(1 << rank)}, relation;
    MPI_Request request;
    MPI_Group failed;
    MPI_Comm shrunk;
    CHECK_SUCCESS(MPIX_Comm_iagree(comm, &votes[0], &request));
    CHECK_SUCCESS(MPIX_Comm_agree(comm, &votes[1]));
    CHECK_SUCCESS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    CHECK(votes[0] == ~participant_mask && votes[1] == ~participant_mask);
    CHECK_SUCCESS(MPIX_Comm_get_failed(comm, &failed));
    CHECK(failed == MPI_GROUP_EMPTY);
    CHECK_SUCCESS(MPIX_Comm_shrink(comm, &shrunk));
    MPI_Comm_compare(comm, shrunk, &relation);
    CHECK_EQUAL(relation, MPI_CONGRUENT);
    CHECK_SUCCESS(MPI_Barrier(shrunk));
    MPI_Comm_free(&shrunk);
    MPI_Comm_free(&comm);
}

static void test_requests(void)
{
    MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD);
    MPI_Request requests[7], bystander;
    int next = (rank + 1) % size, count = LARGE / 2, got = -1, flag;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &bystander);
    MPI_Irecv(&value, 1, MPI_INT, next, 1, comm, &requests[0]);
    MPI_Issend(&rank, 1, MPI_INT, next, 2, comm, &requests[1]);
    MPI_Isend(large, count, MPI_CHAR, next, 3, comm, &requests[2]);
    MPI_Issend(large, count, MPI_CHAR, rank, 4, comm, &requests[3]);
    MPI_Recv_init(&flag, 1, MPI_INT, next, 5, comm, &requests[4]);
    MPI_Precv_init(large + count, 2, 8, MPI_CHAR, next, 6, comm, MPI_INFO_NULL, &requests[5]);
    MPI_Isendrecv(&rank, 1, MPI_INT, next, 7, large + count + 16, 1, MPI_INT, next, 8, comm,
                  &requests[6]);
    MPI_Startall(2, &requests[4]);
    CHECK_SUCCESS(MPIX_Comm_is_revoked(comm, &flag));
    CHECK(!flag);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        revoke_after_delay(comm);
    for (int i = 0; i < 7; i++)
        CHECK_WAIT_REVOKED(requests[i]);
    for (int i = 4; i < 6; i++) {
        CHECK_SUCCESS(MPI_Start(&requests[i]));
        CHECK_WAIT_REVOKED(requests[i]);
        MPI_Request_free(&requests[i]);
    }
    CHECK_SUCCESS(MPI_Ssend(&rank, 1, MPI_INT, next, 0, MPI_COMM_WORLD));
    CHECK_SUCCESS(MPI_Wait(&bystander, MPI_STATUS_IGNORE));
    CHECK_EQUAL(got, (rank + size - 1) % size);
    check_later_calls(comm);
    check_recovery(comm, (1 << size) - 1);
}

enum {
    RECEIVE,
    PROBE,
    SENDS,
    ALLREDUCE,
    WARM_ALLREDUCE,
    SPLIT,
    CREATE_GROUP,
    JOIN,
    WINDOW,
    CALL_KIND_COUNT
};

/* A call that cannot complete without rank 0. */
static int call_blocking(MPI_Comm comm, int call_kind)
{
    MPI_Comm child;
    MPI_Group group;
    MPI_Win win;
    int error = MPI_SUCCESS;
    switch (call_kind) {
    case RECEIVE:
        return MPI_Recv(&value, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    case PROBE:
        return MPI_Probe(0, 0, comm, MPI_STATUS_IGNORE);
    case SENDS:
        for (int i = 0; i < MESSAGE_COUNT && !error; i++)
            error = MPI_Send(large, 100, MPI_CHAR, 0, 0, comm);
        return error ? error : MPI_Send(large, LARGE, MPI_CHAR, 0, 0, comm);
    case SPLIT:
        return MPI_Comm_split(comm, 0, 0, &child);
    case CREATE_GROUP:
        MPI_Comm_group(comm, &group);
        error = MPI_Comm_create_group(comm, group, 0, &child);
        MPI_Group_free(&group);
        return error;
    case JOIN:
        return MPI_Intercomm_create(MPI_COMM_SELF, 0, comm, 0, 0, &child);
    case WINDOW:
        return MPI_Win_create(large, 8, 1, MPI_INFO_NULL, comm, &win);
    default:
        return MPI_Allreduce(MPI_IN_PLACE, large, LARGE / 4, MPI_INT, MPI_SUM, comm);
    }
}

static void test_blocked(int call_kind)
{
    MPI_Comm comm = duplicate_comm(MPI_COMM_WORLD);
    for (int i = 0; call_kind == WARM_ALLREDUCE && i < 100; i++)
        CHECK_SUCCESS(MPI_Barrier(comm));
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        revoke_after_delay(comm);
    else
        CHECK_REVOKED(call_blocking(comm, call_kind));
    check_later_calls(comm);
    check_recovery(comm, (1 << size) - 1);
}

/* The revocation arrives before the communicator exists at the other ranks. */
static void test_early(void)
{
    MPI_Comm comm = MPI_COMM_NULL;
    if (rank == 0)
        MPIX_Comm_revoke(comm = duplicate_comm(MPI_COMM_WORLD));
    MPI_Barrier(MPI_COMM_WORLD);
    comm = rank == 0 ? comm : duplicate_comm(MPI_COMM_WORLD);
    CHECK_REVOKED(MPI_Barrier(comm));
    check_recovery(comm, (1 << size) - 1);
}

/* These send no message that could fail. */
static void test_topologies(void)
{
    MPI_Comm grid, child;
    int zero = 0, one = 1;
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &zero, 0, &grid);
    MPIX_Comm_revoke(grid);
    CHECK_REVOKED(MPI_Cart_create(grid, 1, &size, &zero, 0, &child));
    CHECK_REVOKED(MPI_Cart_sub(grid, &one, &child));
    CHECK_REVOKED(MPI_Graph_create(grid, 1, &zero, &zero, 0, &child));
    CHECK_REVOKED(MPI_Dist_graph_create_adjacent(grid, 1, &rank, &one, 1, &rank, &one,
                                                 MPI_INFO_NULL, 0, &child));
    MPI_Comm_free(&grid);
}

static void test_intercommunicator(void)
{
    MPI_Comm half, comm, merged;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &comm);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        revoke_after_delay(comm);
    else
        CHECK_REVOKED(MPI_Intercomm_merge(comm, 0, &merged));
    check_later_calls(comm);
    check_recovery(comm, (rank % 2 ? 0x55 : 0xaa) & ((1 << size) - 1));
    CHECK_SUCCESS(MPI_Barrier(half));
    MPI_Comm_free(&half);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    test_requests();
    for (int call_kind = 0; call_kind < CALL_KIND_COUNT; call_kind++)
        test_blocked(call_kind);
    test_early();
    test_topologies();
    test_intercommunicator();
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(MPIX_ERR_REVOKED, text, &value);
    CHECK(strstr(text, "revoked"));
    return MPI_Finalize();
}
