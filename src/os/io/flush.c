/* Each flush runs in its own thread, because it takes locks that the calling thread or a blocked
 * thread may hold indefinitely. */
#include "os/io/flush.h"

#include "os/thread/clock.h"
#include "os/thread/thread.h"

enum {
    LOCK_TIMEOUT_SECONDS = 1,   /* after which a unit is presumed locked */
    WRITE_TIMEOUT_SECONDS = 10, /* for a slow file system */
    FIRST_NEWUNIT = -10,
    MAX_NEWUNIT_COUNT = 16384
};

struct flush_task {
    void (*run)(void);
    atomic_int is_running;
};

static struct fortran_runtime runtimes[MAX_FORTRAN_RUNTIMES];
static int runtime_count;

static void flush_numbered_units(void)
{
    for (int i = 0; i < runtime_count; i++)
        runtimes[i].flush_unit(NULL);
}

/* OPEN(NEWUNIT=) allocates negative numbers downwards, and flush_unit(NULL) skips those. */
static void flush_newunits(void)
{
    for (int i = 0; i < runtime_count; i++)
        for (int32_t unit = FIRST_NEWUNIT; unit > FIRST_NEWUNIT - MAX_NEWUNIT_COUNT; unit--)
            runtimes[i].flush_unit(&unit);
}

/* libgfortran's destructor closes every unit without taking its lock, as after STOP. It is the last
 * resort, since other threads may still be using the units. */
static void close_all_units(void)
{
    for (int i = 0; i < runtime_count; i++)
        for (size_t index = runtimes[i].destructor_count; index-- > 0;)
            runtimes[i].destructors[index]();
}

static void *run_task(void *argument)
{
    struct flush_task *task = argument;
    task->run();
    atomic_store(&task->is_running, false);
    futex_wake(&task->is_running, INT32_MAX);
    return NULL;
}

static bool start_task(struct flush_task *task, void (*run)(void))
{
    task->run = run;
    atomic_store(&task->is_running, true);
    if (thread_start_detached(run_task, task))
        return true;
    atomic_store(&task->is_running, false);
    return false;
}

/* Returns whether the task completed before `deadline_ns`. */
static bool wait_for_task(struct flush_task *task, int64_t deadline_ns)
{
    for (int64_t now; atomic_load(&task->is_running) && (now = clock_now_ns()) < deadline_ns;)
        futex_wait(&task->is_running, true, deadline_ns - now);
    return !atomic_load(&task->is_running);
}

static void flush_all(void)
{
    static struct flush_task streams, numbered_units, newunits, closing;
    int64_t start_ns = clock_now_ns();
    int64_t lock_deadline_ns = start_ns + (int64_t)LOCK_TIMEOUT_SECONDS * SECOND;
    int64_t write_deadline_ns = start_ns + (int64_t)WRITE_TIMEOUT_SECONDS * SECOND;
    if (!start_task(&streams, flush_c_streams))
        flush_c_streams();
    runtime_count = find_fortran_runtimes(runtimes);
    if (runtime_count > 0) {
        bool is_flushed = start_task(&numbered_units, flush_numbered_units) &&
                          start_task(&newunits, flush_newunits) &&
                          wait_for_task(&numbered_units, lock_deadline_ns) &&
                          wait_for_task(&newunits, lock_deadline_ns);
        if (!is_flushed && !start_task(&closing, close_all_units))
            close_all_units();
        wait_for_task(&closing, write_deadline_ns);
    }
    wait_for_task(&streams, write_deadline_ns);
}

void flush_application_output(void)
{
    static atomic_flag has_started = ATOMIC_FLAG_INIT;
    static struct flush_task first_call = {.is_running = true};
    if (atomic_flag_test_and_set(&has_started)) {
        /* A second thread that aborts must not end the process during the flush. */
        wait_for_task(&first_call, clock_now_ns() + (int64_t)WRITE_TIMEOUT_SECONDS * SECOND);
        return;
    }
    first_call.run = flush_all;
    run_task(&first_call);
}
