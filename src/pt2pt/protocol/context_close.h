/* The context close protocol. A rank that is done with a communicator must wait for the rendezvous
 * sends and the receives that the application has freed, but not for those that can never match. So
 * it sends CLOSE_QUERY to the peers that could match them, and each sends CLOSE_REPLY once it has
 * closed the context too. */
#pragma once

#include "progress/request.h"

/* Frees the unanswered queries. The remaining functions require the VCI lock. */
void context_close_unload(void);

/* Records that this process will post no more receives on `comm` and has sent all its envelopes,
 * and replies to the queries that have arrived. */
void context_close(struct comm *comm);

/* Returns true if an active `request` is unmatched and the application is not waiting for it. */
bool context_close_applies_to(const struct request *request);

/* Queries the peers for such a request, which completes as cancelled once they have replied. */
void context_close_send_query(struct request *request);

/* Treats the queried peer's exit as its reply. Returns true if it has exited. */
bool context_close_check_peer_exit(struct request *request);

/* Handles PACKET_CLOSE_QUERY and PACKET_CLOSE_REPLY. */
void context_close_handle_packet(struct vci *vci, const struct packet *packet);
