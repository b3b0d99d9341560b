/* Shared-memory segments: aliased mappings, futexes in them, and remapping.
 * test: unit quick timeout=30 */
#include "os/memory/shm_segment.h"
#include "check.h"
#include "os/process/process.h"
#include "os/thread/clock.h"
#include "os/thread/thread.h"

#include <pthread.h>

enum { BYTES = 4 * MAP_ALIGNMENT, WAITER_COUNT = 3, ROUNDS = 100 };

static atomic_int *word, wakeup_count;

static int create_segment(void)
{
    int file = shm_segment_create();
    CHECK(file >= 0 && shm_segment_grow(file, BYTES));
    return file;
}

/* A lost wake outlasts the test's time limit. */
static void *wait_for_each_round(void *unused)
{
    for (int round = 0; round < ROUNDS; round++, wakeup_count++)
        while (*word == round)
            futex_wait(word, round, (int64_t)100 * SECOND);
    return unused;
}

static void wake_through_alias(atomic_int *alias)
{
    pthread_t threads[WAITER_COUNT];
    for (int i = 0; i < WAITER_COUNT; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, wait_for_each_round, NULL), 0);
    for (int round = 1; round <= ROUNDS; round++) {
        *alias = round;
        futex_wake(alias, WAITER_COUNT);
        for (atomic_int idle = 0; wakeup_count < round * WAITER_COUNT;)
            futex_wait(&idle, 0, 100 * MICROSECOND);
    }
    for (int i = 0; i < WAITER_COUNT; i++)
        pthread_join(threads[i], NULL);
}

static void test_views(void)
{
    int file = create_segment();
    uint64_t segment_id = shm_segment_get_id(file);
    CHECK(shm_segment_open(process_get_pid(), file, segment_id + 2) < 0);
    int reopened = shm_segment_open(process_get_pid(), file, segment_id);
    char *whole = shm_segment_map(file, 0, BYTES);
    char *part = shm_segment_map(reopened, MAP_ALIGNMENT, MAP_ALIGNMENT);
    CHECK(whole && part && shm_segment_commit(file, 0, BYTES));
    word = (atomic_int *)(whole + MAP_ALIGNMENT + CACHE_LINE_PAIR);
    wake_through_alias((atomic_int *)(part + CACHE_LINE_PAIR));

    memset(whole, 1, BYTES);
    shm_segment_zero_range(reopened, MAP_ALIGNMENT, MAP_ALIGNMENT);
    for (int i = 0; i < BYTES; i++)
        CHECK_EQUAL(whole[i], i / MAP_ALIGNMENT != 1);
}

static atomic_bool should_stop;

static void *store_until_stopped(void *address)
{
    while (!should_stop)
        *(volatile char *)address = 1;
    return NULL;
}

static void test_replacement_under_a_writer(void)
{
    int files[] = {create_segment(), create_segment()};
    char *view = shm_segment_remap(NULL, files[0], BYTES);
    CHECK(view);
    pthread_t writer;
    CHECK_EQUAL(pthread_create(&writer, NULL, store_until_stopped, view), 0);
    for (int round = 0; round < ROUNDS; round++) {
        CHECK(shm_segment_remap(view, files[round % 2], BYTES) == view);
        CHECK_EQUAL(view[1]++, round / 2);
        shm_segment_replace_with_zeros(view, BYTES);
        CHECK_EQUAL(view[1], 0);
    }
    should_stop = true;
    pthread_join(writer, NULL);
}

int main(void)
{
    test_views();
    test_replacement_under_a_writer();
}
