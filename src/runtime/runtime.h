/* The runtime: the state that all sessions share. The first session to open initializes it and the
 * last to close finalizes it; it can be initialized again. One lock serializes these
 * transitions. */
#pragma once

#include "core/session.h"
#include "pt2pt/message.h"

extern struct object_pool session_pool;

/* Opens a session with one reference, initializing the runtime if necessary. */
int runtime_open_session(struct info *hints, struct errhandler *handler, struct session **session);

/* Frees the objects remaining in `session`, whose sends must be complete, and finalizes the runtime
 * if no other session is open. `call` names the MPI function in the leak report. The caller keeps
 * its reference. */
void runtime_close_session(struct session *session, const char *call);

/* Whether this process is a fork of the one that initialized the runtime. It then holds a copy of a
 * rank's state and must not use it. */
bool runtime_is_forked_child(void);

/* Returns an error in a forked child. */
int runtime_check_not_forked(void);

/* Returns an error in a forked child, or if the runtime is not initialized. */
int runtime_check_running(void);

/* Frees process-wide state, unless a session is still open. */
void runtime_unload(void);

/* TUTTI_REPORT_LEAKS: prints the counts of the objects of `session` that the application did not
 * free, or with NULL those that belong to the process. `phase` is the MPI function's name, or "at
 * exit". */
void leak_report_print(struct session *session, const char *phase);
