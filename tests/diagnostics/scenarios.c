/* Erroneous programs, and correct ones that resemble a deadlock. argv[1] selects the scenario.
 * helper: program threaded linux */
#include "check.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define NO_STATUS MPI_STATUS_IGNORE
#define SCENARIO(name) if (!strcmp(scenario, #name))

enum { LARGE_COUNT = 1 << 20 };
static int rank, size, data[LARGE_COUNT], out[LARGE_COUNT];

static void receive_int(int source, int tag)
{
    MPI_Recv(data, 1, MPI_INT, source, tag, WORLD, NO_STATUS);
}
static void send_int(int target, int tag) { MPI_Send(data, 1, MPI_INT, target, tag, WORLD); }
static void allreduce_ints(int count, MPI_Op op)
{
    MPI_Allreduce(data, out, count, MPI_INT, op, WORLD);
}

static void *receive_in_thread(void *unused)
{
    receive_int(1 - rank, 2);
    return unused;
}

static void *send_late(void *unused)
{
    usleep(1500000);
    send_int(1 - rank, 0);
    return unused;
}

static int query_rank(MPI_Comm comm, int keyval, void *value, void *state)
{
    (void)keyval, (void)value, (void)state;
    return MPI_Comm_rank(comm, &rank);
}

static void run_pt2pt_scenario(const char *scenario)
{
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Request requests[3];
    MPI_Comm other;
    SCENARIO(ring) receive_int(previous, 7);
    SCENARIO(long_sends) MPI_Send(data, LARGE_COUNT, MPI_INT, next, 1, WORLD);
    SCENARIO(synchronous) MPI_Ssend(data, 1, MPI_INT, next, 1, WORLD);
    SCENARIO(chain) rank < size - 1 ? receive_int(next, 0) : (void)0;
    SCENARIO(self) receive_int(rank, 0);
    SCENARIO(any_source) receive_int(MPI_ANY_SOURCE, MPI_ANY_TAG);
    SCENARIO(tag) rank ? receive_int(0, 8) : send_int(1, 7);
    SCENARIO(source) rank == 0 ? send_int(2, 7) : rank == 2 ? receive_int(1, 7) : (void)0;
    SCENARIO(probe) rank ? (void)MPI_Probe(0, 8, WORLD, NO_STATUS) : send_int(1, 7);
    SCENARIO(sendrecv)
    MPI_Sendrecv(data, 1, MPI_INT, next, 1, out, 1, MPI_INT, previous, 2, WORLD, NO_STATUS);
    SCENARIO(communicator)
    {
        MPI_Comm_dup(WORLD, &other);
        MPI_Comm_set_name(other, "halo\033[2J");
        rank ? receive_int(0, 7) : (void)MPI_Send(data, 1, MPI_INT, 1, 7, other);
    }
    if (!strncmp(scenario, "wait", 4)) {
        for (int i = 0; i < 3; i++)
            MPI_Irecv(data + i, 1, MPI_INT, previous, i, WORLD, requests + i);
        SCENARIO(waitany) MPI_Waitany(3, requests, out, NO_STATUS);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
    }
    SCENARIO(partitions)
    {
        (rank ? MPI_Precv_init(data, 2, 1, MPI_INT, 0, 0, WORLD, MPI_INFO_NULL, requests)
              : MPI_Psend_init(data, 2, 1, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, requests));
        MPI_Start(requests);
        MPI_Wait(requests, NO_STATUS);
    }
    SCENARIO(threads)
    {
        pthread_create(&(pthread_t){0}, NULL, receive_in_thread, NULL);
        receive_int(1 - rank, 1);
    }
    SCENARIO(callback)
    {
        MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, query_rank, out, NULL);
        MPI_Comm_set_attr(MPI_COMM_SELF, *out, NULL);
        rank ? receive_int(0, 0) : (void)0;
    }
}

