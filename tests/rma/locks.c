/* Locks and atomics are exact under contention, and no mix of epochs hangs or starves.
 * test: ranks=3,8
 * test: ranks=3 env=TUTTI_KERNEL_COPY=0
 * test: ranks=8 env=TUTTI_PRETEND_HOSTS=3 env=TUTTI_PRETEND_PLACEMENT=cyclic */
#include "rma/fixture.h"

enum { COUNTER, MUTEX, GUARDED, STOP, WORD_COUNT, ITERATION_COUNT = 20 };

static struct window window;

static int64_t fetch_and_op(int rank, int word, int64_t operand, MPI_Op op)
{
    int64_t old_value;
    MPI_Fetch_and_op(&operand, &old_value, MPI_INT64_T, rank,
                     get_word_displacement(&window, rank, word), op, window.win);
    MPI_Win_flush(rank, window.win);
    return old_value;
}

static int64_t compare_and_swap(int word, int64_t expected, int64_t new_value)
{
    int64_t old_value;
    MPI_Compare_and_swap(&new_value, &expected, &old_value, MPI_INT64_T, 0,
                         get_word_displacement(&window, 0, word), window.win);
    MPI_Win_flush(0, window.win);
    return old_value;
}

static void increment_without_atomics(void)
{
    int64_t value;
    MPI_Get(&value, 1, MPI_INT64_T, 0, get_word_displacement(&window, 0, GUARDED), 1, MPI_INT64_T,
            window.win);
    MPI_Win_flush(0, window.win);
    value++;
    MPI_Put(&value, 1, MPI_INT64_T, 0, get_word_displacement(&window, 0, GUARDED), 1, MPI_INT64_T,
            window.win);
    MPI_Win_flush(0, window.win);
}

static void test_counter_and_mutexes(void)
{
    int64_t fetched_sum = 0, total_count = (int64_t)ITERATION_COUNT * window.size;
    for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
        MPI_Win_lock_all(0, window.win);
        fetched_sum += fetch_and_op(0, COUNTER, 1, MPI_SUM);
        while (compare_and_swap(MUTEX, 0, window.rank + 1) != 0) {
        }
        increment_without_atomics();
        CHECK_EQUAL(compare_and_swap(MUTEX, window.rank + 1, 0), window.rank + 1);
        MPI_Win_unlock_all(window.win);

        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
        increment_without_atomics();
        MPI_Win_unlock(0, window.win);
    }
    MPI_Allreduce(MPI_IN_PLACE, &fetched_sum, 1, MPI_INT64_T, MPI_SUM, window.comm);
    CHECK_EQUAL(fetched_sum, total_count * (total_count - 1) / 2);
    if (window.rank == 0)
        CHECK_EQUAL(window.words[GUARDED], 2 * total_count);
}

/* Drives progress for 10 ms, so that the other ranks reach their waits. */
static void poll_for_10_ms(void)
{
    int flag;
    for (double end = MPI_Wtime() + 0.01; MPI_Wtime() < end;)
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, window.comm, &flag, MPI_STATUS_IGNORE);
}

/* Rank 1 holds a lock across a barrier while rank 0 enters MPI_Win_lock_all, and before releasing
 * it acquires every other lock too. */
static void test_lock_all_waits_for_writer(int locked_rank)
{
    if (window.rank == 1)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, locked_rank, 0, window.win);
    MPI_Barrier(window.comm);
    if (window.rank == 0) {
        MPI_Win_lock_all(0, window.win);
        CHECK_EQUAL(fetch_and_op(locked_rank, MUTEX, 0, MPI_REPLACE), 7);
        MPI_Win_unlock_all(window.win);
    } else if (window.rank == 1) {
        poll_for_10_ms();
        for (int rank = 0; rank < window.size; rank++)
            if (rank != locked_rank) {
                MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window.win);
                MPI_Win_unlock(rank, window.win);
            }
        fetch_and_op(locked_rank, MUTEX, 7, MPI_REPLACE);
        MPI_Win_unlock(locked_rank, window.win);
    }
}

/* Rank 0 keeps its shared lock until rank 2, which comes after a writer, has had one too. */
static void test_readers_bypass_writer(void)
{
    if (window.rank == 0)
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.win);
    MPI_Barrier(window.comm);
    if (window.rank == 0) {
        MPI_Recv(NULL, 0, MPI_INT, 2, 0, window.comm, MPI_STATUS_IGNORE);
        fetch_and_op(1, GUARDED, 5, MPI_REPLACE);
        MPI_Win_unlock(1, window.win);
    } else if (window.rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window.win);
        CHECK_EQUAL(window.words[GUARDED], 5);
        MPI_Win_unlock(1, window.win);
    } else if (window.rank == 2) {
        poll_for_10_ms();
        for (int iteration = 0; iteration < ITERATION_COUNT; iteration++) {
            MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.win);
            MPI_Win_unlock(1, window.win);
        }
        MPI_Send(NULL, 0, MPI_INT, 0, 0, window.comm);
    }
}

static void acquire_lock(int type, int rank)
{
    if (type)
        MPI_Win_lock(type, rank, 0, window.win);
    else
        MPI_Win_lock_all(0, window.win);
}

static void release_lock(int type, int rank)
{
    if (type)
        MPI_Win_unlock(rank, window.win);
    else
        MPI_Win_unlock_all(window.win);
}

/* The other ranks lock in a loop until rank 0 has had the lock. Type 0 is MPI_Win_lock_all. */
static void test_no_starvation(int local_type, int contender_type, int64_t stop_value)
{
    MPI_Barrier(window.comm);
    if (window.rank == 0) {
        poll_for_10_ms();
        acquire_lock(local_type, 1);
        fetch_and_op(1, STOP, stop_value, MPI_REPLACE);
        release_lock(local_type, 1);
    }
    for (int64_t value = 0; window.rank > 0 && value != stop_value;) {
        acquire_lock(contender_type, 1);
        value = fetch_and_op(1, STOP, 0, MPI_NO_OP);
        release_lock(contender_type, 1);
    }
}

int main(void)
{
    MPI_Init(NULL, NULL);
    for (int i = 0; i < FLAVOR_COUNT; i++) {
        window = window_open(flavors[i], WORD_COUNT);
        test_counter_and_mutexes();
        if (window.size >= 3) {
            test_lock_all_waits_for_writer(0);
            MPI_Barrier(window.comm);
            test_lock_all_waits_for_writer(window.size - 1);
            MPI_Barrier(window.comm);
            test_readers_bypass_writer();
            test_no_starvation(MPI_LOCK_EXCLUSIVE, MPI_LOCK_SHARED, 1);
            test_no_starvation(MPI_LOCK_EXCLUSIVE, 0, 2);
            test_no_starvation(0, MPI_LOCK_EXCLUSIVE, 3);
        }
        window_close(&window);
    }
    MPI_Finalize();
    return 0;
}
