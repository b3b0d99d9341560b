/* A rank that polls with calls that complete locally serves an origin on another host.
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 timeout=30
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=0 env=TUTTI_KERNEL_COPY=0 timeout=30 */
#include "rma/fixture.h"
#include "system.h"

enum method {
    RGET,
    RPUT,
    RGET_ACCUMULATE,
    RACCUMULATE,
    SYNC,
    FLUSH,
    FLUSH_LOCAL_ALL,
    FLUSH_PROC_NULL,
    LOCK_UNLOCK,
    FENCE,
    POST_START,
    BARRIER,
    METHOD_COUNT
};
enum { FLAG, SCRATCH, WORD_COUNT };

/* `win` is locked; `self_win` spans MPI_COMM_SELF and has no open epoch other than a fence's. */
static void poll_once(enum method method, MPI_Win win, MPI_Win self_win)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype type = MPI_INT64_T;
    MPI_Aint address = SCRATCH * sizeof(int64_t);
    int64_t value = 0;
    if (method == RGET) {
        MPI_Rget(&value, 1, type, 0, address, 1, type, win, &request);
    } else if (method == RPUT) {
        MPI_Rput(&value, 1, type, 0, address, 1, type, win, &request);
    } else if (method == RGET_ACCUMULATE) {
        MPI_Rget_accumulate(NULL, 0, type, &value, 1, type, 0, address, 1, type, MPI_NO_OP, win,
                            &request);
    } else if (method == RACCUMULATE) {
        MPI_Raccumulate(&value, 1, type, 0, address, 1, type, MPI_SUM, win, &request);
    } else if (method == SYNC) {
        MPI_Win_sync(win);
    } else if (method == FLUSH || method == FLUSH_PROC_NULL) {
        MPI_Win_flush(method == FLUSH ? 0 : MPI_PROC_NULL, win);
    } else if (method == FLUSH_LOCAL_ALL) {
        MPI_Win_flush_local_all(win);
    } else if (method == LOCK_UNLOCK) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, self_win);
        MPI_Get(&value, 1, type, 0, 0, 1, type, self_win);
        MPI_Win_unlock(0, self_win);
    } else if (method == FENCE) {
        MPI_Win_fence(0, self_win);
    } else if (method == POST_START) {
        MPI_Win_start(MPI_GROUP_EMPTY, 0, self_win);
        MPI_Win_complete(self_win);
    } else {
        MPI_Barrier(MPI_COMM_SELF);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(void)
{
    MPI_Win self_win;
    int64_t *self_memory;
    MPI_Init(NULL, NULL);
    MPI_Win_allocate(sizeof *self_memory, 1, MPI_INFO_NULL, MPI_COMM_SELF, &self_memory, &self_win);
    struct window window = window_open(MPI_WIN_FLAVOR_CREATE, WORD_COUNT);
    MPI_Win_lock_all(0, window.win);
    for (int64_t step = 1; step <= 2 * METHOD_COUNT; step++) {
        MPI_Barrier(window.comm);
        if (window.rank == 1) {
            usleep(10000); /* lets rank 0 leave the barrier */
            MPI_Accumulate(&step, 1, MPI_INT64_T, 0, FLAG, 1, MPI_INT64_T, MPI_REPLACE, window.win);
            MPI_Win_flush(0, window.win);
        }
        while (window.rank == 0 && *(volatile int64_t *)&window.words[FLAG] != step) {
            poll_once(step % METHOD_COUNT, window.win, self_win);
            if (step > METHOD_COUNT)
                usleep(1000);
        }
    }
    MPI_Win_unlock_all(window.win);
    window_close(&window);
    MPI_Win_free(&self_win);
    MPI_Finalize();
    return 0;
}
