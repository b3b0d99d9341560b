#include "comm/group_api.h"

#include <stdlib.h>

static int check_rank(const struct group *group, int rank)
{
    if (rank < 0 || rank >= group->size)
        return error_new(MPI_ERR_RANK, "rank is %d, expected a value in [0, %d)", rank,
                         group->size);
    return MPI_SUCCESS;
}

/* Sets `is_listed` for each of `ranks`, which must be valid and distinct. */
static int mark_ranks(const struct group *group, int count, const int *ranks, bool *is_listed)
{
    for (int i = 0; i < count; i++) {
        TRY(check_rank(group, ranks[i]));
        if (is_listed[ranks[i]])
            return error_new(MPI_ERR_RANK, "rank %d occurs twice, expected distinct ranks",
                             ranks[i]);
        is_listed[ranks[i]] = true;
    }
    return MPI_SUCCESS;
}

int group_select(struct group *group, enum group_selection selection, int count, const int *ranks,
                 struct group **new_group)
{
    int *unlisted = allocate(group->size, sizeof *unlisted), unlisted_count = 0;
    bool *is_listed = allocate(group->size, sizeof *is_listed);
    int error = mark_ranks(group, count, ranks, is_listed);
    for (int rank = 0; selection == GROUP_EXCLUDE && rank < group->size; rank++)
        if (!is_listed[rank])
            unlisted[unlisted_count++] = rank;
    if (!error)
        *new_group = selection == GROUP_EXCLUDE
                         ? group_create_from_ranks(group, unlisted_count, unlisted)
                         : group_create_from_ranks(group, count, ranks);
    free(unlisted);
    free(is_listed);
    return error;
}

int group_select_ranges(struct group *group, enum group_selection selection, int count,
                        int ranges[][3], struct group **new_group)
{
    /* More than `group->size` ranks contain an invalid one, which group_select() reports. */
    int *ranks = allocate((size_t)group->size + 1, sizeof *ranks), rank_count = 0;
    int error = MPI_SUCCESS;
    for (int i = 0; i < count && !error; i++) {
        int first = ranges[i][0], last = ranges[i][1], stride = ranges[i][2];
        if (stride == 0 || (stride > 0 ? first > last : first < last))
            error = error_new(MPI_ERR_ARG,
                              "ranges[%d] has stride %d, which cannot step from rank %d to rank %d",
                              i, stride, first, last);
        for (int64_t rank = first;
             !error && rank_count <= group->size && (stride > 0 ? rank <= last : rank >= last);
             rank += stride)
            ranks[rank_count++] = (int)rank;
    }
    if (!error)
        error = group_select(group, selection, rank_count, ranks, new_group);
    free(ranks);
    return error;
}

/* Lists the members of `group` that are, or are not, in `other`, and returns how many. */
static int filter_members(struct group *group, bool in_other, struct group *other, int *peers)
{
    int count = 0;
    for (int rank = 0; rank < group->size; rank++)
        if ((group_get_rank(other, group_get_peer(group, rank)) != MPI_UNDEFINED) == in_other)
            peers[count++] = group_get_peer(group, rank);
    return count;
}

int group_combine(struct group *first, enum group_combination combination, struct group *second,
                  struct group **new_group)
{
    int *peers = allocate((size_t)first->size + second->size, sizeof *peers), size;
    if (combination == GROUP_UNION) {
        for (size = 0; size < first->size; size++)
            peers[size] = group_get_peer(first, size);
        size += filter_members(second, false, first, peers + size);
    } else {
        size = filter_members(first, combination == GROUP_INTERSECTION, second, peers);
    }
    *new_group =
        group_create_from_peers(first->session ? first->session : second->session, size, peers);
    free(peers);
    return MPI_SUCCESS;
}

int group_translate_ranks(struct group *source, int count, const int *ranks,
                          struct group *destination, int *translated)
{
    for (int i = 0; i < count; i++)
        if (ranks[i] != MPI_PROC_NULL)
            TRY(check_rank(source, ranks[i]));
    for (int i = 0; i < count; i++)
        translated[i] = ranks[i] == MPI_PROC_NULL
                            ? MPI_PROC_NULL
                            : group_get_rank(destination, group_get_peer(source, ranks[i]));
    return MPI_SUCCESS;
}

int group_find_non_member(struct group *subset, struct group *superset)
{
    for (int rank = 0; rank < subset->size; rank++)
        if (group_get_rank(superset, group_get_peer(subset, rank)) == MPI_UNDEFINED)
            return rank;
    return MPI_UNDEFINED;
}

int group_compare(struct group *first, struct group *second)
{
    if (first == second)
        return MPI_IDENT;
    if (first->size != second->size)
        return MPI_UNEQUAL;
    for (int rank = 0; rank < first->size; rank++)
        if (group_get_peer(first, rank) != group_get_peer(second, rank))
            return group_find_non_member(first, second) == MPI_UNDEFINED ? MPI_SIMILAR
                                                                         : MPI_UNEQUAL;
    return MPI_IDENT;
}
