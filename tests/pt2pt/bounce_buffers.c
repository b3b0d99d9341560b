/* Messages and collectives of all lengths share the same bounce buffers, and no data is overwritten
 * before it is read, even when MPI is finalized and initialized again in between.
 * test: ranks=2,3 env=TUTTI_PRETEND_HOSTS=0
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=0 env=TUTTI_FASTBOX_COUNT=1 */
#include "check.h"
#include "session.h"

enum { SESSION_COUNT = 3, ROUND_COUNT = 250, BURST_LENGTH = 3, MAX_WORDS = 1 << 16 };

static unsigned sent[BURST_LENGTH][MAX_WORDS], received[BURST_LENGTH][MAX_WORDS];
static uint64_t random_state;
static int rank, size;

static int get_random_count(void)
{
    return 1 + random_below(&random_state, 1 << random_below(&random_state, 17));
}

static void fill_words(unsigned *words, int count, unsigned first)
{
    for (int i = 0; i < count; i++)
        words[i] = first + i;
}

static void check_words(const unsigned *words, int count, unsigned first, unsigned step)
{
    for (int i = 0; i < count; i++)
        CHECK_EQUAL(words[i], first + step * i);
}

/* Each rank sends to the next or to the one before, so a pair's traffic goes both ways. */
static void test_shift(MPI_Comm comm, unsigned base_value)
{
    MPI_Request requests[2 * BURST_LENGTH];
    int counts[BURST_LENGTH], step = random_below(&random_state, 2) ? 1 : size - 1;
    int destination = (rank + step) % size, source = (rank + size - step) % size;
    for (int i = 0; i < BURST_LENGTH; i++) {
        fill_words(sent[i], counts[i] = get_random_count(), base_value + rank * BURST_LENGTH + i);
        MPI_Isend(sent[i], counts[i], MPI_UNSIGNED, destination, i, comm, &requests[i]);
    }
    if (random_below(&random_state, 2)) /* the messages are unexpected */
        MPI_Probe(source, BURST_LENGTH - 1, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < BURST_LENGTH; i++)
        MPI_Irecv(received[i], counts[i], MPI_UNSIGNED, source, i, comm,
                  &requests[BURST_LENGTH + i]);
    MPI_Waitall(2 * BURST_LENGTH, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < BURST_LENGTH; i++)
        check_words(received[i], counts[i], base_value + source * BURST_LENGTH + i, 1);
}

static void test_allreduce(MPI_Comm comm, unsigned base_value)
{
    int count = get_random_count();
    fill_words(sent[0], count, base_value + rank);
    MPI_Allreduce(sent[0], received[0], count, MPI_UNSIGNED, MPI_SUM, comm);
    check_words(received[0], count, size * base_value + size * (size - 1) / 2, size);
}

/* Rank 1, which has no endpoint to rank 0, sees a bounce range that rank 0 sent to rank 2. */
static void test_mismatched_root(MPI_Comm comm)
{
    enum { CALLS_FOR_SHARED_MEMORY = 70, SENDS_FOR_FASTBOX = 40, WORDS = 4096 };
    for (int i = 0; i < CALLS_FOR_SHARED_MEMORY; i++)
        MPI_Bcast(sent, 1, MPI_UNSIGNED, 2, comm);
    for (int i = 0; i < SENDS_FOR_FASTBOX; i++)
        MPI_Sendrecv_replace(sent, 1, MPI_UNSIGNED, rank == 0 ? 2 : MPI_PROC_NULL, 0,
                             rank == 2 ? 0 : MPI_PROC_NULL, 0, comm, MPI_STATUS_IGNORE);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    CHECK_ERROR(
        MPI_Gather(sent, WORDS, MPI_UNSIGNED, received, WORDS, MPI_UNSIGNED, rank ? 1 : 2, comm),
        rank == 1 ? MPI_ERR_NOT_SAME : MPI_SUCCESS);
}

int main(void)
{
    random_state = test_seed();
    for (int session_index = 0; session_index < SESSION_COUNT; session_index++) {
        MPI_Session session;
        MPI_Comm comm = open_session(&session, MPI_ERRORS_ARE_FATAL);
        MPI_Comm_rank(comm, &rank);
        MPI_Comm_size(comm, &size);
        if (session_index == 0 && size == 3) {
            MPI_Comm mismatched_comm;
            MPI_Comm_dup(comm, &mismatched_comm);
            test_mismatched_root(mismatched_comm);
            MPI_Comm_free(&mismatched_comm);
        }
        for (int round = 0; round < ROUND_COUNT; round++)
            (random_below(&random_state, 2) ? test_shift : test_allreduce)(
                comm, (unsigned)random_next(&random_state));
        MPI_Comm_free(&comm);
        MPI_Session_finalize(&session);
    }
    return 0;
}
