/* Ends a job whose ranks only poll after one has exited without finalizing. A failed poll proves
 * nothing, because the application may stop polling, so either condition must hold for about
 * five times TUTTI_EXIT_CHECK_MS:
 *
 * - this process makes no progress, and polls only for peers that have exited; or
 * - it polls on a communicator that contains such a rank, and no member of the job or of the
 *   communicator makes progress or computes, as queries of their activity counts show. */
#pragma once

#include "progress/communicator.h"
#include "progress/wait.h"

/* PACKET_CLOSE_QUERY and PACKET_CLOSE_REPLY with this context, which no communicator has, are an
 * activity query and its reply. They use VCI 0. */
enum { ACTIVITY_QUERY_CONTEXT = CONTEXT_SERVICE };

static inline bool is_activity_packet(const struct packet *packet)
{
    return (packet->kind == PACKET_CLOSE_QUERY || packet->kind == PACKET_CLOSE_REPLY) &&
           packet->envelope.context == ACTIVITY_QUERY_CONTEXT;
}

/* Called after each failed poll while peers_may_have_exited(). No VCI may be locked. */
void exit_monitor_record_poll(struct vci *vci, struct wait_condition *wait);

/* Handles an activity query or reply. Requires the VCI lock. */
COLD void exit_monitor_handle_packet(struct vci *vci, const struct packet *packet);
