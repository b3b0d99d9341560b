/* MPI_Finalize completes while an MPI_T callback on the progress thread reads variables.
 * test: ranks=2 threaded env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_PROGRESS_THREAD=1 */
#include "check.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

enum { READ_COUNT = 100, READ_INTERVAL_US = 10000 };

static MPI_T_cvar_handle cvar_handle;
static MPI_T_pvar_session pvar_session;
static MPI_T_pvar_handle pvar_handle;
static atomic_bool has_callback_started, has_callback_finished;

/* The first call lasts long enough for the main thread to reach the end of MPI_Finalize. */
static void read_variables(MPI_T_event_instance event, MPI_T_event_registration registration,
                           MPI_T_cb_safety safety, void *state)
{
    (void)event, (void)registration, (void)safety, (void)state;
    if (atomic_exchange(&has_callback_started, true))
        return;
    for (int i = 0; i < READ_COUNT; i++) {
        int is_enabled;
        unsigned long long queue_depth;
        usleep(READ_INTERVAL_US);
        CHECK_SUCCESS(MPI_T_cvar_read(cvar_handle, &is_enabled));
        CHECK_EQUAL(is_enabled, 1);
        CHECK_SUCCESS(MPI_T_pvar_read(pvar_session, pvar_handle, &queue_depth));
    }
    has_callback_finished = true;
}

static void register_callback(void)
{
    int index, count;
    MPI_T_event_registration registration;
    CHECK_SUCCESS(MPI_T_cvar_get_index("TUTTI_PROGRESS_THREAD", &index));
    CHECK_SUCCESS(MPI_T_cvar_handle_alloc(index, NULL, &cvar_handle, &count));
    CHECK_SUCCESS(MPI_T_pvar_session_create(&pvar_session));
    CHECK_SUCCESS(MPI_T_pvar_get_index("posted_queue_depth", MPI_T_PVAR_CLASS_LEVEL, &index));
    CHECK_SUCCESS(MPI_T_pvar_handle_alloc(pvar_session, index, NULL, &pvar_handle, &count));
    CHECK_SUCCESS(MPI_T_event_get_index("eager_send", &index));
    CHECK_SUCCESS(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration));
    CHECK_SUCCESS(MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL,
                                                NULL, read_variables));
}

int main(void)
{
    int provided;
    MPI_Win window; /* a window across hosts starts the progress thread */
    MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_free(&window);
    register_callback();

    /* This send does not poll, so the progress thread delivers its event. */
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF);
    while (!has_callback_started)
        usleep(1000);
    MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Finalize();
    CHECK(has_callback_finished);
    CHECK_SUCCESS(MPI_T_finalize());
}
