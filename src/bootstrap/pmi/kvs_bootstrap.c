/* Bootstrap under a PMI or PMIx launcher. Such a job can be joined only once, collectively, so the
 * process keeps the job description and the shared segment until it exits. */
#include "bootstrap/pmi/kvs_bootstrap.h"

#include "core/error.h"
#include "os/io/ipc_stream.h"
#include "os/process/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const struct kvs_ops *kvs;

static struct {
    struct job job;
    struct bootstrap_state state;
    int pid;
    atomic_bool is_open;
    bool is_running, is_published;
    bool should_close; /* the KVS, once `is_running` is false */
} kvs_state;

/* A blob is split into hex-encoded values; a short value is the last. Each value starts with a
 * letter so that none is empty. */
enum { BYTES_PER_VALUE = (MAX_KVS_VALUE_LENGTH - 1) / 2 };

static void format_key(char key[KVS_KEY_SIZE], const char *name, int source_rank, size_t offset)
{
    snprintf(key, KVS_KEY_SIZE, "tutti-%s-%d-%zu", name, source_rank, offset);
}

int kvs_put_blob(const char *name, const void *bytes, size_t size)
{
    for (size_t offset = 0; offset <= size; offset += BYTES_PER_VALUE) {
        char key[KVS_KEY_SIZE], value[MAX_KVS_VALUE_LENGTH + 1] = "x";
        for (size_t i = 0; i < BYTES_PER_VALUE && offset + i < size; i++)
            snprintf(value + 1 + 2 * i, 3, "%02x", ((const uint8_t *)bytes)[offset + i]);
        format_key(key, name, job.rank, offset);
        TRY(kvs->put(key, value));
    }
    return MPI_SUCCESS;
}

int kvs_get_blob(const char *name, int source_rank, struct byte_buffer *blob)
{
    for (size_t count = BYTES_PER_VALUE; count == BYTES_PER_VALUE;) {
        char key[KVS_KEY_SIZE], value[MAX_KVS_VALUE_LENGTH + 1];
        format_key(key, name, source_rank, byte_buffer_size(blob));
        TRY(kvs->get(source_rank, key, value));
        count = *value ? (strlen(value) - 1) / 2 : 0;
        for (const char *digits = value + 1; digits < value + 1 + 2 * count; digits += 2)
            byte_buffer_append(
                blob, &(uint8_t){(uint8_t)strtol((char[]){digits[0], digits[1], 0}, NULL, 16)}, 1);
    }
    return MPI_SUCCESS;
}

static int broadcast_job_identity(void)
{
    uint8_t identity[sizeof job.id + SECRET_SIZE];
    if (job.rank == 0) {
        random_fill(identity, sizeof identity);
        TRY(kvs_put_blob("job", identity, sizeof identity));
    }
    TRY(kvs->fence());
    struct byte_buffer blob = {0};
    int error = kvs_get_blob("job", 0, &blob);
    if (!error && byte_buffer_size(&blob) != sizeof identity)
        error = error_new(MPI_ERR_OTHER,
                          "the launcher's KVS returned %zu bytes for the job id, expected %zu",
                          byte_buffer_size(&blob), sizeof identity);
    if (!error) {
        memcpy(&job.id, byte_buffer_front(&blob), sizeof job.id);
        memcpy(job.secret, byte_buffer_front(&blob) + sizeof job.id, SECRET_SIZE);
    }
    byte_buffer_free(&blob);
    return error;
}

static int open_and_join_job(const char *variable)
{
    TRY(kvs->open());
    kvs_state.pid = process_get_pid();
    kvs_state.is_open = true;
    if (job.size < 1 || job.size > MAX_JOB_SIZE || job.rank < 0 || job.rank >= job.size)
        return error_new(MPI_ERR_OTHER, "the launcher gave an invalid rank %d or job size %d",
                         job.rank, job.size);
    job.universe_size = (int)max64(job.universe_size, job.size);
    job.app_number = (int)max64(job.app_number, 0);
    job.address_is_final = true;
    bootstrap_state.needs_liveness_polling = true;
    bootstrap_state.ancestor_pid = process_get_ancestry(variable).launcher_pid;
    TRY(broadcast_job_identity());
    TRY(node_discovery_run());
    if (job.host_count == 1)
        job.fence_fd = NO_FD;
    kvs_state.job = job;
    kvs_state.state = bootstrap_state;
    return MPI_SUCCESS;
}

