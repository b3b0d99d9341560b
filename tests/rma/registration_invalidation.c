/* RDMA libraries cache the pages behind an address until they see madvise or munmap on it. Freeing
 * a window replaces its pages, so each rank must call madvise on the parts that it can address.
 * UCX hooks madvise itself, so the test keeps to one host.
 * test: ranks=1,3 env=TUTTI_PRETEND_HOSTS=0 linux unsanitized */
#include "check.h"

#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_RANKS = 8 };

/* A mock registration cache, with one entry for each rank's part of the window. */
static struct registration {
    char *start;
    size_t size;
    bool is_valid;
} registrations[MAX_RANKS];
static int invalidation_count;

__attribute__((visibility("default"))) int madvise(void *address, size_t size, int advice)
{
    if (advice == MADV_DONTNEED) {
        invalidation_count++;
        for (struct registration *entry = registrations; entry < registrations + MAX_RANKS; entry++)
            if ((char *)address <= entry->start &&
                entry->start + entry->size <= (char *)address + size)
                entry->is_valid = false;
    }
    return (int)syscall(SYS_madvise, address, size, advice);
}

/* Returns how many registrations outlast the window. */
static int count_surviving_registrations(MPI_Aint bytes, bool is_shared, const char *key,
                                         const char *value)
{
    int size, unit, surviving_count = 0;
    char *base;
    MPI_Win window;
    MPI_Info info;
    MPI_Comm comm;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comm);
    MPI_Comm_size(comm, &size);
    MPI_Info_create(&info);
    if (key)
        MPI_Info_set(info, key, value);
    (is_shared ? MPI_Win_allocate_shared : MPI_Win_allocate)(bytes, 1, info, comm, &base, &window);
    for (int rank = 0; rank < size; rank++) {
        MPI_Aint part_size;
        MPI_Win_shared_query(window, rank, &part_size, &unit, &base);
        CHECK_EQUAL(part_size, bytes);
        registrations[rank] = (struct registration){base, (size_t)part_size, true};
    }
    invalidation_count = 0;
    MPI_Win_free(&window);
    for (int rank = 0; rank < size; rank++)
        surviving_count += registrations[rank].is_valid;
    MPI_Info_free(&info);
    MPI_Comm_free(&comm);
    return surviving_count;
}

int main(void)
{
    MPI_Init(NULL, NULL);
    for (int is_shared = 0; is_shared < 2; is_shared++) {
        CHECK_EQUAL(count_surviving_registrations(1 << 20, is_shared, NULL, NULL), 0);
        CHECK_EQUAL(count_surviving_registrations(40000, is_shared, NULL, NULL), 0);
        CHECK_EQUAL(
            count_surviving_registrations(100, is_shared, "mpi_minimum_memory_alignment", "65536"),
            0);
        /* A small window keeps its pages, and costs no system call. */
        CHECK(count_surviving_registrations(100, is_shared, NULL, NULL) > 0);
        CHECK_EQUAL(invalidation_count, 0);
    }
    CHECK_EQUAL(count_surviving_registrations(1 << 20, true, "alloc_shared_noncontig", "true"), 0);
    return MPI_Finalize();
}
