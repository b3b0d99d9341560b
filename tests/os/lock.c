/* The lock excludes while its bias is obtained, revoked and released, by more threads than it has
 * bias slots.
 * test: unit threaded quick */
#include "os/thread/lock.h"
#include "check.h"
#include "os/thread/clock.h"

#include <pthread.h>

enum { THREADS = LOCK_BIAS_SLOT_COUNT + 4, ROUNDS = 20000 };
static struct lock lock;
static int counter;

static void *increment_counter(void *argument)
{
    uint64_t random = test_seed() + (uintptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        int choice = random_below(&random, 2000);
        lock_acquire(&lock);
        lock_acquire(&lock);
        if (choice == 0) {
            int depth = lock_suspend(&lock);
            CHECK_EQUAL(depth, 2);
            CHECK_EQUAL(lock_suspend(&lock), 0);
            lock_release_bias(&lock);
            lock_resume(&lock, depth);
        }
        int before = counter;
        lock_release(&lock);
        if (choice == 1)
            thread_yield();
        counter = before + 1;
        lock_release(&lock);
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    lock_enable_biasing();
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, increment_counter, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK_EQUAL(counter, THREADS * ROUNDS);
}
