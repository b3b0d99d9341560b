/* MPI_T performance variables. The global totals are updated only while some handle exists; each
 * handle accumulates the increase while it is started. Queue depths are computed when read. */
#include "core/session.h"
#include "progress/vci.h"
#include "tools/mpit/mpit_registry.h"

#include <stdlib.h>

struct pvar {
    struct mpit_item item;
    int class;
    enum trace_event event;                       /* unused if `get_level` is set */
    uint64_t (*get_level)(const struct vci *vci); /* requires the VCI lock */
};

static uint64_t get_posted_queue_depth(const struct vci *vci)
{
    uint64_t depth = list_length(&vci->posted.unbinned);
    for (int pattern = 0; pattern < PATTERN_COUNT; pattern++)
        depth += vci->posted.binned_counts[pattern];
    return depth;
}

static uint64_t get_unexpected_queue_depth(const struct vci *vci)
{
    return list_length(&vci->unexpected.entries);
}

#define LEVEL(getter) MPI_T_PVAR_CLASS_LEVEL, .get_level = getter
#define TOTAL(class, trace_event) MPI_T_PVAR_CLASS_##class, .event = trace_event

static const struct pvar pvars[] = {
    {{"posted_queue_depth", CATEGORY_MESSAGES, "Posted receives that are not matched."},
     LEVEL(get_posted_queue_depth)},
    {{"unexpected_queue_depth", CATEGORY_MESSAGES, "Unexpected messages that are not matched."},
     LEVEL(get_unexpected_queue_depth)},
    {{"eager_sends", CATEGORY_MESSAGES, "Eager messages sent."}, TOTAL(COUNTER, TRACE_SEND_EAGER)},
    {{"eager_bytes", CATEGORY_MESSAGES, "Bytes of eager messages sent."},
     TOTAL(AGGREGATE, TRACE_SEND_EAGER)},
    {{"rendezvous_sends", CATEGORY_MESSAGES, "Rendezvous messages sent."},
     TOTAL(COUNTER, TRACE_SEND_RENDEZVOUS)},
    {{"rendezvous_bytes", CATEGORY_MESSAGES, "Bytes of rendezvous messages sent."},
     TOTAL(AGGREGATE, TRACE_SEND_RENDEZVOUS)},
    {{"unexpected_messages", CATEGORY_MESSAGES, "Messages that arrived before their receives."},
     TOTAL(COUNTER, TRACE_UNEXPECTED)},
    {{"matched_messages", CATEGORY_MESSAGES, "Messages matched."}, TOTAL(COUNTER, TRACE_MATCH)},
    {{"shared_memory_bytes", CATEGORY_DATA, "Payload bytes written to shared memory."},
     TOTAL(AGGREGATE, TRACE_SHM_BYTES)},
    {{"kernel_copy_bytes", CATEGORY_DATA, "Bytes copied to or from a peer by CMA."},
     TOTAL(AGGREGATE, TRACE_CMA_BYTES)},
    {{"network_bytes", CATEGORY_DATA, "Payload bytes sent to other hosts."},
     TOTAL(AGGREGATE, TRACE_NETWORK_BYTES)},
    {{"sleeps", CATEGORY_WAITING, "Sleeps of waiting threads."}, TOTAL(COUNTER, TRACE_SLEEP)},
    {{"time_asleep", CATEGORY_WAITING, "Nanoseconds that waiting threads slept."},
     TOTAL(TIMER, TRACE_SLEEP)},
};

struct pvar_session {
    struct list node, handles;
};

struct pvar_handle {
    struct list node;
    const struct pvar *pvar;
    bool is_started;
    uint64_t value, last_total;
};

static struct lock lock; /* protects the sessions and their handles */
static struct list pvar_sessions = {&pvar_sessions, &pvar_sessions};

static struct {
    alignas(CACHE_LINE) _Atomic uint64_t count;
    _Atomic uint64_t amount;
} totals[TRACE_EVENT_COUNT];

