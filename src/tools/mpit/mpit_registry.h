/* Internal interface of the MPI_T implementation: the tables of variables, events and categories,
 * and the argument checks that mpit.c, pvar.c and events.c share. */
#pragma once

#include "os/thread/lock_guard.h"
#include "tools/mpit/mpit.h"
#include "util/list.h"

enum mpit_category {
    CATEGORY_NONE = -1,
    CATEGORY_ALL,
    CATEGORY_CVARS,
    CATEGORY_MESSAGES,
    CATEGORY_DATA,
    CATEGORY_WAITING
};

struct mpit_item {
    const char *name; /* NULL past the end of a table */
    enum mpit_category category;
    const char *description;
};

/* These accept any nonnegative `index`. */
struct mpit_item pvar_get_item(int index);
struct mpit_item event_get_item(int index);
struct mpit_item source_get_item(int index);

/* Every MPI_T call starts with one of these. They return an error unless MPI_T is initialized and
 * the `buffer` or `index` is valid. mpit_get_item_strings() also returns the name and
 * description. */
int mpit_check_initialized(void);
int mpit_check_buffer(const void *buffer);
int mpit_check_index(enum mpit_table table, int index);
int mpit_get_item_strings(enum mpit_table table, int index, char *name, int *name_length,
                          char *description, int *description_length);

/* A freeable handle is the address of a list node, and is validated by searching its list. */
bool mpit_list_contains(const struct list *head, const void *handle);

/* For optional output arguments. */
#define STORE_IF_NOT_NULL(output, value) ((void)((output) && (*(output) = (value), true)))

/* The enumeration that names the fields of every event. */
enum { EVENT_FIELD_COUNT = 3 };
extern const char *const event_field_names[EVENT_FIELD_COUNT];
MPI_T_enum event_get_field_enumeration(void);

void pvar_reclaim_all(void);
void event_reclaim_all(void);
