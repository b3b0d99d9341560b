#include "core/session.h"

#include "os/thread/lock.h"

static struct lock lock;
static int open_session_count;

int sessions_lock(void)
{
    lock_acquire(&lock);
    return open_session_count;
}

void sessions_unlock(void) { lock_release(&lock); }
int sessions_add_open(int delta) { return open_session_count += delta; }

const struct thread_level thread_levels[] = {
    {MPI_THREAD_SINGLE, "MPI_THREAD_SINGLE"},
    {MPI_THREAD_FUNNELED, "MPI_THREAD_FUNNELED"},
    {MPI_THREAD_SERIALIZED, "MPI_THREAD_SERIALIZED"},
    {MPI_THREAD_MULTIPLE, "MPI_THREAD_MULTIPLE"},
};

const char *thread_level_get_name(int level)
{
    for (size_t i = 0; i < ARRAY_LENGTH(thread_levels); i++)
        if (thread_levels[i].value == level)
            return thread_levels[i].name;
    return NULL;
}
