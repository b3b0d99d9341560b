/* Threads share communicators and VCIs, progress one another's requests, and wake one another.
 * test: ranks=1,2 threaded */
#include "check.h"

#include <pthread.h>
#include <unistd.h>

enum { THREAD_COUNT = 4, ITERATION_COUNT = 150, LARGE_COUNT = 12000 };
static int rank, next, previous;
static MPI_Comm thread_comms[THREAD_COUNT];

static void *exchange_messages(void *argument)
{
    int thread = (int)(intptr_t)argument;
    uint64_t random = test_seed() + thread;
    int *send_buffer = malloc(2 * sizeof(int) * LARGE_COUNT),
        *receive_buffer = send_buffer + LARGE_COUNT;
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        MPI_Comm comm = random_below(&random, 2) ? MPI_COMM_WORLD : thread_comms[thread];
        int count = 1 + random_below(&random, random_below(&random, 4) ? 8 : LARGE_COUNT),
            is_complete = 0;
        for (int i = 0; i < count; i++)
            send_buffer[i] = i + iteration + thread;
        MPI_Request requests[2];
        MPI_Issend(send_buffer, count, MPI_INT, next, thread, comm, &requests[0]);
        MPI_Irecv(receive_buffer, count, MPI_INT, previous, thread, comm, &requests[1]);
        if (random_below(&random, 2))
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        while (!is_complete)
            MPI_Testall(2, requests, &is_complete, MPI_STATUSES_IGNORE);
        CHECK(memcmp(receive_buffer, send_buffer, count * sizeof(int)) == 0);
    }
    free(send_buffer);
    return NULL;
}

/* Each message goes to exactly one of the threads that probe for it. */
static void *receive_matched_messages(void *sum)
{
    for (int value = 1; value > 0; *(int *)sum += value) {
        MPI_Message message;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, thread_comms[0], &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(&value, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    }
    return NULL;
}

static void *post_receive(void *request)
{
    static int value;
    MPI_Irecv(&value, 1, MPI_INT, previous, 0, thread_comms[1], request);
    return NULL;
}

int main(void)
{
    int provided, size, sums[THREAD_COUNT] = {0}, total = 0;
    pthread_t threads[THREAD_COUNT];
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (int i = 0; i < THREAD_COUNT; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &thread_comms[i]);

    for (intptr_t i = 0; i < THREAD_COUNT; i++)
        pthread_create(&threads[i], NULL, exchange_messages, (void *)i);
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);

    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_create(&threads[i], NULL, receive_matched_messages, &sums[i]);
    for (int value = 1000; value > -THREAD_COUNT; value--) {
        if (value % 250 == 0)
            usleep(8000); /* long enough for the receivers to block */
        MPI_Send(&(int){value > 0 ? value : 0}, 1, MPI_INT, next, 0, thread_comms[0]);
    }
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_join(threads[i], NULL);
        total += sums[i];
    }
    CHECK_EQUAL(total, 1000 * 1001 / 2);

    /* The receive's VCI was last used by a thread that has exited, and only a barrier waits. */
    MPI_Request request;
    pthread_create(&threads[0], NULL, post_receive, &request);
    pthread_join(threads[0], NULL);
    if (rank == 0)
        MPI_Ssend(&rank, 1, MPI_INT, next, 0, thread_comms[1]);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank > 0)
        MPI_Ssend(&rank, 1, MPI_INT, next, 0, thread_comms[1]);
    CHECK_SUCCESS(MPI_Wait(&request, MPI_STATUS_IGNORE));
    return MPI_Finalize();
}
