/* Forwards the controller's stdin to a rank on another host, with window-based flow control. */
#include "os/io/ipc_stream.h"
#include "programs/mpiexec/controller/controller.h"

enum { CHUNK_BYTES = 64 * KiB };

static struct {
    struct fd_watcher watcher;
    struct timer retry_timer;
    int host;
    int64_t unacked_bytes;
    bool is_open;
} input;

static void update_event_mask(void)
{
    bool should_read = input.is_open && input.unacked_bytes < CVAR_VALUE(stdin_window_bytes) &&
                       !input.retry_timer.deadline_ns;
    fd_watcher_set_events(&input.watcher, should_read ? WATCH_READ : 0);
}

static void on_retry(struct timer *timer)
{
    (void)timer;
    update_event_mask();
}

static void read_chunk(struct fd_watcher *watcher)
{
    static char chunk[CHUNK_BYTES];
    int64_t read_bytes = IPC_STREAM_WOULD_BLOCK;
    if (ipc_stream_is_background_terminal(watcher->fd))
        timer_start(&input.retry_timer, SECOND / 4);
    else
        read_bytes = ipc_stream_read(watcher->fd, chunk, sizeof chunk);
    if (read_bytes != IPC_STREAM_WOULD_BLOCK) {
        input.is_open = read_bytes > 0;
        input.unacked_bytes += max64(read_bytes, 0);
        struct byte_buffer out = CONTROL_FRAME(CONTROL_INPUT, HOST_ADDRESS(input.host));
        control_put_blob(&out, chunk, (size_t)max64(read_bytes, 0));
        tree_send(out);
    }
    update_event_mask();
}

void stdin_forward_init(int host)
{
    input.watcher = (struct fd_watcher){.fd = STANDARD_INPUT, .on_ready = read_chunk};
    input.retry_timer.on_expire = on_retry;
    input.host = host;
    input.is_open = true;
    update_event_mask();
}

void stdin_forward_handle_ack(struct control_frame *frame)
{
    input.unacked_bytes -= control_get_int64(frame, 0, input.unacked_bytes);
    update_event_mask();
}
