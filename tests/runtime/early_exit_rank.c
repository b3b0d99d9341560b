/* The scenarios of early_exit.py, named by argv[1]. Rank 0 exits while the others use MPI.
 * helper: program */
#include "check.h"
#include "session.h"

#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

enum { POLL_INTERVAL_US = 5000, CANCEL_DELAY_US = 700000, WORK_SECONDS = 4 };
static const char *scenario;

static bool is_scenario(const char *name) { return strcmp(scenario, name) == 0; }

static bool poll_once(MPI_Comm comm, MPI_Request *request, MPI_Win window)
{
    int flag = 0, index;
    MPI_Message message;
    if (is_scenario("iprobe"))
        MPI_Iprobe(0, 0, comm, &flag, MPI_STATUS_IGNORE);
    else if (is_scenario("any_source") || is_scenario("spawn"))
        MPI_Improbe(MPI_ANY_SOURCE, 0, comm, &flag, &message, MPI_STATUS_IGNORE);
    else if (is_scenario("testany"))
        MPI_Testany(1, request, &index, &flag, MPI_STATUS_IGNORE);
    else if (is_scenario("get_status"))
        MPI_Request_get_status(*request, &flag, MPI_STATUS_IGNORE);
    else if (is_scenario("parrived"))
        MPI_Parrived(*request, 0, &flag);
    else if (is_scenario("win_test"))
        MPI_Win_test(window, &flag);
    else
        MPI_Test(request, &flag, MPI_STATUS_IGNORE);
    return flag;
}

static void poll_for_exited_rank(MPI_Comm comm, int rank)
{
    static int value;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Win window = MPI_WIN_NULL;
    if (is_scenario("win_test"))
        MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, comm, &window);
    MPI_Barrier(comm);
    if (rank == 0)
        return;
    if (is_scenario("testany")) {
        MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
    } else if (is_scenario("get_status")) {
        MPI_Issend(&value, 1, MPI_INT, 0, 0, comm, &request);
    } else if (is_scenario("ibarrier")) {
        MPI_Ibarrier(comm, &request);
    } else if (is_scenario("parrived")) {
        MPI_Precv_init(&value, 1, 1, MPI_INT, 0, 0, comm, MPI_INFO_NULL, &request);
        MPI_Start(&request);
    } else if (is_scenario("win_test")) {
        MPI_Group group;
        MPI_Comm_group(comm, &group);
        MPI_Win_post(group, 0, window);
    }
    while (!poll_once(comm, &request, window))
        usleep(POLL_INTERVAL_US);
    FAIL("a poll for a rank that has exited succeeded");
}

/* Rank 1 polls each of the others in turn. Rank 2 sends long after rank 0 has exited. */
static void collect_results(int rank)
{
    if (rank == 2)
        sleep(WORK_SECONDS);
    if (rank != 1)
        MPI_Send(&rank, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    for (int count = 0, source = 0, flag, value; rank == 1 && count < 2; source = 2 - source) {
        usleep(POLL_INTERVAL_US);
        MPI_Iprobe(source, 0, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
        if (flag) {
            MPI_Recv(&value, 1, MPI_INT, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            printf("received %d\n", value);
            count++;
        }
    }
}

/* The parent polls with MPI_ANY_SOURCE. Child 1 sends long after child 0 has exited. */
static void collect_child_results(MPI_Comm comm, bool is_parent)
{
    int value, flag;
    if (!is_parent) {
        MPI_Comm_rank(comm, &value);
        sleep(value * WORK_SECONDS);
        MPI_Send(&value, 1, MPI_INT, 0, 0, comm);
    }
    for (int count = 0; is_parent && count < 2; count += flag) {
        usleep(POLL_INTERVAL_US);
        MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &flag, MPI_STATUS_IGNORE);
        if (flag) {
            MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
            printf("received %d\n", value);
        }
    }
}

static void *cancel_request(void *request)
{
    usleep(CANCEL_DELAY_US);
    if (!is_scenario("no_cancel"))
        MPI_Cancel(request);
    return NULL;
}

static int wait_for_finalized_rank(void)
{
    MPI_Session session;
    MPI_Comm comm = open_session(&session, MPI_ERRORS_ARE_FATAL);
    int rank, value = 0, index, count, is_cancelled;
    MPI_Comm_rank(comm, &rank);
    if (rank == 1) {
        MPI_Request request;
        MPI_Status status;
        pthread_t thread;
        if (is_scenario("cancel_send"))
            MPI_Issend(&value, 1, MPI_INT, 0, 0, comm, &request);
        else
            MPI_Irecv(&value, 1, MPI_INT, 0, 0, comm, &request);
        MPI_Request request_copy = request;
        CHECK(pthread_create(&thread, NULL, cancel_request, &request_copy) == 0);
        if (is_scenario("cancel_waitany"))
            MPI_Waitany(1, &request, &index, &status);
        else if (is_scenario("cancel_waitsome"))
            MPI_Waitsome(1, &request, &count, &index, &status);
        else
            MPI_Wait(&request, &status);
        pthread_join(thread, NULL);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
    }
    MPI_Comm_free(&comm);
    return MPI_Session_finalize(&session);
}

int main(int argc, char **argv)
{
    CHECK_EQUAL(argc, 2);
    scenario = argv[1];
    if (strstr(scenario, "cancel"))
        return wait_for_finalized_rank();
    MPI_Comm comm;
    int rank = MPI_UNDEFINED;
    MPI_Init(NULL, NULL);
    MPI_Comm_get_parent(&comm);
    if (comm == MPI_COMM_NULL) {
        MPI_Comm_rank(comm = MPI_COMM_WORLD, &rank);
        if (strstr(scenario, "spawn"))
            MPI_Comm_spawn(argv[0], argv + 1, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &comm,
                           MPI_ERRCODES_IGNORE);
    }
    if (is_scenario("spawn_collect"))
        collect_child_results(comm, rank != MPI_UNDEFINED);
    else if (is_scenario("collect"))
        collect_results(rank);
    else
        poll_for_exited_rank(comm, rank);
    return 0;
}
