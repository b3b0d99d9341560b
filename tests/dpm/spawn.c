/* Spawning, and what works on the communicators that result. The children are this program again.
 * test: env=TUTTI_INTERFACE=lo
 * test: ranks=1,3 env=TUTTI_INTERFACE=lo threaded
 * test: ranks=3 env=TUTTI_INTERFACE=lo env=TUTTI_PRETEND_HOSTS=2 */
#include "system.h"

#include <dirent.h>
#include <pthread.h>

enum { LARGE_COUNT = 100000 };
static char *program;

static int get_rank(MPI_Comm comm)
{
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static int get_size(MPI_Comm comm)
{
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}

static MPI_Info create_info(const char *key, const char *value)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static MPI_Comm spawn_role(char *role, int count, MPI_Comm parents)
{
    MPI_Comm children;
    CHECK_SUCCESS(MPI_Comm_spawn(program, (char *[]){role, NULL}, count, MPI_INFO_NULL,
                                 get_size(parents) - 1, parents, &children, MPI_ERRCODES_IGNORE));
    return children;
}

/* Enough messages for every pair to get a fastbox, and then a long one. */
static void exchange_in_ring(MPI_Comm comm)
{
    int rank = get_rank(comm), size = get_size(comm), *data = calloc(LARGE_COUNT, sizeof *data);
    for (int round = 0; round <= 40; round++) {
        int count = round < 40 ? 1 : LARGE_COUNT, step = 1 + round % 2 * (size - 2);
        data[count - 1] = rank + round;
        MPI_Sendrecv_replace(data, count, MPI_INT, (rank + step) % size, 0,
                             (rank + size - step) % size, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQUAL(data[count - 1], (rank + size - step) % size + round);
        MPI_Allreduce(&rank, data, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQUAL(*data, size * (size - 1) / 2);
    }
    free(data);
}

static void check_window(MPI_Comm comm, MPI_Win window, const int *counter)
{
    int size = get_size(comm), local_value = get_rank(comm) + 1;
    MPI_Win_fence(0, window);
    for (int target = 0; target < size; target++)
        MPI_Accumulate(&local_value, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, window);
    MPI_Win_fence(0, window);
    CHECK_EQUAL(*counter, size * (size + 1) / 2);
    MPI_Win_free(&window);
}

static void check_file(MPI_Comm comm)
{
    char path[64];
    int rank = get_rank(comm), next = (rank + 1) % get_size(comm), value;
    snprintf(path, sizeof path, "spawned-%d.data", getpid());
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, comm);
    MPI_File file;
    CHECK_SUCCESS(MPI_File_open(comm, path,
                                MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                                MPI_INFO_NULL, &file));
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Barrier(comm);
    MPI_File_read_at_all(file, next * (int)sizeof rank, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
    CHECK_EQUAL(value, next);
    MPI_File_close(&file);
}

static void check_all_operations(MPI_Comm intercomm, int high)
{
    MPI_Comm all, host;
    MPI_Win window;
    int *allocated, local_value = 0;
    MPI_Intercomm_merge(intercomm, high, &all);
    exchange_in_ring(all);
    MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    CHECK_EQUAL(get_size(host) == get_size(all), !getenv("TUTTI_PRETEND_HOSTS"));
    MPI_Win_allocate_shared(sizeof local_value, 1, MPI_INFO_NULL, host, &allocated, &window);
    *allocated = 0;
    check_window(host, window, allocated);
    MPI_Win_create(&local_value, sizeof local_value, 1, MPI_INFO_NULL, all, &window);
    check_window(all, window, &local_value);
    check_file(all);
    MPI_Comm_free(&host);
    MPI_Comm_disconnect(&all);
}

/* The grandparents and the grandchildren connect through the children. */
static void join_generations(MPI_Comm local, MPI_Comm peer_comm, int remote_leader, int high)
{
    MPI_Comm intercomm;
    MPI_Intercomm_create(local, 0, peer_comm, remote_leader, 7, &intercomm);
    check_all_operations(intercomm, high);
    MPI_Comm_disconnect(&intercomm);
}

static void run_child(MPI_Comm parents)
{
    MPI_Comm children = spawn_role("grandchild", 2, MPI_COMM_WORLD), descendants;
    MPI_Intercomm_merge(children, 0, &descendants);
    join_generations(descendants, parents, 0, 1);
    MPI_Comm_free(&descendants);
    MPI_Comm_disconnect(&children);
}

static void run_grandchild(MPI_Comm parents)
{
    MPI_Comm descendants;
    MPI_Intercomm_merge(parents, 1, &descendants);
    join_generations(descendants, MPI_COMM_NULL, 0, 1);
    MPI_Comm_free(&descendants);
}

static void test_generations(void)
{
    MPI_Comm children = spawn_role("child", 1, MPI_COMM_WORLD);
    join_generations(MPI_COMM_WORLD, children, 0, 0);
    MPI_Comm_disconnect(&children);
}

static void send_launch_state(MPI_Comm parents, char **arguments)
{
    char name[MPI_MAX_OBJECT_NAME], directory[256], text[512];
    int *number, *universe, flag;
    MPI_Comm_get_name(parents, name, &flag);
    CHECK_TEXT(name, "MPI_COMM_PARENT");
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &number, &flag);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_UNIVERSE_SIZE, &universe, &flag);
    CHECK(*universe > get_size(MPI_COMM_WORLD) && getcwd(directory, sizeof directory));
    snprintf(text, sizeof text, "%d %s %s %d", *number, arguments[2], getenv("INHERITED"),
             !strcmp(directory + strcspn(directory, "/\\"), ON_WINDOWS ? "\\" : "/"));
    MPI_Send(text, sizeof text, MPI_CHAR, 0, 0, parents);
}

static void test_several_programs(void)
{
    char *directory = full_path(program), *name = strrchr(directory, ON_WINDOWS ? '\\' : '/'),
         text[512];
    *name++ = '\0';
    MPI_Info infos[] = {create_info("soft", "9,8:1:-3,-4"), create_info("path", directory)};
    MPI_Info_set(infos[1], "wdir", "/");
    putenv("INHERITED=value");
    int codes[5], size;
    MPI_Comm children;
    MPI_Comm_spawn_multiple(
        2, (char *[]){program, name},
        (char **[]){(char *[]){"describe", "a b", NULL}, (char *[]){"describe", "$c", NULL}},
        (int[]){4, 1}, infos, 0, MPI_COMM_WORLD, &children, codes);
    CHECK(!memcmp(codes, (int[]){0, 0, MPI_ERR_SPAWN, MPI_ERR_SPAWN, 0}, sizeof codes));
    MPI_Comm_remote_size(children, &size);
    CHECK_EQUAL(size, 3);
    for (int child = 0; child < size && get_rank(children) == 0; child++) {
        MPI_Recv(text, sizeof text, MPI_CHAR, child, 0, children, MPI_STATUS_IGNORE);
        CHECK_TEXT(text, child < 2 ? "0 a b value 0" : "1 $c value 1");
    }
    MPI_Comm_disconnect(&children);
    MPI_Info_free(&infos[0]);
    MPI_Info_free(&infos[1]);
    free(directory);
}

static void expect_spawn_error(char *command, const char *key, const char *value, int class,
                               const char *reason)
{
    MPI_Info info = create_info(key, value);
    MPI_Comm children;
    char text[MPI_MAX_ERROR_STRING];
    int codes[2] = {0}, length;
    int error =
        MPI_Comm_spawn(command, MPI_ARGV_NULL, 2, info, 0, MPI_COMM_WORLD, &children, codes);
    CHECK_ERROR(error, class);
    MPI_Error_string(error, text, &length);
    if (!strstr(text, reason))
        FAIL("error string is \"%s\", expected it to contain \"%s\"", text, reason);
    CHECK(children == MPI_COMM_NULL);
    CHECK(codes[0] == MPI_ERR_SPAWN && codes[1] == MPI_ERR_SPAWN);
    MPI_Info_free(&info);
}

static void test_spawn_errors(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
#ifndef __SANITIZE_THREAD__ /* it turns vfork into fork, whose child cannot report why it failed \
                             */
    expect_spawn_error("./no such program", "a", "b", MPI_ERR_SPAWN, "No such file");
    expect_spawn_error(program, "wdir", "/no/such/directory", MPI_ERR_SPAWN, "enter the directory");
#endif
    expect_spawn_error(ON_WINDOWS ? "hostname" : "true", "a", "b", MPI_ERR_SPAWN,
                       "without calling MPI_Init");
    expect_spawn_error(program, "host", "-x", MPI_ERR_SPAWN, "not a host name");
    expect_spawn_error(program, "soft", "3:9", MPI_ERR_SPAWN, "soft");
    expect_spawn_error(program, "soft", "1:", MPI_ERR_INFO_VALUE, "soft");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

static void merge_and_exchange(MPI_Comm intercomm, int high)
{
    MPI_Comm all;
    MPI_Intercomm_merge(intercomm, high, &all);
    exchange_in_ring(all);
    MPI_Comm_free(&all);
}

static void *spawn_and_exchange(void *parents)
{
    for (int round = 0; round < 3; round++) {
        MPI_Comm children = spawn_role("exchange", 1, *(MPI_Comm *)parents);
        merge_and_exchange(children, 0);
        MPI_Comm_disconnect(&children);
    }
    return NULL;
}

static void test_threads(void)
{
    pthread_t threads[2];
    MPI_Comm comms[2];
    for (int i = 0; i < 2; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, spawn_and_exchange, &comms[i]);
    for (int i = 0; i < 2; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&comms[i]);
    }
}

#if defined(_WIN32)
/* Wine counts no handles, but a handle is a small multiple of four. */
static int count_descriptors(void)
{
    int count = 0;
    for (intptr_t handle = 4; handle < 1 << 14; handle += 4)
        count += GetHandleInformation((HANDLE)handle, &(DWORD){0});
    return count;
}

static int count_shared_mappings(void)
{
    MEMORY_BASIC_INFORMATION region;
    int count = 0;
    for (char *address = NULL; VirtualQuery(address, &region, sizeof region);
         address += region.RegionSize)
        count += region.Type == MEM_MAPPED && region.AllocationBase == address;
    return count;
}
#else
static int count_descriptors(void)
{
    DIR *entries = opendir("/proc/self/fd");
    int count = 0;
    CHECK(entries);
    while (readdir(entries))
        count++;
    closedir(entries);
    return count;
}

static int count_shared_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    int count = 0;
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:tutti") != NULL;
    fclose(maps);
    return count;
}
#endif

