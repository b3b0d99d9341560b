/* An internal window that holds one counter and one exclusive lock, on rank 0 of a communicator.
 * Ranks on that host use shared memory; the others send active messages, which rank 0 serves
 * whenever it drives progress. Opening and closing it take no collective. */
#pragma once

#include "progress/communicator.h"

/* The window's messages use the service context of its communicator, with tags below this. */
enum { ROOT_WINDOW_TAG_COUNT = 8 };

struct root_window;

/* Identifies the window's memory to the other ranks. */
struct root_window_key {
    int64_t shm_offset, address;
};

/* Rank 0 opens the window first and fills `*key`; the other ranks pass its value. `comm` must
 * outlive the window. */
int root_window_open(struct comm *comm, struct root_window_key *key, struct root_window **window);

/* Call it when no rank will use the window again. Accepts NULL. */
void root_window_close(struct root_window *window);

/* Whether other hosts depend on this process to drive progress. */
bool root_window_is_serving(const struct root_window *window);

/* The functions below need the communicator's VCI lock held. */

/* Adds `amount` to the counter and stores its `*old_value`. Waits for rank 0's reply, if any. */
int root_window_fetch_add(struct root_window *window, uint64_t amount, uint64_t *old_value);

/* These never block: call each until it returns true. The lock is granted to processes in the order
 * of their requests. `owner` is any address that distinguishes the callers in a process. If the
 * request failed, root_window_try_lock() stores the cause in `*error`. */
bool root_window_try_lock(struct root_window *window, const void *owner, int *error);
bool root_window_try_unlock(struct root_window *window);

/* Rank 0's peer ID if a reply from it is pending, or NO_PEER. */
int root_window_get_awaited_peer(const struct root_window *window);
