/* IPC and the kernels: that they are used, match the host, and fall back when they fail.
 * test: ranks=3 env=TUTTI_GPU=direct env=TUTTI_PRETEND_HOSTS=0 linux */
#include "harness.h"

#include <math.h>

#define WORLD MPI_COMM_WORLD

enum { LONG = 64 * KiB, REFUSED = 205 };

/* From rank 0 to rank 1. */
static void send_to_rank_1(struct memory memory, int offset, int seed)
{
    static char expected[LONG];
    fill_randomly(expected, LONG, seed);
    if (rank == 0) {
        memcpy(memory.view + offset, expected, LONG);
        MPI_Send(memory.address + offset, LONG, MPI_BYTE, 1, 0, WORLD);
    } else if (rank == 1) {
        MPI_Recv(memory.address, LONG, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(memcmp(memory.view, expected, LONG) == 0);
    }
}

static void check_mappings(int opened, int closed)
{
    if (rank == 1) {
        CHECK_EQUAL(cuda->count_calls("cuIpcOpenMemHandle_v2"), opened);
        CHECK_EQUAL(cuda->count_calls("cuIpcCloseMemHandle"), closed);
    }
}

static void test_handle_cache(void)
{
    struct memory memory = cuda->allocate(DEVICE, 2 * (size_t)LONG), many[80];
    send_to_rank_1(memory, 0, 1);
    send_to_rank_1(memory, 1001, 2);
    check_mappings(1, 0);
    CHECK_EQUAL(cuda->count_calls("cuMemcpyAsync"), rank == 1 ? 2 : 0);

    cuda->reallocate_in_place(memory);
    send_to_rank_1(memory, 0, 3);
    check_mappings(2, 1);

    for (int i = 0; i < 80; i++) {
        send_to_rank_1(many[i] = cuda->allocate(DEVICE, LONG), 0, i);
        send_to_rank_1(memory, 0, i);
    }
    check_mappings(82, 82 - 64);
    for (int i = 0; i < 80; i++)
        cuda->release(many[i]);

    cuda->reallocate_in_place(memory);
    cuda->fail("cuIpcOpenMemHandle_v2", 0, 1, REFUSED);
    send_to_rank_1(memory, 0, 4);
    send_to_rank_1(memory, 0, 5);
    check_mappings(83, 83 - 64);
    cuda->fail("cuIpcOpenMemHandle_v2", 0, 0, 0);
    cuda->release(memory);
}

/* Reals are small and of both signs, with NaNs only where the result is one operand's bits. */
static void fill_numbers(char *bytes, int length, MPI_Datatype type, MPI_Op op, uint64_t seed)
{
    fill_randomly(bytes, length, seed);
    memset(bytes + random_below(&seed, 256) * sizeof(double), 0, 4 * (size_t)KiB);
    bool picks = op == MPI_MIN || op == MPI_MAX;
    for (int i = 0; i < length / 2 && type == MPI_REAL2; i++)
        ((uint16_t *)bytes)[i] &= 0xbfff;
    for (int i = 0; i < length / 4 && type == MPI_FLOAT; i++)
        ((float *)bytes)[i] =
            picks && i % 7 == (int)(seed % 7) ? NAN : (float)((int *)bytes)[i] / 7;
    for (int i = 0; i < length / 8 && (type == MPI_DOUBLE || type == MPI_C_DOUBLE_COMPLEX); i++)
        ((double *)bytes)[i] =
            picks && i % 7 == (int)(seed % 7) ? NAN : (double)((int64_t *)bytes)[i] / 7;
}

static void check_kernel(MPI_Datatype type, MPI_Op op, int bytes, int misalignment, int launches)
{
    static uint64_t seed;
    struct memory in = cuda->allocate(DEVICE, bytes), out = cuda->allocate(DEVICE, bytes + 8);
    char *expected = malloc(bytes);
    int width, before = cuda->count_calls("cuLaunchKernel");
    MPI_Type_size(type, &width);
    fill_numbers(in.view, bytes, type, op, test_seed() + seed++);
    fill_numbers(expected, bytes, type, op, test_seed() + seed++);
    memcpy(out.view + misalignment, expected, bytes);
    MPI_Reduce_local(in.view, expected, bytes / width, type, op);
    MPI_Reduce_local(in.address, out.address + misalignment, bytes / width, type, op);
    CHECK(memcmp(out.view + misalignment, expected, bytes) == 0);
    CHECK_EQUAL(cuda->count_calls("cuLaunchKernel") - before, launches);
    free(expected);
    cuda->release(in);
    cuda->release(out);
}

/* The ranks share the work. */
static void test_reduction_kernels(void)
{
    const MPI_Datatype types[] = {MPI_FLOAT,    MPI_DOUBLE,  MPI_REAL2,    MPI_INT8_T,
                                  MPI_UINT8_T,  MPI_INT16_T, MPI_UINT16_T, MPI_INT32_T,
                                  MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T};
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_BAND,
                          MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LOR, MPI_LXOR};
    for (int type = rank; type < 11; type += size)
        for (int op = 0; op < (type < 3 ? 4 : 10); op++)
            check_kernel(types[type], ops[op], LONG + 24, 0, 1);
    check_kernel(MPI_C_DOUBLE_COMPLEX, MPI_SUM, LONG, 0, 1);
    check_kernel(MPI_C_DOUBLE_COMPLEX, MPI_PROD, LONG, 0, 0);
    check_kernel(MPI_2INT, MPI_MAXLOC, LONG, 0, 0);
    check_kernel(MPI_INT, MPI_SUM, LONG, 1, 0);
    if (rank == 0) /* more items than a launch has threads */
        check_kernel(MPI_UINT8_T, MPI_SUM, MiB + 999, 0, 1);
}

