/* The semantics of each point-to-point call, between two ranks.
 * test: ranks=2 env=TUTTI_MATCH_MAX_LINEAR_SEARCH=0
 * test: ranks=2 quick */
#include "check.h"

#include <stdbool.h>

enum { LARGE_COUNT = 100000 };
static int rank, peer, send_buffer[LARGE_COUNT], receive_buffer[LARGE_COUNT];
#define WORLD MPI_COMM_WORLD

static void reset_buffers(void)
{
    for (int i = 0; i < LARGE_COUNT; i++)
        send_buffer[i] = 2 * i + rank, receive_buffer[i] = -1;
    MPI_Barrier(WORLD);
}

static void check_received(const int *data, int count)
{
    for (int i = 0; i < count; i++)
        CHECK_EQUAL(data[i], 2 * i + peer);
}

/* Returns true if the request was cancelled. */
static bool cancel_and_wait(MPI_Request *request)
{
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

static void test_cancel_send_to_self(int count)
{
    for (int iteration = 0; iteration < 40; iteration++) {
        MPI_Request request;
        MPI_Status status;
        int is_complete, cancelled;
        MPI_Issend(send_buffer, count, MPI_INT, rank, 0, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Test(&request, &is_complete, &status);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(is_complete && cancelled);
    }
}

static void test_cancel_send(int count)
{
    int (*const modes[])(const void *, int, MPI_Datatype, int, int, MPI_Comm,
                         MPI_Request *) = {MPI_Isend, MPI_Issend, MPI_Ibsend};
    MPI_Request request, earlier;
    int found, size;
    void *address;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int mode = 0; mode < 3; mode++) {
        MPI_Isend(send_buffer, 1, MPI_INT, peer, 1, WORLD, &earlier);
        modes[mode](send_buffer, count, MPI_INT, peer, 1, WORLD, &request);
        CHECK(cancel_and_wait(&request));
        MPI_Wait(&earlier, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        CHECK_SUCCESS(MPI_Recv(receive_buffer, 1, MPI_INT, peer, 1, WORLD, MPI_STATUS_IGNORE));
        MPI_Iprobe(peer, 1, WORLD, &found, MPI_STATUS_IGNORE);
        CHECK(!found);

        modes[mode](send_buffer, count, MPI_INT, peer, 2, WORLD, &request);
        MPI_Recv(receive_buffer, count, MPI_INT, peer, 2, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        CHECK(!cancel_and_wait(&request));
        check_received(receive_buffer, count);
    }
    MPI_Buffer_detach(&address, &size);
    MPI_Irecv(receive_buffer, count, MPI_INT, MPI_ANY_SOURCE, 3, WORLD, &request);
    CHECK(cancel_and_wait(&request));
}

/* The earlier messages have the same envelope, and every handle that the later ones can have. */
static void test_cancel_with_reused_handles(void)
{
    enum { EARLIER_COUNT = 200, LATER_COUNT = 99 };
    MPI_Request requests[LATER_COUNT];
    reset_buffers();
    for (int i = 0; i < EARLIER_COUNT + LATER_COUNT; i++) {
        MPI_Isend(&send_buffer[i], 1, MPI_INT, peer, 4, WORLD,
                  &requests[i < EARLIER_COUNT ? 0 : i - EARLIER_COUNT]);
        if (i < EARLIER_COUNT)
            MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < LATER_COUNT; i++)
        if (i % 3 == 0)
            CHECK(cancel_and_wait(&requests[i]));
    MPI_Waitall(LATER_COUNT, requests, MPI_STATUSES_IGNORE);
    MPI_Barrier(WORLD);
    for (int i = 0; i < EARLIER_COUNT + LATER_COUNT; i++) {
        if (i >= EARLIER_COUNT && (i - EARLIER_COUNT) % 3 == 0)
            continue;
        MPI_Recv(receive_buffer, 1, MPI_INT, peer, 4, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQUAL(receive_buffer[0], 2 * i + peer);
    }
}

static void test_truncation(int count)
{
    MPI_Request requests[2];
    MPI_Status statuses[2];
    char message[MPI_MAX_ERROR_STRING], expected[100];
    int length;
    MPI_Isend(send_buffer, count + 1, MPI_INT, peer, 7, WORLD, &requests[0]);
    MPI_Irecv(receive_buffer, count, MPI_INT, peer, 7, WORLD, &requests[1]);
    CHECK_ERROR(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    CHECK_SUCCESS(statuses[0].MPI_ERROR);
    CHECK_ERROR(statuses[1].MPI_ERROR, MPI_ERR_TRUNCATE);
    MPI_Error_string(statuses[1].MPI_ERROR, message, &length);
    snprintf(expected, sizeof expected, "rank %d sent %d bytes with tag 7, the buffer holds %d",
             peer, 4 * count + 4, 4 * count);
    CHECK(strstr(message, expected));
    check_received(receive_buffer, count);
    CHECK_EQUAL(receive_buffer[count], -1);
}

static void test_sendrecv(int count)
{
    MPI_Request request;
    MPI_Status status;
    MPI_Sendrecv_replace(send_buffer, count, MPI_INT, peer, 4, peer, 4, WORLD, MPI_STATUS_IGNORE);
    check_received(send_buffer, count);
    MPI_Isendrecv(send_buffer, count, MPI_INT, rank, 5, receive_buffer, count, MPI_INT, rank, 5,
                  WORLD, &request);
    MPI_Wait(&request, &status);
    check_received(receive_buffer, count);
    MPI_Isendrecv_replace(receive_buffer, count, MPI_INT, peer, 6, MPI_ANY_SOURCE, MPI_ANY_TAG,
                          WORLD, &request);
    MPI_Wait(&request, &status);
    CHECK(status.MPI_SOURCE == peer && status.MPI_TAG == 6);
    for (int i = 0; i < count; i++)
        CHECK_EQUAL(receive_buffer[i], 2 * i + rank);
}

static void test_persistent_requests(int count)
{
    MPI_Request requests[2];
    MPI_Recv_init(receive_buffer, count, MPI_INT, peer, 8, WORLD, &requests[0]);
    MPI_Ssend_init(send_buffer, count, MPI_INT, peer, 8, WORLD, &requests[1]);
    for (int iteration = 0; iteration < 3; iteration++) {
        send_buffer[count - 1] = iteration;
        MPI_Startall(2, requests);
        CHECK_ERROR(MPI_Start(&requests[0]), MPI_ERR_REQUEST);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK_EQUAL(receive_buffer[count - 1], iteration);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void test_partitioned(int count)
{
    MPI_Request send, receive;
    int arrived, partition_length = (count + 7) / 8;
    MPI_Psend_init(send_buffer, 6, partition_length, MPI_INT, peer, 9, WORLD, MPI_INFO_NULL, &send);
    MPI_Precv_init(receive_buffer, 2, 3 * (MPI_Count)partition_length, MPI_INT, peer, 9, WORLD,
                   MPI_INFO_NULL, &receive);
    for (int iteration = 0; iteration < 2; iteration++) {
        MPI_Start(&receive);
        MPI_Start(&send);
        MPI_Pready_range(3, 5, send);
        CHECK_ERROR(MPI_Pready(4, send), MPI_ERR_ARG);
        for (arrived = false; !arrived;)
            MPI_Parrived(receive, 1, &arrived);
        CHECK_EQUAL(receive_buffer[6 * partition_length - 1],
                    2 * (6 * partition_length - 1) + peer);
        MPI_Parrived(receive, 0, &arrived);
        CHECK(!arrived);
        MPI_Barrier(WORLD);
        MPI_Pready_list(3, (int[]){2, 0, 1}, send);
        MPI_Waitall(2, (MPI_Request[]){send, receive}, MPI_STATUSES_IGNORE);
        check_received(receive_buffer, 6 * partition_length);
        reset_buffers();
    }
    MPI_Request_free(&send);
    MPI_Request_free(&receive);
}

static void test_buffered_send(int count)
{
    static char attached_buffer[4 * LARGE_COUNT + MPI_BSEND_OVERHEAD];
    int size = 4 * count + MPI_BSEND_OVERHEAD, detached_size;
    void *detached;
    MPI_Request flush;
    CHECK_ERROR(MPI_Bsend(send_buffer, count, MPI_INT, peer, 10, WORLD), MPI_ERR_BUFFER);
    MPI_Comm_attach_buffer(WORLD, attached_buffer, size);
    CHECK_ERROR(MPI_Bsend(send_buffer, count + 200, MPI_INT, peer, 10, WORLD), MPI_ERR_BUFFER);
    CHECK_SUCCESS(MPI_Bsend(send_buffer, count, MPI_INT, peer, 10, WORLD));
    memset(send_buffer, 0, sizeof send_buffer);
    MPI_Comm_iflush_buffer(WORLD, &flush);
    MPI_Recv(receive_buffer, count, MPI_INT, peer, 10, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&flush, MPI_STATUS_IGNORE);
    check_received(receive_buffer, count);
    MPI_Comm_detach_buffer(WORLD, &detached, &detached_size);
    CHECK(detached == attached_buffer && detached_size == size);
}

static void test_synchronous_send(int count)
{
    MPI_Request request;
    int is_complete;
    MPI_Issend(send_buffer, count, MPI_INT, peer, 11, WORLD, &request);
    MPI_Probe(peer, 11, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
    CHECK(!is_complete);
    MPI_Barrier(WORLD);
    MPI_Recv(receive_buffer, count, MPI_INT, peer, 11, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_received(receive_buffer, count);
}

static int record_query(void *calls, MPI_Status *status)
{
    strcat(calls, "query ");
    return MPI_Status_set_elements(status, MPI_INT, 3);
}

static int record_free(void *calls) { return !strcat(calls, "free "); }
static int record_cancel(void *calls, int complete)
{
    return !strcat(calls, complete ? "late " : "cancel ");
}

static void test_generalized_request_callbacks(void)
{
    char calls[100] = "";
    MPI_Request request, copy;
    MPI_Status status;
    int is_complete, count;
    MPI_Grequest_start(record_query, record_free, record_cancel, calls, &request);
    MPI_Test(&request, &is_complete, &status);
    CHECK(!is_complete);
    MPI_Cancel(&request);
    MPI_Grequest_complete(request);
    MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK_EQUAL(count, 3);

    MPI_Grequest_start(record_query, record_free, record_cancel, calls, &request);
    copy = request;
    MPI_Request_free(&request);
    CHECK_TEXT(calls, "cancel query free ");
    MPI_Grequest_complete(copy);
    CHECK_TEXT(calls, "cancel query free free ");
}

static void test_proc_null_and_stale_handles(void)
{
    MPI_Request request, copy;
    MPI_Message message;
    MPI_Status status;
    int index;
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(receive_buffer, 1, MPI_INT, &message, &status);
    CHECK(message == MPI_MESSAGE_NULL && status.MPI_SOURCE == MPI_PROC_NULL);
    MPI_Irecv(receive_buffer, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    copy = request;
    MPI_Wait(&request, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
    MPI_Waitany(1, &request, &index, &status);
    CHECK_EQUAL(index, MPI_UNDEFINED);
    MPI_Isend(send_buffer, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    CHECK_ERROR(MPI_Wait(&copy, &status), MPI_ERR_REQUEST);
    CHECK_SUCCESS(MPI_Wait(&request, &status));
}

int main(void)
{
    static void (*const sized_tests[])(int count) = {
        test_cancel_send,   test_cancel_send_to_self, test_truncation,
        test_sendrecv,      test_persistent_requests, test_partitioned,
        test_buffered_send, test_synchronous_send};
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_rank(WORLD, &rank);
    peer = 1 - rank;
    for (size_t i = 0; i < sizeof sized_tests / sizeof *sized_tests; i++) {
        for (int count = 3; count < LARGE_COUNT; count *= 30) {
            reset_buffers();
            sized_tests[i](count);
        }
    }
    test_cancel_with_reused_handles();
    test_generalized_request_callbacks();
    test_proc_null_and_stale_handles();

    /* Finalize completes a pair that was freed while active, and cancels the unmatched ones. */
    MPI_Request requests[4];
    reset_buffers();
    MPI_Isend(send_buffer, LARGE_COUNT, MPI_INT, peer, 12, WORLD, &requests[0]);
    MPI_Irecv(receive_buffer, LARGE_COUNT, MPI_INT, peer, 12, WORLD, &requests[1]);
    MPI_Issend(send_buffer, LARGE_COUNT, MPI_INT, peer, 13, WORLD, &requests[2]);
    MPI_Irecv(NULL, 0, MPI_INT, peer, 14, WORLD, &requests[3]);
    for (int i = 0; i < 4; i++)
        MPI_Request_free(&requests[i]);
    MPI_Finalize();
    check_received(receive_buffer, LARGE_COUNT);
}
