/* MPI_T events. They occur with a VCI lock held, so they are queued, and a progress hook of that
 * VCI later invokes the user callbacks with no lock held. One thread delivers at a time, in order,
 * so a callback may make any MPI call. */
#include "core/info.h"
#include "progress/vci.h"
#include "tools/mpit/mpit_registry.h"

#include <stdlib.h>
#include <string.h>

enum { QUEUE_LENGTH = 4096, SAFETY_LEVEL_COUNT = 4 };

static const struct mpit_item events[] = {
    [TRACE_SEND_EAGER] = {"eager_send", CATEGORY_MESSAGES, "An eager message is sent."},
    [TRACE_SEND_RENDEZVOUS] = {"rendezvous_send", CATEGORY_MESSAGES, "A rendezvous is started."},
    [TRACE_UNEXPECTED] = {"unexpected_message", CATEGORY_MESSAGES,
                          "A message arrives before its receive."},
    [TRACE_MATCH] = {"match", CATEGORY_MESSAGES, "A receive matches a message."},
};

struct mpit_event_fields {
    int rank, tag;
    int64_t bytes;
};

const char *const event_field_names[EVENT_FIELD_COUNT] = {"rank", "tag", "bytes"};
static const MPI_Datatype field_types[EVENT_FIELD_COUNT] = {MPI_INT, MPI_INT, MPI_INT64_T};
static const size_t field_offsets[EVENT_FIELD_COUNT + 1] = {
    offsetof(struct mpit_event_fields, rank), offsetof(struct mpit_event_fields, tag),
    offsetof(struct mpit_event_fields, bytes), sizeof(struct mpit_event_fields)};

struct mpit_event {
    enum trace_event type;
    int64_t time_ns;
    struct mpit_event_fields fields;
};

struct mpit_event_callback {
    MPI_T_event_cb_function *function;
    void *state;
};

struct mpit_event_registration {
    struct list node;
    enum trace_event type;
    uint64_t first_sequence, end_sequence; /* `end_sequence` is UINT64_MAX until it is freed */
    struct mpit_event_callback callbacks[SAFETY_LEVEL_COUNT];
    MPI_T_event_dropped_cb_function *on_drop;
    MPI_Count dropped_count;
    MPI_T_event_free_cb_function *on_free;
    void *free_state;
};

static struct lock lock; /* taken after a VCI lock, never before */
static struct list registrations = {&registrations, &registrations};
static struct mpit_event queue[QUEUE_LENGTH];
static uint64_t delivered_count, recorded_count, delivery_limit; /* sequence numbers */
static bool is_delivering;
static atomic_int registration_counts[TRACE_EVENT_COUNT];

/* By VCI index, and protected by that VCI's lock. `poll` is NULL unless the hook is added. */
static struct progress_hook delivery_hooks[VCI_COUNT];

struct mpit_item event_get_item(int index)
{
    return index < (int)ARRAY_LENGTH(events) ? events[index] : (struct mpit_item){0};
}

struct mpit_item source_get_item(int index)
{
    return index == 0
               ? (struct mpit_item){"library", CATEGORY_NONE, "All events, on MPI_Wtime's clock."}
               : (struct mpit_item){0};
}

int source_get_info(int index, char *name, int *name_length, char *description,
                    int *description_length, MPI_T_source_order *order, MPI_Count *ticks_per_second,
                    MPI_Count *max_ticks, MPI_Info *info)
{
    TRY(mpit_get_item_strings(TABLE_SOURCES, index, name, name_length, description,
                              description_length));
    STORE_IF_NOT_NULL(order, MPI_T_SOURCE_ORDERED);
    STORE_IF_NOT_NULL(ticks_per_second, SECOND);
    STORE_IF_NOT_NULL(max_ticks, INT64_MAX);
    STORE_IF_NOT_NULL(info, object_publish(info_new()));
    return MPI_SUCCESS;
}

