#include "bootstrap/bootstrap_ops.h"
#include "core/cvar.h"
#include "core/error.h"
#include "os/io/flush.h"
#include "os/io/ipc_stream.h"
#include "os/memory/shm_segment.h"
#include "os/process/process.h"
#include "os/process/self.h"
#include "os/thread/lock.h"
#include "os/topology/cpu_topology.h"

#include <errno.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct job job;
struct bootstrap_state bootstrap_state;

/* State that persists across bootstrap_finalize(). Invalid in a forked child, whose pid differs. */
static struct {
    int pid;
    const struct bootstrap_ops *ops; /* NULL for a singleton */
} joined_process;

struct lock bootstrap_lock;
static _Atomic uint64_t cached_host_id; /* 0 until first use */
static int current_fence, fence_cursor; /* local ranks below the cursor have entered the fence */

static struct rank_state *get_own_rank_state(void)
{
    return &job.node_state->ranks[job.local_rank];
}

/* Returns the launcher that the environment indicates, even if its variables are inherited. */
static const struct bootstrap_ops *detect_bootstrap_ops(void)
{
    /* mpiexec removes the PMI and PMIx variables, so if they are set, their launcher is the closer
     * ancestor. PMI and PMIx launchers inherit each other's variables, but only the closer one
     * leaves a PMI socket open. */
    const char *socket = getenv(pmi_bootstrap_ops.variable);
    bool has_pmix = getenv("PMIX_RANK");
    if (socket && (!has_pmix || ipc_stream_adopt_socket((int)strtol(socket, NULL, 10))))
        return &pmi_bootstrap_ops;
    if (has_pmix)
        return &pmix_bootstrap_ops;
    return getenv(mpiexec_bootstrap_ops.variable) ? &mpiexec_bootstrap_ops : NULL;
}

static const struct bootstrap_ops *select_bootstrap_ops(void)
{
    if (joined_process.pid)
        return joined_process.pid == process_get_pid() ? joined_process.ops : NULL;
    const struct bootstrap_ops *ops = detect_bootstrap_ops();
    return ops && !process_get_ancestry(ops->variable).is_inherited ? ops : NULL;
}

static int init_singleton(bool is_reinit)
{
    if (!joined_process.pid && !detect_bootstrap_ops())
        TRY(launcher_environment_check_singleton());
    static struct job singleton = {.size = 1, .local_size = 1, .host_count = 1, .fence_fd = -1};
    if (!is_reinit) {
        struct cpu_set cpus;
        cpu_get_affinity(&cpus);
        singleton.universe_size = (int)max64(cpu_set_count(&cpus), 2);
        random_fill(&singleton.id, sizeof singleton.id);
        random_fill(singleton.secret, SECRET_SIZE);
    }
    job = singleton;
    bootstrap_state = (struct bootstrap_state){0};
    job.shm_fd = shm_segment_create();
    if (job.shm_fd >= 0 && shm_segment_grow(job.shm_fd, node_state_get_size(1)))
        return MPI_SUCCESS;
    int error = error_new(MPI_ERR_OTHER, "cannot create shared memory: %s", strerror(errno));
    if (job.shm_fd >= 0)
        shm_segment_close(job.shm_fd);
    return error;
}

int bootstrap_adopt_segments(const int fds[2])
{
    job.shm_fd = fds[0];
    if (fds[1] >= 0) {
        bootstrap_state.rank_map = shm_segment_map(fds[1], 0, rank_map_get_size(job.size));
        shm_segment_close(fds[1]);
    }
    if (fds[0] < 0 || (job.host_count > 1 && !bootstrap_state.rank_map))
        return error_new(MPI_ERR_OTHER, "cannot open the job's shared memory: this process is out "
                                        "of file descriptors or address space");
    return MPI_SUCCESS;
}

static void leave_job(void)
{
    spawn_requests_finalize();
    if (joined_process.ops)
        joined_process.ops->leave(current_fence > 0);
    else
        shm_segment_close(job.shm_fd);
}

static bool should_allow_cma(void)
{
    return bootstrap_state.ancestor_pid && !bootstrap_state.has_private_pid_namespace &&
           job.local_size > 1;
}

