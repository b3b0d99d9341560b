/* WaitOnAddress() works only within a process, so a futex in shared memory gets a named event. One
 * of its waiters blocks on the event; the others wait for that thread to return. */
#include "os/win32_windows.h"
#include "util/list.h"

#include <stdio.h>
#include <stdlib.h>

struct shared_futex {
    struct shared_futex *next;
    atomic_int *word;
    HANDLE event;
    atomic_uint sequence; /* odd while a thread blocks on `event` */
};

struct futex_view {
    struct list node;
    char *address;
    int64_t size;
    uint64_t global_id;
    struct shared_futex *words;
};

static SRWLOCK lock;
static struct list views = {&views, &views};

void futex_add_view(void *address, int64_t size, uint64_t global_id)
{
    struct futex_view *view = allocate(1, sizeof *view);
    *view = (struct futex_view){.address = address, .size = size, .global_id = global_id};
    slim_lock_acquire(&lock);
    list_append(&views, &view->node);
    ReleaseSRWLockExclusive(&lock);
}

static struct futex_view *find_view(const void *address)
{
    list_for_each (node, &views) {
        struct futex_view *view = CONTAINER_OF(node, struct futex_view, node);
        if ((uintptr_t)address - (uintptr_t)view->address < (uintptr_t)view->size)
            return view;
    }
    return NULL;
}

void futex_remove_view(void *address)
{
    slim_lock_acquire(&lock);
    struct futex_view *view = find_view(address);
    if (view)
        list_remove(&view->node);
    ReleaseSRWLockExclusive(&lock);
    for (struct shared_futex *shared; view && (shared = view->words); free(shared)) {
        view->words = shared->next;
        CloseHandle(shared->event);
    }
    free(view);
}

/* The global namespace reaches the user's other sessions, and for events needs no privilege. */
static struct shared_futex *add_shared_futex(struct futex_view *view, atomic_int *word)
{
    char name[40];
    snprintf(name, sizeof name, "Global\\tutti-%llx",
             view->global_id + ((char *)word - view->address));
    HANDLE event = CreateEventA(NULL, false, false, name);
    if (!event)
        return NULL;
    struct shared_futex *shared = allocate(1, sizeof *shared);
    *shared = (struct shared_futex){.next = view->words, .word = word, .event = event};
    return view->words = shared;
}

/* Returns NULL for a private word, or if resources are exhausted; its waiters then time out. */
static struct shared_futex *find_shared_futex(atomic_int *word)
{
    slim_lock_acquire(&lock);
    struct futex_view *view = find_view(word);
    struct shared_futex *shared = view ? view->words : NULL;
    while (shared && shared->word != word)
        shared = shared->next;
    if (view && !shared)
        shared = add_shared_futex(view, word);
    ReleaseSRWLockExclusive(&lock);
    return shared;
}

/* A wake after the load of the word sets the event, which stays set until a waiter consumes it. */
static void wait_shared_futex(struct shared_futex *shared, int expected, DWORD timeout_ms)
{
    unsigned sequence = atomic_load(&shared->sequence);
    if (atomic_load(shared->word) != expected)
        return;
    if (sequence % 2) {
        WaitOnAddress((void *)&shared->sequence, &sequence, sizeof sequence, timeout_ms);
    } else if (atomic_compare_exchange_strong(&shared->sequence, &sequence, sequence + 1)) {
        WaitForSingleObject(shared->event, timeout_ms);
        atomic_fetch_add(&shared->sequence, 1);
        WakeByAddressAll((void *)&shared->sequence);
    }
}

void futex_wait(atomic_int *word, int expected, int64_t timeout_ns)
{
    struct shared_futex *shared = find_shared_futex(word);
    if (shared)
        wait_shared_futex(shared, expected, win32_ns_to_ms(timeout_ns));
    else
        WaitOnAddress((void *)word, &expected, sizeof expected, win32_ns_to_ms(timeout_ns));
}

void futex_wake(atomic_int *word, int thread_count)
{
    struct shared_futex *shared = find_shared_futex(word);
    if (shared)
        SetEvent(shared->event);
    else
        (thread_count == 1 ? WakeByAddressSingle : WakeByAddressAll)((void *)word);
}
