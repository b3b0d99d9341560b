/* How the driver is found and treated: from before it is loaded until after it is torn down.
 * test: ranks=2 threaded linux
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 linux
 * test: ranks=2 env=TUTTI_GPU=direct threaded linux */
#include "bindings/fortran/section.h"
#include "harness.h"

#include <pthread.h>

#define WORLD MPI_COMM_WORLD

enum { ILLEGAL_ADDRESS = 700, OUT_OF_MEMORY = 2, ALWAYS = 1 << 30 };

/* Each rank passes random bytes to the other. */
static void exchange_bytes(MPI_Comm comm, enum memory_kind kind, int bytes)
{
    struct memory in = cuda->allocate(kind, bytes), out = cuda->allocate(kind, bytes);
    fill_randomly(in.view, bytes, test_seed() + rank);
    CHECK_SUCCESS(MPI_Sendrecv(in.address, bytes, MPI_BYTE, !rank, 0, out.address, bytes, MPI_BYTE,
                               !rank, 0, comm, MPI_STATUS_IGNORE));
    fill_randomly(in.view, bytes, test_seed() + !rank);
    CHECK(memcmp(in.view, out.view, bytes) == 0);
    cuda->release(in);
    cuda->release(out);
}

static void check_host_memory(void)
{
    int sum = 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK_EQUAL(sum, 2);
}

/* A library that is closed must really go, and then leaves as many loaded as the driver finds. */
static void test_late_loading(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/libplugin.so", getenv("TEST_HELPERS"));
    void *plugin = dlopen(path, RTLD_NOW);
    check_host_memory();
    CHECK(plugin && dlclose(plugin) == 0 && !dlopen(path, RTLD_NOW | RTLD_NOLOAD));
    load_driver();
    check_host_memory();
    cuda->initialize();
    exchange_bytes(WORLD, DEVICE, 8);
    CHECK(!cuda->current(false));
}

static void check_error_message(int error, const char *part)
{
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(error, text, &(int){0});
    if (!strstr(text, part))
        FAIL("\"%s\" does not mention %s", text, part);
}

static void clear_failures(const char *function) { cuda->fail(function, 0, 0, 0); }

/* A failed send fails its receive too, and the next message is not disturbed. */
static void test_failed_messages(void)
{
    static const char *const functions[] = {"cuMemcpyAsync", "cuStreamSynchronize"};
    static const int lengths[] = {4, 4 * KiB, 100 * KiB, 1300 * KiB};
    struct memory memory = cuda->allocate(POOL, 1300 * (size_t)KiB);
    for (int i = 0; i < 32; i++) {
        int culprit = i % 2, bytes = lengths[i / 2 % 4];
        const char *function = functions[i / 8 % 2];
        if (rank == culprit)
            cuda->fail(function, bytes > MiB ? 2 : 0, 1, ILLEGAL_ADDRESS);
        int error =
            rank ? MPI_Recv(memory.address, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE)
                 : (i < 16 ? MPI_Send : MPI_Ssend)(memory.address, bytes, MPI_BYTE, 1, 0, WORLD);
        if (rank == culprit) {
            check_error_message(error, function);
            check_error_message(error,
                                "CUDA_ERROR_ILLEGAL_ADDRESS (700): an illegal memory access");
        } else if (rank == 1) {
            check_error_message(error, "failed to read the send buffer of rank 0");
        } else {
            CHECK_SUCCESS(error);
        }
        exchange_bytes(WORLD, DEVICE, 64);
    }
    cuda->release(memory);
}

