#include "core/attribute.h"

#include "util/hash_table.h"
#include "util/list.h"

#include <stdlib.h>

/* A keyval's integer value is its handle. It stays valid until the last attribute is deleted,
 * because delete callbacks receive it. */
struct keyval {
    struct object object;
    enum object_kind owner_kind;
    atomic_bool is_freed;
    struct callback copy_callback, delete_callback;
    void *extra_state;
};

struct attributes {
    struct list list; /* oldest first */
    struct hash_table by_keyval;
};

struct attribute {
    struct hash_entry entry; /* keyed by the keyval's integer value */
    struct list node;
    struct keyval *keyval; /* retained; NULL for a read-only attribute */
    struct attribute_value value;
    bool is_being_deleted; /* the thread in its delete callback will free it */
};

static struct object_pool keyval_pool = {.kind = OBJECT_KEYVAL,
                                         .object_size = sizeof(struct keyval)};
/* Guards all attributes. It is taken under the error code lock, so its holder creates no error. */
static struct lock lock;

/* Indexed by keyval - MPI_TAG_UB. An entry is set if its form is ATTRIBUTE_INT. */
static struct attribute_value predefined_values[MPI_UNIVERSE_SIZE - MPI_TAG_UB + 1];

int keyval_create(enum object_kind kind, struct callback copy, struct callback delete,
                  void *extra_state, int *keyval)
{
    struct keyval *created = object_new(&keyval_pool);
    created->owner_kind = kind;
    created->copy_callback = copy;
    created->delete_callback = delete;
    created->extra_state = extra_state;
    *keyval = (int)handle_to_bits(object_publish(created));
    return MPI_SUCCESS;
}

static bool is_predefined(enum object_kind kind, int keyval_id)
{
    if (kind == OBJECT_COMM)
        return keyval_id >= MPI_TAG_UB && keyval_id <= MPI_UNIVERSE_SIZE;
    return kind == OBJECT_WIN && keyval_id >= MPI_WIN_BASE && keyval_id <= MPI_WIN_MODEL;
}

static int find_keyval(enum object_kind kind, int keyval_id, struct keyval **keyval)
{
    *keyval = object_find(&keyval_pool, (void *)(uintptr_t)(unsigned)keyval_id);
    if (*keyval && (*keyval)->owner_kind == kind)
        return MPI_SUCCESS;
    if (*keyval)
        return error_new(MPI_ERR_KEYVAL, "keyval %d is for a %s, not for a %s", keyval_id,
                         object_get_kind_name((*keyval)->owner_kind), object_get_kind_name(kind));
    if (is_predefined(kind, keyval_id))
        return error_new(MPI_ERR_KEYVAL, "keyval %d is predefined, and can only be read",
                         keyval_id);
    if (keyval_id == MPI_KEYVAL_INVALID)
        return error_new(MPI_ERR_KEYVAL, "the keyval is MPI_KEYVAL_INVALID");
    return error_new(MPI_ERR_KEYVAL, "%d is not a keyval for a %s, or was freed", keyval_id,
                     object_get_kind_name(kind));
}

/* Delete callbacks often free their keyval once per attribute, so a repeated free is allowed. */
static void release_keyval_once(struct object *object, void *unused)
{
    (void)unused;
    if (!atomic_exchange(&((struct keyval *)object)->is_freed, true))
        object_release(object);
}

int keyval_free(enum object_kind kind, int *keyval)
{
    struct keyval *match;
    TRY(find_keyval(kind, *keyval, &match));
    release_keyval_once(&match->object, NULL);
    *keyval = MPI_KEYVAL_INVALID;
    return MPI_SUCCESS;
}

bool keyval_is_freed(struct object *keyval) { return ((struct keyval *)keyval)->is_freed; }

void keyvals_reclaim(void)
{
    pool_for_each(&keyval_pool, release_keyval_once, NULL);
    pool_trim(&keyval_pool);
}

