#include "core/cvar.h"
#include "core/name.h"
#include "core/session.h"
#include "tools/mpit/mpit_registry.h"

#include <string.h>

static struct lock lock; /* orders the first initialization after the last finalization */
static atomic_int init_count;

int mpit_init(int required, int *provided)
{
    if (!thread_level_get_name(required))
        return MPI_T_ERR_INVALID;
    LOCK_GUARD(&lock);
    init_count++;
    *provided = required;
    return MPI_SUCCESS;
}

void mpit_reclaim(void)
{
    pvar_reclaim_all();
    event_reclaim_all();
}

int mpit_finalize(void)
{
    event_deliver_pending();
    LOCK_GUARD(&lock);
    TRY(mpit_check_initialized());
    if (--init_count == 0)
        mpit_reclaim();
    return MPI_SUCCESS;
}

int mpit_check_initialized(void)
{
    return load_relaxed(&init_count) > 0 ? MPI_SUCCESS : MPI_T_ERR_NOT_INITIALIZED;
}

int mpit_check_buffer(const void *buffer)
{
    TRY(mpit_check_initialized());
    return buffer ? MPI_SUCCESS : MPI_T_ERR_INVALID;
}

bool mpit_list_contains(const struct list *head, const void *handle)
{
    const struct list *node = head->next;
    while (node != head && node != handle)
        node = node->next;
    return node != head;
}

static struct mpit_item get_cvar_item(int index)
{
    if (index >= cvar_count)
        return (struct mpit_item){0};
    return (struct mpit_item){cvar_table[index].name, CATEGORY_CVARS,
                              cvar_table[index].description};
}

static struct mpit_item get_category_item(int index)
{
    static const struct mpit_item categories[] = {
        [CATEGORY_ALL] = {"tutti", CATEGORY_NONE, "All variables and events."},
        [CATEGORY_CVARS] = {"settings", CATEGORY_ALL, "The TUTTI_ variables."},
        [CATEGORY_MESSAGES] = {"messages", CATEGORY_ALL, "Protocols and matching."},
        [CATEGORY_DATA] = {"data", CATEGORY_ALL, "Bytes by transport."},
        [CATEGORY_WAITING] = {"waiting", CATEGORY_ALL, "Idle time of waits."},
    };
    return index < (int)ARRAY_LENGTH(categories) ? categories[index] : (struct mpit_item){0};
}

static struct mpit_item (*const item_getters[])(int index) = {
    [TABLE_CVARS] = get_cvar_item,     [TABLE_PVARS] = pvar_get_item,
    [TABLE_EVENTS] = event_get_item,   [TABLE_CATEGORIES] = get_category_item,
    [TABLE_SOURCES] = source_get_item,
};

int mpit_check_index(enum mpit_table table, int index)
{
    TRY(mpit_check_initialized());
    return index >= 0 && item_getters[table](index).name ? MPI_SUCCESS : MPI_T_ERR_INVALID_INDEX;
}

int mpit_get_item_strings(enum mpit_table table, int index, char *name, int *name_length,
                          char *description, int *description_length)
{
    TRY(mpit_check_index(table, index));
    struct mpit_item item = item_getters[table](index);
    string_copy_out(name, name_length, item.name);
    string_copy_out(description, description_length, item.description);
    return MPI_SUCCESS;
}

int mpit_table_get_count(enum mpit_table table, int *count)
{
    TRY(mpit_check_initialized());
    *count = 0;
    while (item_getters[table](*count).name)
        ++*count;
    return MPI_SUCCESS;
}

int mpit_table_get_index(enum mpit_table table, const char *name, int *index)
{
    TRY(mpit_check_initialized());
    for (int i = 0; item_getters[table](i).name; i++) {
        if (strcmp(item_getters[table](i).name, name) == 0) {
            *index = i;
            return MPI_SUCCESS;
        }
    }
    return MPI_T_ERR_INVALID_NAME;
}

/* Stores the indices of the first `capacity` members of `category`. Returns the member count. */
static int list_members(enum mpit_table table, int category, int capacity, int *members)
{
    int count = 0;
    for (int i = 0; item_getters[table](i).name; i++)
        if (item_getters[table](i).category == category && count++ < capacity)
            members[count - 1] = i;
    return count;
}

int mpit_category_get_info(int index, char *name, int *name_length, char *description,
                           int *description_length, int *cvar_total, int *pvar_total,
                           int *category_total)
{
    TRY(mpit_get_item_strings(TABLE_CATEGORIES, index, name, name_length, description,
                              description_length));
    STORE_IF_NOT_NULL(cvar_total, list_members(TABLE_CVARS, index, 0, NULL));
    STORE_IF_NOT_NULL(pvar_total, list_members(TABLE_PVARS, index, 0, NULL));
    STORE_IF_NOT_NULL(category_total, list_members(TABLE_CATEGORIES, index, 0, NULL));
    return MPI_SUCCESS;
}

int mpit_category_get_event_count(int index, int *count)
{
    TRY(mpit_check_index(TABLE_CATEGORIES, index));
    *count = list_members(TABLE_EVENTS, index, 0, NULL);
    return MPI_SUCCESS;
}

int mpit_category_get_members(enum mpit_table table, int index, int capacity, int *members)
{
    TRY(mpit_check_index(TABLE_CATEGORIES, index));
    list_members(table, index, capacity, members);
    return MPI_SUCCESS;
}

