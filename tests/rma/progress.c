/* Epochs finish while their target computes outside MPI, and threads share a window.
 * test: ranks=2,3 env=TUTTI_PRETEND_HOSTS=0 env=TUTTI_KERNEL_COPY=1 arg=cma
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_PROGRESS_THREAD=1 arg=thread
 * test: ranks=2 threaded
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_PROGRESS_THREAD=1 threaded */
#include "rma/fixture.h"
#include "system.h"

#include <pthread.h>
#include <sched.h>

enum { DONE, COUNTER, DATA, DATA_WORDS = 20000, THREAD_COUNT = 3, ITERATION_COUNT = 300 };

static struct window window;

static bool is_cma_available(int rank)
{
    struct {
        pid_t process;
        void *address;
    } owner = {getpid(), &window};
    MPI_Bcast(&owner, sizeof owner, MPI_BYTE, 1, MPI_COMM_WORLD);
    int is_available = rank == 1 || can_read_process((int)owner.process, owner.address);
    MPI_Bcast(&is_available, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return is_available;
}

static void compute_until_done(void)
{
    while (!*(volatile int64_t *)&window.words[DONE])
        sched_yield();
}

static void test_target_outside_mpi(void)
{
    static int64_t operands[DATA_WORDS], results[DATA_WORDS];
    int64_t one = 1, old_value;
    for (int i = 0; i < DATA_WORDS; i++)
        operands[i] = i;
    MPI_Aint data = get_word_displacement(&window, 1, DATA);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.win);
    MPI_Put(operands, DATA_WORDS, MPI_INT64_T, 1, data, DATA_WORDS, MPI_INT64_T, window.win);
    MPI_Win_flush(1, window.win);
    for (int i = 0; i < 10; i++)
        MPI_Accumulate(operands, DATA_WORDS, MPI_INT64_T, 1, data, DATA_WORDS, MPI_INT64_T, MPI_SUM,
                       window.win);
    MPI_Datatype odd_type;
    MPI_Type_vector(DATA_WORDS / 2, 1, 2, MPI_INT64_T, &odd_type);
    MPI_Type_commit(&odd_type);
    MPI_Accumulate(operands, DATA_WORDS / 2, MPI_INT64_T, 1, data + 8, 1, odd_type, MPI_SUM,
                   window.win);
    MPI_Type_free(&odd_type);
    MPI_Fetch_and_op(&one, &old_value, MPI_INT64_T, 1, data + 8, MPI_NO_OP, window.win);
    MPI_Win_flush(1, window.win);
    MPI_Get(results, DATA_WORDS, MPI_INT64_T, 1, data, DATA_WORDS, MPI_INT64_T, window.win);
    MPI_Put(&one, 1, MPI_INT64_T, 1, get_word_displacement(&window, 1, DONE), 1, MPI_INT64_T,
            window.win);
    MPI_Win_unlock(1, window.win);
    CHECK_EQUAL(old_value, 11);
    for (int i = 0; i < DATA_WORDS; i++)
        CHECK_EQUAL(results[i], 11 * i + i % 2 * (i / 2));
}

/* Rank 0 has results pending at rank 1 and computes, until rank 2 has issued more operations there
 * than any queue holds. */