static enum object_kind get_owner_kind(const void *owner)
{
    return ((const struct object *)owner)->kind;
}

static struct attribute *get_attribute(struct list *node)
{
    return CONTAINER_OF(node, struct attribute, node);
}

static void add_attribute(struct attributes **attributes, int keyval_id, struct keyval *keyval,
                          struct attribute_value value)
{
    if (!*attributes) {
        *attributes = allocate(1, sizeof **attributes);
        list_init(&(*attributes)->list);
    }
    struct attribute *attribute = allocate(1, sizeof *attribute);
    *attribute =
        (struct attribute){.entry.key = keyval_id, .keyval = object_retain(keyval), .value = value};
    hash_table_add(&(*attributes)->by_keyval, &attribute->entry);
    list_append(&(*attributes)->list, &attribute->node);
}

static void free_attribute(struct hash_entry *entry)
{
    object_release(((struct attribute *)entry)->keyval);
    free(entry);
}

/* At most one attribute per `keyval_id` is not being deleted; prefers that one. */
static struct attribute *lookup_attribute(struct attributes *attributes, int keyval_id)
{
    struct hash_entry *entry =
        attributes ? hash_table_find(&attributes->by_keyval, keyval_id) : NULL;
    while (entry && ((struct attribute *)entry)->is_being_deleted && hash_table_find_next(entry))
        entry = hash_table_find_next(entry);
    return (struct attribute *)entry;
}

/* Returns true if the application set `attribute` and no thread is deleting it. */
static bool is_live_user_attribute(const struct attribute *attribute)
{
    return attribute && attribute->keyval && !attribute->is_being_deleted;
}

/* Returns the attribute of `keyval`, or the newest user attribute if `keyval` is NULL. */
static struct attribute *find_next_to_delete(struct attributes *attributes,
                                             const struct keyval *keyval)
{
    if (keyval) {
        struct attribute *match = lookup_attribute(attributes, (int)keyval->object.handle);
        return is_live_user_attribute(match) ? match : NULL;
    }
    for (struct list *node = attributes->list.previous; node != &attributes->list;
         node = node->previous)
        if (is_live_user_attribute(get_attribute(node)))
            return get_attribute(node);
    return NULL;
}

/* Adds the callback and keyval to the message if `code` is a plain error class. */
static int wrap_callback_error(int code, const char *callback_name, int keyval_id)
{
    if (code <= MPI_SUCCESS || code > MPI_ERR_ABI)
        return code;
    return error_new(code, "the %s callback of keyval %d returned error %d", callback_name,
                     keyval_id, code);
}

/* Requires the lock, and releases it while the callback runs. */
static int delete_one_attribute(struct attributes *attributes, void *owner,
                                struct attribute *attribute)
{
    struct callback callback = attribute->keyval->delete_callback;
    int keyval_id = (int)attribute->entry.key;
    if (callback.function) {
        attribute->is_being_deleted = true;
        lock_release(&lock);
        int error = callback.abi->delete_attribute(
            callback.function, owner, keyval_id, &attribute->value, attribute->keyval->extra_state);
        error = wrap_callback_error(error, "delete", keyval_id);
        lock_acquire(&lock);
        attribute->is_being_deleted = false;
        TRY(error);
    }
    hash_table_remove(&attributes->by_keyval, &attribute->entry);
    list_remove(&attribute->node);
    free_attribute(&attribute->entry);
    return MPI_SUCCESS;
}

/* Deletes the attribute of `keyval` (all attributes if NULL), then sets `value` if not NULL. */
static int replace_attribute(struct attributes **attributes, void *owner, struct keyval *keyval,
                             const struct attribute_value *value)
{
    int error = MPI_SUCCESS;
    object_retain(keyval);
    lock_acquire(&lock);
    for (struct attribute *existing;
         !error && (existing = find_next_to_delete(*attributes, keyval));)
        error = delete_one_attribute(*attributes, owner, existing);
    if (!error && value)
        add_attribute(attributes, (int)keyval->object.handle, keyval, *value);
    lock_release(&lock);
    object_release(keyval);
    return error;
}