static void add_to_totals(enum trace_event event, struct vci *vci, int rank, int tag,
                          int64_t amount)
{
    (void)vci, (void)rank, (void)tag;
    atomic_fetch_add_explicit(&totals[event].count, 1, memory_order_relaxed);
    atomic_fetch_add_explicit(&totals[event].amount, (uint64_t)amount, memory_order_relaxed);
}

struct mpit_item pvar_get_item(int index)
{
    return index < (int)ARRAY_LENGTH(pvars) ? pvars[index].item : (struct mpit_item){0};
}

int pvar_get_info(int index, char *name, int *name_length, int *verbosity, int *class,
                  MPI_Datatype *type, MPI_T_enum *enumeration, char *description,
                  int *description_length, int *bind, int *readonly, int *continuous, int *atomic)
{
    TRY(mpit_get_item_strings(TABLE_PVARS, index, name, name_length, description,
                              description_length));
    bool is_level = pvars[index].get_level;
    STORE_IF_NOT_NULL(verbosity, MPI_T_VERBOSITY_TUNER_BASIC);
    STORE_IF_NOT_NULL(class, pvars[index].class);
    STORE_IF_NOT_NULL(type, MPI_UNSIGNED_LONG_LONG);
    STORE_IF_NOT_NULL(enumeration, MPI_T_ENUM_NULL);
    STORE_IF_NOT_NULL(bind, MPI_T_BIND_NO_OBJECT);
    STORE_IF_NOT_NULL(readonly, is_level);
    STORE_IF_NOT_NULL(continuous, is_level);
    STORE_IF_NOT_NULL(atomic, !is_level);
    return MPI_SUCCESS;
}

int pvar_get_index(const char *name, int class, int *index)
{
    TRY(mpit_table_get_index(TABLE_PVARS, name, index));
    return pvars[*index].class == class ? MPI_SUCCESS : MPI_T_ERR_INVALID_NAME;
}

/* check_session() and check_handle() require the lock. */
static int check_session(MPI_T_pvar_session session)
{
    TRY(mpit_check_initialized());
    return mpit_list_contains(&pvar_sessions, session) ? MPI_SUCCESS : MPI_T_ERR_INVALID_SESSION;
}

static struct list *get_session_handles(MPI_T_pvar_session session)
{
    return &((struct pvar_session *)session)->handles;
}

static int check_handle(MPI_T_pvar_session session, MPI_T_pvar_handle handle)
{
    TRY(check_session(session));
    return mpit_list_contains(get_session_handles(session), handle) ? MPI_SUCCESS
                                                                    : MPI_T_ERR_INVALID_HANDLE;
}

int pvar_session_create(MPI_T_pvar_session *session)
{
    TRY(mpit_check_initialized());
    struct pvar_session *pvar_session = allocate(1, sizeof *pvar_session);
    list_init(&pvar_session->handles);
    LOCK_GUARD(&lock);
    list_append(&pvar_sessions, &pvar_session->node);
    *session = (MPI_T_pvar_session)pvar_session;
    return MPI_SUCCESS;
}

/* Requires the lock. */
static void add_handle_count(int delta)
{
    static int handle_count;
    handle_count += delta;
    trace_set_listener(TRACE_LISTENER_PVARS, handle_count > 0 ? add_to_totals : NULL);
}

static void free_handle(struct pvar_handle *pvar_handle)
{
    list_remove(&pvar_handle->node);
    free(pvar_handle);
    add_handle_count(-1);
}

static void free_session(struct pvar_session *pvar_session)
{
    list_for_each (node, &pvar_session->handles)
        free_handle((struct pvar_handle *)node);
    list_remove(&pvar_session->node);
    free(pvar_session);
}

void pvar_reclaim_all(void)
{
    LOCK_GUARD(&lock);
    list_for_each (node, &pvar_sessions)
        free_session((struct pvar_session *)node);
}

int pvar_session_free(MPI_T_pvar_session *session)
{
    LOCK_GUARD(&lock);
    TRY(check_session(*session));
    free_session((struct pvar_session *)*session);
    *session = MPI_T_PVAR_SESSION_NULL;
    return MPI_SUCCESS;
}