int source_get_timestamp(int index, MPI_Count *timestamp)
{
    TRY(mpit_check_index(TABLE_SOURCES, index));
    *timestamp = clock_now_ns();
    return MPI_SUCCESS;
}

int event_get_info(int index, char *name, int *name_length, int *verbosity, MPI_Datatype *types,
                   MPI_Aint *displacements, int *field_count, MPI_T_enum *enumeration,
                   MPI_Info *info, char *description, int *description_length, int *bind)
{
    TRY(mpit_get_item_strings(TABLE_EVENTS, index, name, name_length, description,
                              description_length));
    for (int i = 0; field_count && i < min64(*field_count, EVENT_FIELD_COUNT); i++) {
        if (types)
            types[i] = field_types[i];
        if (displacements)
            displacements[i] = (MPI_Aint)field_offsets[i];
    }
    STORE_IF_NOT_NULL(field_count, EVENT_FIELD_COUNT);
    STORE_IF_NOT_NULL(verbosity, MPI_T_VERBOSITY_TUNER_BASIC);
    STORE_IF_NOT_NULL(enumeration, event_get_field_enumeration());
    STORE_IF_NOT_NULL(info, object_publish(info_new()));
    STORE_IF_NOT_NULL(bind, MPI_T_BIND_NO_OBJECT);
    return MPI_SUCCESS;
}

/* The functions up to event_deliver_pending() require the lock, and release it around callbacks.
 * Only the delivering thread frees registrations. */

/* Returns the callback with the lowest safety level. */
static struct mpit_event_callback
select_callback(const struct mpit_event_registration *registration)
{
    int level = 0;
    while (level < SAFETY_LEVEL_COUNT - 1 && !registration->callbacks[level].function)
        level++;
    return registration->callbacks[level];
}

static void count_drop(struct mpit_event_registration *registration)
{
    registration->dropped_count += registration->on_drop != NULL;
}

static void report_drops(struct mpit_event_registration *registration)
{
    struct mpit_event_registration snapshot = *registration;
    registration->dropped_count = 0;
    if (!snapshot.dropped_count || !snapshot.on_drop)
        return;
    lock_release(&lock);
    snapshot.on_drop(snapshot.dropped_count, (MPI_T_event_registration)registration, 0,
                     MPI_T_CB_REQUIRE_NONE, select_callback(&snapshot).state);
    lock_acquire(&lock);
}

static void invoke_callback(struct mpit_event_registration *registration, struct mpit_event *event)
{
    struct mpit_event_callback callback = select_callback(registration);
    if (!callback.function) {
        count_drop(registration);
        return;
    }
    lock_release(&lock);
    callback.function((MPI_T_event_instance)event, (MPI_T_event_registration)registration,
                      MPI_T_CB_REQUIRE_NONE, callback.state);
    lock_acquire(&lock);
}

static void deliver_next_event(void)
{
    uint64_t sequence = delivered_count++;
    struct mpit_event event = queue[sequence % QUEUE_LENGTH];
    list_for_each (node, &registrations) {
        struct mpit_event_registration *registration = (struct mpit_event_registration *)node;
        if (sequence < registration->first_sequence || sequence >= registration->end_sequence)
            continue;
        report_drops(registration);
        if (registration->type == event.type)
            invoke_callback(registration, &event);
    }
}

/* Frees one closed registration whose events have all been delivered. Returns false if there is
 * none. */
static bool free_one_closed_registration(void)
{
    list_for_each (node, &registrations) {
        struct mpit_event_registration *registration = (struct mpit_event_registration *)node;
        if (registration->end_sequence > delivered_count)
            continue;
        report_drops(registration);
        list_remove(node);
        lock_release(&lock);
        if (registration->on_free)
            registration->on_free((MPI_T_event_registration)registration, MPI_T_CB_REQUIRE_NONE,
                                  registration->free_state);
        free(registration);
        lock_acquire(&lock);
        return true;
    }
    return false;
}

