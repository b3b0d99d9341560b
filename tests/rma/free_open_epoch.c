/* MPI_Win_free fails in an open epoch, on all ranks or on one, and leaves the window usable.
 * test: ranks=1,2,5 timeout=30
 * test: ranks=3 env=TUTTI_KERNEL_COPY=0 timeout=30
 * test: ranks=3 env=TUTTI_PRETEND_HOSTS=2 timeout=30 */
#include "rma/fixture.h"

enum operation_kind { PUT, GET, ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP, OPERATION_COUNT };
enum { VALUE = 7 };

static struct window open_window(int flavor)
{
    struct window window = window_open(flavor, 2);
    MPI_Win_set_errhandler(window.win, MPI_ERRORS_RETURN);
    window.words[1] = VALUE;
    return window;
}

static void close_window(struct window *window)
{
    window_close(window);
    CHECK(window->win == MPI_WIN_NULL);
}

/* Sets word 0 of `target` to VALUE, or reads word 1 into `result`. */
static int issue_operation(const struct window *window, enum operation_kind operation, int target,
                           int64_t *result)
{
    static const int64_t value = VALUE, zero = 0;
    MPI_Aint address = get_word_displacement(window, target, operation == GET);
    MPI_Datatype type = MPI_INT64_T;
    switch (operation) {
    case PUT:
        return MPI_Put(&value, 1, type, target, address, 1, type, window->win);
    case GET:
        return MPI_Get(result, 1, type, target, address, 1, type, window->win);
    case ACCUMULATE:
        return MPI_Accumulate(&value, 1, type, target, address, 1, type, MPI_SUM, window->win);
    case FETCH_AND_OP:
        return MPI_Fetch_and_op(&value, result, type, target, address, MPI_SUM, window->win);
    default:
        return MPI_Compare_and_swap(&value, &zero, result, type, target, address, window->win);
    }
}

static void test_free_fails_on_all_ranks(int flavor, enum operation_kind operation)
{
    struct window window = open_window(flavor);
    int64_t result = 0;
    MPI_Win_fence(0, window.win);
    CHECK_SUCCESS(issue_operation(&window, operation, (window.rank + 1) % window.size, &result));
    CHECK_ERROR(MPI_Win_free(&window.win), MPI_ERR_RMA_SYNC);
    CHECK_SUCCESS(MPI_Win_fence(0, window.win)); /* opens an epoch that stays empty */
    CHECK_EQUAL(operation == GET ? result : window.words[0], VALUE);
    close_window(&window);
}

/* The other ranks call MPI_Win_free once, and their memory stays valid for the origin's epochs. */
static void test_free_fails_on_one_rank(int flavor, int origin)
{
    struct window window = open_window(flavor);
    MPI_Win_fence(0, window.win);
    for (int step = 0; window.rank == origin % window.size && step < 2 * window.size; step++) {
        int64_t result = 0;
        CHECK_SUCCESS(issue_operation(&window, GET, step % window.size, &result));
        CHECK_ERROR(MPI_Win_free(&window.win), MPI_ERR_RMA_SYNC);
        CHECK_SUCCESS(MPI_Win_fence(0, window.win));
        CHECK_EQUAL(result, VALUE);
    }
    close_window(&window);
}

static void test_other_epochs(int flavor)
{
    struct window window = open_window(flavor);
    MPI_Group group;
    MPI_Win_get_group(window.win, &group);
    MPI_Win_post(group, 0, window.win);
    CHECK_ERROR(MPI_Win_free(&window.win), MPI_ERR_RMA_SYNC);
    MPI_Win_start(group, 0, window.win);
    MPI_Win_complete(window.win);
    CHECK_ERROR(MPI_Win_free(&window.win), MPI_ERR_RMA_SYNC);
    MPI_Win_wait(window.win);
    MPI_Group_free(&group);
    MPI_Win_start(MPI_GROUP_EMPTY, 0, window.win);
    CHECK_ERROR(MPI_Win_free(&window.win), MPI_ERR_RMA_SYNC);
    MPI_Win_complete(window.win);
    MPI_Win_fence(0, window.win);
    if (window.rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, window.size - 1, 0, window.win);
        CHECK_SUCCESS(issue_operation(&window, PUT, window.size - 1, NULL));
        CHECK_ERROR(MPI_Win_free(&window.win), MPI_ERR_RMA_SYNC);
        MPI_Win_unlock(window.size - 1, window.win);
        MPI_Win_lock_all(0, window.win);
        CHECK_ERROR(MPI_Win_free(&window.win), MPI_ERR_RMA_SYNC);
        MPI_Win_unlock_all(window.win);
    }
    close_window(&window);
}

static void test_failed_operation_is_not_pending(int flavor)
{
    struct window window = open_window(flavor);
    double value = 0;
    MPI_Win_fence(0, window.win);
    CHECK_ERROR(MPI_Accumulate(&value, 1, MPI_DOUBLE, 0, get_word_displacement(&window, 0, 0), 1,
                               MPI_DOUBLE, MPI_BAND, window.win),
                MPI_ERR_OP);
    close_window(&window);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    for (int index = 0; index < FLAVOR_COUNT; index++) {
        for (int operation = 0; operation < OPERATION_COUNT; operation++)
            test_free_fails_on_all_ranks(flavors[index], operation);
        for (int origin = 0; origin < 3; origin++)
            test_free_fails_on_one_rank(flavors[index], origin);
        test_other_epochs(flavors[index]);
        test_failed_operation_is_not_pending(flavors[index]);
    }
    MPI_Finalize();
    return 0;
}