static int join_job(const struct kvs_ops *ops, const char *variable)
{
    kvs = ops;
    if (!kvs_state.pid)
        TRY(open_and_join_job(variable));
    if (!kvs_state.job.size)
        return error_new(MPI_ERR_OTHER, "an earlier attempt to join the launcher's job failed");
    if (!kvs_state.is_open && kvs_state.job.host_count > 1)
        return error_new(
            MPI_ERR_OTHER,
            "under this launcher a job on several hosts cannot initialize MPI again after "
            "MPI_Finalize; keep a session open, or use Tutti's mpiexec");
    job = kvs_state.job;
    bootstrap_state = kvs_state.state;
    kvs_state.is_running = true;
    return MPI_SUCCESS;
}

static void close_kvs_if_unused(void)
{
    if (kvs_state.should_close && !kvs_state.is_running && kvs_state.pid == process_get_pid() &&
        atomic_exchange(&kvs_state.is_open, false))
        kvs->close();
}

/* These launchers kill the job if a rank exits without closing the KVS. Applications often call
 * _exit() after MPI_Finalize, so close it then. An application that uses only sessions may open
 * another, so its KVS stays open until exit. */
static void leave_job(bool is_world_finalized)
{
    kvs_state.is_running = false;
    kvs_state.should_close |= is_world_finalized;
    close_kvs_if_unused();
}

__attribute__((destructor)) static void leave_at_exit(void)
{
    kvs_state.should_close = true;
    close_kvs_if_unused();
}

static void fence_begin(void) { require_success(kvs->fence_begin()); }

static bool fence_is_complete(int fence)
{
    (void)fence;
    bool is_complete;
    require_success(kvs->fence_test(&is_complete));
    return is_complete;
}

static int modex_put(const void *bytes, size_t size)
{
    if (kvs_state.is_published)
        return MPI_SUCCESS;
    kvs_state.is_published = true;
    TRY(kvs_put_blob("address", bytes, size));
    return kvs->fence();
}

static bool modex_get(int rank, int stale_version, struct modex_address *address)
{
    if (stale_version)
        return false;
    struct byte_buffer blob = {0};
    require_success(kvs_get_blob("address", rank, &blob));
    address->version = 1;
    address->size = (size_t)min64((int64_t)byte_buffer_size(&blob), MAX_MODEX_ADDRESS_SIZE);
    if (address->size)
        memcpy(address->bytes, byte_buffer_front(&blob), address->size);
    byte_buffer_free(&blob);
    return true;
}

static void abort_job(int status, const char *message, int awaited_rank)
{
    (void)awaited_rank;
    bootstrap_print_error(message);
    /* The launcher may kill this process before reading its output. */
    ipc_stream_wait_drained(STANDARD_OUTPUT);
    ipc_stream_wait_drained(STANDARD_ERROR);
    if (kvs_state.is_open)
        kvs->abort(status);
}

/* The PMI socket serves only one program, but the shell of `srun --pty` may run many, so a
 * single-rank job runs as a singleton. */
static int join_pmi(void)
{
    const char *size = getenv("PMI_SIZE");
    return size && !strcmp(size, "1") ? MPI_SUCCESS
                                      : join_job(&pmi_kvs_ops, pmi_bootstrap_ops.variable);
}

static int join_pmix(void) { return join_job(&pmix_kvs_ops, pmix_bootstrap_ops.variable); }

#define KVS_BOOTSTRAP_OPS leave_job, fence_begin, fence_is_complete, modex_put, modex_get, abort_job
const struct bootstrap_ops pmi_bootstrap_ops = {"PMI_FD", join_pmi, KVS_BOOTSTRAP_OPS};
const struct bootstrap_ops pmix_bootstrap_ops = {"PMIX_NAMESPACE", join_pmix, KVS_BOOTSTRAP_OPS};
