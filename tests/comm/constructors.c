/* Groups agree with lists, and every constructor gives the right members and a context of its own.
 * test: ranks=1,5
 * test: ranks=4 threaded */
#include "check.h"

#include <pthread.h>
#include <stdbool.h>

enum { MAX_RANKS = 8, THREAD_COUNT = 3 };

struct list {
    int size, ranks[MAX_RANKS];
};

static int rank, size;
static MPI_Group world;
static uint64_t seed;

static bool list_contains(const struct list *list, int member)
{
    for (int i = 0; i < list->size; i++)
        if (list->ranks[i] == member)
            return true;
    return false;
}

static struct list make_range(int first, int end, int stride)
{
    struct list list = {0};
    for (int member = first; stride > 0 ? member < end : member > end; member += stride)
        list.ranks[list.size++] = member;
    return list;
}

static struct list make_random_list(void)
{
    struct list list = {0};
    for (int attempt_count = random_below(&seed, 2 * size); attempt_count > 0; attempt_count--) {
        int member = random_below(&seed, size);
        if (!list_contains(&list, member))
            list.ranks[list.size++] = member;
    }
    return list;
}

/* Appends the members of `list` that are, or are not, in `other_ranks`. */
static struct list append_filtered(struct list start, struct list list, bool in_other,
                                   struct list other_ranks)
{
    for (int i = 0; i < list.size; i++)
        if (list_contains(&other_ranks, list.ranks[i]) == in_other)
            start.ranks[start.size++] = list.ranks[i];
    return start;
}

static MPI_Group create_group(struct list list)
{
    MPI_Group group;
    MPI_Group_incl(world, list.size, list.ranks, &group);
    return group;
}

static void check_and_free_group(MPI_Group group, struct list expected)
{
    struct list all = make_range(0, size, 1), translated;
    MPI_Group_size(group, &translated.size);
    CHECK_EQUAL(translated.size, expected.size);
    MPI_Group_translate_ranks(world, size, all.ranks, group, translated.ranks);
    for (int i = 0; i < size; i++)
        CHECK(list_contains(&expected, i) ? expected.ranks[translated.ranks[i]] == i
                                          : translated.ranks[i] == MPI_UNDEFINED);
    MPI_Group_free(&group);
}

static int sum_ranks(struct list list)
{
    int sum = 0;
    for (int i = 0; i < list.size; i++)
        sum += list.ranks[i];
    return sum;
}

static void check_and_free_comm(MPI_Comm comm, struct list local, struct list remote)
{
    CHECK_EQUAL(comm != MPI_COMM_NULL, list_contains(&local, rank) && remote.size > 0);
    if (comm == MPI_COMM_NULL)
        return;
    MPI_Group group;
    MPI_Comm_group(comm, &group);
    check_and_free_group(group, local);
    int sum;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQUAL(sum, sum_ranks(remote));
    MPI_Comm_free(&comm);
}

static void test_random_groups(void)
{
    struct list first_ranks = make_random_list(), second_ranks = make_random_list(), empty = {0};
    MPI_Group first = create_group(first_ranks), second = create_group(second_ranks), created;
    MPI_Group_union(first, second, &created);
    check_and_free_group(created, append_filtered(first_ranks, second_ranks, false, first_ranks));
    MPI_Group_intersection(first, second, &created);
    check_and_free_group(created, append_filtered(empty, first_ranks, true, second_ranks));
    MPI_Group_difference(first, second, &created);
    check_and_free_group(created, append_filtered(empty, first_ranks, false, second_ranks));
    MPI_Group_excl(world, first_ranks.size, first_ranks.ranks, &created);
    check_and_free_group(created,
                         append_filtered(empty, make_range(0, size, 1), false, first_ranks));

    MPI_Comm comm;
    MPI_Comm_create(MPI_COMM_WORLD, first, &comm);
    check_and_free_comm(comm, first_ranks, first_ranks);
    MPI_Comm_create_group(MPI_COMM_WORLD, second, 0, &comm);
    check_and_free_comm(comm, second_ranks, second_ranks);
    MPI_Comm_create_from_group(second, "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    check_and_free_comm(comm, second_ranks, second_ranks);
    int key;
    MPI_Group_rank(first, &key);
    MPI_Comm_split(MPI_COMM_WORLD, key == MPI_UNDEFINED ? key : 9, key, &comm);
    check_and_free_comm(comm, first_ranks, first_ranks);
    MPI_Group_free(&first);
    MPI_Group_free(&second);
}

static void test_intercommunicators(void)
{
    struct list local_ranks = make_range(rank % 2, size, 2),
                other_ranks = make_range(1 - rank % 2, size, 2);
    struct list evens = make_range(0, size, 2), odds = make_range(1, size, 2);
    MPI_Comm half, inter, created;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, rank < 2 ? MPI_COMM_WORLD : MPI_COMM_NULL, 1 - rank % 2, 5,
                         &inter);
    MPI_Intercomm_merge(inter, rank % 2 == 0, &created);
    check_and_free_comm(created, append_filtered(odds, evens, false, odds), make_range(0, size, 1));
    MPI_Comm_dup(inter, &created);
    check_and_free_comm(created, local_ranks, other_ranks);
    MPI_Comm_split(inter, rank / 2, 0, &created);
    check_and_free_comm(created, make_range(rank, rank + 1, 1),
                        make_range(rank ^ 1, (rank ^ 1) + ((rank ^ 1) < size), 1));
    check_and_free_comm(inter, local_ranks, other_ranks);

    MPI_Group local = create_group(local_ranks), remote = create_group(other_ranks);
    MPI_Intercomm_create_from_groups(local, local_ranks.size - 1, remote, other_ranks.size - 1,
                                     "tag", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &inter);
    check_and_free_comm(inter, local_ranks, other_ranks);
    MPI_Comm_set_errhandler(half, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, size, 0, &inter), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Comm_create(half, remote, &created), MPI_ERR_GROUP);
    MPI_Group_free(&local);
    MPI_Group_free(&remote);
    MPI_Comm_free(&half);
}

