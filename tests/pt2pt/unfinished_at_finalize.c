/* Unfinished operations do not block MPI_Finalize, and a rank that has finalized and exited does
 * not abort the ranks that do not depend on it.
 * test: ranks=2 arg=matched timeout=20
 * test: ranks=3 arg=freed timeout=20
 * test: ranks=2 arg=polls timeout=20
 * test: ranks=2 arg=polls timeout=20 env=TUTTI_PRETEND_HOSTS=2
 * test: ranks=2 arg=any_source timeout=20 threaded */
#include "check.h"

#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

enum { LARGE_COUNT = 1 << 20, DELAY_US = 100000 /* for a peer to exit */ };
static int send_buffer[LARGE_COUNT];

static void test_unreceived_matched_message(void)
{
    int rank;
    MPI_Request request;
    MPI_Message message;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Isend(send_buffer, LARGE_COUNT, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);
    CHECK_SUCCESS(MPI_Mprobe(1 - rank, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE));
}

static void test_polling(MPI_Comm comm)
{
    int found = 0, is_complete = 0, receive_buffer;
    MPI_Request request;
    MPI_Irecv(&receive_buffer, 1, MPI_INT, 1, 0, comm, &request);
    for (double end = MPI_Wtime() + DELAY_US * 1e-6; MPI_Wtime() < end && !found && !is_complete;) {
        MPI_Iprobe(1, 1, comm, &found, MPI_STATUS_IGNORE);
        MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
    }
    CHECK(!found && !is_complete);
    MPI_Cancel(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void *receive_from_any_source(void *comm)
{
    MPI_Status status;
    MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 0, comm, &status);
    CHECK_EQUAL(status.MPI_SOURCE, 0);
    return NULL;
}

static void test_any_source_thread(MPI_Comm comm)
{
    pthread_t receiver_thread;
    CHECK(pthread_create(&receiver_thread, NULL, receive_from_any_source, comm) == 0);
    usleep(DELAY_US);
    MPI_Send(NULL, 0, MPI_INT, 0, 0, comm);
    pthread_join(receiver_thread, NULL);
}

static MPI_Comm open_session(MPI_Session *session)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    return comm;
}

/* Each rank leaves a send and a receive that nothing matches, on a communicator of its own that the
 * others have freed. Rank 0 also leaves a receive that rank 1 matches late. */
static void test_freed_requests(bool should_disconnect)
{
    static int receive_buffer[LARGE_COUNT];
    MPI_Session session;
    MPI_Request requests[3];
    MPI_Comm comm = open_session(&session), duplicate;
    int rank, size;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    for (int owner = 0; owner < size; owner++) {
        MPI_Comm_dup(comm, &duplicate);
        if (rank == owner) {
            MPI_Isend(send_buffer, LARGE_COUNT, MPI_INT, (rank + 1) % size, 0, duplicate,
                      &requests[0]);
            MPI_Irecv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, 1, duplicate, &requests[1]);
            MPI_Request_free(&requests[0]);
            MPI_Request_free(&requests[1]);
        }
        (should_disconnect ? MPI_Comm_disconnect : MPI_Comm_free)(&duplicate);
    }
    send_buffer[LARGE_COUNT - 1]++;
    if (rank == 0) {
        MPI_Irecv(receive_buffer, LARGE_COUNT, MPI_INT, MPI_ANY_SOURCE, 0, comm, &requests[2]);
        MPI_Request_free(&requests[2]);
    } else if (rank == 1) {
        usleep(DELAY_US);
        MPI_Send(send_buffer, LARGE_COUNT, MPI_INT, 0, 0, comm);
    }
    MPI_Session_finalize(&session);
    CHECK(rank > 0 || receive_buffer[LARGE_COUNT - 1] == send_buffer[LARGE_COUNT - 1]);
}

static int run_after_peer_exit(void (*test)(MPI_Comm comm))
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session);
    int rank;
    MPI_Comm_rank(comm, &rank);
    MPI_Barrier(comm);
    if (rank == 0)
        test(comm);
    return MPI_Session_finalize(&session);
}

int main(int argc, char **argv)
{
    CHECK_EQUAL(argc, 2);
    if (strcmp(argv[1], "polls") == 0)
        return run_after_peer_exit(test_polling);
    if (strcmp(argv[1], "any_source") == 0)
        return run_after_peer_exit(test_any_source_thread);
    if (strcmp(argv[1], "freed") == 0) {
        for (int iteration = 0; iteration < 3; iteration++)
            test_freed_requests(iteration == 1);
        return 0;
    }
    MPI_Init(NULL, NULL);
    test_unreceived_matched_message();
    return MPI_Finalize();
}