/* Enough calls that the later ones go through shared memory. */
static void test_failed_collectives(void)
{
    static const int counts[] = {1, 500, 40000, 300000};
    struct memory memory = cuda->allocate(DEVICE, 300000 * sizeof(int));
    for (int i = 0; i < 16; i++) {
        if (rank == 0) {
            cuda->fail("cuMemcpyAsync", 0, ALWAYS, ILLEGAL_ADDRESS);
            cuda->fail("cuIpcGetMemHandle", 0, i % 2 ? ALWAYS : 0, ILLEGAL_ADDRESS);
        }
        int error = i % 2 ? MPI_Bcast(memory.address, counts[i / 2 % 4], MPI_INT, 0, WORLD)
                          : MPI_Allreduce(MPI_IN_PLACE, memory.address, counts[i / 2 % 4], MPI_INT,
                                          MPI_SUM, WORLD);
        CHECK(error);
        if (rank == 0)
            check_error_message(error, "cuMemcpyAsync");
        for (int j = 0; j < 8; j++)
            check_host_memory();
    }
    clear_failures("cuMemcpyAsync");
    clear_failures("cuIpcGetMemHandle");
    cuda->release(memory);
}

static void test_other_failures(void)
{
    struct memory memory = cuda->allocate(DEVICE, 64);
    char *device = memory.address, host[64] = "", path[4096];
    MPI_Win win;
    MPI_File file;
    MPI_Request request;
    MPI_Win_create(host, sizeof host, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, win);
    snprintf(path, sizeof path, "%s/scratch-%p", getenv("TEST_HELPERS"), (void *)device);
    MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
                  MPI_INFO_NULL, &file);
    CHECK_SUCCESS(MPI_File_write_at(file, 0, host, 8, MPI_BYTE, MPI_STATUS_IGNORE));
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);

    cuda->fail("cuMemcpyAsync", 0, ALWAYS, ILLEGAL_ADDRESS);
#define CHECK_FAILS(call) check_error_message(call, "cuMemcpyAsync")
    CHECK_FAILS(MPI_Pack(device, 1, MPI_INT, host, 64, &(int){0}, WORLD));
    CHECK_FAILS(MPI_Unpack_external("external32", host, 64, &(MPI_Aint){0}, device, 1, MPI_INT));
    CHECK_FAILS(MPI_Reduce_local(host, device, 1, MPI_INT, MPI_SUM));
    CHECK_FAILS(MPI_Bsend(device, 1, MPI_INT, rank, 0, WORLD));
    CHECK_FAILS(
        MPI_Sendrecv_replace(device, 1, MPI_INT, rank, 0, rank, 0, WORLD, MPI_STATUS_IGNORE));
    CHECK_FAILS(MPI_Put(device, 1, MPI_INT, rank, 0, 1, MPI_INT, win));
    CHECK_FAILS(MPI_Raccumulate(device, 1, MPI_INT, !rank, 0, 1, MPI_INT, MPI_SUM, win, &request));
    int error = MPI_Get(device, 1, MPI_INT, !rank, 8, 1, MPI_INT, win);
    CHECK_FAILS(error ? error : MPI_Win_flush(!rank, win));
    CHECK_FAILS(MPI_File_write_at(file, 0, device, 8, MPI_BYTE, MPI_STATUS_IGNORE));
    CHECK_FAILS(MPI_File_read_at(file, 0, device, 8, MPI_BYTE, MPI_STATUS_IGNORE));
    clear_failures("cuMemcpyAsync");

    MPI_File_close(&file);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    cuda->release(memory);
}

/* What was kept in the old contexts must be neither used nor freed. */
static void test_reset(void)
{
    exchange_bytes(WORLD, DEVICE, MiB);
    MPI_Barrier(WORLD);
    cuda->reset();
    struct memory memory = cuda->allocate(DEVICE, 4);
    for (int skip_count = 0; skip_count < 2; skip_count++) {
        cuda->fail("cuMemHostAlloc", skip_count, 1, OUT_OF_MEMORY);
        CHECK_ERROR(MPI_Pack(memory.address, 1, MPI_INT, &(int){0}, 4, &(int){0}, WORLD),
                    MPI_ERR_NO_MEM);
    }
    cuda->release(memory);
    exchange_bytes(WORLD, DEVICE, MiB);
}

