#include "programs/mpiexec/controller/output.h"

#include "os/io/ipc_stream.h"
#include "programs/format.h"
#include "programs/mpiexec/tree/tree.h"

#include <errno.h>
#include <string.h>

/* A partial line is written after TUTTI_PARTIAL_LINE_DELAY_MS, and its source then owns the sink.
 * While other sources wait for the rest of the line, the owner's agent is polled for it. A newline
 * is forced after enough consecutive polls have found the owner idle. */
enum {
    MAX_IDLE_POLLS = 20,
    MAX_IDLE_POLLS_SAME_RANK = 5, /* if the owner and the waiting source are one rank's */
    MAX_IDLE_BYTES = 4 * KiB      /* between two polls; a progress bar counts as idle */
};

/* The state of CONTROL_POLL_OUTPUT requests for one partial line. */
struct line_poll {
    bool is_pending;
    int idle_count;
    int64_t next_poll_ns;
    size_t received_bytes; /* since the last reply */
};

struct output_sink {
    struct fd_watcher watcher;
    struct timer timer;
    bool has_failed;
    struct byte_buffer backlog;
    struct list pending_sources; /* sources with pending data */
    size_t pending_bytes;
    struct output_source *partial_line_owner; /* or NULL */
    struct line_poll poll;
};

static struct {
    struct output_sink sinks[2];
    bool is_merged; /* stdout and stderr are the same file */
    bool is_paused, is_flushing;
    void (*on_error)(int error_number);
} output;

static struct output_sink *get_sink(const struct output_source *source)
{
    return &output.sinks[source->fd == STANDARD_ERROR && !output.is_merged];
}

static void update_backpressure(void)
{
    size_t limit = (size_t)CVAR_VALUE(output_backlog_bytes);
    bool should_pause = output_get_backlog_size() > (output.is_paused ? limit / 2 : limit);
    for (int i = 0; i < 2; i++)
        should_pause |= output.sinks[i].partial_line_owner &&
                        output.sinks[i].pending_bytes > (size_t)CVAR_VALUE(output_pending_bytes);
    if (should_pause != output.is_paused)
        tree_send(CONTROL_FRAME(CONTROL_PAUSE_OUTPUT, ALL_AGENTS, should_pause));
    output.is_paused = should_pause;
}

static void poll_partial_line(struct output_sink *sink)
{
    const struct output_source *owner = sink->partial_line_owner;
    if (!owner || owner->is_closed || list_is_empty(&sink->pending_sources) ||
        sink->poll.is_pending ||
        byte_buffer_size(&sink->backlog) > (size_t)CVAR_VALUE(output_backlog_bytes) ||
        clock_now_ns() < sink->poll.next_poll_ns)
        return;
    sink->poll.is_pending = true;
    sink->poll.next_poll_ns = clock_now_ns() + THRESHOLD_NS(partial_line_delay_ms);
    tree_send(CONTROL_FRAME(CONTROL_POLL_OUTPUT, owner->address, owner->fd));
}

static void write_backlog(struct fd_watcher *watcher)
{
    struct output_sink *sink = CONTAINER_OF(watcher, struct output_sink, watcher);
    struct byte_buffer *backlog = &sink->backlog;
    for (int64_t written = 1; written && byte_buffer_size(backlog) && !sink->has_failed;) {
        written = ipc_stream_write_stdio(watcher->fd, byte_buffer_front(backlog),
                                         byte_buffer_size(backlog));
        sink->has_failed = written == IPC_STREAM_CLOSED;
        if (sink->has_failed)
            output.on_error(errno);
        else
            byte_buffer_consume(backlog, (size_t)written);
    }
    if (sink->has_failed)
        byte_buffer_free(backlog);
    fd_watcher_set_events(watcher, byte_buffer_size(backlog) ? WATCH_WRITE : 0);
    update_backpressure();
    poll_partial_line(sink);
}

static void force_newline(struct output_sink *sink)
{
    if (!sink->partial_line_owner)
        return;
    byte_buffer_append(&sink->backlog, "\n", 1);
    sink->partial_line_owner->is_line_broken = true;
    sink->partial_line_owner = NULL;
}

static void append_label(struct output_sink *sink, const struct control_header *address)
{
    if (address->job_index)
        format_append(&sink->backlog, "[%d.%d] ", address->job_index, address->rank);
    else
        format_append(&sink->backlog, "[%d] ", address->rank);
}

/* Moves the first `size` pending bytes of `source` to the backlog. */
static void move_to_backlog(struct output_sink *sink, struct output_source *source, size_t size)
{
    if (sink->partial_line_owner != source || source->complete_bytes)
        sink->poll = (struct line_poll){0};
    else
        sink->poll.received_bytes += size;
    if (sink->partial_line_owner != source)
        force_newline(sink);
    const char *data = byte_buffer_front(&source->pending), *end = data + size;
    data += source->is_line_broken && *data == '\n'; /* a newline was already forced */
    source->is_line_broken = false;
    while (data < end) {
        const char *line_end =
            OPTION_VALUE(LABEL) ? memchr(data, '\n', (size_t)(end - data)) : NULL;
        line_end = line_end ? line_end + 1 : end;
        if (OPTION_VALUE(LABEL) && !sink->partial_line_owner)
            append_label(sink, &source->address);
        byte_buffer_append(&sink->backlog, data, (size_t)(line_end - data));
        sink->partial_line_owner = line_end[-1] == '\n' ? NULL : source;
        data = line_end;
    }
    byte_buffer_consume(&source->pending, size);
    sink->pending_bytes -= size;
    source->complete_bytes = 0;
    source->pending_since_ns = clock_now_ns();
    if (!byte_buffer_size(&source->pending)) {
        list_remove(&source->node);
        byte_buffer_free(&source->pending);
    }
}

