/* Generalized requests (MPI_Grequest_start): operations that the application implements. */
#include "pt2pt/api.h"

#include <stdlib.h>

struct generalized_request {
    struct callback query, free, cancel;
    void *extra_state;
};

static int call_query_function(struct request *request, MPI_Status *status)
{
    struct generalized_request *generalized = request->owner;
    MPI_Status ignored_status = {0};
    if (!generalized->query.function)
        return MPI_SUCCESS;
    return generalized->query.abi->query_request(
        generalized->query.function, generalized->extra_state,
        status == MPI_STATUS_IGNORE ? &ignored_status : status);
}

static int call_free_function(struct request *request)
{
    struct generalized_request *generalized = request->owner;
    if (!generalized->free.function)
        return MPI_SUCCESS;
    return generalized->free.abi->free_request(generalized->free.function,
                                               generalized->extra_state);
}

static int call_cancel_function(struct request *request)
{
    struct generalized_request generalized = *(struct generalized_request *)request->owner;
    if (!generalized.cancel.function)
        return MPI_SUCCESS;
    bool is_complete = request_is_complete(request);
    int lock_depth = lock_suspend(&vcis->lock);
    int error = generalized.cancel.abi->cancel_request(generalized.cancel.function,
                                                       generalized.extra_state, is_complete);
    lock_resume(&vcis->lock, lock_depth);
    return error;
}

static void destroy_request(struct request *request) { free(request->owner); }

static const struct request_ops generalized_ops = {.cancel = call_cancel_function,
                                                   .query_status = call_query_function,
                                                   .release = call_free_function,
                                                   .destroy = destroy_request};

int generalized_request_start(struct callback query, struct callback release,
                              struct callback cancel, void *state, struct request **request)
{
    struct generalized_request *generalized = allocate(1, sizeof *generalized);
    *generalized = (struct generalized_request){query, release, cancel, state};
    vci_lock(vcis);
    *request = request_new_on_vci(vcis, &generalized_ops);
    (*request)->owner = generalized;
    vci_unlock(vcis);
    return MPI_SUCCESS;
}

/* `handle` is valid even if the application has freed the request; its free function then runs
 * here. */
int generalized_request_complete(MPI_Request handle)
{
    vci_lock(vcis);
    struct request *request = request_find_by_handle((uint32_t)handle_to_bits(handle));
    int error = MPI_SUCCESS;
    if (!request || request->ops != &generalized_ops || request_is_complete(request)) {
        error = error_new(MPI_ERR_REQUEST, "request is not an incomplete generalized request");
    } else if (load_relaxed(&request->object.user_handle_count) > 0) {
        request_complete(request, MPI_SUCCESS);
    } else {
        vci_unlock(vcis);
        error = call_free_function(request);
        vci_lock(vcis);
        request_free(request);
    }
    vci_unlock(vcis);
    return error;
}