int bootstrap_init(void)
{
    if (!joined_process.pid && launcher_environment_restore())
        TRY(cvars_load());
    bool is_reinit = joined_process.pid == process_get_pid();
    const struct bootstrap_ops *ops = select_bootstrap_ops();
    job = (struct job){.fence_fd = -1};
    bootstrap_state = (struct bootstrap_state){.is_reinit = is_reinit};
    if (ops)
        TRY(ops->join());
    if (!job.size) {
        ops = NULL;
        TRY(init_singleton(is_reinit));
    }
    joined_process.pid = process_get_pid();
    joined_process.ops = ops;
    store_relaxed(&cached_host_id, 0);
    job.node_state = shm_segment_map(job.shm_fd, 0, node_state_get_size(job.local_size));
    if (!job.node_state) {
        int error = error_new(MPI_ERR_OTHER, "cannot map shared memory: %s", strerror(errno));
        leave_job();
        return error;
    }
    if (ops && !is_reinit) /* keeps output if another rank aborts the job */
        process_set_line_buffered();
    if (should_allow_cma())
        process_allow_cma(bootstrap_state.ancestor_pid);
    atomic_compare_exchange_strong(&job.node_state->size_limit, &(int64_t){0},
                                   shm_segment_get_size_limit());
    get_own_rank_state()->pid = bootstrap_state.has_private_pid_namespace ? 0 : joined_process.pid;
    atomic_store(&get_own_rank_state()->has_finalized, false);
    atomic_store(&get_own_rank_state()->phase, RANK_RUNNING);
    return MPI_SUCCESS;
}

void bootstrap_finalize(void)
{
    if (joined_process.pid == process_get_pid()) { /* a singleton never reuses its node_state */
        atomic_store(&get_own_rank_state()->has_finalized, true);
        atomic_store(&get_own_rank_state()->phase,
                     joined_process.ops ? RANK_FINALIZED : RANK_EXITED);
    }
    if (should_allow_cma())
        process_allow_cma(0);
    shm_segment_unmap(job.node_state, node_state_get_size(job.local_size));
    job.node_state = NULL;
    leave_job();
}

int job_get_host(int rank)
{
    return bootstrap_state.rank_map ? bootstrap_state.rank_map[rank].host : 0;
}

int job_get_local_rank(int rank)
{
    return bootstrap_state.rank_map ? bootstrap_state.rank_map[rank].local_rank : rank;
}

uint64_t job_get_host_id(void)
{
    uint64_t host_id = load_relaxed(&cached_host_id);
    if (!host_id) {
        uint64_t namespace_id =
            bootstrap_state.has_private_pid_namespace ? 0 : self_get_namespace_id();
        host_id = hash_mix64((namespace_id ? namespace_id : job.id + job_get_host(job.rank)) +
                             job.simulated_host_id) |
                  1;
        store_relaxed(&cached_host_id, host_id);
    }
    return host_id;
}

static bool has_exited(struct rank_state *rank)
{
    int phase = atomic_load(&rank->phase);
    if (!bootstrap_state.needs_liveness_polling || phase == RANK_UNSTARTED || phase == RANK_EXITED)
        return phase == RANK_EXITED;
    int64_t now_ns = clock_now_ns();
    if (now_ns < load_relaxed(&rank->next_liveness_check_ns) || !rank->pid ||
        bootstrap_state.has_private_pid_namespace)
        return false;
    store_relaxed(&rank->next_liveness_check_ns,
                  now_ns + (int64_t)CVAR_VALUE(liveness_check_ms) * MILLISECOND);
    if (process_is_alive(rank->pid))
        return false;
    atomic_store(&rank->phase, RANK_EXITED);
    return true;
}

bool job_rank_has_exited(int rank)
{
    if (job_get_host(rank) == job_get_host(job.rank))
        return has_exited(&job.node_state->ranks[job_get_local_rank(rank)]);
    return atomic_load(&bootstrap_state.rank_map[rank].exited_generation_count) >
           bootstrap_state.generation;
}

