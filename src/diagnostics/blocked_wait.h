/* The rank's side of deadlock detection: an engine hook publishes which threads are blocked in a
 * wait, and replies to the queries of mpiexec. */
#pragma once

#include "control/rank_debug_state.h"
#include "progress/wait.h"

/* This process's debug state. Every value that the pointer has had stays valid. */
extern _Atomic(struct rank_debug_state *) local_debug_state;

/* Moves `local_debug_state` into the shared node state if mpiexec is there to read it. After
 * finalization it is private memory again. */
void blocked_wait_init(void);
void blocked_wait_finalize(void);

/* Describes the calling thread's `wait` on `vci` in `report`. No VCI may be locked. */
void wait_report_describe(struct wait_report *report, struct vci *vci, struct wait_condition *wait);
