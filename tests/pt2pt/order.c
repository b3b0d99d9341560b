/* Random traffic in every mode and size obeys MPI's ordering rules, with wildcards, and arrives
 * intact.
 * test: ranks=1,2,5
 * test: ranks=3 env=TUTTI_KERNEL_COPY=0
 * test: ranks=3 env=TUTTI_FASTBOX_COUNT=0 env=TUTTI_SPECULATIVE_MAX_BYTES=0
 * test: ranks=2 env=TUTTI_FASTBOX_PROMOTION_COUNT=0 env=TUTTI_SHM_FRAGMENT_BYTES=20K */
#include "check.h"

#include <stdbool.h>
#include <unistd.h>

enum { ROUND_COUNT = 24, MAX_MESSAGES = 700, TAG_COUNT = 12, COMM_COUNT = 2, MAX_BYTES = 5 << 20 };

struct message {
    int source, destination, comm, tag, size, mode;
    bool is_received;
    char *data;
};

static struct message messages[MAX_MESSAGES];
static int message_count, rank, rank_count;
static MPI_Comm comms[COMM_COUNT];
static uint64_t shared_random, local_random;

static int get_random_size(bool only_small)
{
    static const int boundaries[] = {0, 1, 32, 64, 512, 16384, 32768, 262144};
    int percentile = random_below(&shared_random, 100);
    if (percentile < 60 || only_small)
        return random_below(&shared_random, 80);
    if (percentile < 80)
        return abs(boundaries[random_below(&shared_random, 8)] + random_below(&shared_random, 3) -
                   1);
    return random_below(&shared_random, percentile < 98 ? 70000 : MAX_BYTES);
}

/* With `one_sender`, each rank receives from a single sender, so that MPI_ANY_SOURCE is
 * predictable. */
static void generate_messages(bool one_sender)
{
    bool is_large_batch = random_below(&shared_random, 3) == 0;
    int shift = random_below(&shared_random, rank_count);
    message_count = 1 + random_below(&shared_random, is_large_batch ? MAX_MESSAGES : 60);
    for (int i = 0; i < message_count; i++) {
        struct message *message = &messages[i];
        *message = (struct message){.source = random_below(&shared_random, rank_count)};
        message->destination =
            (message->source + (one_sender ? shift : random_below(&shared_random, rank_count))) %
            rank_count;
        message->comm = random_below(&shared_random, COMM_COUNT);
        message->tag = random_below(&shared_random, TAG_COUNT);
        message->size = get_random_size(is_large_batch);
        message->mode = random_below(&shared_random, 5);
    }
}

static char get_expected_byte(int index, int offset)
{
    return (char)(index * 131 + offset * 7 + (offset >> 11));
}

static void check_message(int index, const char *data, const MPI_Status *status)
{
    int size;
    MPI_Get_count(status, MPI_BYTE, &size);
    CHECK_EQUAL(status->MPI_SOURCE, messages[index].source);
    CHECK_EQUAL(status->MPI_TAG, messages[index].tag);
    CHECK_EQUAL(size, messages[index].size);
    for (int i = 0; i < size; i++)
        CHECK_EQUAL(data[i], get_expected_byte(index, i));
}

static void send_message(int index, bool receive_is_posted, MPI_Request *request)
{
    struct message *message = &messages[index];
    message->data = malloc(message->size + 1);
    for (int i = 0; i < message->size; i++)
        message->data[i] = get_expected_byte(index, i);
    if (message->mode == 0)
        MPI_Issend(message->data, message->size, MPI_BYTE, message->destination, message->tag,
                   comms[message->comm], request);
    else if (message->mode == 1)
        MPI_Bsend(message->data, message->size, MPI_BYTE, message->destination, message->tag,
                  comms[message->comm]);
    else if (message->mode == 2 && (message->size <= 16384 || receive_is_posted))
        MPI_Send(message->data, message->size, MPI_BYTE, message->destination, message->tag,
                 comms[message->comm]);
    else if (message->mode == 3 && receive_is_posted)
        MPI_Irsend(message->data, message->size, MPI_BYTE, message->destination, message->tag,
                   comms[message->comm], request);
    else
        MPI_Isend(message->data, message->size, MPI_BYTE, message->destination, message->tag,
                  comms[message->comm], request);
}

struct pattern {
    int comm, source, tag;
};

