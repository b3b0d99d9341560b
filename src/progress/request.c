#include "progress/request.h"

/* A VCI keeps the pool slots that it allocates, so a request needs no lock but the VCI's. */
struct object_pool request_pool = {.kind = OBJECT_REQUEST, .object_size = sizeof(struct request)};

void vci_add_free_request(struct vci *vci)
{
    struct request *request = object_new(&request_pool);
    request->vci = vci;
    request->next_in_vci = vci->all_requests;
    vci->all_requests = request;
    vci->free_requests = request;
}

void request_free(struct request *request)
{
    if (request->ops->destroy)
        request->ops->destroy(request);
    if (unlikely(request->buffer.layout))
        object_release(request->buffer.layout);
    request->is_persistent = false;
    request->errhandler_owner = NULL;
    request->on_complete = NULL;
    request->owner = NULL;
    request->buffer.layout = NULL;
    request->buffer.gpu = NULL;
    request_recycle(request);
}

struct request *request_find_by_handle(uint32_t handle)
{
    struct request *request = (struct request *)pool_get_slot(&request_pool, handle);
    return request && request->object.handle == handle && request->ops ? request : NULL;
}

void request_detach(struct request *request)
{
    store_relaxed(&request->object.user_handle_count, 0);
    if (load_relaxed(&request->state) == REQUEST_ACTIVE)
        request->on_complete = request_free;
    else
        request_free(request);
}

int request_wait_and_free(struct request *request, MPI_Status *status)
{
    struct vci *vci = request->vci;
    vci_lock(vci);
    if (!request_is_complete(request))
        request_wait(request);
    int error = request->error;
    request_fill_status(request, status);
    request_free(request);
    vci_unlock(vci);
    return error;
}

void comm_release_deferred(struct comm *comm)
{
    int reference_count = comm->deferred_release_count;
    comm->deferred_release_count = 0;
    while (reference_count-- > 0)
        object_release(comm);
}

void comm_release(struct comm *comm)
{
    struct vci *vci = comm->vci;
    vci_lock(vci);
    bool is_in_use = comm->request_count > 0;
    comm->deferred_release_count += is_in_use;
    vci_unlock(vci);
    if (!is_in_use)
        object_release(comm);
}