static void run_collective_scenario(const char *scenario)
{
    MPI_Request request;
    MPI_Comm other;
    SCENARIO(skipped) rank != 2 ? allreduce_ints(1, MPI_SUM) : (void)0;
    SCENARIO(crossed) rank ? (void)MPI_Barrier(WORLD) : receive_int(1, 0);
    SCENARIO(no_root) MPI_Bcast(data, 1, MPI_INT, 1 - rank, WORLD);
    SCENARIO(two_roots) MPI_Bcast(data, 1, MPI_INT, rank, WORLD);
    SCENARIO(calls) rank ? MPI_Barrier(WORLD) : MPI_Bcast(data, 1, MPI_INT, 0, WORLD);
    SCENARIO(operations) allreduce_ints(1, rank ? MPI_SUM : MPI_MAX);
    SCENARIO(sizes) allreduce_ints(1 + rank, MPI_SUM);
    SCENARIO(extra_call) rank ? 0 : MPI_Bcast(data, 1, MPI_INT, 0, WORLD);
    SCENARIO(split) rank ? 0 : MPI_Comm_split(WORLD, 0, 0, &other);
    SCENARIO(order)
    {
        MPI_Comm_dup(WORLD, &other);
        MPI_Barrier(rank ? other : WORLD);
    }
    SCENARIO(nonblocking) if (rank)
    {
        MPI_Ibarrier(WORLD, &request);
        MPI_Wait(&request, NO_STATUS);
    }
    SCENARIO(two_roots_later)
    {
        for (int i = 0; i < 200; i++)
            MPI_Barrier(WORLD);
        MPI_Bcast(data, 1, MPI_INT, rank, WORLD);
    }
    SCENARIO(file)
    {
        MPI_File file;
        MPI_File_open(WORLD, "data.bin", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
        rank ? receive_int(0, 0) : (void)MPI_File_set_size(file, 8);
    }
}

static void run_window_scenario(const char *scenario)
{
    if (strncmp(scenario, "window_", 7) != 0)
        return;
    MPI_Win win;
    MPI_Group world_group;
    MPI_Comm_group(WORLD, &world_group);
    MPI_Win_create(data, 8, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_name(win, "grid");
    SCENARIO(window_fence) rank ? (void)MPI_Win_fence(0, win) : receive_int(1, 0);
    SCENARIO(window_locks)
    {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, win);
        MPI_Put(data, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, win);
        MPI_Win_unlock(1 - rank, win);
    }
    SCENARIO(window_epoch)
    {
        MPI_Win_post(world_group, 0, win);
        MPI_Win_wait(win);
    }
    SCENARIO(window_free) rank ? (void)MPI_Win_free(&win) : receive_int(1, 0);
}

static void run_exit_scenario(const char *scenario)
{
    SCENARIO(early_exit) rank ? exit(0) : receive_int(1, 0);
    SCENARIO(crash)
    {
        rank ? send_int(0, 0) : receive_int(1, 1);
        raise(SIGKILL);
    }
}

/* Random messages, collectives and delays. Every rank draws the same sequence from the seed. */
static void send_random_traffic(int round_count)
{
    uint64_t seed = test_seed();
    for (int round = 0; round < round_count; round++) {
        int count = 1 << random_below(&seed, 19), shift = 1 + random_below(&seed, size - 1);
        if (random_below(&seed, 8 * size) == rank)
            usleep(20000);
        data[count - 1] = round;
        MPI_Sendrecv(data, count, MPI_INT, (rank + shift) % size, 0, out, count, MPI_INT,
                     (rank + size - shift) % size, 0, WORLD, NO_STATUS);
        CHECK_EQUAL(out[count - 1], round);
        if (random_below(&seed, 4) == 0)
            allreduce_ints(count, MPI_MAX);
    }
}

static void *exchange_messages(void *tag)
{
    for (int i = 0; i < 40; i++) {
        usleep(i % 2 == rank ? 15000 : 0);
        MPI_Sendrecv_replace(&(int){i}, 1, MPI_INT, 1 - rank, *(int *)tag, 1 - rank, *(int *)tag,
                             WORLD, NO_STATUS);
    }
    return NULL;
}

static void use_fast_paths(void)
{
    MPI_Win win;
    rank ? receive_int(0, 0) : send_int(1, 0);
    for (int i = 0; i < 100; i++)
        allreduce_ints(1, MPI_SUM);
    MPI_Win_allocate(64, sizeof(int), MPI_INFO_NULL, WORLD, &(void *){0}, &win);
    MPI_Win_fence(0, win);
    MPI_Put(data, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, win);
    MPI_Accumulate(data, 1, MPI_INT, 1 - rank, 1, 1, MPI_INT, MPI_SUM, win);
    MPI_Fetch_and_op(data, out, MPI_INT, 1 - rank, 2, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
}

static void run_correct_scenario(const char *scenario, const char *argument)
{
    pthread_t thread;
    SCENARIO(slow) rank ? receive_int(0, 0) : (void)send_late(NULL);
    SCENARIO(late_finalize) sleep(3);
    SCENARIO(helper_thread)
    {
        pthread_create(&thread, NULL, send_late, NULL);
        receive_int(1 - rank, 0);
        pthread_join(thread, NULL);
    }
    SCENARIO(communicating_threads)
    {
        pthread_create(&thread, NULL, exchange_messages, &(int){1});
        exchange_messages(&(int){0});
        pthread_join(thread, NULL);
    }
    SCENARIO(until_input) rank ? receive_int(0, 3) : (send_int(1, 9), getchar(), send_int(1, 3));
    SCENARIO(polling)
    for (int found = 0; !found;)
        MPI_Iprobe(1 - rank, 0, WORLD, &found, NO_STATUS);
    SCENARIO(traffic) send_random_traffic((int)strtol(argument, NULL, 10));
    SCENARIO(straggler) for (int i = 0; i < 10; i++)
    {
        usleep(rank == 2 ? 100000 : 1000);
        MPI_Sendrecv(data, 250, MPI_INT, (rank + 1) % size, 0, out, 250, MPI_INT,
                     (rank + size - 1) % size, 0, WORLD, NO_STATUS);
        MPI_Barrier(WORLD);
    }
    SCENARIO(accepting)
    {
        char port[MPI_MAX_PORT_NAME];
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &(MPI_Comm){0});
    }
    SCENARIO(fast_paths) use_fast_paths();
    SCENARIO(many_calls) for (int i = 0; i < 300000; i++) MPI_Comm_rank(WORLD, &rank);
}

int main(int argc, char **argv)
{
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &rank);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    printf("%d\n", getpid());
    run_pt2pt_scenario(argv[1]);
    run_collective_scenario(argv[1]);
    run_window_scenario(argv[1]);
    run_exit_scenario(argv[1]);
    run_correct_scenario(argv[1], argv[2]);
    MPI_Finalize();
}
