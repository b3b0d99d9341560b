/* Short unexpected messages stay near the 64 MiB limit, including their hash indexes, and the
 * limit holds 500,000 of them.
 * test: ranks=2 linux unsanitized timeout=40 env=TUTTI_PRETEND_HOSTS=0 */
#include "check.h"

#include <sys/resource.h>

enum { MESSAGE_COUNT = 700000, MAX_GROWTH_MIB = 72, IDLE_POLL_COUNT = 200000 };
enum { MIN_BUFFERED_COUNT = 500000 };

static long get_peak_mib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss / 1024;
}

int main(void)
{
    int rank, value, flag;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    long initial_mib = get_peak_mib();
    MPI_Barrier(MPI_COMM_WORLD);
    for (int index = 0; rank == 1 && index < IDLE_POLL_COUNT; index++)
        MPI_Iprobe(index % 2 ? 0 : MPI_ANY_SOURCE, index % 4 < 2 ? 1 : MPI_ANY_TAG, MPI_COMM_SELF,
                   &flag, MPI_STATUS_IGNORE);
    for (int index = 0; index < MESSAGE_COUNT; index++) {
        if (rank == 0) {
            MPI_Send(&index, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_EQUAL(value, index);
        }
    }
    CHECK(get_peak_mib() - initial_mib < MAX_GROWTH_MIB);

    for (int index = 0; rank == 0 && index < MIN_BUFFERED_COUNT; index++)
        MPI_Send(&index, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
