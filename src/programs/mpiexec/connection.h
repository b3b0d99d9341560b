/* A nonblocking, buffered stream of control frames to another process, driven by the event loop,
 * with an optional heartbeat. The caller owns the structure and may free it in `on_close`. */
#pragma once

#include "control/protocol.h"
#include "os/io/event_loop.h"

struct control_connection {
    /* If the callback leaves the frame malformed, the connection is closed. */
    void (*on_frame)(struct control_connection *connection, struct control_frame *frame);
    /* The last callback; the connection is already closed, and it may be freed here. */
    void (*on_close)(struct control_connection *connection);
    /* Optional. Called when the connection stops being congested. */
    void (*on_uncongested)(struct control_connection *connection);
    /* If set, input is discarded up to and including this string. */
    const char *banner;

    struct fd_watcher reader, writer; /* `writer` is unused for a duplex fd */
    struct byte_buffer in, out;
    bool is_open, is_paused, should_close;

    struct timer heartbeat_timer;
    int missed_count; /* heartbeat intervals since the last input */
    bool is_peer_suspended, has_timed_out;
};

/* Set the callbacks first. */
void connection_open(struct control_connection *connection, int input_fd, int output_fd);
void connection_close(struct control_connection *connection);

/* Both discard the frame if the connection is closed. */
void connection_send(struct control_connection *connection, struct byte_buffer out);
void connection_forward(struct control_connection *connection, const struct control_frame *frame);

/* Returns a CONTROL_FAILED frame. The failure affects the job in `address`; or, with HOST_FAILURE,
 * the jobs on one host or on ALL_HOSTS. */
#define HOST_FAILURE(index) ((struct control_header){.host = (index), .job_index = -1})
PRINTF_LIKE(3)
struct byte_buffer make_failure_frame(struct control_header address, int status, const char *format,
                                      ...);

void connection_set_paused(struct control_connection *connection, bool is_paused);

/* Returns true if so much output is queued that producers should pause. */
bool connection_is_congested(const struct control_connection *connection);

/* Sends CONTROL_SHUTDOWN and runs the event loop until it is written. */
void connection_shutdown(struct control_connection *connection);

/* Sends heartbeats. If nothing is received within TUTTI_HOST_TIMEOUT, sets `has_timed_out`, closes
 * the connection and calls `on_close`, which must not free it. */
void connection_start_heartbeat(struct control_connection *connection);