int pvar_handle_alloc(MPI_T_pvar_session session, int index, MPI_T_pvar_handle *handle, int *count)
{
    TRY(mpit_check_index(TABLE_PVARS, index));
    LOCK_GUARD(&lock);
    TRY(check_session(session));
    struct pvar_handle *pvar_handle = allocate(1, sizeof *pvar_handle);
    pvar_handle->pvar = &pvars[index];
    list_append(get_session_handles(session), &pvar_handle->node);
    add_handle_count(1);
    *handle = (MPI_T_pvar_handle)pvar_handle;
    *count = 1;
    return MPI_SUCCESS;
}

int pvar_handle_free(MPI_T_pvar_session session, MPI_T_pvar_handle *handle)
{
    LOCK_GUARD(&lock);
    TRY(check_handle(session, *handle));
    free_handle((struct pvar_handle *)*handle);
    *handle = MPI_T_PVAR_HANDLE_NULL;
    return MPI_SUCCESS;
}

static void update_value(struct pvar_handle *pvar_handle)
{
    const struct pvar *pvar = pvar_handle->pvar;
    uint64_t total =
        load_relaxed(pvar->class == MPI_T_PVAR_CLASS_COUNTER ? &totals[pvar->event].count
                                                             : &totals[pvar->event].amount);
    if (pvar_handle->is_started)
        pvar_handle->value += total - pvar_handle->last_total;
    pvar_handle->last_total = total;
}

/* PVAR_RESET sets the variable to `value`. */
static int apply_action(struct pvar_handle *pvar_handle, enum pvar_action action, uint64_t value)
{
    if (pvar_handle->pvar->get_level)
        return action == PVAR_RESET ? MPI_T_ERR_PVAR_NO_WRITE : MPI_T_ERR_PVAR_NO_STARTSTOP;
    update_value(pvar_handle);
    if (action == PVAR_RESET)
        pvar_handle->value = value;
    else
        pvar_handle->is_started = action == PVAR_START;
    return MPI_SUCCESS;
}

int pvar_apply_action(enum pvar_action action, MPI_T_pvar_session session, MPI_T_pvar_handle handle)
{
    LOCK_GUARD(&lock);
    if (handle != MPI_T_PVAR_ALL_HANDLES) {
        TRY(check_handle(session, handle));
        return apply_action((struct pvar_handle *)handle, action, 0);
    }
    TRY(check_session(session));
    list_for_each (node, get_session_handles(session))
        apply_action((struct pvar_handle *)node, action, 0);
    return MPI_SUCCESS;
}

int pvar_write(MPI_T_pvar_session session, MPI_T_pvar_handle handle, const void *buffer)
{
    TRY(mpit_check_buffer(buffer));
    LOCK_GUARD(&lock);
    TRY(check_handle(session, handle));
    return apply_action((struct pvar_handle *)handle, PVAR_RESET,
                        *(const unsigned long long *)buffer);
}

static uint64_t sum_over_vcis(uint64_t (*get_level)(const struct vci *vci))
{
    uint64_t sum = 0;
    bool is_running = sessions_lock();
    for (struct vci *vci = vcis; is_running && vci < vcis + VCI_COUNT; vci++) {
        vci_lock(vci);
        sum += get_level(vci);
        vci_unlock(vci);
    }
    sessions_unlock();
    return sum;
}

int pvar_read(MPI_T_pvar_session session, MPI_T_pvar_handle handle, void *buffer, bool should_reset)
{
    TRY(mpit_check_buffer(buffer));
    struct pvar_handle *pvar_handle = (struct pvar_handle *)handle, snapshot = {0};
    lock_acquire(&lock);
    int error = check_handle(session, handle);
    if (!error) {
        update_value(pvar_handle);
        snapshot = *pvar_handle;
        if (should_reset)
            pvar_handle->value = 0;
    }
    lock_release(&lock);
    TRY(error);
    if (snapshot.pvar->get_level && should_reset)
        return MPI_T_ERR_PVAR_NO_WRITE;
    *(unsigned long long *)buffer =
        snapshot.pvar->get_level ? sum_over_vcis(snapshot.pvar->get_level) : snapshot.value;
    return MPI_SUCCESS;
}