static void test_pending_results_do_not_block(void)
{
    enum { GET_COUNT = 5, ACCUMULATE_COUNT = 100 };
    int64_t results[GET_COUNT] = {0}, one = 1;
    for (int i = 0; i < GET_COUNT; i++)
        window.words[DATA + i] = 10 * window.rank + i;
    MPI_Win_lock_all(0, window.win);
    MPI_Barrier(window.comm);
    if (window.rank == 0) {
        for (int i = 0; i < GET_COUNT; i++)
            MPI_Get(&results[i], 1, MPI_INT64_T, 1, get_word_displacement(&window, 1, DATA + i), 1,
                    MPI_INT64_T, window.win);
        MPI_Put(&one, 1, MPI_INT64_T, 2, get_word_displacement(&window, 2, DONE), 1, MPI_INT64_T,
                window.win);
        MPI_Win_flush(2, window.win);
        compute_until_done();
        MPI_Win_flush_local(1, window.win);
        for (int i = 0; i < GET_COUNT; i++)
            CHECK_EQUAL(results[i], 10 + i);
    } else if (window.rank == 2) {
        compute_until_done();
        for (int i = 0; i < ACCUMULATE_COUNT; i++)
            MPI_Accumulate(&one, 1, MPI_INT64_T, 1, get_word_displacement(&window, 1, COUNTER), 1,
                           MPI_INT64_T, MPI_SUM, window.win);
        MPI_Put(&one, 1, MPI_INT64_T, 0, get_word_displacement(&window, 0, DONE), 1, MPI_INT64_T,
                window.win);
    }
    MPI_Win_unlock_all(window.win);
}

static void *increment_counters(void *fetched_sums)
{
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        int64_t one = 1, old_value;
        int target = iteration % window.size;
        MPI_Fetch_and_op(&one, &old_value, MPI_INT64_T, target,
                         get_word_displacement(&window, target, COUNTER), MPI_SUM, window.win);
        if (iteration % 3)
            MPI_Win_flush(target, window.win);
        else
            MPI_Win_flush_all(window.win);
        *(int64_t *)fetched_sums += old_value;
    }
    return NULL;
}

static void test_threads_count_exactly(void)
{
    pthread_t threads[THREAD_COUNT];
    int64_t fetched_sums[THREAD_COUNT] = {0}, sum = 0,
            count_per_target = (int64_t)THREAD_COUNT * ITERATION_COUNT;
    MPI_Win_lock_all(0, window.win);
    for (int i = 0; i < THREAD_COUNT; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, increment_counters, &fetched_sums[i]), 0);
    for (int i = 0; i < THREAD_COUNT; sum += fetched_sums[i++])
        pthread_join(threads[i], NULL);
    MPI_Win_unlock_all(window.win);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT64_T, MPI_SUM, window.comm);
    CHECK_EQUAL(sum, window.size * count_per_target * (count_per_target - 1) / 2);
}

static void *read_under_lock(void *word)
{
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.win);
    MPI_Get(word, 1, MPI_INT64_T, 1, get_word_displacement(&window, 1, DATA), 1, MPI_INT64_T,
            window.win);
    MPI_Win_unlock(1, window.win);
    return NULL;
}

/* Rank 1 holds the lock that one thread of rank 0 waits for until the other has flushed. */
static void test_flush_during_lock_wait(void)
{
    int64_t word = 0;
    MPI_Barrier(window.comm);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, window.rank, 0, window.win);
    MPI_Barrier(window.comm);
    if (window.rank == 0) {
        pthread_t thread;
        CHECK_EQUAL(pthread_create(&thread, NULL, read_under_lock, &word), 0);
        usleep(10000);
        MPI_Win_flush_all(window.win);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, window.comm);
        pthread_join(thread, NULL);
        CHECK_EQUAL(word, 7);
    } else {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, window.comm, MPI_STATUS_IGNORE);
        window.words[DATA] = 7;
    }
    MPI_Win_unlock(window.rank, window.win);
}

int main(int argc, char **argv)
{
    int provided, rank;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    bool is_possible = argc == 1 || strcmp(argv[1], "cma") != 0 || is_cma_available(rank);
    for (int i = 0; i < FLAVOR_COUNT && is_possible; i++) {
        window = window_open(flavors[i], DATA + DATA_WORDS);
        if (argc == 1) {
            test_threads_count_exactly();
            if (window.size == 2)
                test_flush_during_lock_wait();
        } else if (window.size == 2 && rank == 0) {
            test_target_outside_mpi();
        } else if (window.size == 2) {
            compute_until_done();
        } else if (window.size == 3) {
            test_pending_results_do_not_block();
        }
        window_close(&window);
    }
    MPI_Finalize();
    return is_possible ? 0 : 77;
}