/* Each communicator gets a message before any is received; half are freed with it unmatched. */
static void test_context_isolation(void)
{
    enum { COMM_COUNT = 3000 };
    static MPI_Comm comms[COMM_COUNT];
    for (int i = 0; i < COMM_COUNT; i++) {
        if (i % 50)
            MPI_Comm_dup(i % 3 ? comms[i - 1] : MPI_COMM_WORLD, &comms[i]);
        else
            MPI_Comm_create_group(MPI_COMM_WORLD, world, 0, &comms[i]);
        MPI_Send(&i, 1, MPI_INT, (rank + 1) % size, 0, comms[i]);
    }
    for (int i = COMM_COUNT - 1; i >= 0; i--) {
        int sent = i;
        if (i % 2)
            MPI_Recv(&sent, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i], MPI_STATUS_IGNORE);
        CHECK_EQUAL(sent, i);
        CHECK_SUCCESS(MPI_Comm_free(&comms[i]));
    }
}

static void *create_with_tag(void *argument)
{
    int tag = *(int *)argument;
    for (int iteration = 0; iteration < 20; iteration++) {
        MPI_Comm comm, duplicate;
        MPI_Comm_create_group(MPI_COMM_WORLD, world, tag, &comm);
        MPI_Comm_dup(comm, &duplicate);
        int sum;
        MPI_Allreduce(&tag, &sum, 1, MPI_INT, MPI_SUM, duplicate);
        CHECK_EQUAL(sum, tag * size);
        MPI_Comm_free(&comm);
        MPI_Comm_free(&duplicate);
    }
    return NULL;
}

static void test_concurrent_create_group(void)
{
    pthread_t threads[THREAD_COUNT];
    int tags[THREAD_COUNT];
    for (int i = 0; i < THREAD_COUNT; i++) {
        tags[i] = (i + rank) % THREAD_COUNT;
        CHECK_EQUAL(pthread_create(&threads[i], NULL, create_with_tag, &tags[i]), 0);
    }
    for (int i = 0; i < THREAD_COUNT; i++)
        pthread_join(threads[i], NULL);
}

/* Every resource that the process is bound within can guide a split; unguided splits are proper. */
static void test_hardware_splits(void)
{
    MPI_Info resources, split_info;
    MPI_Comm comm;
    int flag, length = MPI_MAX_INFO_VAL, child_size = size;
    char value[MPI_MAX_INFO_VAL] = "";
    MPI_Get_hw_resource_info(&resources);
    MPI_Info_get_string(resources, "hwloc://Core", &length, value, &flag);
    MPI_Info_create(&split_info);
    MPI_Info_set(split_info, "mpi_hw_resource_type", "hwloc://Core");
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, split_info, &comm);
    CHECK_EQUAL(comm != MPI_COMM_NULL, strcmp(value, "true") == 0);
    for (comm = MPI_COMM_WORLD; comm != MPI_COMM_NULL;) {
        int parent_size = child_size;
        MPI_Comm_split_type(comm, MPI_COMM_TYPE_HW_UNGUIDED, 0, split_info, &comm);
        if (comm != MPI_COMM_NULL)
            CHECK(MPI_Comm_size(comm, &child_size) == MPI_SUCCESS && child_size < parent_size);
    }
    MPI_Info_free(&resources);
    MPI_Info_free(&split_info);
}

int main(void)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    seed = test_seed();
    for (int iteration = 0; iteration < 50; iteration++)
        test_random_groups();
    if (size > 1)
        test_intercommunicators();
    test_context_isolation();
    test_concurrent_create_group();
    test_hardware_splits();

    MPI_Group created;
    MPI_Group_range_incl(world, 1, (int[][3]){{size - 1, 0, -2}}, &created);
    check_and_free_group(created, make_range(size - 1, -1, -2));
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Group_incl(world, 2, (int[]){0, 0}, &created), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Group_range_excl(world, 1, (int[][3]){{0, 0, 0}}, &created), MPI_ERR_ARG);
    MPI_Finalize();
    return 0;
}
