/* The event loop of a single-threaded program: file descriptors, timers and signals. The caller
 * owns watchers and timers, and must stop them before freeing them. */
#pragma once

#include "util/list.h"

enum { WATCH_READ = 1, WATCH_WRITE = 2 };

/* Embed watchers and timers in the structure that the callback needs. Set `fd` and the callback;
 * zero the other fields. */
struct fd_watcher {
    int fd;
    void (*on_ready)(struct fd_watcher *watcher);
    int event_mask;
    struct list node; /* in the list polled without blocking */
};

struct timer {
    void (*on_expire)(struct timer *timer);
    int64_t deadline_ns; /* 0 if stopped */
    struct list node;
};

/* Initializes an empty loop, also in a forked child. Child exits and user signals are then
 * delivered as events, and a write fails instead of raising SIGPIPE or SIGXFSZ. `is_from_terminal`
 * means that the whole foreground process group received the signal. */
bool event_loop_init(void (*on_child)(void), void (*on_signal)(int signal, bool is_from_terminal));

/* Blocks until an event occurs, then runs the ready callbacks. */
void event_loop_run_once(void);

/* Set `event_mask` to 0 before closing the fd or freeing the watcher. */
void fd_watcher_set_events(struct fd_watcher *watcher, int event_mask);

/* Timers are one-shot. Starting a running timer has no effect. */
void timer_start(struct timer *timer, int64_t timeout_ns);
void timer_stop(struct timer *timer);

/* For the platform event loops. The timeout is -1 if no timer is running. */
void timers_reset(void);
int timers_get_timeout_ms(void);
void timers_run_expired(void);