int mpit_category_get_version(int *version)
{
    TRY(mpit_check_initialized());
    *version = 0; /* the categories never change */
    return MPI_SUCCESS;
}

/* The handle of a control variable, and of its enumeration, is the address of its table entry. */
static int find_cvar(const void *handle, const struct cvar **cvar)
{
    TRY(mpit_check_initialized());
    for (*cvar = cvar_table; *cvar < cvar_table + cvar_count; ++*cvar)
        if (*cvar == handle)
            return MPI_SUCCESS;
    return MPI_T_ERR_INVALID_HANDLE;
}

static const struct cvar field_enumeration = {"event_fields", .max_value = EVENT_FIELD_COUNT - 1,
                                              .value_names = event_field_names};

MPI_T_enum event_get_field_enumeration(void) { return (MPI_T_enum)&field_enumeration; }

static int find_enumeration(MPI_T_enum handle, const struct cvar **cvar)
{
    *cvar = &field_enumeration;
    if (handle == event_get_field_enumeration())
        return mpit_check_initialized();
    TRY(find_cvar(handle, cvar));
    return (*cvar)->value_names ? MPI_SUCCESS : MPI_T_ERR_INVALID_HANDLE;
}

int mpit_enum_get_info(MPI_T_enum enumeration, int *count, char *name, int *name_length)
{
    const struct cvar *cvar;
    TRY(find_enumeration(enumeration, &cvar));
    STORE_IF_NOT_NULL(count, cvar->max_value + 1);
    string_copy_out(name, name_length, cvar->name);
    return MPI_SUCCESS;
}

int mpit_enum_get_item(MPI_T_enum enumeration, int index, int *value, char *name, int *name_length)
{
    const struct cvar *cvar;
    TRY(find_enumeration(enumeration, &cvar));
    if (index < 0 || index > cvar->max_value)
        return MPI_T_ERR_INVALID_INDEX;
    STORE_IF_NOT_NULL(value, index);
    string_copy_out(name, name_length, cvar->value_names[index]);
    return MPI_SUCCESS;
}

int mpit_cvar_get_info(int index, char *name, int *name_length, int *verbosity, MPI_Datatype *type,
                       MPI_T_enum *enumeration, char *description, int *description_length,
                       int *bind, int *scope)
{
    TRY(mpit_get_item_strings(TABLE_CVARS, index, name, name_length, description,
                              description_length));
    const struct cvar *cvar = &cvar_table[index];
    STORE_IF_NOT_NULL(verbosity, cvar->is_advanced ? MPI_T_VERBOSITY_TUNER_DETAIL
                                                   : MPI_T_VERBOSITY_USER_BASIC);
    STORE_IF_NOT_NULL(type, cvar->is_string ? MPI_CHAR : MPI_INT);
    STORE_IF_NOT_NULL(enumeration, cvar->value_names ? (MPI_T_enum)cvar : MPI_T_ENUM_NULL);
    STORE_IF_NOT_NULL(bind, MPI_T_BIND_NO_OBJECT);
    STORE_IF_NOT_NULL(scope, cvar->is_writable ? MPI_T_SCOPE_LOCAL : MPI_T_SCOPE_READONLY);
    return MPI_SUCCESS;
}

int mpit_cvar_handle_alloc(int index, MPI_T_cvar_handle *handle, int *count)
{
    TRY(mpit_check_index(TABLE_CVARS, index));
    *handle = (MPI_T_cvar_handle)&cvar_table[index];
    *count = cvar_table[index].is_string ? CVAR_STRING_SIZE : 1;
    return MPI_SUCCESS;
}

int mpit_cvar_handle_free(MPI_T_cvar_handle *handle)
{
    const struct cvar *cvar;
    TRY(find_cvar(*handle, &cvar));
    *handle = MPI_T_CVAR_HANDLE_NULL;
    return MPI_SUCCESS;
}

int mpit_cvar_read(MPI_T_cvar_handle handle, void *buffer)
{
    const struct cvar *cvar;
    TRY(mpit_check_buffer(buffer));
    TRY(find_cvar(handle, &cvar));
    if (cvar->is_string) {
        string_copy_out(buffer, &(int){CVAR_STRING_SIZE}, cvar_get_string(cvar));
        return MPI_SUCCESS;
    }
    /* `cvar->value` is loaded only while the runtime is initialized. */
    *(int *)buffer = sessions_lock() ? load_relaxed(cvar->value) : cvar_get_value(cvar);
    sessions_unlock();
    return MPI_SUCCESS;
}

int mpit_cvar_write(MPI_T_cvar_handle handle, const void *buffer)
{
    const struct cvar *cvar;
    TRY(mpit_check_buffer(buffer));
    TRY(find_cvar(handle, &cvar));
    if (!cvar->is_writable)
        return MPI_T_ERR_CVAR_SET_NEVER;
    int value = *(const int *)buffer;
    bool is_boolean = cvar->max_value == 1 && !cvar->value_names; /* any nonzero value is true */
    if (!is_boolean && (value < cvar->min_value || value > cvar->max_value))
        return MPI_T_ERR_INVALID;
    sessions_lock();
    cvar_override(cvar, value);
    sessions_unlock();
    return MPI_SUCCESS;
}
