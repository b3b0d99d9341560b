/* Sends and receives whose buffers are in GPU memory; the peer needs no special handling. A long
 * message is an RTS without payload, and its data is staged through a pipeline. Within a host the
 * sender may first send an IPC handle, to which the receiver replies with FIN, or with a second CTS
 * if it cannot use it. A failed send fails its receive. Every function requires the VCI lock. */
#pragma once

#include "pt2pt/protocol/protocol.h"

/* Sends the envelope packet; returns false if there is no space. Unless `kind` is PACKET_RTS, the
 * packet carries the message, or reports that it could not be read. */
bool pt2pt_gpu_send_envelope(struct request *send, enum packet_kind kind);

/* Sends the next packet after a CTS, of at most `max_bytes`. Returns false if there is no space. */
bool pt2pt_gpu_send_data(struct request *send, int64_t max_bytes);

void pt2pt_gpu_receive_data(struct request *receive, const char *payload, int64_t length);

/* Handles PACKET_GPU_IPC_HANDLE and PACKET_GPU_ERROR. */
void pt2pt_gpu_handle_packet(struct request *receive, const struct packet *packet,
                             const char *payload);

/* Closes the pipeline of `request`, and records any error in `request->error`. */
void pt2pt_gpu_close_pipeline(struct request *request);

/* An RTS with send handle 0 represents a message that the sender could not read from its GPU. */
static inline bool unexpected_message_is_failed_send(const struct unexpected_message *unexpected)
{
    return unexpected->kind == PACKET_RTS && unexpected->send_handle == 0;
}

COLD void pt2pt_gpu_record_failed_send(struct request *receive);
