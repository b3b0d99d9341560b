/* The tool information interface, MPI_T. Its functions are thread-safe, work without a session, and
 * return MPI_T_ERR_ codes without invoking an error handler. */
#pragma once

#include "core/error.h"
#include "progress/trace.h"

/* mpit.c: initialization, enumerations, control variables and categories. */

int mpit_init(int required, int *provided);
int mpit_finalize(void);

int mpit_enum_get_info(MPI_T_enum enumeration, int *count, char *name, int *name_length);
int mpit_enum_get_item(MPI_T_enum enumeration, int index, int *value, char *name, int *name_length);

int mpit_cvar_get_info(int index, char *name, int *name_length, int *verbosity, MPI_Datatype *type,
                       MPI_T_enum *enumeration, char *description, int *description_length,
                       int *bind, int *scope);
int mpit_cvar_handle_alloc(int index, MPI_T_cvar_handle *handle, int *count);
int mpit_cvar_handle_free(MPI_T_cvar_handle *handle);
int mpit_cvar_read(MPI_T_cvar_handle handle, void *buffer);
int mpit_cvar_write(MPI_T_cvar_handle handle, const void *buffer);

/* The tables that tools search by index or by name. */
enum mpit_table { TABLE_CVARS, TABLE_PVARS, TABLE_EVENTS, TABLE_CATEGORIES, TABLE_SOURCES };

int mpit_table_get_count(enum mpit_table table, int *count);
int mpit_table_get_index(enum mpit_table table, const char *name, int *index);

int mpit_category_get_info(int index, char *name, int *name_length, char *description,
                           int *description_length, int *cvar_total, int *pvar_total,
                           int *category_total);
int mpit_category_get_event_count(int index, int *count);
int mpit_category_get_members(enum mpit_table table, int index, int capacity, int *members);
int mpit_category_get_version(int *version);

/* pvar.c: performance variables. */

enum pvar_action { PVAR_START, PVAR_STOP, PVAR_RESET };

int pvar_get_info(int index, char *name, int *name_length, int *verbosity, int *class,
                  MPI_Datatype *type, MPI_T_enum *enumeration, char *description,
                  int *description_length, int *bind, int *readonly, int *continuous, int *atomic);
int pvar_get_index(const char *name, int class, int *index);
int pvar_session_create(MPI_T_pvar_session *session);
int pvar_session_free(MPI_T_pvar_session *session);
int pvar_handle_alloc(MPI_T_pvar_session session, int index, MPI_T_pvar_handle *handle, int *count);
int pvar_handle_free(MPI_T_pvar_session session, MPI_T_pvar_handle *handle);
int pvar_apply_action(enum pvar_action action, MPI_T_pvar_session session,
                      MPI_T_pvar_handle handle);
int pvar_read(MPI_T_pvar_session session, MPI_T_pvar_handle handle, void *buffer,
              bool should_reset);
int pvar_write(MPI_T_pvar_session session, MPI_T_pvar_handle handle, const void *buffer);

/* events.c: events and their one source. No hint has any effect on them. */

int source_get_info(int index, char *name, int *name_length, char *description,
                    int *description_length, MPI_T_source_order *order, MPI_Count *ticks_per_second,
                    MPI_Count *max_ticks, MPI_Info *info);
int source_get_timestamp(int index, MPI_Count *timestamp);

int event_get_info(int index, char *name, int *name_length, int *verbosity, MPI_Datatype *types,
                   MPI_Aint *displacements, int *field_count, MPI_T_enum *enumeration,
                   MPI_Info *info, char *description, int *description_length, int *bind);
int event_handle_alloc(int index, MPI_T_event_registration *handle);
int event_handle_free(MPI_T_event_registration handle, void *state,
                      MPI_T_event_free_cb_function *function);
int event_set_callback(MPI_T_event_registration handle, MPI_T_cb_safety safety, void *state,
                       MPI_T_event_cb_function *function);
int event_set_dropped_handler(MPI_T_event_registration handle,
                              MPI_T_event_dropped_cb_function *function);
int event_set_hints(MPI_T_event_registration handle, MPI_T_cb_safety safety);
int event_get_hints(MPI_T_event_registration handle, MPI_T_cb_safety safety,
                    struct info **info_used);
int event_read(MPI_T_event_instance instance, int field, void *buffer);
int event_copy(MPI_T_event_instance instance, void *buffer);
int event_get_timestamp(MPI_T_event_instance instance, MPI_Count *timestamp);
int event_get_source(MPI_T_event_instance instance, int *source);

/* For the runtime. */

/* Invokes the user callbacks for the recorded events. No lock may be held. */
void event_deliver_pending(void);

/* Call it before the VCIs are finalized. */
void event_remove_progress_hooks(void);

/* Frees the remaining handles without invoking callbacks. */
void mpit_reclaim(void);