bool job_rank_has_finalized(int rank)
{
    return job_get_host(rank) == job_get_host(job.rank)
               ? atomic_load(&job.node_state->ranks[job_get_local_rank(rank)].has_finalized)
               : atomic_load(&bootstrap_state.rank_map[rank].has_finalized);
}

/* `fence_count` is sequentially consistent, so the last rank to enter sees all the others. */
static bool host_has_reached_fence(void)
{
    for (; fence_cursor < job.local_size; fence_cursor++) {
        struct rank_state *rank = &job.node_state->ranks[fence_cursor];
        if (atomic_load(&rank->fence_count) < current_fence && !has_exited(rank))
            return false;
    }
    return true;
}

void bootstrap_fence_begin(void)
{
    current_fence = atomic_fetch_add(&get_own_rank_state()->fence_count, 1) + 1;
    fence_cursor = 0;
    if (job.host_count > 1) {
        lock_acquire(&bootstrap_lock);
        joined_process.ops->fence_begin();
        lock_release(&bootstrap_lock);
    } else if (host_has_reached_fence()) {
        node_state_ring_doorbells(job.node_state, job.local_size);
    }
}

bool bootstrap_fence_is_complete(void)
{
    if (job.host_count == 1)
        return host_has_reached_fence();
    lock_acquire(&bootstrap_lock);
    bool is_complete = joined_process.ops->fence_is_complete(current_fence);
    lock_release(&bootstrap_lock);
    return is_complete;
}

int bootstrap_modex_put(const void *bytes, size_t size)
{
    if (size > MAX_MODEX_ADDRESS_SIZE)
        return error_new(MPI_ERR_OTHER, "the network address has %zu bytes, at most %d allowed",
                         size, MAX_MODEX_ADDRESS_SIZE);
    lock_acquire(&bootstrap_lock);
    int error = joined_process.ops->modex_put(bytes, size);
    lock_release(&bootstrap_lock);
    return error;
}

bool bootstrap_modex_get(int rank, int stale_version, struct modex_address *address)
{
    lock_acquire(&bootstrap_lock);
    bool is_found = joined_process.ops->modex_get(rank, stale_version, address);
    lock_release(&bootstrap_lock);
    return is_found;
}

void bootstrap_print_error(const char *message)
{
    fprintf(stderr, "tutti: rank %d: %s\n", job.rank, message);
}

static _Noreturn void abort_job(int status, const char *message, int awaited_rank)
{
    /* Notifying the launcher allocates memory, and an allocation failure reenters this function. */
    static _Thread_local const char *first_message;
    static _Thread_local int first_status;
    const struct bootstrap_ops *ops = first_message ? NULL : select_bootstrap_ops();
    if (!first_message) {
        first_message = message;
        first_status = process_clamp_exit_status(status);
    }
    flush_application_output(); /* before the launcher can kill this process */
    fflush(stdout);
    if (ops)
        ops->abort(first_status, message, awaited_rank);
    else
        bootstrap_print_error(first_message);
    process_exit_immediately(first_status);
}

void bootstrap_abort(int status, const char *message) { abort_job(status, message, -1); }

void bootstrap_abort_for_exited_rank(int rank)
{
    char message[80];
    snprintf(message, sizeof message, "waits for rank %d, which has exited", rank);
    abort_job(1, message, rank);
}

void bootstrap_get_env_info(void (*add_entry)(void *context, const char *key, const char *value),
                            void *context)
{
    size_t size = 0;
    char *command = process_get_arguments(&size), *directory = process_get_directory();
    if (command) {
        add_entry(context, "command", command);
        size_t argv_offset = strlen(command) + 1;
        for (size_t i = argv_offset; i + 1 < size; i++)
            if (!command[i])
                command[i] = ' ';
        if (argv_offset < size)
            add_entry(context, "argv", command + argv_offset);
    }
    if (directory)
        add_entry(context, "wdir", directory);
    int count =
        select_bootstrap_ops() == &mpiexec_bootstrap_ops ? mpiexec_get_app_size() : job.size;
    char number[16];
    snprintf(number, sizeof number, "%d", count ? count : 1);
    add_entry(context, "maxprocs", number);
    free(command);
    free(directory);
}