/* Both a struct of absolute addresses and a stride from one allocation to another. */
static void test_mixed_types(void)
{
    struct memory parts[] = {cuda->allocate(HOST, 8), cuda->allocate(DEVICE, 8),
                             cuda->allocate(SECOND_DEVICE, 8)};
    char last[8] = "stacked", packed[32];
    MPI_Aint places[] = {(MPI_Aint)parts[0].address, (MPI_Aint)parts[1].address,
                         (MPI_Aint)parts[2].address, (MPI_Aint)last};
    for (int i = 0; i < 3; i++)
        memset(parts[i].view, 'a' + i, 8);
    MPI_Datatype all, two;
    MPI_Type_create_hindexed_block(4, 8, places, MPI_CHAR, &all);
    MPI_Type_create_hvector(2, 8, places[2] - places[1], MPI_CHAR, &two);
    MPI_Type_commit(&all);
    MPI_Type_commit(&two);
    CHECK_SUCCESS(MPI_Pack(MPI_BOTTOM, 1, all, packed, 32, &(int){0}, WORLD));
    CHECK_TEXT(packed, "aaaaaaaabbbbbbbbccccccccstacked");
    CHECK_SUCCESS(MPI_Unpack("first..\0second.", 16, &(int){0}, parts[1].address, 1, two, WORLD));
    CHECK_TEXT(parts[1].view, "first..");
    CHECK_TEXT(parts[2].view, "second.");
    MPI_Type_free(&all);
    MPI_Type_free(&two);
    for (int i = 0; i < 3; i++)
        cuda->release(parts[i]);
}

/* A long message is copied in large chunks, and many at once do not each pin memory. */
static void test_pipelines(void)
{
    int copies = cuda->count_calls("cuMemcpyAsync");
    exchange_bytes(WORLD, POOL, 2 * MiB);
    CHECK_EQUAL(cuda->count_calls("cuMemcpyAsync") - copies, 8);

    enum { COMMS = 16, MESSAGES = 2 * COMMS, BYTES = 200 * KiB, ALL = MESSAGES * BYTES };
    struct memory in = cuda->allocate(POOL, ALL), out = cuda->allocate(POOL, ALL);
    MPI_Comm comms[COMMS];
    MPI_Request requests[2 * MESSAGES];
    fill_randomly(in.view, ALL, test_seed());
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_dup(WORLD, &comms[i]);
    int pinned = cuda->count_calls("cuMemHostAlloc");
    for (size_t i = 0; i < MESSAGES; i++) {
        int peer = (rank + (int)i) % 2;
        MPI_Issend(in.address + i * BYTES, BYTES, MPI_BYTE, peer, 0, comms[i / 2],
                   requests + 2 * i);
        MPI_Irecv(out.address + i * BYTES, BYTES, MPI_BYTE, peer, 0, comms[i / 2],
                  requests + 2 * i + 1);
    }
    for (int is_done = false; !is_done;)
        for (int i = 0, flag; i < 2 * MESSAGES; is_done = flag && (is_done || i == 0), i++)
            CHECK_SUCCESS(MPI_Test(requests + i, &flag, MPI_STATUS_IGNORE));
    CHECK(cuda->count_calls("cuMemHostAlloc") - pinned <= 16);
    CHECK(memcmp(in.view, out.view, ALL) == 0);
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_free(&comms[i]);
    cuda->release(in);
    cuda->release(out);
}

