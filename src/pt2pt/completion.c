#include "pt2pt/completion.h"

#include "progress/poll_budget.h"
#include "pt2pt/protocol/protocol.h"

static COLD int make_handle_error(MPI_Request handle, int index)
{
    const char *reason = handle == MPI_REQUEST_NULL
                             ? "MPI_REQUEST_NULL"
                             : "not a request, or has been completed or freed";
    return index < 0 ? error_new(MPI_ERR_REQUEST, "the request is %s", reason)
                     : error_new(MPI_ERR_REQUEST, "request %d of the array is %s", index, reason);
}

ALWAYS_INLINE struct request *find_request(MPI_Request handle)
{
    return object_find(&request_pool, handle);
}

/* Returns NULL for a null or inactive request, which the completion calls skip. */
ALWAYS_INLINE struct request *find_active_request(MPI_Request handle)
{
    struct request *request = find_request(handle);
    return request && load_relaxed(&request->state) != REQUEST_INACTIVE ? request : NULL;
}

static int check_handles(int count, const MPI_Request *handles)
{
    for (int i = 0; i < count; i++)
        if (unlikely(!find_request(handles[i]) && handles[i] != MPI_REQUEST_NULL))
            return make_handle_error(handles[i], i);
    return MPI_SUCCESS;
}

