#include "os/io/event_loop.h"

#include "os/io/async_pipe_windows.h"
#include "os/process/create_process_windows.h"

static struct {
    void (*on_child)(void);
    void (*on_signal)(int signal, bool is_from_terminal);
    struct list candidates; /* watchers not waiting for a completion packet */
} loop;

/* Runs in a new thread. After the console has been closed, returning would end the process. */
static BOOL WINAPI handle_console_event(DWORD event)
{
    int signal = event == CTRL_C_EVENT       ? SIGNAL_CONTROL_C
                 : event == CTRL_BREAK_EVENT ? SIGNAL_CONTROL_BREAK
                                             : SIGNAL_CONSOLE_CLOSED;
    PostQueuedCompletionStatus(async_pipe_get_completion_port(), signal, KEY_SIGNAL, NULL);
    if (signal == SIGNAL_CONSOLE_CLOSED)
        Sleep(INFINITE);
    return true;
}

bool event_loop_init(void (*on_child)(void), void (*on_signal)(int signal, bool is_from_terminal))
{
    loop.on_child = on_child;
    loop.on_signal = on_signal;
    list_init(&loop.candidates);
    timers_reset();
    return win32_check(async_pipe_get_completion_port() &&
                       SetConsoleCtrlHandler(handle_console_event, true));
}

static void set_candidate(struct fd_watcher *watcher, bool is_candidate)
{
    if (watcher->node.next)
        list_remove(&watcher->node);
    watcher->node.next = NULL;
    if (is_candidate)
        list_append(&loop.candidates, &watcher->node);
}

void fd_watcher_set_events(struct fd_watcher *watcher, int event_mask)
{
    if (!event_mask && !watcher->event_mask)
        return;
    struct async_pipe *stream = async_pipe_find(watcher->fd);
    if (stream)
        stream->watcher = event_mask ? watcher : NULL;
    watcher->event_mask = event_mask;
    set_candidate(watcher, event_mask && stream);
}

/* A callback may modify any watcher, so each is requeued before its callback runs, where
 * fd_watcher_set_events() can find it. */
static void run_ready_watchers(void)
{
    struct list sentinel;
    list_append(&loop.candidates, &sentinel);
    while (loop.candidates.next != &sentinel) {
        struct fd_watcher *watcher = CONTAINER_OF(loop.candidates.next, struct fd_watcher, node);
        struct async_pipe *stream = async_pipe_find(watcher->fd);
        bool is_ready = (watcher->event_mask & WATCH_READ && async_pipe_is_readable(stream)) ||
                        (watcher->event_mask & WATCH_WRITE && async_pipe_is_writable(stream));
        set_candidate(watcher, is_ready);
        if (is_ready)
            watcher->on_ready(watcher);
    }
    list_remove(&sentinel);
}

void event_loop_run_once(void)
{
    OVERLAPPED_ENTRY packets[64];
    ULONG count;
    DWORD timeout_ms = list_is_empty(&loop.candidates) ? (DWORD)timers_get_timeout_ms() : 0;
    if (!GetQueuedCompletionStatusEx(async_pipe_get_completion_port(), packets,
                                     ARRAY_LENGTH(packets), &count, timeout_ms, false))
        count = 0;
    for (const OVERLAPPED_ENTRY *packet = packets; packet < packets + count; packet++) {
        int key = (int)packet->lpCompletionKey;
        if (key == KEY_SIGNAL)
            loop.on_signal((int)packet->dwNumberOfBytesTransferred, true);
        else if (key == KEY_CHILD)
            loop.on_child();
        else if (async_pipe_find(key) && async_pipe_find(key)->watcher)
            set_candidate(async_pipe_find(key)->watcher, true);
    }
    run_ready_watchers();
    timers_run_expired();
}
