/* The controller's side of deadlock detection, status reports and profile collection. It requests
 * snapshots of all ranks from the agents' rank monitors, and reports on them. */
#pragma once

#include "programs/format.h"
#include "programs/mpiexec/controller/controller.h"

/* snapshot.c. `terminate_job` is called after a deadlock report, or the report
 * requested by snapshot_request_for_timeout(), has been printed. */
void snapshot_init(void (*terminate_job)(bool is_deadlock));
void snapshot_finalize(void);
void snapshot_resume(void);
void snapshot_request_for_timeout(void);
void snapshot_handle_idle_flags(struct control_frame *frame);
void snapshot_handle_rank_snapshot(struct job_state *job, struct control_frame *frame);

/* deadlock_report.c: appends a line for each group of ranks in one call, root cause first. */
enum report_kind { REPORT_DEADLOCK, REPORT_STATUS };
void deadlock_report_append(struct byte_buffer *output, const struct job_state *job,
                            uint32_t query_id, enum report_kind kind);

/* profile_writer.c: --profile and --trace. profile_writer_finalize() prints the table, and returns
 * true if the files are complete. */
void profile_writer_init(void);
void profile_writer_handle_profile(struct job_state *job, struct control_frame *frame);
void profile_writer_handle_trace(struct job_state *job, struct control_frame *frame);
bool profile_writer_finalize(void);
