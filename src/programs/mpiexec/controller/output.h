/* Merges the ranks' output into the controller's stdout and stderr. Lines from different ranks are
 * never interleaved, and a slow or blocked reader delays only the ranks that write. */
#pragma once

#include "control/codec.h"
#include "os/io/event_loop.h"

/* One output stream of one rank. Set `address` and `fd`; zero the other fields. */
struct output_source {
    struct control_header address;
    int fd;
    struct byte_buffer pending;
    size_t complete_bytes;    /* the prefix of `pending` that is whole lines */
    int64_t pending_since_ns; /* when the first pending byte arrived */
    bool is_closed;           /* its last line will not be completed */
    bool is_line_broken;      /* a newline was forced, and nothing written since */
    struct list node;         /* in its sink's `pending_sources` */
};

/* `on_error` receives the errno of a failed write; later output to that fd is dropped. */
void output_init(void (*on_error)(int error_number));
void output_append(struct output_source *source, const char *data, size_t size);
void output_close_source(struct output_source *source);
void output_handle_poll_reply(struct control_frame *frame);

/* Flushes the pending data of a closed `source`, so that it can be freed. */
void output_release_source(struct output_source *source);

/* Prints `message` as a line from mpiexec, unless it is NULL or empty. */
void output_print_message(const char *message);

/* Flushes all partial lines, then prints `message` unless it is empty. */
void output_flush_all(const char *message);
size_t output_get_backlog_size(void); /* bytes that the reader has not taken */
