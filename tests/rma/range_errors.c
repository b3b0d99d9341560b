/* Operations that a dynamic window on another host rejects write nothing, even if several threads
 * issue them concurrently.
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 threaded */
#include "rma/fixture.h"

#include <pthread.h>

/* So many segments that a thread has to wait for the network in the middle of its operation. */
enum { SEGMENT_COUNT = 200000, WORD_COUNT = 2 * SEGMENT_COUNT, THREAD_COUNT = 3 };

static struct window window;
static MPI_Datatype strided_type;
static int64_t ones[SEGMENT_COUNT];

static void *put_past_end(void *error)
{
    *(int *)error = MPI_Put(ones, SEGMENT_COUNT, MPI_INT64_T, 1,
                            get_word_displacement(&window, 1, 2), 1, strided_type, window.win);
    return NULL;
}

static void test_concurrent_range_errors(void)
{
    pthread_t threads[THREAD_COUNT];
    int errors[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, put_past_end, &errors[i]), 0);
    for (int i = 0; i < THREAD_COUNT; i++) {
        pthread_join(threads[i], NULL);
        CHECK_SUCCESS(errors[i]);
    }
    CHECK_ERROR(MPI_Win_flush(1, window.win), MPI_ERR_RMA_RANGE);
}

/* The part that it adds to is attached, and the part that it only reads is not. */
static void test_result_out_of_range(void)
{
    int64_t old_value[2];
    CHECK_SUCCESS(MPI_Get_accumulate(ones, 1, MPI_INT64_T, old_value, 2, MPI_INT64_T, 1,
                                     get_word_displacement(&window, 1, WORD_COUNT - 1), 2,
                                     MPI_INT64_T, MPI_SUM, window.win));
    CHECK_ERROR(MPI_Win_flush(1, window.win), MPI_ERR_RMA_RANGE);
}

int main(void)
{
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    memset(ones, 1, sizeof ones);
    MPI_Type_vector(SEGMENT_COUNT, 1, 2, MPI_INT64_T, &strided_type);
    MPI_Type_commit(&strided_type);
    window = window_open(MPI_WIN_FLAVOR_DYNAMIC, WORD_COUNT);
    MPI_Win_set_errhandler(window.win, MPI_ERRORS_RETURN);
    if (window.rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window.win);
        test_concurrent_range_errors();
        test_result_out_of_range();
        CHECK_SUCCESS(MPI_Win_unlock(1, window.win));
    }
    MPI_Barrier(window.comm);
    for (int i = 0; i < WORD_COUNT; i++)
        CHECK_EQUAL(window.words[i], 0);
    MPI_Type_free(&strided_type);
    window_close(&window);
    return MPI_Finalize();
}