/* What mpi_f08 does with a(1:8:2) in a reduction. */
static void test_fortran_section(void)
{
    struct memory memory = cuda->allocate(DEVICE, 8 * sizeof(int));
    memcpy(memory.view, (int[]){1, 2, 3, 4, 5, 6, 7, 8}, 8 * sizeof(int));
    struct gfortran_descriptor *array = malloc(sizeof *array + sizeof *array->dimensions);
    *array = (struct gfortran_descriptor){memory.address, .element_size = sizeof(int), .rank = 1,
                                          .span = sizeof(int)};
    array->dimensions[0].stride = 2, array->dimensions[0].lower = 1, array->dimensions[0].upper = 4;
    struct sections sections = {0};
    MPI_Allreduce(MPI_IN_PLACE, tutti_section_copy(&sections, array, true), 3, MPI_INT, MPI_SUM,
                  WORLD);
    CHECK_SUCCESS(
        tutti_sections_end(&sections, MPI_REQUEST_NULL, WORLD, OBJECT_COMM, "MPI_Allreduce"));
    CHECK(memcmp(memory.view, (int[]){2, 2, 6, 4, 10, 6, 7, 8}, 8 * sizeof(int)) == 0);
    free(array);
    cuda->release(memory);
}

static void test_truncation_and_cancel(void)
{
    struct memory memory = cuda->allocate(DEVICE, MiB);
    memset(memory.view, rank, MiB);
    if (rank == 0) {
        MPI_Request request;
        MPI_Status status;
        int is_cancelled;
        MPI_Isend(memory.address, MiB, MPI_BYTE, 1, 1, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &is_cancelled);
        CHECK(is_cancelled);
        CHECK_SUCCESS(MPI_Send(memory.address, MiB, MPI_BYTE, 1, 0, WORLD));
    } else {
        CHECK_ERROR(MPI_Recv(memory.address, 100001, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE),
                    MPI_ERR_TRUNCATE);
        CHECK(memory.view[100000] == 0 && memory.view[100001] == 1);
    }
    cuda->release(memory);
}

static void *exchange_in_thread(void *comm)
{
    for (int i = 0; i < 12; i++)
        exchange_bytes(comm, i % 4, i < 8 ? 100 : 600 * KiB);
    CHECK(!cuda->current(false));
    return NULL;
}

static void test_threads(void)
{
    pthread_t threads[3];
    MPI_Comm comms[3];
    for (int i = 0; i < 3; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        CHECK(!pthread_create(&threads[i], NULL, exchange_in_thread, comms[i]));
    }
    for (int i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&comms[i]);
    }
}

static void check_kinds(const char *asked, const char *granted)
{
    MPI_Info hints, used;
    MPI_Session session;
    char kinds[100];
    MPI_Info_create(&hints);
    if (asked)
        MPI_Info_set(hints, "mpi_memory_alloc_kinds", asked);
    MPI_Session_init(hints, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_info(session, &used);
    MPI_Info_get_string(used, "mpi_memory_alloc_kinds", &(int){sizeof kinds}, kinds, &(int){0});
    CHECK_TEXT(kinds, granted);
    MPI_Session_finalize(&session);
    MPI_Info_free(&hints);
    MPI_Info_free(&used);
}

/* It runs after the driver's own handler. */
static void finalize_at_exit(void)
{
    int freed = cuda->count_calls("cuMemFreeHost") + cuda->count_calls("cuStreamDestroy_v2");
    check_host_memory();
    CHECK_SUCCESS(MPI_Finalize());
    CHECK_EQUAL(cuda->count_calls("cuMemFreeHost") + cuda->count_calls("cuStreamDestroy_v2"),
                freed);
}

int main(void)
{
    CHECK_EQUAL(MPIX_Query_cuda_support(), 1);
    start_mpi();
    CHECK(!atexit(finalize_at_exit));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    check_kinds(NULL, "mpi,system,cuda");
    check_kinds("system", "mpi,system");
    check_kinds("cuda:device,rocm,cuda:remote,cuda:host:managed",
                "mpi,system,cuda:device,cuda:host:managed");
    test_late_loading();
    test_failed_messages();
    test_failed_collectives();
    test_other_failures();
    test_reset();
    test_mixed_types();
    test_pipelines();
    test_fortran_section();
    test_truncation_and_cancel();
    test_threads();
}
