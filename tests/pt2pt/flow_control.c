/* Short sends return without their receives up to the receiver's limit, and no further; and a
 * message may be longer than an int can count.
 * test: ranks=2
 * test: ranks=2 arg=sendrecv
 * test: ranks=2 arg=matched
 * test: ranks=2 arg=empty unsanitized env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=2 arg=huge unsanitized */
#include "system.h"

enum {
    MESSAGE_BYTES = 16 << 10,
    LIMIT_COUNT = (64 << 20) / MESSAGE_BYTES,
    EXCESS_COUNT = 1000,
    DATA_TAG = 0,
    SIGNAL_TAG = 1
};
static int rank, message[MESSAGE_BYTES / sizeof(int)];

static void exchange_signal(int sender)
{
    if (rank == sender)
        MPI_Send(NULL, 0, MPI_BYTE, 1 - rank, SIGNAL_TAG, MPI_COMM_WORLD);
    else
        MPI_Recv(NULL, 0, MPI_BYTE, sender, SIGNAL_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void send_numbered(int first, int end)
{
    for (message[0] = first; message[0] < end; message[0]++)
        MPI_Send(message, MESSAGE_BYTES, MPI_BYTE, 1, DATA_TAG, MPI_COMM_WORLD);
}

static void receive_numbered(int first, int end)
{
    for (int number = first; number < end; number++) {
        MPI_Recv(message, MESSAGE_BYTES, MPI_BYTE, 0, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQUAL(message[0], number);
    }
}

static void run_sender(bool uses_sendrecv)
{
    send_numbered(0, LIMIT_COUNT - 1);
    exchange_signal(0);

    /* Past the limit, sends wait for their receives; only what was in flight is still accepted. */
    static MPI_Request requests[EXCESS_COUNT];
    static int indices[EXCESS_COUNT];
    int done;
    for (int i = 0; i < EXCESS_COUNT; i++)
        MPI_Isend(message, MESSAGE_BYTES, MPI_BYTE, 1, 2 + i, MPI_COMM_WORLD, &requests[i]);
    exchange_signal(1);
    MPI_Testsome(EXCESS_COUNT, requests, &done, indices, MPI_STATUSES_IGNORE);
    CHECK(done > 0 && done < EXCESS_COUNT);
    MPI_Issend(NULL, 0, MPI_BYTE, 1, SIGNAL_TAG, MPI_COMM_WORLD, &(MPI_Request){0});

    /* This one blocks, and must return as soon as the receiver has space, without its receive. */
    if (uses_sendrecv)
        MPI_Sendrecv(message, MESSAGE_BYTES, MPI_BYTE, 1, 2 + EXCESS_COUNT, NULL, 0, MPI_BYTE,
                     MPI_PROC_NULL, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    else
        MPI_Send(message, MESSAGE_BYTES, MPI_BYTE, 1, 2 + EXCESS_COUNT, MPI_COMM_WORLD);
    exchange_signal(0);
    MPI_Waitall(EXCESS_COUNT, requests, MPI_STATUSES_IGNORE);
}

static void run_receiver(void)
{
    exchange_signal(0);
    MPI_Probe(0, 2 + EXCESS_COUNT - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    exchange_signal(1);
    exchange_signal(0);
    MPI_Probe(0, 2 + EXCESS_COUNT, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    receive_numbered(0, LIMIT_COUNT - 1);
    exchange_signal(0);
    for (int i = 0; i <= EXCESS_COUNT; i++)
        MPI_Recv(message, MESSAGE_BYTES, MPI_BYTE, 0, 2 + i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Messages that were never received on a freed communicator do not count against later sends. */
static void discard_unreceived_messages(void)
{
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int i = 0; rank == 0 && i < LIMIT_COUNT / 8; i++)
        MPI_Send(message, MESSAGE_BYTES, MPI_BYTE, 1, DATA_TAG, comm);
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Each counts as its record and index entry of 136 bytes, against 65 MiB. */
static void test_empty_messages(void)
{
    enum { MAX_COUNT = (65 << 20) / 136, EXTRA_COUNT = 4096 };
    static MPI_Request requests[EXTRA_COUNT];
    if (rank == 1) {
        MPI_Probe(0, 2 + EXTRA_COUNT - 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        exchange_signal(1);
        exchange_signal(0);
        for (int i = 0; i < MAX_COUNT - 1 + EXTRA_COUNT; i++)
            MPI_Recv(NULL, 0, MPI_BYTE, 0, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return;
    }
    for (int i = 0; i < MAX_COUNT - 1; i++)
        MPI_Send(NULL, 0, MPI_BYTE, 1, DATA_TAG, MPI_COMM_WORLD);
    for (int i = 0; i < EXTRA_COUNT; i++)
        MPI_Isend(NULL, 0, MPI_BYTE, 1, 2 + i, MPI_COMM_WORLD, &requests[i]);
    exchange_signal(1);
    int done;
    MPI_Testall(EXTRA_COUNT, requests, &done, MPI_STATUSES_IGNORE);
    CHECK(!done);
    exchange_signal(0);
    MPI_Waitall(EXTRA_COUNT, requests, MPI_STATUSES_IGNORE);
}

/* A blocking send to a congested receiver completes when it is matched, by a posted receive, by a
 * later one or by a matched probe. */
static void test_matched_while_congested(void)
{
    enum { TOTAL_COUNT = LIMIT_COUNT + EXCESS_COUNT, POSTED_TAG = 2, LATE_TAG, PROBED_TAG };
    static MPI_Request requests[TOTAL_COUNT];
    static char filler[MESSAGE_BYTES];
    if (rank == 0) {
        for (int i = 0; i < TOTAL_COUNT; i++)
            MPI_Isend(filler, MESSAGE_BYTES, MPI_BYTE, 1, DATA_TAG, MPI_COMM_WORLD, &requests[i]);
        for (message[0] = POSTED_TAG; message[0] <= PROBED_TAG; message[0]++)
            MPI_Send(message, MESSAGE_BYTES, MPI_BYTE, 1, message[0], MPI_COMM_WORLD);
        MPI_Waitall(TOTAL_COUNT, requests, MPI_STATUSES_IGNORE);
        return;
    }
    MPI_Message probed;
    for (int tag = POSTED_TAG; tag <= LATE_TAG; tag++) {
        if (tag == LATE_TAG)
            MPI_Probe(0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(message, MESSAGE_BYTES, MPI_BYTE, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQUAL(message[0], tag);
    }
    MPI_Mprobe(0, PROBED_TAG, MPI_COMM_WORLD, &probed, MPI_STATUS_IGNORE);
    MPI_Mrecv(message, MESSAGE_BYTES, MPI_BYTE, &probed, MPI_STATUS_IGNORE);
    CHECK_EQUAL(message[0], PROBED_TAG);
    for (int i = 0; i < TOTAL_COUNT; i++)
        MPI_Recv(filler, MESSAGE_BYTES, MPI_BYTE, 0, DATA_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void test_huge_message(void)
{
    const MPI_Count size = ((MPI_Count)1 << 31) + 12345, step = 1 << 20;
    char *data = allocate_zero_pages(size);
    CHECK(data);
    if (rank == 0) {
        for (MPI_Count offset = size - 1; offset >= 0; offset -= step)
            data[offset] = (char)(offset / step | 1);
        MPI_Send_c(data, size, MPI_BYTE, 1, DATA_TAG, MPI_COMM_WORLD);
        return;
    }
    MPI_Status status;
    MPI_Count count;
    int small_count;
#if defined(__linux__)
    madvise(data, size, MADV_HUGEPAGE);
#endif
    MPI_Recv_c(data, size, MPI_BYTE, 0, DATA_TAG, MPI_COMM_WORLD, &status);
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    MPI_Get_count(&status, MPI_BYTE, &small_count);
    CHECK(count == size && small_count == MPI_UNDEFINED);
    for (MPI_Count offset = size - 1; offset >= 0; offset -= step)
        CHECK_EQUAL(data[offset], (char)(offset / step | 1));
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    discard_unreceived_messages();
    if (argc > 1 && strcmp(argv[1], "huge") == 0)
        test_huge_message();
    else if (argc > 1 && strcmp(argv[1], "empty") == 0)
        test_empty_messages();
    else if (argc > 1 && strcmp(argv[1], "matched") == 0)
        test_matched_while_congested();
    else
        rank == 0 ? run_sender(argc > 1) : run_receiver();
    return MPI_Finalize();
}
