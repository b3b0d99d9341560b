/* Attribute caching on communicators, datatypes and windows. An owner holds a `struct attributes
 * *`, NULL until its first attribute is set. These functions take the attribute lock themselves and
 * invoke user callbacks, so callers must hold no lock. */
#pragma once

#include "core/callback.h"
#include "core/error.h"

/* `copy` and `delete` may be the predefined null and dup functions. A freed keyval stays alive
 * until its last attribute is deleted. */
int keyval_create(enum object_kind kind, struct callback copy, struct callback delete,
                  void *extra_state, int *keyval);
int keyval_free(enum object_kind kind, int *keyval);

/* Implement MPI_*_set_attr, _get_attr and _delete_attr. `owner` starts with a struct object. */
int attribute_set(struct attributes **attributes, void *owner, int keyval,
                  struct attribute_value value);
int attribute_get(struct attributes **attributes, void *owner, int keyval,
                  struct attribute_reader reader, int *flag);
int attribute_delete(struct attributes **attributes, void *owner, int keyval);

/* Adds a read-only predefined attribute, such as MPI_WIN_SIZE, to a window. */
void attribute_set_readonly(struct attributes **attributes, int keyval,
                            struct attribute_value value);

/* Sets a predefined attribute, such as MPI_TAG_UB, for all communicators. */
void attribute_predefine(int keyval, int value);

/* Invokes the copy callbacks to fill `destination`, which must be empty. If one fails,
 * `destination` keeps the copies made so far; release them with attributes_delete(). */
int attributes_copy(struct attributes **source, void *owner, struct attributes **destination);

/* Invokes the delete callbacks, newest attribute first; the handle of `owner` must still be valid.
 * If one fails, its attribute and the older ones remain, and the caller should keep `owner` alive.
 * Read-only attributes remain until attributes_free(). */
int attributes_delete(struct attributes **attributes, void *owner);

/* Frees the remaining attributes without invoking callbacks. For the owner's destructor. */
void attributes_free(struct attributes **attributes);

/* Frees the keyvals that the application leaked. Call after all attributes are deleted. */
void keyvals_reclaim(void);

/* Returns true if the application has freed `keyval` and only attributes keep it alive. */
bool keyval_is_freed(struct object *keyval);