int attribute_set(struct attributes **attributes, void *owner, int keyval,
                  struct attribute_value value)
{
    struct keyval *match;
    TRY(find_keyval(get_owner_kind(owner), keyval, &match));
    return replace_attribute(attributes, owner, match, &value);
}

int attribute_delete(struct attributes **attributes, void *owner, int keyval)
{
    struct keyval *match;
    TRY(find_keyval(get_owner_kind(owner), keyval, &match));
    return replace_attribute(attributes, owner, match, NULL);
}

int attributes_delete(struct attributes **attributes, void *owner)
{
    return *attributes ? replace_attribute(attributes, owner, NULL, NULL) : MPI_SUCCESS;
}

void attributes_free(struct attributes **attributes)
{
    if (*attributes)
        hash_table_clear(&(*attributes)->by_keyval, free_attribute);
    free(*attributes);
    *attributes = NULL;
}

int attribute_get(struct attributes **attributes, void *owner, int keyval,
                  struct attribute_reader reader, int *flag)
{
    enum object_kind kind = get_owner_kind(owner);
    *flag = false;
    if (!is_predefined(kind, keyval))
        TRY(find_keyval(kind, keyval, &(struct keyval *){NULL}));
    lock_acquire(&lock);
    struct attribute *attribute = lookup_attribute(*attributes, keyval);
    struct attribute_value *value = attribute ? &attribute->value : NULL;
    if (kind == OBJECT_COMM && is_predefined(kind, keyval) &&
        predefined_values[keyval - MPI_TAG_UB].form == ATTRIBUTE_INT)
        value = &predefined_values[keyval - MPI_TAG_UB];
    if (value)
        *reader.value = attribute_to_form(reader.form, value);
    lock_release(&lock);
    *flag = value != NULL;
    return MPI_SUCCESS;
}

void attribute_set_readonly(struct attributes **attributes, int keyval,
                            struct attribute_value value)
{
    add_attribute(attributes, keyval, NULL, value);
}

void attribute_predefine(int keyval, int value)
{
    lock_acquire(&lock);
    predefined_values[keyval - MPI_TAG_UB] =
        (struct attribute_value){ATTRIBUTE_INT, .integer = value};
    lock_release(&lock);
}

static int copy_one_attribute(struct attribute *original, void *owner,
                              struct attributes **destination)
{
    struct keyval *keyval = original->keyval;
    struct attribute_value value = original->value;
    int keyval_id = (int)original->entry.key;
    int should_copy = keyval->copy_callback.function == (callback_function *)MPI_COMM_DUP_FN;
    if (!should_copy)
        TRY(wrap_callback_error(keyval->copy_callback.abi->copy_attribute(
                                    keyval->copy_callback.function, owner, keyval_id,
                                    keyval->extra_state, &original->value, &value, &should_copy),
                                "copy", keyval_id));
    if (should_copy)
        add_attribute(destination, keyval_id, keyval, value);
    return MPI_SUCCESS;
}

int attributes_copy(struct attributes **source, void *owner, struct attributes **destination)
{
    /* Callbacks may modify the attributes, so iterate over a snapshot. */
    struct attributes *snapshot = NULL;
    lock_acquire(&lock);
    if (*source)
        list_for_each (node, &(*source)->list) {
            struct attribute *existing = get_attribute(node);
            if (is_live_user_attribute(existing) && existing->keyval->copy_callback.function)
                add_attribute(&snapshot, (int)existing->entry.key, existing->keyval,
                              existing->value);
        }
    lock_release(&lock);
    int error = MPI_SUCCESS;
    if (snapshot)
        list_for_each (node, &snapshot->list)
            error = error ? error : copy_one_attribute(get_attribute(node), owner, destination);
    attributes_free(&snapshot);
    return error;
}
