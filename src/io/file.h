/* The file object, shared by the files of this layer. The VCI lock of its communicator protects the
 * fields that accesses modify; the view and the hints change only while no access is active. */
#pragma once

#include "coll/error_allreduce.h"
#include "io/api.h"
#include "io/view.h"
#include "os/io/disk_file.h"
#include "progress/poll_budget.h"
#include "rma/root_window.h"

/* A ticket counter that serializes a stage of the accesses in the order in which they started. */
struct ticket_sequencer {
    uint64_t next_ticket, current_ticket;
};

static inline void ticket_sequencer_advance(struct ticket_sequencer *sequencer)
{
    if (++sequencer->current_ticket != sequencer->next_ticket)
        wake_waiters();
}

/* Progress polls every hook, so only the oldest few nonblocking accesses of a queue have one.
 * Independent accesses have their own queue, so that they never wait behind collective ones. */
struct access_queue {
    int active_count;
    struct list deferred; /* oldest first */
};

/* The collective buffering hints, equal on all ranks; indices in an allreduce's `max_values`. */
enum file_hint { HINT_BUFFERING, HINT_BLOCK_SIZE, HINT_AGGREGATORS, HINT_COUNT };

struct file {
    struct errhandler_owner errhandler_owner;
    struct comm *comm; /* private */
    int amode, host_count;
    char *name;
    char *delete_on_close_path; /* set on rank 0 only */
    struct disk_file disk;
    struct file_view view;
    bool is_disk_open, is_atomic;
    int64_t hints[HINT_COUNT];
    struct info *open_info;
    struct root_window *root_window; /* the shared counter and the lock for atomic mode */
    struct two_phase *two_phase;     /* created on first use */

    /* File pointers count etypes. The shared pointer is `shared_base` plus the shared counter,
     * which only independent accesses increment. Collective calls need not access the counter: it
     * equals the sum of all ranks' `shared_increments`, and they move the pointer by changing
     * `shared_base`. */
    int64_t individual_pointer;
    uint64_t shared_base, shared_increments;

    int64_t active_access_count;
    struct ticket_sequencer collective_sequencer, shared_sequencer;
    struct access_queue independent_queue, collective_queue;
    struct request *split_request; /* of the active split collective */
    int split_flags;
    struct error_record *write_error; /* of the first failed write; MPI_File_close returns it */
    struct file_close_state *close_state;
};

/* The result of polling a state machine. */
enum io_progress { PROGRESS_NONE, PROGRESS_SOME, PROGRESS_DONE };

/* Returns true if `*pending` is NULL or complete. A complete request is freed and set to NULL, and
 * its error is stored in `*error` unless that is already set. Needs the VCI lock held. */
static inline bool io_try_reap_request(struct request **pending, int *error)
{
    if (!*pending)
        return true;
    if (!request_is_complete(*pending))
        return false;
    *error = *error ? *error : (*pending)->error;
    request_free(*pending);
    *pending = NULL;
    return true;
}

static inline int io_get_awaited_peer(const struct request *pending)
{
    return pending && !request_is_complete(pending) ? request_get_awaited_peer(pending) : NO_PEER;
}

/* Converts an errno value to the error "cannot `verb` `name`", or 0 to MPI_SUCCESS. */
int file_make_error(const char *verb, const char *name, int system_error);

/* Returns an error if the file's amode forbids any of the operations in the bit mask `required`. */
enum file_mode_requirement { NEEDS_READING = 1, NEEDS_WRITING = 2, NEEDS_SEEKING = 4 };
int file_check_mode(const struct file *file, int required);

/* Charges the polling budget for a call that did not wait, so that a loop of such calls drives
 * progress. */
static inline void file_charge_call(const struct file *file)
{
    bool serves_lock = file->is_atomic && root_window_is_serving(file->root_window);
    poll_budget_charge(file->comm->vci, serves_lock ? POLL_COST_MAX : POLL_COST_MEDIUM, false);
}

/* Waits until `poll`, which runs with the VCI lock held, first returns true. */
typedef bool file_poll_function(struct file *file, void *argument);
void file_wait_until(struct file *file, file_poll_function *poll, void *argument);

/* Waits for this process's accesses, whose collectives must come before the caller's. */
void file_wait_for_accesses(struct file *file);

/* Computes the view's layout if a user-defined datarep deferred that. No VCI lock may be held. */
int file_resolve_view_layout(struct file *file);

/* Collective: returns the shared counter after every rank has completed its accesses. */
int file_allreduce_shared_counter(struct file *file, uint64_t *counter);

/* Advances the shared pointer by `etype_count` and stores its `*old_position`. The standard has the
 * initiating call update the pointer, so even a nonblocking access waits here: for an earlier
 * ordered access to do so, and for rank 0's reply on another host. Needs the VCI lock held. */
int file_advance_shared_pointer(struct file *file, int64_t etype_count, int64_t *old_position);

/* Sets the default hints. */
void file_hints_init(struct file *file, struct info *info);

/* Stores this rank's hints, as updated by `info`, in `hints`. After their allreduce,
 * file_hints_apply() sets them on `file`. */
void file_hints_propose(const struct file *file, struct info *info, int64_t *hints);
void file_hints_apply(struct file *file, const int64_t *hints);

/* The permissions for a new file, from the "file_perm" hint. */
int file_hints_get_permissions(struct info *info);