/* Picks a pattern that matches an unreceived message. Returns false if there is none. */
static bool pick_pattern(struct pattern *pattern)
{
    int start = random_below(&local_random, message_count);
    for (int i = 0; i < message_count; i++) {
        const struct message *message = &messages[(start + i) % message_count];
        if (message->destination != rank || message->is_received)
            continue;
        pattern->comm = message->comm;
        pattern->source = random_below(&local_random, 3) ? message->source : MPI_ANY_SOURCE;
        pattern->tag = random_below(&local_random, 4) ? message->tag : MPI_ANY_TAG;
        return true;
    }
    return false;
}

/* The rule under test: a receive gets the earliest matching message of its sender. */
static int match_earliest(struct pattern pattern, int source)
{
    for (int i = 0; i < message_count; i++) {
        struct message *message = &messages[i];
        if (message->destination == rank && !message->is_received &&
            message->comm == pattern.comm &&
            (source == MPI_ANY_SOURCE || message->source == source) &&
            (pattern.tag == MPI_ANY_TAG || message->tag == pattern.tag)) {
            message->is_received = true;
            return i;
        }
    }
    FAIL("rank %d sent nothing more that matches tag %d", source, pattern.tag);
}

static void receive_one_by_one(void)
{
    static char data[MAX_BYTES];
    for (struct pattern pattern; pick_pattern(&pattern);) {
        MPI_Status status;
        MPI_Message probed;
        MPI_Request request;
        int form = random_below(&local_random, 4), done = false;
        if (form == 0) {
            MPI_Recv(data, MAX_BYTES, MPI_BYTE, pattern.source, pattern.tag, comms[pattern.comm],
                     &status);
        } else if (form == 1) {
            MPI_Mprobe(pattern.source, pattern.tag, comms[pattern.comm], &probed,
                       MPI_STATUS_IGNORE);
            MPI_Mrecv(data, MAX_BYTES, MPI_BYTE, &probed, &status);
        } else if (form == 2) {
            while (!done)
                MPI_Iprobe(pattern.source, pattern.tag, comms[pattern.comm], &done, &status);
            MPI_Recv(data, MAX_BYTES, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG,
                     comms[pattern.comm], &status);
        } else {
            MPI_Irecv(data, MAX_BYTES, MPI_BYTE, pattern.source, pattern.tag, comms[pattern.comm],
                      &request);
            while (!done)
                MPI_Test(&request, &done, &status);
        }
        CHECK(pattern.source == MPI_ANY_SOURCE || pattern.source == status.MPI_SOURCE);
        check_message(match_earliest(pattern, status.MPI_SOURCE), data, &status);
    }
}

static struct {
    int count, expected[MAX_MESSAGES];
    char *data[MAX_MESSAGES];
    MPI_Request requests[MAX_MESSAGES];
} batch;

static void post_batch(void)
{
    batch.count = 0;
    for (struct pattern pattern; pick_pattern(&pattern); batch.count++) {
        int index = batch.expected[batch.count] = match_earliest(pattern, pattern.source);
        batch.data[batch.count] = malloc(messages[index].size + 1);
        MPI_Irecv(batch.data[batch.count], messages[index].size, MPI_BYTE, pattern.source,
                  pattern.tag, comms[pattern.comm], &batch.requests[batch.count]);
    }
}

static void finish_batch(void)
{
    for (int remaining_count = batch.count, index; remaining_count > 0; remaining_count--) {
        MPI_Status status;
        MPI_Waitany(batch.count, batch.requests, &index, &status);
        check_message(batch.expected[index], batch.data[index], &status);
        free(batch.data[index]);
    }
}

static void run_round(void)
{
    enum { ONE_BY_ONE, POSTED_FIRST, POSTED_RACING } style = random_below(&shared_random, 3);
    generate_messages(style != ONE_BY_ONE);
    if (style == POSTED_FIRST)
        post_batch();
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Request sends[MAX_MESSAGES];
    for (int i = 0; i < message_count; i++) {
        sends[i] = MPI_REQUEST_NULL;
        if (messages[i].source == rank)
            send_message(i, style == POSTED_FIRST, &sends[i]);
    }
    if (random_below(&local_random, 3) == 0)
        usleep(
            random_below(&local_random, 6000)); /* a sender outside MPI has its data read by CMA */
    if (style == POSTED_RACING)
        post_batch();
    style == ONE_BY_ONE ? receive_one_by_one() : finish_batch();

    MPI_Waitall(message_count, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < message_count; i++)
        free(messages[i].data);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    shared_random = test_seed();
    local_random = test_seed() + 1000003 * (uint64_t)(rank + 1);
    comms[0] = MPI_COMM_WORLD;
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int round = 0; round < ROUND_COUNT; round++)
        run_round();
    return MPI_Finalize();
}
