/* The shared-memory transport's operations. An endpoint handle is a `struct shm_writer`. Remote
 * memory is accessed by cross-memory attach (CMA) or by GPU IPC. */
#include "core/cvar.h"
#include "datatype/gpu/gpu_pack.h"
#include "os/memory/cma.h"
#include "os/memory/shm_segment.h"
#include "transport/dynamic/dynamic_peer.h"
#include "transport/shm/receive_segment.h"

#include <errno.h>

static atomic_bool is_cma_denied;

static struct transport_limits get_limits(const void *handle)
{
    const struct shm_writer *writer = handle;
    int fragment_bytes = (int)min64(CVAR_VALUE(shm_fragment_bytes), writer->ring_data_size / 2);
    return (struct transport_limits){.eager_bytes = CVAR_VALUE(eager_limit_bytes),
                                     .rts_payload_bytes = SHM_MAX_PACKED_PAYLOAD,
                                     .min_fragment_bytes = SHM_MAX_PACKED_PAYLOAD,
                                     .max_fragment_bytes = fragment_bytes,
                                     .packed_fragment_bytes = SHM_MAX_PACKED_PAYLOAD,
                                     .min_speculative_bytes = CVAR_VALUE(speculative_min_bytes),
                                     .max_speculative_bytes = CVAR_VALUE(speculative_max_bytes)};
}

static bool is_connected(const void *handle)
{
    const struct shm_writer *writer = handle;
    return atomic_load(&writer->reader_state->phase) < RANK_FINALIZED;
}

/* A dynamic peer that frees its last communicator with this process unmaps our receive segment. */
static bool has_detached(const void *handle, int peer)
{
    const struct shm_writer *writer = handle;
    return atomic_load(&peer_id_table_get(peer)->attach_count) == 0 &&
           atomic_load(&writer->reader_state->phase) == RANK_RUNNING;
}

/* Returns 0 if CMA is unavailable. A process in its own PID namespace publishes no pid. */
static int get_cma_pid(int peer)
{
    struct rank_state *rank_state = peer_get_rank_state(peer);
    bool is_available = cvars.cma && !load_relaxed(&is_cma_denied) && rank_state &&
                        peer_get_rank_state(peer_self())->pid;
    return is_available ? rank_state->pid : 0;
}

/* Yama may allow CMA within the job and still forbid it with a dynamic peer. */
static bool record_cma_result(int peer, bool is_copied)
{
    if (!is_copied && !peer_is_dynamic(peer) && (errno == EPERM || errno == ENOSYS))
        store_relaxed(&is_cma_denied, true);
    return is_copied;
}

static bool get_by_cma(int peer, uint64_t source, void *destination, int64_t bytes)
{
    int pid = get_cma_pid(peer);
    return pid && record_cma_result(peer, cma_read(pid, source, destination, bytes));
}

static bool put_by_cma(int peer, uint64_t destination, const void *source, int64_t bytes)
{
    int pid = get_cma_pid(peer);
    return pid && record_cma_result(peer, cma_write(pid, destination, source, bytes));
}

static bool register_gpu(const struct buffer *source, int64_t offset, int64_t bytes,
                         struct gpu_ipc_handle *key)
{
    return buffer_is_contiguous(source) && gpu_should_use_direct(bytes) &&
           gpu_ipc_export(source->gpu, source->base + offset, bytes, peer_hash_self(), key);
}

/* A process cannot open its own IPC handle, and uses the address directly. */
static bool get_by_gpu_ipc(int peer, const struct gpu_ipc_handle *key,
                           const struct buffer *destination, int64_t offset, int64_t bytes,
                           int *error)
{
    struct gpu_stream *stream;
    struct gpu *gpu = destination->gpu;
    if (!gpu || !gpu_should_use_direct(bytes) || gpu_stream_acquire(gpu, &stream))
        return false;
    bool is_self = peer == peer_self();
    char *local_address = (char *)(uintptr_t)(key->start + key->offset);
    char *data = !is_self                                    ? gpu_ipc_open(stream, key)
                 : gpu_find_by_address(local_address) == gpu ? local_address
                                                             : NULL;
    if (data)
        gpu_buffer_enqueue_copy(destination, offset, bytes, data, false, stream);
    *error = gpu_stream_release(stream);
    if (data && !is_self)
        gpu_ipc_close(gpu, key);
    return data != NULL;
}

const struct transport_ops shm_transport = {.get_limits = get_limits,
                                            .send = shm_writer_send,
                                            .is_connected = is_connected,
                                            .has_detached = has_detached,
                                            .is_congested = shm_writer_is_congested,
                                            .set_congested = shm_set_congested,
                                            .get = get_by_cma,
                                            .put = put_by_cma,
                                            .register_gpu = register_gpu,
                                            .get_gpu = get_by_gpu_ipc};
