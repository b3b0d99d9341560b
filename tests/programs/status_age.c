/* `tutti status` shows no negative time for a wait that began after the agent read its clock.
 * test: unit linux ranks=1 */
#include "bootstrap/bootstrap.h"
#include "check.h"

#include <unistd.h>

int main(void)
{
    CHECK_SUCCESS(bootstrap_init());
    /* Reply in advance to the first snapshot, whose query id is 1. */
    struct rank_debug_state *state = node_state_get_debug_state(job.node_state, 1, 0);
    state->report =
        (struct wait_report){.blocked_thread_count = 1, .awaited_rank = -1, .call = "MPI_Recv"};
    atomic_store(&state->blocked_since_ns, clock_now_ns() + (int64_t)3600 * SECOND);
    atomic_store(&state->replied_query_id, 1);

    char command[64], report[1024] = "";
    snprintf(command, sizeof command, "tutti status %d", getpid());
    FILE *pipe = popen(command, "r"); // NOLINT(cert-env33-c): the command is fixed
    CHECK(pipe && fread(report, 1, sizeof report - 1, pipe) && !pclose(pipe));
    if (!strstr(report, "MPI_Recv") || !strstr(report, " for 0.0 s"))
        FAIL("expected MPI_Recv with an age of 0.0 s in: %s", report);
    bootstrap_finalize();
    return 0;
}
