/* State and request tracking shared by the origin and target sides of active messages. */
#include "rma/am/am.h"

#include <stdlib.h>

void am_context_create(struct win *win)
{
    win->am = allocate(1, sizeof *win->am);
    win->am->win = win;
    vci_lock(win->vci);
    if (win->self->control)
        am_target_init(win->am);
    vci_unlock(win->vci);
}

struct am_peer *am_get_peer(struct am_context *am, int rank)
{
    struct rma_target *target = &am->win->targets[rank];
    if (!target->am_peer) {
        struct am_peer *am_peer = allocate(1, sizeof *am_peer);
        am_peer->next = am->peers;
        am_peer->rank = rank;
        list_init(&am_peer->outstanding);
        list_init(&am_peer->backlog);
        am->peers = target->am_peer = am_peer;
    }
    return target->am_peer;
}

void am_abort_on_malformed(const struct am_peer *am_peer)
{
    error_fatal("malformed active message from window rank %d", am_peer->rank);
}

void am_track_request(struct am_context *am, struct request *request,
                      void (*on_complete)(struct request *request), void *owner)
{
    am->active_request_count++;
    request->owner = owner;
    if (request_is_complete(request))
        on_complete(request);
    else
        request->on_complete = on_complete;
}

bool am_reap_request(struct am_context *am, struct request *request)
{
    bool is_not_cancelled = !request->is_cancelled;
    if (!am->error)
        am->error = request->error;
    am->active_request_count--;
    request_free(request);
    return is_not_cancelled;
}

static bool is_drained(struct wait_condition *wait)
{
    return CONTAINER_OF(wait, struct am_context, drain_wait)->active_request_count == 0;
}

void am_context_drain(struct am_context *am)
{
    am->drain_wait.is_complete = is_drained;
    wait_until(am->win->vci, &am->drain_wait);
}

void am_context_destroy(struct am_context *am)
{
    vci_lock(am->win->vci);
    am_target_finalize(am);
    vci_unlock(am->win->vci);
    for (struct am_peer *am_peer = am->peers, *next; am_peer; am_peer = next) {
        next = am_peer->next;
        free(am_peer->rejected_ids);
        free(am_peer);
    }
    free(am);
}
