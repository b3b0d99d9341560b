/* The stdin, stdout and stderr of an agent's ranks. */
#include "os/io/ipc_stream.h"
#include "programs/mpiexec/agent/agent_internal.h"

enum { CHUNK_BYTES = 64 * KiB };

static bool is_paused_by_controller, has_paused_streams;

/* For the rank that reads stdin, when that is forwarded from another host. */
static struct {
    struct fd_watcher pipe;
    struct byte_buffer pending;
    bool is_eof;
} input = {.pipe.fd = NO_FD};

static void close_watcher(struct fd_watcher *watcher)
{
    fd_watcher_set_events(watcher, 0);
    ipc_stream_close(watcher->fd);
    watcher->fd = NO_FD;
}

/* Returns the number of bytes forwarded. */
static int64_t forward_output(struct rank_output_stream *stream)
{
    static char chunk[CHUNK_BYTES];
    int64_t read_bytes = ipc_stream_read(stream->watcher.fd, chunk, sizeof chunk);
    if (read_bytes == IPC_STREAM_WOULD_BLOCK)
        return 0;
    if (read_bytes == IPC_STREAM_CLOSED) {
        close_watcher(&stream->watcher);
        return 0;
    }
    struct byte_buffer out = CONTROL_FRAME(CONTROL_OUTPUT, rank_get_address(stream->rank),
                                           STANDARD_OUTPUT + (stream - stream->rank->streams));
    control_put_blob(&out, chunk, (size_t)read_bytes);
    agent_send(out);
    return read_bytes;
}

static void on_output(struct fd_watcher *watcher)
{
    struct rank_output_stream *stream = CONTAINER_OF(watcher, struct rank_output_stream, watcher);
    if (!is_paused_by_controller && !connection_is_congested(&agent.upstream)) {
        forward_output(stream);
    } else if (stream->unthrottled_bytes > 0) {
        stream->unthrottled_bytes -= forward_output(stream);
    } else {
        fd_watcher_set_events(watcher, 0); /* backpressure: the rank blocks on its pipe */
        has_paused_streams = true;
    }
}

void rank_stdio_resume(struct control_connection *upstream)
{
    if (!has_paused_streams || is_paused_by_controller || connection_is_congested(upstream))
        return;
    has_paused_streams = false;
    for_each_local_rank (rank)
        for (int i = 0; i < 2; i++)
            if (rank->streams[i].watcher.fd != NO_FD)
                fd_watcher_set_events(&rank->streams[i].watcher, WATCH_READ);
}

void rank_stdio_handle_pause(struct control_frame *frame)
{
    is_paused_by_controller = control_get_int(frame, 0, 1);
    rank_stdio_resume(&agent.upstream);
}

void rank_stdio_handle_poll(struct control_frame *frame)
{
    int fd = control_get_int(frame, STANDARD_OUTPUT, STANDARD_ERROR);
    struct local_rank *rank = agent_find_rank(frame->header.job_index, frame->header.rank);
    struct rank_output_stream *stream = rank ? &rank->streams[fd - STANDARD_OUTPUT] : NULL;
    bool has_output = stream && stream->watcher.fd != NO_FD && forward_output(stream);
    agent_send(CONTROL_FRAME(CONTROL_OUTPUT_POLLED, NO_ADDRESS, fd, has_output));
}

void rank_stdio_drain(struct local_rank *rank)
{
    /* Read at most the maximum pipe size, because the rank's descendants may still be writing. */
    for (int i = 0; i < 2; i++) {
        struct rank_output_stream *stream = &rank->streams[i];
        for (int64_t remaining = MiB, read_bytes = 1;
             remaining > 0 && read_bytes && stream->watcher.fd != NO_FD; remaining -= read_bytes)
            read_bytes = forward_output(stream);
        /* A filter such as tee outlives the rank, and must not be killed while output is paused. */
        stream->unthrottled_bytes = MiB;
        if (stream->watcher.fd != NO_FD)
            fd_watcher_set_events(&stream->watcher, WATCH_READ);
    }
}

static void write_stdin(struct fd_watcher *pipe)
{
    size_t size = byte_buffer_size(&input.pending);
    int64_t written_bytes =
        size ? ipc_stream_write(pipe->fd, byte_buffer_front(&input.pending), size) : 0;
    if (written_bytes > 0) {
        byte_buffer_consume(&input.pending, (size_t)written_bytes);
        agent_send(CONTROL_FRAME(CONTROL_INPUT_ACK, NO_ADDRESS, written_bytes));
    }
    if (written_bytes == IPC_STREAM_CLOSED || (input.is_eof && !byte_buffer_size(&input.pending)))
        close_watcher(pipe);
    else
        fd_watcher_set_events(pipe, byte_buffer_size(&input.pending) ? WATCH_WRITE : 0);
}

void rank_stdio_handle_input(struct control_frame *frame)
{
    size_t size;
    const void *bytes = control_get_blob(frame, &size);
    if (input.pipe.fd == NO_FD)
        return;
    byte_buffer_append(&input.pending, bytes, size);
    input.is_eof |= !size;
    write_stdin(&input.pipe);
}

bool rank_stdio_open(struct local_rank *rank, int fds[3])
{
    const struct job_spec *spec = &rank->job->spec;
    int pipe[2];
    fds[STANDARD_INPUT] = fds[STANDARD_OUTPUT] = fds[STANDARD_ERROR] = NO_FD;
    for (int i = 0; i < 2; i++) {
        /* stdio is line-buffered only on a terminal. Ptys are limited, so fall back to a pipe. */
        if (!(i == 0 && spec->is_stdout_terminal && ipc_stream_create_pty(pipe)) &&
            !ipc_stream_create_pipe(pipe))
            return false;
        fds[STANDARD_OUTPUT + i] = pipe[1];
        ipc_stream_set_nonblocking(pipe[0]);
        rank->streams[i] = (struct rank_output_stream){
            .watcher = {.fd = pipe[0], .on_ready = on_output}, .rank = rank};
        fd_watcher_set_events(&rank->streams[i].watcher, WATCH_READ);
    }
    if (rank->world_rank != spec->stdin_rank)
        return true;
    if (agent.is_controller_host) {
        fds[STANDARD_INPUT] = STANDARD_INPUT;
        return true;
    }
    if (!ipc_stream_create_pipe(pipe))
        return false;
    fds[STANDARD_INPUT] = pipe[0];
    ipc_stream_set_nonblocking(pipe[1]);
    input.pipe = (struct fd_watcher){.fd = pipe[1], .on_ready = write_stdin};
    return true;
}

void rank_stdio_close_child_fds(const int fds[3])
{
    for (int i = 0; i < 3; i++)
        if (fds[i] != STANDARD_INPUT)
            ipc_stream_close(fds[i]);
}
