/* Wakes a process on this host that is blocked in poll() on file descriptors, where a futex wake
 * cannot reach it. A wakeup may be lost, so waiters use a timeout. */
#pragma once

#include "util/compiler.h"

/* Returns an fd that becomes readable when `*wakeup_id` is signaled; -1 on failure. */
int wakeup_socket_open(int *wakeup_id);

/* Discards pending wakeups. */
void wakeup_socket_drain(int wakeup_fd);

void wakeup_socket_signal(int wakeup_id);

/* Blocks until `wakeup_fd` is signaled, `fd` or `other_fd` is readable, or `timeout_ns` elapses.
 * `fd` and `other_fd` may be -1. */
void wakeup_socket_wait(int wakeup_fd, int fd, int other_fd, int64_t timeout_ns);
