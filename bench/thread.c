/* MPI_THREAD_MULTIPLE rows. mpi4py requests this level by default. */
#include "harness.h"

#include <pthread.h>

enum { THREADS = 2, WINDOW = 64, ROUNDS = 200 };

struct thread_state {
    MPI_Comm comm;
    int tag;
};
static struct thread_state thread_states[THREADS];

static void pingpong(void)
{
    static long round_number;
    long value = ++round_number;
    if (rank % 2 == 0)
        MPI_Send(&value, 1, MPI_LONG, rank ^ 1, 0, MPI_COMM_WORLD);
    value = 0;
    MPI_Recv(&value, 1, MPI_LONG, rank ^ 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    check_result(value == round_number, "threaded pingpong");
    if (rank % 2 == 1)
        MPI_Send(&value, 1, MPI_LONG, rank ^ 1, 0, MPI_COMM_WORLD);
}

static void *exchange_windows(void *argument)
{
    const struct thread_state *thread_state = argument;
    MPI_Request requests[2 * WINDOW];
    long sent[WINDOW], received[WINDOW];
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WINDOW; i++) {
            sent[i] = round + i + thread_state->tag;
            MPI_Irecv(&received[i], 1, MPI_LONG, rank ^ 1, thread_state->tag, thread_state->comm,
                      &requests[i]);
        }
        for (int i = 0; i < WINDOW; i++)
            MPI_Isend(&sent[i], 1, MPI_LONG, rank ^ 1, thread_state->tag, thread_state->comm,
                      &requests[WINDOW + i]);
        MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
        check_result(received[WINDOW - 1] == sent[WINDOW - 1], "threaded exchange");
    }
    return NULL;
}

static void one_thread(void) { exchange_windows(&thread_states[0]); }

static void all_threads(void)
{
    pthread_t threads[THREADS];
    for (int t = 0; t < THREADS; t++)
        check_result(pthread_create(&threads[t], NULL, exchange_windows, &thread_states[t]) == 0,
                     "pthread");
    for (int t = 0; t < THREADS; t++)
        pthread_join(threads[t], NULL);
}

void run_group_thread(void)
{
    for (int t = 0; t < THREADS; t++)
        thread_states[t] = (struct thread_state){MPI_COMM_WORLD, t};
    measure_step("pingpong-8B", 2, pingpong);
    measure_step("one-thread-rate", ROUNDS * WINDOW, one_thread);
    measure_step("shared-comm-rate", THREADS * ROUNDS * WINDOW, all_threads);
    for (int t = 0; t < THREADS; t++)
        MPI_Comm_dup(MPI_COMM_WORLD, &thread_states[t].comm);
    measure_step("own-comm-rate", THREADS * ROUNDS * WINDOW, all_threads);
    for (int t = 0; t < THREADS; t++)
        MPI_Comm_free(&thread_states[t].comm);
}