static bool can_write(const struct output_sink *sink, const struct output_source *source)
{
    const struct output_source *owner = sink->partial_line_owner;
    if (!owner || owner == source || owner->is_closed || output.is_flushing)
        return true;
    bool is_same_rank = owner->address.job_index == source->address.job_index &&
                        owner->address.rank == source->address.rank;
    return sink->poll.idle_count >= (is_same_rank ? MAX_IDLE_POLLS_SAME_RANK : MAX_IDLE_POLLS);
}

static bool should_flush_partial_line(const struct output_source *source, int64_t now_ns)
{
    return source->is_closed || output.is_flushing ||
           now_ns - source->pending_since_ns >= THRESHOLD_NS(partial_line_delay_ms) ||
           byte_buffer_size(&source->pending) > (size_t)CVAR_VALUE(partial_line_bytes);
}

static void flush_sources(struct timer *timer)
{
    struct output_sink *sink = CONTAINER_OF(timer, struct output_sink, timer);
    int64_t now_ns = clock_now_ns();
    struct output_source *owner = sink->partial_line_owner;
    if (owner && byte_buffer_size(&owner->pending))
        move_to_backlog(sink, owner,
                        owner->complete_bytes ? owner->complete_bytes
                                              : byte_buffer_size(&owner->pending));
    list_for_each_entry (struct output_source, source, &sink->pending_sources)
        if (source->complete_bytes && can_write(sink, source))
            move_to_backlog(sink, source, source->complete_bytes);
    list_for_each_entry (struct output_source, source, &sink->pending_sources)
        if (should_flush_partial_line(source, now_ns) && can_write(sink, source))
            move_to_backlog(sink, source, byte_buffer_size(&source->pending));
    if (!list_is_empty(&sink->pending_sources))
        timer_start(timer, THRESHOLD_NS(partial_line_delay_ms));
    write_backlog(&sink->watcher);
}

void output_init(void (*on_error)(int error_number))
{
    output.on_error = on_error;
    output.is_merged = ipc_stream_is_same_file(STANDARD_OUTPUT, STANDARD_ERROR);
    for (int i = 0; i < 2; i++) {
        struct output_sink *sink = &output.sinks[i];
        sink->watcher = (struct fd_watcher){.fd = STANDARD_OUTPUT + i, .on_ready = write_backlog};
        sink->timer.on_expire = flush_sources;
        list_init(&sink->pending_sources);
    }
}

void output_append(struct output_source *source, const char *data, size_t size)
{
    struct output_sink *sink = get_sink(source);
    if (!size)
        return;
    if (!byte_buffer_size(&source->pending)) {
        list_append(&sink->pending_sources, &source->node);
        source->pending_since_ns = clock_now_ns();
    }
    size_t complete_bytes = size;
    while (complete_bytes && data[complete_bytes - 1] != '\n')
        complete_bytes--;
    if (complete_bytes)
        source->complete_bytes = byte_buffer_size(&source->pending) + complete_bytes;
    byte_buffer_append(&source->pending, data, size);
    sink->pending_bytes += size;
    flush_sources(&sink->timer);
}

void output_handle_poll_reply(struct control_frame *frame)
{
    int fd = control_get_int(frame, STANDARD_OUTPUT, STANDARD_ERROR);
    bool has_output = control_get_int(frame, 0, 1);
    struct output_sink *sink = get_sink(&(struct output_source){.fd = fd});
    if (!sink->poll.is_pending) /* that line has ended */
        return;
    if (has_output)
        sink->poll.next_poll_ns = 0;
    if (sink->poll.received_bytes >= MAX_IDLE_BYTES)
        sink->poll.idle_count = 0;
    else if (!has_output)
        sink->poll.idle_count++;
    sink->poll.is_pending = false;
    sink->poll.received_bytes = 0;
    flush_sources(&sink->timer);
}

void output_close_source(struct output_source *source)
{
    source->is_closed = true;
    if (!list_is_empty(&get_sink(source)->pending_sources))
        flush_sources(&get_sink(source)->timer);
}

void output_release_source(struct output_source *source)
{
    static struct output_source released_source = {.is_closed = true};
    struct output_sink *sink = get_sink(source);
    if (byte_buffer_size(&source->pending)) {
        move_to_backlog(sink, source, byte_buffer_size(&source->pending));
        write_backlog(&sink->watcher);
    }
    if (sink->partial_line_owner == source)
        sink->partial_line_owner = &released_source;
}

void output_print_message(const char *message)
{
    if (!message || !*message)
        return;
    struct output_sink *sink = &output.sinks[!output.is_merged];
    force_newline(sink);
    format_append(&sink->backlog, "tutti: %s\n", message);
    write_backlog(&sink->watcher);
}

void output_flush_all(const char *message)
{
    output.is_flushing = true;
    flush_sources(&output.sinks[0].timer);
    flush_sources(&output.sinks[1].timer);
    output_print_message(message);
}

size_t output_get_backlog_size(void)
{
    return byte_buffer_size(&output.sinks[0].backlog) + byte_buffer_size(&output.sinks[1].backlog);
}
