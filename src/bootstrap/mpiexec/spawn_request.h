/* Requests from a process to mpiexec that implement MPI_Comm_spawn. Thread-safe. The caller owns
 * each spawn_request and must keep it valid until spawn_request_free(). */
#pragma once

#include "control/app_context.h"
#include "util/byte_buffer.h"
#include "util/list.h"

struct spawn_app {
    struct app_context app;
    char *hosts; /* --host syntax; empty lets mpiexec choose */
};

/* One side of a spawn: the parents' root, or rank 0 of the children. The two exchange data through
 * mpiexec until they can communicate directly. */
struct spawn_request {
    struct list node;
    int64_t id; /* 0 on the children's side */
    int fd;     /* becomes readable when a reply may have arrived */
    bool has_reply;
    struct byte_buffer reply;
    char *error_message;
};

/* Start a request on the parent or child side. The first launches an mpiexec if there is none. */
int spawn_request_start(struct spawn_request *request, const struct spawn_app *apps, int count);
void spawn_request_start_child(struct spawn_request *request);

/* Sends `out` to the other side. After both sides have sent with `is_last`, a failure of the
 * children is no longer reported as a spawn failure. */
void spawn_request_send(struct spawn_request *request, const struct byte_buffer *out, bool is_last);

/* If the other side's payload has arrived, sets `*has_reply` and moves the payload to `in`. */
int spawn_request_poll(struct spawn_request *request, struct byte_buffer *in, bool *has_reply);

void spawn_request_free(struct spawn_request *request);

/* Reports that this process has connected to or disconnected from `other_job`. mpiexec terminates a
 * job when a connected job fails. */
void spawn_report_job_connection(uint64_t other_job, bool is_connected);