/* Events raised by the callbacks are left for the next call, so that this one terminates. */
void event_deliver_pending(void)
{
    LOCK_GUARD(&lock);
    delivery_limit = recorded_count;
    if (is_delivering)
        return;
    is_delivering = true;
    do {
        while (delivered_count < delivery_limit)
            deliver_next_event();
    } while (free_one_closed_registration());
    is_delivering = false;
}

static void remove_delivery_hook(struct progress_hook *hook)
{
    progress_hook_remove(&vcis[hook - delivery_hooks], hook);
    hook->poll = NULL;
}

static bool poll_delivery_hook(struct progress_hook *hook)
{
    struct vci *vci = &vcis[hook - delivery_hooks];
    int lock_depth = lock_suspend(&vci->lock);
    event_deliver_pending();
    lock_resume(&vci->lock, lock_depth);
    LOCK_GUARD(&lock);
    if (delivered_count < recorded_count)
        return false;
    remove_delivery_hook(hook);
    return true;
}

void event_remove_progress_hooks(void)
{
    for (int i = 0; i < VCI_COUNT; i++) {
        LOCK_GUARD(&vcis[i].lock);
        if (delivery_hooks[i].poll)
            remove_delivery_hook(&delivery_hooks[i]);
    }
}

static void record_event(enum trace_event type, struct vci *vci, int rank, int tag, int64_t amount)
{
    if (!load_relaxed(&registration_counts[type]))
        return;
    LOCK_GUARD(&lock);
    if (recorded_count - delivered_count < QUEUE_LENGTH) {
        queue[recorded_count++ % QUEUE_LENGTH] =
            (struct mpit_event){type, clock_now_ns(), {rank, tag, amount}};
    } else {
        list_for_each (node, &registrations) {
            struct mpit_event_registration *registration = (struct mpit_event_registration *)node;
            if (registration->type == type && registration->end_sequence == UINT64_MAX)
                count_drop(registration);
        }
    }
    if (vci && !delivery_hooks[vci - vcis].poll) {
        delivery_hooks[vci - vcis].poll = poll_delivery_hook;
        progress_hook_add(vci, &delivery_hooks[vci - vcis]);
    }
}

/* Requires the lock. */
static void add_registration_count(enum trace_event type, int delta)
{
    static int total_count;
    registration_counts[type] += delta;
    total_count += delta;
    trace_set_listener(TRACE_LISTENER_EVENTS, total_count > 0 ? record_event : NULL);
}

int event_handle_alloc(int index, MPI_T_event_registration *handle)
{
    TRY(mpit_check_index(TABLE_EVENTS, index));
    struct mpit_event_registration *registration = allocate(1, sizeof *registration);
    LOCK_GUARD(&lock);
    *registration = (struct mpit_event_registration){
        .type = index, .first_sequence = recorded_count, .end_sequence = UINT64_MAX};
    list_append(&registrations, &registration->node);
    add_registration_count(index, 1);
    *handle = (MPI_T_event_registration)registration;
    return MPI_SUCCESS;
}

/* Requires the lock. */
static int check_registration(const struct mpit_event_registration *registration)
{
    TRY(mpit_check_initialized());
    bool is_open = mpit_list_contains(&registrations, registration) &&
                   registration->end_sequence == UINT64_MAX;
    return is_open ? MPI_SUCCESS : MPI_T_ERR_INVALID_HANDLE;
}

static int close_registration(struct mpit_event_registration *registration, void *state,
                              MPI_T_event_free_cb_function *on_free)
{
    LOCK_GUARD(&lock);
    TRY(check_registration(registration));
    registration->on_free = on_free;
    registration->free_state = state;
    registration->end_sequence = recorded_count;
    add_registration_count(registration->type, -1);
    return MPI_SUCCESS;
}

