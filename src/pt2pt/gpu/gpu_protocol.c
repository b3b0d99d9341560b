#include "pt2pt/gpu/gpu_protocol.h"

#include "core/cvar.h"
#include "datatype/gpu/gpu_pack.h"

#include <stdlib.h>

/* Messages beyond the limit are copied one packet at a time, which bounds pinned memory. */
static atomic_int pipeline_count;

static bool is_pipeline_unavailable(const struct request *request)
{
    return !request->pipeline && pipeline_count >= CVAR_VALUE(gpu_pipeline_count);
}

static struct gpu_pipeline *get_pipeline(struct request *request, int64_t bytes, bool is_write)
{
    if (!request->pipeline) {
        request->pipeline = allocate(1, sizeof *request->pipeline);
        *request->pipeline =
            gpu_pipeline_make(&request->buffer, request->stream_offset + bytes, is_write);
        pipeline_count++;
    }
    return request->pipeline;
}

static void record_error(struct request *request, int error)
{
    if (!request->error)
        request->error = error;
}

void pt2pt_gpu_close_pipeline(struct request *request)
{
    record_error(request, gpu_pipeline_close(request->pipeline));
    free(request->pipeline);
    request->pipeline = NULL;
    pipeline_count--;
}

/* Returns up to `max_bytes` of the next data before `end`, and sets `*is_temporary` if the pipeline
 * must be closed once the data is used. A transport that queues packets could read the data after
 * the pipeline has advanced, so a layout forces it to copy. */
static struct buffer read_next_fragment(struct request *send, int64_t end, int64_t max_bytes,
                                        bool *is_temporary)
{
    *is_temporary = is_pipeline_unavailable(send);
    struct gpu_pipeline *pipeline =
        get_pipeline(send, *is_temporary ? send->sent_bytes + max_bytes : end, false);
    char *data =
        max_bytes ? gpu_pipeline_read(pipeline, send->stream_offset + send->sent_bytes, &max_bytes)
                  : "";
    return (struct buffer){
        data, max_bytes,
        endpoint_needs_flush(send->endpoint) ? datatype_get_predefined(MPI_BYTE) : NULL, NULL};
}

static bool finish_packet(struct request *send, bool is_temporary, bool is_sent)
{
    if (is_temporary)
        pt2pt_gpu_close_pipeline(send);
    return is_sent;
}

bool pt2pt_gpu_send_envelope(struct request *send, enum packet_kind kind)
{
    bool is_eager = kind != PACKET_RTS;
    send->should_try_gpu_ipc = send->endpoint->transport->register_gpu != NULL;
    bool is_temporary = false;
    struct buffer data = is_eager ? read_next_fragment(send, send->size, send->size, &is_temporary)
                                  : buffer_from_bytes(NULL, 0);
    struct packet rts = {.kind = PACKET_RTS,
                         .send_handle = is_eager ? 0 : send->object.handle,
                         .envelope = send->entry.envelope,
                         .rts.size = send->size};
    return finish_packet(send, is_temporary,
                         data.base ? send_eager_packet(send->endpoint, kind, &rts.envelope,
                                                       send->object.handle, &data, 0, data.bytes)
                                   : endpoint_send(send->endpoint, &rts, &data, 0));
}

bool pt2pt_gpu_send_data(struct request *send, int64_t max_bytes)
{
    struct packet header = {.kind = PACKET_DATA,
                            .send_handle = send->object.handle,
                            .receive_handle = send->remote_handle};
    struct gpu_ipc_handle ipc_handle;
    bool is_temporary = false;
    send->should_try_gpu_ipc = send->should_try_gpu_ipc && send->endpoint->transport->register_gpu(
                                                               &send->buffer, send->stream_offset,
                                                               send->accepted_bytes, &ipc_handle);
    struct buffer data =
        send->should_try_gpu_ipc
            ? buffer_from_bytes(&ipc_handle, sizeof ipc_handle)
            : read_next_fragment(send, send->accepted_bytes, max_bytes, &is_temporary);
    header.kind = send->should_try_gpu_ipc ? PACKET_GPU_IPC_HANDLE
                  : data.base              ? PACKET_DATA
                                           : PACKET_GPU_ERROR;
    header.length = data.base ? data.bytes : 0;
    if (!finish_packet(send, is_temporary, endpoint_send(send->endpoint, &header, &data, 0)))
        return false;
    if (send->should_try_gpu_ipc) {
        pt2pt_request_unlink(send);
        send->stage = SEND_WAIT_CTS;
        send->should_try_gpu_ipc = false;
    } else {
        send->sent_bytes = data.base ? send->sent_bytes + data.bytes : send->accepted_bytes;
    }
    return true;
}

void pt2pt_gpu_receive_data(struct request *receive, const char *payload, int64_t length)
{
    int64_t offset = receive->stream_offset + receive->transferred_bytes;
    if (length == 0 || is_pipeline_unavailable(receive))
        record_error(receive, gpu_buffer_unpack(&receive->buffer, offset, length, payload));
    else
        gpu_pipeline_write(get_pipeline(receive, receive->accepted_bytes, true), offset, length,
                           payload);
}

void pt2pt_gpu_record_failed_send(struct request *receive)
{
    record_error(receive, error_new(MPI_ERR_OTHER,
                                    "the CUDA driver failed to read the send buffer of rank %d",
                                    receive->source));
    receive->accepted_bytes = receive->transferred_bytes;
}

void pt2pt_gpu_handle_packet(struct request *receive, const struct packet *packet,
                             const char *payload)
{
    if (packet->kind == PACKET_GPU_ERROR) {
        pt2pt_gpu_record_failed_send(receive);
    } else {
        struct gpu_ipc_handle ipc_handle;
        memcpy(&ipc_handle, payload, sizeof ipc_handle);
        int error = MPI_SUCCESS;
        bool is_copied = receive->endpoint->transport->get_gpu(
            receive->endpoint->peer, &ipc_handle, &receive->buffer, receive->stream_offset,
            receive->accepted_bytes, &error);
        record_error(receive, error);
        endpoint_send_control(receive->endpoint,
                              &(struct packet){.kind = is_copied ? PACKET_FIN : PACKET_CTS,
                                               .send_handle = receive->remote_handle,
                                               .receive_handle = receive->object.handle,
                                               .cts.end = receive->accepted_bytes});
        if (!is_copied)
            return;
        receive->transferred_bytes = receive->accepted_bytes;
    }
    pt2pt_request_unlink(receive);
    request_complete(receive, receive->error);
}