/* A socket to another host closes only when the other end has replied. On Windows a doorbell gets
 * its event when it is first used. */
static void test_resources_are_released(void)
{
    int files = count_descriptors(), mappings = count_shared_mappings();
    for (int round = 0; round < 8; round++) {
        MPI_Comm children = spawn_role("exchange", 1, MPI_COMM_SELF);
        merge_and_exchange(children, 0);
        MPI_Comm_disconnect(&children);
    }
    CHECK(count_descriptors() <= files + (getenv("TUTTI_PRETEND_HOSTS") || ON_WINDOWS ? 4 : 0));
    CHECK(count_shared_mappings() <= mappings + 1); /* the first region of its own shm heap */
}

/* Neither disconnecting nor finalizing may lose a send whose request has been freed. */
static void send_and_free_request(MPI_Comm parents, int disconnects)
{
    static int data[LARGE_COUNT] = {[LARGE_COUNT - 1] = 5};
    MPI_Request request;
    MPI_Issend(data, LARGE_COUNT, MPI_INT, 0, 0, parents, &request);
    MPI_Request_free(&request);
    if (disconnects)
        MPI_Comm_disconnect(&parents);
}

static void test_late_receive(int disconnects)
{
    static int data[LARGE_COUNT];
    MPI_Comm child = spawn_role(disconnects ? "disconnect" : "finalize", 1, MPI_COMM_SELF);
    usleep(20000);
    MPI_Recv(data, LARGE_COUNT, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
    CHECK_EQUAL(data[LARGE_COUNT - 1], 5);
    data[LARGE_COUNT - 1] = 0;
    (disconnects ? MPI_Comm_disconnect : MPI_Comm_free)(&child);
}

static void run_role(MPI_Comm parents, char **arguments)
{
    const char *role = arguments[1];
    if (!strcmp(role, "disconnect") || !strcmp(role, "finalize")) {
        send_and_free_request(parents, *role == 'd');
        return;
    }
    if (!strcmp(role, "child"))
        run_child(parents);
    else if (!strcmp(role, "grandchild"))
        run_grandchild(parents);
    else if (!strcmp(role, "describe"))
        send_launch_state(parents, arguments);
    else
        merge_and_exchange(parents, 1);
    MPI_Comm_disconnect(&parents);
    MPI_Comm_get_parent(&parents);
    CHECK(parents == MPI_COMM_NULL);
}

int main(int count, char **arguments)
{
    MPI_Comm parents;
    program = arguments[0];
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    MPI_Comm_get_parent(&parents);
    CHECK_EQUAL(parents != MPI_COMM_NULL, count > 1);
    if (count > 1) {
        run_role(parents, arguments);
    } else {
        test_spawn_errors();
        test_several_programs();
        test_generations();
        test_threads();
        test_resources_are_released();
        test_late_receive(0);
        test_late_receive(1);
    }
    MPI_Finalize();
}
