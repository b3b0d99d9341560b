/* Fixture of the RMA tests: a window of any flavor over zeroed 64-bit words. */
#pragma once

#include "check.h"

#include <stdbool.h>

static const int flavors[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_SHARED,
                              MPI_WIN_FLAVOR_DYNAMIC};
enum { FLAVOR_COUNT = 4, MAX_RANKS = 8 };

struct window {
    MPI_Win win;
    MPI_Comm comm; /* all ranks, or for a shared window those of this host */
    int flavor, rank, size;
    int64_t *words;
    MPI_Aint base_displacements[MAX_RANKS];
};

static inline struct window window_open(int flavor, int words)
{
    struct window window = {.flavor = flavor};
    if (flavor == MPI_WIN_FLAVOR_SHARED)
        MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &window.comm);
    else
        MPI_Comm_dup(MPI_COMM_WORLD, &window.comm);
    MPI_Comm_rank(window.comm, &window.rank);
    MPI_Comm_size(window.comm, &window.size);
    CHECK(window.size <= MAX_RANKS);
    MPI_Aint bytes = words * (MPI_Aint)sizeof(int64_t), start = 0;
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, window.comm, &window.words, &window.win);
    } else if (flavor == MPI_WIN_FLAVOR_SHARED) {
        MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, window.comm, &window.words, &window.win);
    } else if (flavor == MPI_WIN_FLAVOR_CREATE) {
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &window.words);
        MPI_Win_create(window.words, bytes, 1, MPI_INFO_NULL, window.comm, &window.win);
    } else {
        MPI_Alloc_mem(bytes, MPI_INFO_NULL, &window.words);
        MPI_Win_create_dynamic(MPI_INFO_NULL, window.comm, &window.win);
        MPI_Win_attach(window.win, window.words, bytes);
        MPI_Get_address(window.words, &start);
    }
    memset(window.words, 0, bytes);
    MPI_Allgather(&start, 1, MPI_AINT, window.base_displacements, 1, MPI_AINT, window.comm);
    return window;
}

static inline MPI_Aint get_word_displacement(const struct window *window, int rank, int word)
{
    return window->base_displacements[rank] + word * (MPI_Aint)sizeof(int64_t);
}

static inline void window_close(struct window *window)
{
    MPI_Win_free(&window->win);
    MPI_Comm_free(&window->comm);
    if (window->flavor == MPI_WIN_FLAVOR_CREATE || window->flavor == MPI_WIN_FLAVOR_DYNAMIC)
        MPI_Free_mem(window->words);
}
