/* Repeated large collectives reuse their scratch memory, even if malloc() would map it each time.
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=0 linux unsanitized env=MALLOC_MMAP_THRESHOLD_=65536 */
#include "check.h"

#include <sys/resource.h>

enum { COUNT = 1 << 18, REPETITIONS = 20, PAGE_BYTES = 4096 };

static long get_fault_count(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt;
}

int main(int argc, char **argv)
{
    static int in[COUNT], out[COUNT];
    MPI_Init(&argc, &argv);
    /* An intercommunicator does not segment, so each call needs vectors of scratch memory. */
    int rank;
    MPI_Comm comm;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 0, &comm);
    long fault_count = 0;
    for (int i = -REPETITIONS; i < REPETITIONS; i++) {
        if (i == 0)
            fault_count = get_fault_count();
        MPI_Allreduce(in, out, COUNT, MPI_INT, MPI_SUM, comm);
    }
    /* Without the cache, every repetition faults in a whole vector. */
    CHECK(get_fault_count() - fault_count < REPETITIONS / 4 * (long)sizeof in / PAGE_BYTES);
    MPI_Comm_free(&comm);
    MPI_Finalize();
}
