/* In atomic mode a rank that releases the lock and requests it again never overtakes a waiter.
 * test: ranks=4 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_PRETEND_PLACEMENT=block env=TUTTI_IO_STEP_BYTES=4 */
#include "io/fixture.h"

enum { HOLDER = 1, VALUE_COUNT = 1024, WRITE_COUNT = 20 };

static int values[VALUE_COUNT];

/* The ranks synchronize through the file system, since an MPI call would progress their accesses.
 */
static void send_signal(const char *name) { CHECK(close(open(name, O_CREAT, 0600)) == 0); }

static void wait_for_signal(const char *name)
{
    while (unlink(name) != 0)
        usleep(1000);
}

/* Holds the lock for write 1 until the waiter has requested it, then does the other writes. */
static void run_holder(MPI_File file)
{
    MPI_Request request;
    int is_complete;
    values[0] = 1;
    CHECK_SUCCESS(MPI_File_iwrite_at(file, 0, values, VALUE_COUNT, MPI_INT, &request));
    MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
    CHECK(!is_complete);
    send_signal("held");
    wait_for_signal("requested");
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    send_signal("released");
    for (int value = 2; value <= WRITE_COUNT; value++)
        CHECK_SUCCESS(MPI_File_write_at(file, 0, &value, 1, MPI_INT, MPI_STATUS_IGNORE));
}

static void run_waiter(MPI_File file)
{
    MPI_Request request;
    MPI_Offset position;
    int is_complete, completed_write_count = 0;
    wait_for_signal("held");
    CHECK_SUCCESS(MPI_File_iread_at(file, 0, &completed_write_count, 1, MPI_INT, &request));
    MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
    CHECK(!is_complete);
    MPI_File_get_position_shared(file, &position); /* follows the lock request to rank 0 */
    send_signal("requested");
    wait_for_signal("released");
    usleep(50000); /* gives an unfair lock the chance to fail */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQUAL(completed_write_count, 1);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    enter_test_directory("/tmp");
    for (int waiter = 0; waiter < rank_count;
         waiter += 2) { /* on the holder's host, then on the other */
        MPI_File file = open_scratch_file();
        CHECK_SUCCESS(MPI_File_set_atomicity(file, true));
        if (rank == HOLDER)
            run_holder(file);
        else if (rank == waiter)
            run_waiter(file);
        CHECK_SUCCESS(MPI_File_close(&file));
    }
    leave_test_directory();
    MPI_Finalize();
    return 0;
}