/* Two dimensions, one of them backwards, in words of each size. */
static void test_strided_kernels(void)
{
    enum { ROWS = 40, ROOM = 2 * MiB };
    for (int word = 1 << rank; word <= 8; word <<= size) {
        MPI_Datatype row, grid;
        int columns = 600 / word, bytes = ROWS * columns * 3 * word,
            before = cuda->count_calls("cuLaunchKernel");
        MPI_Type_create_hvector(columns, 3 * word, -5 * (MPI_Aint)word, MPI_BYTE, &row);
        MPI_Type_create_hvector(ROWS, 1, 4000, row, &grid);
        MPI_Type_commit(&grid);
        struct memory results[2][2];
        for (int i = 0; i < 2; i++) {
            struct memory array = results[i][0] = cuda->allocate(i ? DEVICE : HOST, ROOM / 8);
            struct memory packed = results[i][1] = cuda->allocate(i ? DEVICE : HOST, bytes);
            fill_randomly(array.view, ROOM / 8, test_seed());
            MPI_Pack(array.address + 4000, 1, grid, packed.address, bytes, &(int){0}, WORLD);
            MPI_Unpack(packed.address, bytes, &(int){0}, array.address + 8000, 1, grid, WORLD);
        }
        for (int i = 0; i < 2; i++) {
            CHECK(memcmp(results[0][i].view, results[1][i].view, i ? bytes : ROOM / 8) == 0);
            cuda->release(results[0][i]);
            cuda->release(results[1][i]);
        }
        CHECK_EQUAL(cuda->count_calls("cuLaunchKernel") - before, 2);
        MPI_Type_free(&row);
        MPI_Type_free(&grid);
    }
}

enum { COUNT = MiB / 8 + 3 };

static void reduce(int way, const void *in, void *out, MPI_Op op)
{
    const int counts[] = {COUNT - 5, 0, 5};
    if (way < 2)
        MPI_Allreduce(way ? MPI_IN_PLACE : in, out, COUNT, MPI_INT64_T, op, WORLD);
    else if (way < 4)
        MPI_Reduce(way == 3 && rank == 1 ? MPI_IN_PLACE : in, rank == 1 ? out : NULL, COUNT,
                   MPI_INT64_T, op, 1, WORLD);
    else if (way == 4)
        MPI_Reduce_scatter_block(in, out, COUNT / 3, MPI_INT64_T, op, WORLD);
    else
        MPI_Reduce_scatter(way == 6 ? MPI_IN_PLACE : in, out, counts, MPI_INT64_T, op, WORLD);
}

/* Returns how many copies this rank made. */
static int check_collective(int way, enum memory_kind kind, MPI_Op op)
{
    const size_t bytes = COUNT * sizeof(int64_t);
    struct memory in = cuda->allocate(kind, bytes), out = cuda->allocate(kind, bytes);
    char *expected = malloc(bytes);
    fill_randomly(in.view, bytes, test_seed() + rank);
    fill_randomly(out.view, bytes, test_seed() + rank + size);
    memcpy(expected, out.view, bytes);
    reduce(way, in.view, expected, op);
    int before = cuda->count_calls("cuMemcpyAsync");
    reduce(way, in.address, out.address, op);
    CHECK(memcmp(out.view, expected, bytes) == 0);
    free(expected);
    cuda->release(in);
    cuda->release(out);
    return cuda->count_calls("cuMemcpyAsync") - before;
}

static void test_collectives(void)
{
    for (int way = 0; way < 6; way++)
        CHECK_EQUAL(check_collective(way, rank % 2 ? DEVICE : SECOND_DEVICE, MPI_SUM),
                    way < 2 ? size - 1 : 0);
    check_collective(6, DEVICE, MPI_SUM);
    check_collective(0, rank == 2 ? HOST : DEVICE, MPI_SUM);
    cuda->fail("cuIpcOpenMemHandle_v2", 1, rank == 1, REFUSED);
    check_collective(1, DEVICE, MPI_SUM);
    cuda->fail("cuModuleLoadData", 0, rank == 2, REFUSED);
    check_collective(0, SECOND_DEVICE, MPI_BXOR);
}

int main(void)
{
    load_driver();
    cuda->initialize();
    start_mpi();
    test_handle_cache();
    test_reduction_kernels();
    test_strided_kernels();
    test_collectives();
    MPI_Finalize();
    CHECK_EQUAL(cuda->count_resources(), 0);
}
