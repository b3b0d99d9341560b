#include "os/io/event_loop.h"

#include "os/io/ipc_stream.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

static struct {
    int epoll_fd;
    struct fd_watcher signal_watcher;
    void (*on_child)(void);
    void (*on_signal)(int signal, bool is_from_terminal);
    struct list always_ready; /* regular files, which epoll rejects */
    struct epoll_event batch[64];
    int batch_size;
} loop;

static void handle_signalfd(struct fd_watcher *watcher)
{
    struct signalfd_siginfo signal;
    if (read(watcher->fd, &signal, sizeof signal) != sizeof signal)
        return;
    if (signal.ssi_signo == SIGCHLD)
        loop.on_child();
    else
        loop.on_signal((int)signal.ssi_signo, signal.ssi_code == SI_KERNEL);
}

bool event_loop_init(void (*on_child)(void), void (*on_signal)(int signal, bool is_from_terminal))
{
    static const int handled_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                          SIGUSR2, SIGTSTP, SIGCONT, SIGCHLD};
    signal(SIGCHLD, SIG_DFL);
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < ARRAY_LENGTH(handled_signals); i++) {
        struct sigaction action;
        if (!sigaction(handled_signals[i], NULL, &action) &&
            action.sa_handler != SIG_IGN) /* ignored under nohup */
            sigaddset(&set, handled_signals[i]);
    }
    if (loop.on_child) {
        close(loop.epoll_fd);
        close(loop.signal_watcher.fd);
    }
    loop.epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop.signal_watcher = (struct fd_watcher){.fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK),
                                              .on_ready = handle_signalfd};
    loop.on_child = on_child;
    loop.on_signal = on_signal;
    loop.batch_size = 0;
    timers_reset();
    list_init(&loop.always_ready);
    sigaddset(&set, SIGPIPE);
    sigaddset(&set, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &set, NULL);
    if (loop.epoll_fd < 0 || loop.signal_watcher.fd < 0)
        return false;
    fd_watcher_set_events(&loop.signal_watcher, WATCH_READ);
    return true;
}

void fd_watcher_set_events(struct fd_watcher *watcher, int event_mask)
{
    int old_mask = watcher->event_mask;
    if (event_mask == old_mask)
        return;
    watcher->event_mask = event_mask;
    struct epoll_event event = {(event_mask & WATCH_READ ? EPOLLIN : 0U) |
                                    (event_mask & WATCH_WRITE ? EPOLLOUT : 0U),
                                {.ptr = watcher}};
    if (!old_mask) {
        if (epoll_ctl(loop.epoll_fd, EPOLL_CTL_ADD, watcher->fd, &event))
            list_append(&loop.always_ready, &watcher->node);
    } else if (!watcher->node.next) {
        epoll_ctl(loop.epoll_fd, event_mask ? EPOLL_CTL_MOD : EPOLL_CTL_DEL, watcher->fd, &event);
    } else if (!event_mask) {
        list_remove(&watcher->node);
        watcher->node.next = NULL;
    }
    for (int i = 0; !event_mask && i < loop.batch_size; i++)
        if (loop.batch[i].data.ptr == watcher)
            loop.batch[i].data.ptr = NULL;
}

void event_loop_run_once(void)
{
    int capacity = ARRAY_LENGTH(loop.batch) / 2;
    int timeout_ms = list_is_empty(&loop.always_ready) ? timers_get_timeout_ms() : 0;
    int count = epoll_wait(loop.epoll_fd, loop.batch, capacity, timeout_ms);
    loop.batch_size = count > 0 ? count : 0;
    list_for_each (node, &loop.always_ready)
        if (loop.batch_size < (int)ARRAY_LENGTH(loop.batch))
            loop.batch[loop.batch_size++].data.ptr = CONTAINER_OF(node, struct fd_watcher, node);
    for (int i = 0; i < loop.batch_size; i++) {
        struct fd_watcher *watcher = loop.batch[i].data.ptr;
        if (watcher)
            watcher->on_ready(watcher);
    }
    loop.batch_size = 0;
    timers_run_expired();
}