int event_handle_free(MPI_T_event_registration handle, void *state,
                      MPI_T_event_free_cb_function *function)
{
    TRY(close_registration((struct mpit_event_registration *)handle, state, function));
    event_deliver_pending();
    return MPI_SUCCESS;
}

void event_reclaim_all(void)
{
    lock_acquire(&lock);
    list_for_each (node, &registrations) {
        struct mpit_event_registration *registration = (struct mpit_event_registration *)node;
        if (registration->end_sequence == UINT64_MAX)
            add_registration_count(registration->type, -1);
        *registration = (struct mpit_event_registration){.node = registration->node};
    }
    lock_release(&lock);
    event_deliver_pending();
}

static int get_safety_level(MPI_T_cb_safety safety, int *level)
{
    static const MPI_T_cb_safety levels[SAFETY_LEVEL_COUNT] = {
        MPI_T_CB_REQUIRE_NONE, MPI_T_CB_REQUIRE_MPI_RESTRICTED, MPI_T_CB_REQUIRE_THREAD_SAFE,
        MPI_T_CB_REQUIRE_ASYNC_SIGNAL_SAFE};
    for (*level = 0; *level < SAFETY_LEVEL_COUNT; ++*level)
        if (levels[*level] == safety)
            return MPI_SUCCESS;
    return MPI_T_ERR_INVALID;
}

int event_set_callback(MPI_T_event_registration handle, MPI_T_cb_safety safety, void *state,
                       MPI_T_event_cb_function *function)
{
    int level;
    struct mpit_event_registration *registration = (struct mpit_event_registration *)handle;
    TRY(get_safety_level(safety, &level));
    LOCK_GUARD(&lock);
    TRY(check_registration(registration));
    registration->callbacks[level] = (struct mpit_event_callback){function, state};
    return MPI_SUCCESS;
}

int event_set_dropped_handler(MPI_T_event_registration handle,
                              MPI_T_event_dropped_cb_function *function)
{
    struct mpit_event_registration *registration = (struct mpit_event_registration *)handle;
    LOCK_GUARD(&lock);
    TRY(check_registration(registration));
    registration->on_drop = function;
    return MPI_SUCCESS;
}

int event_set_hints(MPI_T_event_registration handle, MPI_T_cb_safety safety)
{
    LOCK_GUARD(&lock);
    TRY(check_registration((struct mpit_event_registration *)handle));
    return get_safety_level(safety, &(int){0});
}

int event_get_hints(MPI_T_event_registration handle, MPI_T_cb_safety safety,
                    struct info **info_used)
{
    TRY(event_set_hints(handle, safety));
    *info_used = info_new();
    return MPI_SUCCESS;
}

static int read_instance(MPI_T_event_instance instance, size_t offset, size_t bytes, void *buffer)
{
    TRY(mpit_check_buffer(buffer));
    if (!instance)
        return MPI_T_ERR_INVALID_HANDLE;
    memcpy(buffer, (char *)instance + offset, bytes);
    return MPI_SUCCESS;
}

int event_read(MPI_T_event_instance instance, int field, void *buffer)
{
    if (field < 0 || field >= EVENT_FIELD_COUNT)
        return MPI_T_ERR_INVALID_INDEX;
    return read_instance(instance, offsetof(struct mpit_event, fields) + field_offsets[field],
                         field_offsets[field + 1] - field_offsets[field], buffer);
}

int event_copy(MPI_T_event_instance instance, void *buffer)
{
    return read_instance(instance, offsetof(struct mpit_event, fields),
                         sizeof(struct mpit_event_fields), buffer);
}

int event_get_timestamp(MPI_T_event_instance instance, MPI_Count *timestamp)
{
    return read_instance(instance, offsetof(struct mpit_event, time_ns), sizeof *timestamp,
                         timestamp);
}

int event_get_source(MPI_T_event_instance instance, int *source)
{
    TRY(mpit_check_initialized());
    *source = 0;
    return instance ? MPI_SUCCESS : MPI_T_ERR_INVALID_HANDLE;
}
