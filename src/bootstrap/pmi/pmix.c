/* A client for PMIx, through the system's library. The declarations follow the PMIx standard's ABI,
 * so building needs no header. */
#include "bootstrap/pmi/kvs_bootstrap.h"
#include "os/loader/library.h"

#include <stdio.h>
#include <stdlib.h>

enum { PMIX_BOOL = 1, PMIX_STRING = 3, PMIX_UINT32 = 14 };
enum { PMIX_GLOBAL = 3, PMIX_OPERATION_SUCCEEDED = -157 };
#define PMIX_RANK_WILDCARD (UINT32_MAX - 1)

struct pmix_proc {
    char nspace[256];
    uint32_t rank;
};

struct pmix_value {
    uint16_t type;
    union {
        bool flag;
        char *string;
        uint32_t uint32;
        void *largest[3];
    } data;
};

struct pmix_info {
    char key[512];
    uint32_t flags;
    struct pmix_value value;
};

static struct {
    int (*PMIx_Init)(struct pmix_proc *self, struct pmix_info *infos, size_t info_count);
    int (*PMIx_Finalize)(const struct pmix_info *infos, size_t info_count);
    int (*PMIx_Abort)(int status, const char *message, struct pmix_proc *procs, size_t proc_count);
    int (*PMIx_Put)(uint8_t scope, const char *key, struct pmix_value *value);
    int (*PMIx_Commit)(void);
    int (*PMIx_Fence)(const struct pmix_proc *procs, size_t proc_count,
                      const struct pmix_info *infos, size_t info_count);
    int (*PMIx_Fence_nb)(const struct pmix_proc *procs, size_t proc_count,
                         const struct pmix_info *infos, size_t info_count,
                         void (*on_complete)(int status, void *context), void *context);
    int (*PMIx_Get)(const struct pmix_proc *owner, const char *key, const struct pmix_info *infos,
                    size_t info_count, struct pmix_value **value);
    const char *(*PMIx_Error_string)(int status);
} pmix;

static struct pmix_proc local_proc;

enum { FENCE_PENDING = 1, FENCE_NOTIFYING }; /* PMIx's own statuses are 0 or less */
static atomic_int fence_status;

static int check_status(int status, const char *function_name)
{
    if (!status)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_OTHER, "%s failed: %s", function_name, pmix.PMIx_Error_string(status));
}

static int get_value(uint32_t rank, const char *key, struct pmix_value **value)
{
    struct pmix_proc owner = local_proc;
    owner.rank = rank;
    return pmix.PMIx_Get(&owner, key, NULL, 0, value);
}

/* Returns 0 if the launcher does not provide `key`. */
static int get_uint32(uint32_t rank, const char *key)
{
    struct pmix_value *value;
    if (get_value(rank, key, &value))
        return 0;
    int number = value->type == PMIX_UINT32 ? (int)value->data.uint32 : 0;
    free(value);
    return number;
}

static int open_kvs(void)
{
    const struct library_import symbols[] = {
        LIBRARY_SYMBOL(pmix, PMIx_Init),        LIBRARY_SYMBOL(pmix, PMIx_Finalize),
        LIBRARY_SYMBOL(pmix, PMIx_Abort),       LIBRARY_SYMBOL(pmix, PMIx_Put),
        LIBRARY_SYMBOL(pmix, PMIx_Commit),      LIBRARY_SYMBOL(pmix, PMIx_Fence),
        LIBRARY_SYMBOL(pmix, PMIx_Fence_nb),    LIBRARY_SYMBOL(pmix, PMIx_Get),
        LIBRARY_SYMBOL(pmix, PMIx_Error_string)};
    if (!library_open("libpmix.so.2", symbols, ARRAY_LENGTH(symbols)))
        return error_new(MPI_ERR_OTHER,
                         "the launcher uses PMIx, but libpmix.so.2 cannot be "
                         "loaded; install it, or add its directory to LD_LIBRARY_PATH");
    TRY(check_status(pmix.PMIx_Init(&local_proc, NULL, 0), "PMIx_Init"));
    job.rank = (int)local_proc.rank;
    job.size = get_uint32(PMIX_RANK_WILDCARD, "pmix.job.size");
    job.universe_size = get_uint32(PMIX_RANK_WILDCARD, "pmix.univ.size");
    job.app_number = get_uint32(local_proc.rank, "pmix.appnum");
    return MPI_SUCCESS;
}

static void close_kvs(void)
{
    /* A server may drop a rank that finalizes while others still fetch from it. */
    pmix.PMIx_Fence(NULL, 0, NULL, 0);
    pmix.PMIx_Finalize(NULL, 0);
}

static int put_string(const char *key, const char *string)
{
    struct pmix_value value = {PMIX_STRING, {.string = (char *)string}};
    return check_status(pmix.PMIx_Put(PMIX_GLOBAL, key, &value), "PMIx_Put");
}

static int get_string(int source_rank, const char *key, char string[MAX_KVS_VALUE_LENGTH + 1])
{
    struct pmix_value *value;
    TRY(check_status(get_value((uint32_t)source_rank, key, &value), "PMIx_Get"));
    char *stored_string = value->type == PMIX_STRING ? value->data.string : NULL;
    snprintf(string, MAX_KVS_VALUE_LENGTH + 1, "%s", stored_string ? stored_string : "");
    free(stored_string);
    free(value);
    return MPI_SUCCESS;
}

static int run_fence(void)
{
    static const struct pmix_info collect = {"pmix.collect", 0, {PMIX_BOOL, {.flag = true}}};
    TRY(check_status(pmix.PMIx_Commit(), "PMIx_Commit"));
    return check_status(pmix.PMIx_Fence(NULL, 0, &collect, 1), "PMIx_Fence");
}

/* Runs in the PMIx progress thread. node_state may be unmapped as soon as the final status is
 * visible, so ring the doorbell first; fence_test() spins through FENCE_NOTIFYING in between. */
static void on_fence_complete(int status, void *rank_state)
{
    atomic_store(&fence_status, FENCE_NOTIFYING);
    if (rank_state)
        doorbell_ring(rank_state);
    atomic_store(&fence_status, status > 0 ? -1 : status);
}

static int fence_begin(void)
{
    atomic_store(&fence_status, FENCE_PENDING);
    /* job.node_state is NULL during node_discovery_run(), which polls for completion. */
    struct rank_state *own_state = job.node_state ? &job.node_state->ranks[job.local_rank] : NULL;
    int status = pmix.PMIx_Fence_nb(NULL, 0, NULL, 0, on_fence_complete, own_state);
    if (status == PMIX_OPERATION_SUCCEEDED)
        atomic_store(&fence_status, status = 0);
    return check_status(status, "PMIx_Fence_nb");
}

static int fence_test(bool *is_complete)
{
    int status;
    while ((status = atomic_load(&fence_status)) == FENCE_NOTIFYING)
        thread_yield();
    *is_complete = status != FENCE_PENDING;
    return *is_complete ? check_status(status, "PMIx_Fence_nb") : MPI_SUCCESS;
}

static void abort_job(int status) { pmix.PMIx_Abort(status, "a rank aborted the job", NULL, 0); }

const struct kvs_ops pmix_kvs_ops = {open_kvs,  close_kvs,   put_string, get_string,
                                     run_fence, fence_begin, fence_test, abort_job};
