/* A read or write in progress: a state machine that a progress hook runs. It passes through the
 * stages that its flags require, with bounded work per poll, and then completes its request. */
#pragma once

#include "io/two_phase/two_phase.h"

/* Allgathered at the start of a collective access. */
struct collective_access_info {
    struct rank_access_pattern pattern;
    int64_t etype_count;
    uint64_t shared_increments;
    int32_t has_argument_error, is_remote;
};

struct file_access {
    struct progress_hook progress_hook;
    struct access_queue *queue; /* NULL if blocking, or completed by the initiating call */
    struct list deferred_node;
    struct io_transfer transfer;
    struct request *request;
    enum io_progress (*stage)(struct file_access *access);
    int flags;
    int64_t etype_count;
    int64_t pointer_after; /* the individual pointer after this access, or 0 */
    uint64_t collective_ticket, shared_ticket;
    bool has_argument_error; /* on this or another rank */
    bool is_locked, is_two_phase_write;
    struct request *allgather_request;
    struct error_allreduce error_allreduce;
    struct collective_access_info rank_infos[]; /* by rank, if it is collective */
};

/* Sets the start of the transfer to `etype_offset` in the view, unless it has already failed. */
void file_access_set_start(struct file_access *access, int64_t etype_offset);

/* Runs the first stages in the calling thread, and returns the request, which frees `access`. Needs
 * the VCI lock held. */
struct request *file_access_start(struct file_access *access, bool is_blocking);
