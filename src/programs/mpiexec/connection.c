#include "programs/mpiexec/connection.h"

#include "core/cvar.h"
#include "os/io/ipc_stream.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { MAX_READ_BYTES = 256 * KiB, HEARTBEATS_PER_SECOND = 2 };

static void update_event_mask(struct control_connection *connection)
{
    int read_mask = connection->is_paused ? 0 : WATCH_READ,
        write_mask = byte_buffer_size(&connection->out) ? WATCH_WRITE : 0;
    bool is_duplex = connection->reader.fd == connection->writer.fd;
    fd_watcher_set_events(&connection->reader, is_duplex ? read_mask | write_mask : read_mask);
    fd_watcher_set_events(&connection->writer, is_duplex ? 0 : write_mask);
}

static void flush_output(struct control_connection *connection)
{
    size_t size = byte_buffer_size(&connection->out);
    int64_t written =
        connection->is_open
            ? ipc_stream_write(connection->writer.fd, byte_buffer_front(&connection->out), size)
            : IPC_STREAM_CLOSED;
    /* After a write error, keep reading: the peer's last frames and EOF are still to come. */
    byte_buffer_consume(&connection->out, written == IPC_STREAM_CLOSED ? size : (size_t)written);
    if (connection->is_open)
        update_event_mask(connection);
}

static void write_pending(struct control_connection *connection)
{
    bool was_congested = connection_is_congested(connection);
    if (byte_buffer_size(&connection->out))
        flush_output(connection);
    if (was_congested && !connection_is_congested(connection) && connection->on_uncongested)
        connection->on_uncongested(connection);
}

static void skip_to_banner(struct control_connection *connection)
{
    size_t length = strlen(connection->banner);
    while (connection->banner && byte_buffer_size(&connection->in) >= length) {
        bool is_match = !memcmp(byte_buffer_front(&connection->in), connection->banner, length);
        byte_buffer_consume(&connection->in, is_match ? length : 1);
        if (is_match)
            connection->banner = NULL;
    }
}

static void read_and_dispatch(struct control_connection *connection)
{
    /* Most connections carry a few small frames, so the buffer grows only when it fills. */
    size_t read_size =
        (size_t)min64(max64((int64_t)(2 * byte_buffer_size(&connection->in)), KiB), MAX_READ_BYTES);
    char *end = byte_buffer_reserve(&connection->in, read_size);
    int64_t read_bytes =
        ipc_stream_read(connection->reader.fd, end, connection->in.capacity - connection->in.end);
    if (read_bytes > 0) {
        connection->in.end += (size_t)read_bytes;
        connection->missed_count = 0;
    }
    if (connection->banner)
        skip_to_banner(connection);
    struct control_frame frame;
    while (!connection->banner && !connection->should_close) {
        enum parse_result result = control_parse_frame(&connection->in, &frame);
        if (result == PARSE_INCOMPLETE)
            break;
        if (result == PARSE_OK)
            connection->on_frame(connection, &frame);
        connection->should_close |= result == PARSE_INVALID || frame.is_malformed;
    }
    if (read_bytes == IPC_STREAM_CLOSED || connection->should_close) {
        connection_close(connection);
        connection->on_close(connection);
    }
}

static void on_reader_ready(struct fd_watcher *watcher)
{
    struct control_connection *connection =
        CONTAINER_OF(watcher, struct control_connection, reader);
    write_pending(connection);
    if (!connection->is_paused)
        read_and_dispatch(connection);
}

static void on_writer_ready(struct fd_watcher *watcher)
{
    write_pending(CONTAINER_OF(watcher, struct control_connection, writer));
}

void connection_open(struct control_connection *connection, int input_fd, int output_fd)
{
    connection->reader = (struct fd_watcher){.fd = input_fd, .on_ready = on_reader_ready};
    connection->writer = (struct fd_watcher){.fd = output_fd, .on_ready = on_writer_ready};
    connection->is_open = true;
    ipc_stream_set_nonblocking(input_fd);
    if (output_fd != input_fd)
        ipc_stream_set_nonblocking(output_fd);
    update_event_mask(connection);
}

void connection_close(struct control_connection *connection)
{
    if (!connection->is_open)
        return;
    connection->is_open = false;
    timer_stop(&connection->heartbeat_timer);
    fd_watcher_set_events(&connection->reader, 0);
    fd_watcher_set_events(&connection->writer, 0);
    ipc_stream_close(connection->reader.fd);
    if (connection->writer.fd != connection->reader.fd)
        ipc_stream_close(connection->writer.fd);
    byte_buffer_free(&connection->in);
    byte_buffer_free(&connection->out);
}

void connection_send(struct control_connection *connection, struct byte_buffer out)
{
    bool is_blocked = byte_buffer_size(&connection->out);
    control_end_frame(&out);
    byte_buffer_append(&connection->out, byte_buffer_front(&out), byte_buffer_size(&out));
    byte_buffer_free(&out);
    if (!is_blocked)
        flush_output(connection);
}

void connection_forward(struct control_connection *connection, const struct control_frame *frame)
{
    struct byte_buffer out = CONTROL_FRAME(frame->header.type, frame->header);
    byte_buffer_append(&out, frame->payload, frame->header.size);
    connection_send(connection, out);
}

struct byte_buffer make_failure_frame(struct control_header address, int status, const char *format,
                                      ...)
{
    char message[4 * KiB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    struct byte_buffer out = CONTROL_FRAME(CONTROL_FAILED, address, status);
    control_put_string(&out, message);
    return out;
}

void connection_set_paused(struct control_connection *connection, bool is_paused)
{
    connection->is_paused = is_paused;
    if (connection->is_open)
        update_event_mask(connection);
}

bool connection_is_congested(const struct control_connection *connection)
{
    return byte_buffer_size(&connection->out) > (size_t)CVAR_VALUE(control_queue_bytes);
}

void connection_shutdown(struct control_connection *connection)
{
    connection_send(connection, CONTROL_FRAME(CONTROL_SHUTDOWN, NO_ADDRESS));
    while (connection->is_open && byte_buffer_size(&connection->out))
        event_loop_run_once();
}

/* Counts intervals, not elapsed time, so that a pause of this process is no failure of its peer. */
static void on_heartbeat_timer(struct timer *timer)
{
    struct control_connection *connection =
        CONTAINER_OF(timer, struct control_connection, heartbeat_timer);
    if (connection->is_paused || connection->is_peer_suspended)
        connection->missed_count = 0;
    if (connection->missed_count++ > CVAR_VALUE(host_timeout) * HEARTBEATS_PER_SECOND) {
        connection->has_timed_out = true;
        connection_close(connection);
        connection->on_close(connection);
        return;
    }
    if (!byte_buffer_size(&connection->out))
        connection_send(connection, CONTROL_FRAME(CONTROL_HEARTBEAT, NO_ADDRESS));
    connection_start_heartbeat(connection);
}

void connection_start_heartbeat(struct control_connection *connection)
{
    connection->heartbeat_timer.on_expire = on_heartbeat_timer;
    timer_start(&connection->heartbeat_timer, SECOND / HEARTBEATS_PER_SECOND);
}