static void set_empty_status(MPI_Status *status)
{
    status_fill(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    if (status != MPI_STATUS_IGNORE)
        status->MPI_ERROR = MPI_SUCCESS;
}

static COLD int redirect_error(const struct request *request, int error)
{
    if (request->errhandler_owner || request->comm)
        error_redirect(request->errhandler_owner ? request->errhandler_owner
                                                 : &request->comm->errhandler_owner);
    return error;
}

static NOINLINE int run_completion_callbacks(enum completion_mode mode, struct request *request,
                                             MPI_Status *status)
{
    const struct request_ops *ops = request->ops;
    int error = ops->query_status ? ops->query_status(request, status) : MPI_SUCCESS;
    int release_error =
        ops->release && mode != COMPLETION_GET_STATUS ? ops->release(request) : MPI_SUCCESS;
    return error ? error : release_error;
}

/* Reports a complete request to the application, then frees or deactivates it unless `mode` is
 * COMPLETION_GET_STATUS. */
ALWAYS_INLINE int retire_request(enum completion_mode mode, struct request *request,
                                 MPI_Request *handle, MPI_Status *status)
{
    int error = request->error;
    request_fill_status(request, status);
    if (unlikely(request->ops->query_status || request->ops->release)) {
        int callback_error = run_completion_callbacks(mode, request, status);
        error = error ? error : callback_error;
    }
    if (unlikely(error))
        redirect_error(request, error);
    if (mode == COMPLETION_GET_STATUS)
        return error;
    struct vci *vci = request->vci;
    vci_lock(vci);
    if (likely(!request->is_cancelled))
        vci_count_progress(vci);
    if (request->is_persistent) {
        store_relaxed(&request->state, REQUEST_INACTIVE);
    } else {
        likely(request->is_simple) ? request_recycle(request) : request_free(request);
        *handle = MPI_REQUEST_NULL;
    }
    send_flush_coalesced(vci);
    vci_unlock(vci);
    return error;
}

/* A wait for any or all requests of an array. */
struct request_array_wait {
    struct wait_condition wait;
    const MPI_Request *handles;
    int count;
    int index; /* of the complete request (any), or the first incomplete one (all) */
};

static bool is_any_complete(struct wait_condition *wait)
{
    struct request_array_wait *array_wait = (struct request_array_wait *)wait;
    for (array_wait->index = 0; array_wait->index < array_wait->count; array_wait->index++) {
        struct request *request = find_active_request(array_wait->handles[array_wait->index]);
        if (request && request_is_complete(request))
            return true;
    }
    return false;
}

static bool are_all_complete(struct wait_condition *wait)
{
    struct request_array_wait *array_wait = (struct request_array_wait *)wait;
    for (; array_wait->index < array_wait->count; array_wait->index++) {
        struct request *request = find_active_request(array_wait->handles[array_wait->index]);
        if (request && !request_is_complete(request))
            return false;
    }
    return true;
}

/* `request` may be on a VCI other than `locked_vci`, whose lock is suspended meanwhile. */
static int get_awaited_peer(struct request *request, struct vci *locked_vci)
{
    int lock_depth = lock_suspend(&locked_vci->lock);
    vci_lock(request->vci);
    int peer = request_is_complete(request) ? NO_PEER : request_get_awaited_peer(request);
    vci_unlock(request->vci);
    lock_resume(&locked_vci->lock, lock_depth);
    return peer;
}

static struct request *find_first_active(int count, const MPI_Request *handles)
{
    for (int i = 0; i < count; i++) {
        struct request *request = find_active_request(handles[i]);
        if (request)
            return request;
    }
    return NULL;
}

/* One exited peer blocks a wait for all; a wait for any is blocked only if every request is. */
static int get_array_awaited_peer(struct wait_condition *wait)
{
    struct request_array_wait *array_wait = (struct request_array_wait *)wait;
    struct vci *locked_vci = find_first_active(array_wait->count, array_wait->handles)->vci;
    bool needs_all = wait->is_complete == are_all_complete;
    int awaited_peer = NO_PEER, unfinalized_peer = NO_PEER;
    for (int i = 0; i < array_wait->count; i++) {
        struct request *request = find_active_request(array_wait->handles[i]);
        int peer = request ? get_awaited_peer(request, locked_vci) : NO_PEER;
        bool has_exited = peer != NO_PEER && peer_has_exited(peer);
        if (request && !needs_all && !has_exited)
            return NO_PEER;
        if (has_exited && !peer_has_finalized(peer))
            unfinalized_peer = peer;
        if (has_exited || awaited_peer == NO_PEER)
            awaited_peer = peer;
    }
    return unfinalized_peer != NO_PEER ? unfinalized_peer : awaited_peer;
}

/* Only a wait for any request blocks on an array, so one cancellation ends it. */
static bool is_any_cancellable(struct wait_condition *wait)
{
    struct request_array_wait *array_wait = (struct request_array_wait *)wait;
    for (int i = 0; i < array_wait->count; i++) {
        struct request *request = find_active_request(array_wait->handles[i]);
        if (request && request_is_cancellable(request))
            return true;
    }
    return false;
}

enum { NONE_ACTIVE = -1, NONE_COMPLETE = -2 };

/* Returns the wait's `index` once `is_complete` holds; otherwise NONE_ACTIVE or NONE_COMPLETE. */
static int wait_or_test_array(enum completion_mode mode, int count, const MPI_Request *handles,
                              bool (*is_complete)(struct wait_condition *))
{
    struct request *first = find_first_active(count, handles);
    if (!first) {
        poll_budget_charge(vcis, POLL_COST_MIN, false);
        return NONE_ACTIVE;
    }
    struct vci *vci = first->vci;
    struct request_array_wait array_wait = {.wait = {.is_complete = is_complete,
                                                     .get_awaited_peer = get_array_awaited_peer,
                                                     .is_cancellable = is_any_cancellable,
                                                     .comm = first->comm},
                                            .handles = handles,
                                            .count = count};
    if (mode == COMPLETION_WAIT)
        wait_until(vci, &array_wait.wait);
    else if (!wait_test(vci, &array_wait.wait))
        return NONE_COMPLETE;
    return array_wait.index;
}

int request_complete_one(enum completion_mode mode, MPI_Request *handle, int *flag,
                         MPI_Status *status)
{
    struct request *request = find_request(*handle);
    if (unlikely(!request && *handle != MPI_REQUEST_NULL))
        return make_handle_error(*handle, -1);
    if (mode != COMPLETION_WAIT &&
        !(*flag = wait_or_test_array(mode, 1, handle, are_all_complete) != NONE_COMPLETE))
        return MPI_SUCCESS;
    if (!request || load_relaxed(&request->state) == REQUEST_INACTIVE) {
        set_empty_status(status);
        return MPI_SUCCESS;
    }
    if (!request_is_complete(request))
        request_wait(request);
    return retire_request(mode, request, handle, status);
}

int request_complete_any(enum completion_mode mode, int count, MPI_Request *handles, int *index,
                         int *flag, MPI_Status *status)
{
    TRY(check_handles(count, handles));
    int selected_index = wait_or_test_array(mode, count, handles, is_any_complete);
    *index = selected_index < 0 ? MPI_UNDEFINED : selected_index;
    if (mode != COMPLETION_WAIT)
        *flag = selected_index != NONE_COMPLETE;
    if (selected_index == NONE_ACTIVE)
        set_empty_status(status);
    return selected_index < 0 ? MPI_SUCCESS
                              : retire_request(mode, find_request(handles[selected_index]),
                                               &handles[selected_index], status);
}

static MPI_Status *get_status_at(MPI_Status *statuses, int status_index)
{
    return statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[status_index];
}

/* Sets the statuses' MPI_ERROR fields, which are written only if some request fails, and then for
 * all requests. Returns the error of the whole call. */
static COLD int record_status_error(int call_error, MPI_Status *statuses, int status_index,
                                    int index, int error)
{
    if (statuses != MPI_STATUSES_IGNORE) {
        for (int i = 0; !call_error && i < status_index; i++)
            statuses[i].MPI_ERROR = MPI_SUCCESS;
        statuses[status_index].MPI_ERROR = error;
    }
    if (call_error)
        return call_error;
    char cause[MPI_MAX_ERROR_STRING];
    error_get_message(error, cause);
    return error_new(MPI_ERR_IN_STATUS, "request %d failed: %s", index, cause);
}

/* The common case of MPI_Waitall, with one lock acquisition. Returns the number of leading requests
 * that it completed. */
static int wait_all_fast_path(int count, MPI_Request *handles, MPI_Status *statuses)
{
    struct request *request = count > 0 ? find_request(handles[0]) : NULL;
    if (!request)
        return 0;
    struct vci *vci = request->vci;
    int completed_count = 0;
    vci_lock(vci);
    while (request && request->vci == vci && request->is_simple) {
        if (!request_is_complete(request))
            request_wait(request);
        if (unlikely(request->error))
            break;
        request_fill_status(request, get_status_at(statuses, completed_count));
        request_recycle(request);
        handles[completed_count++] = MPI_REQUEST_NULL;
        request = completed_count < count ? find_request(handles[completed_count]) : NULL;
    }
    send_flush_coalesced(vci);
    vci_unlock(vci);
    return completed_count;
}

int request_complete_all(enum completion_mode mode, int count, MPI_Request *handles, int *flag,
                         MPI_Status *statuses)
{
    TRY(check_handles(count, handles));
    if (mode != COMPLETION_WAIT &&
        !(*flag = wait_or_test_array(mode, count, handles, are_all_complete) != NONE_COMPLETE))
        return MPI_SUCCESS;
    int call_error = MPI_SUCCESS;
    for (int i = mode == COMPLETION_GET_STATUS ? 0 : wait_all_fast_path(count, handles, statuses);
         i < count; i++) {
        struct request *request = find_active_request(handles[i]);
        int error = MPI_SUCCESS;
        if (request && !request_is_complete(request))
            request_wait(request);
        if (request)
            error = retire_request(mode, request, &handles[i], get_status_at(statuses, i));
        else
            set_empty_status(get_status_at(statuses, i));
        if (unlikely(error || call_error))
            call_error = record_status_error(call_error, statuses, i, i, error);
    }
    return call_error;
}

int request_complete_some(enum completion_mode mode, int count, MPI_Request *handles,
                          int *completed_count, int *indices, MPI_Status *statuses)
{
    TRY(check_handles(count, handles));
    int first = wait_or_test_array(mode, count, handles, is_any_complete), call_error = MPI_SUCCESS;
    *completed_count = first == NONE_ACTIVE ? MPI_UNDEFINED : 0;
    for (int i = first; i >= 0 && i < count; i++) {
        struct request *request = find_active_request(handles[i]);
        if (!request || !request_is_complete(request))
            continue;
        int status_index = (*completed_count)++;
        int error =
            retire_request(mode, request, &handles[i], get_status_at(statuses, status_index));
        indices[status_index] = i;
        if (unlikely(error || call_error))
            call_error = record_status_error(call_error, statuses, status_index, i, error);
    }
    return call_error;
}

static int start_request(struct request *request)
{
    if (unlikely(!request->is_persistent || load_relaxed(&request->state) != REQUEST_INACTIVE))
        return error_new(MPI_ERR_REQUEST,
                         request->is_persistent
                             ? "the request is active; wait for it before starting it again"
                             : "the request is not persistent");
    request_activate(request);
    int error = request->ops->start(request);
    if (unlikely(error))
        store_relaxed(&request->state, REQUEST_INACTIVE);
    return error;
}

int request_start_all(int count, MPI_Request *handles)
{
    for (int i = 0; i < count; i++) {
        struct request *request = find_request(handles[i]);
        if (unlikely(!request))
            return make_handle_error(handles[i], count == 1 ? -1 : i);
        vci_lock(request->vci);
        int error = start_request(request);
        vci_unlock(request->vci);
        if (unlikely(error))
            return redirect_error(request, error);
    }
    return MPI_SUCCESS;
}

int request_cancel(struct request *request)
{
    struct vci *vci = request->vci;
    int error = MPI_SUCCESS;
    vci_lock(vci);
    if (!request->ops->cancel)
        error = redirect_error(
            request, error_new(MPI_ERR_REQUEST, "this kind of request cannot be cancelled"));
    else if (load_relaxed(&request->state) == REQUEST_INACTIVE)
        error = redirect_error(request, error_new(MPI_ERR_REQUEST, "the request is inactive"));
    else
        error = request->ops->cancel(request);
    vci_unlock(vci);
    return error;
}

int request_free_by_user(struct request *request)
{
    struct vci *vci = request->vci;
    int error = MPI_SUCCESS;
    vci_lock(vci);
    enum request_state state = load_relaxed(&request->state);
    if (state == REQUEST_ACTIVE && request->ops->forbids_active_free) {
        vci_unlock(vci);
        return redirect_error(
            request, error_new(MPI_ERR_REQUEST, "an active request of this kind cannot be freed"));
    }
    if (state == REQUEST_COMPLETE && request->ops->release) {
        vci_unlock(vci);
        error = request->ops->release(request);
        vci_lock(vci);
    }
    request_detach(request);
    vci_unlock(vci);
    return error;
}
