/* The entry points reject each kind of invalid argument, and convert each valid kind.
 * test: ranks=1,3 */
#include "check.h"

#include <limits.h>

#define WORLD MPI_COMM_WORLD

/* The call fails with this class, and its message has this text. */
#define CHECK_REJECTED(call, class, text)               \
    do {                                                \
        char message[MPI_MAX_ERROR_STRING];             \
        int code = (call), length;                      \
        CHECK_ERROR(code, class);                       \
        MPI_Error_string(code, message, &length);       \
        if (!strstr(message, text))                     \
            FAIL("%s returned \"%s\"", #call, message); \
    } while (0)

static int rank, size, data[8];

static void test_handles(void)
{
    CHECK_REJECTED(MPI_Comm_rank(MPI_COMM_NULL, data), MPI_ERR_COMM, "comm is MPI_COMM_NULL");
    CHECK_REJECTED(MPI_Comm_rank((MPI_Comm)MPI_INT, data), MPI_ERR_COMM,
                   "not a valid communicator");
    CHECK_REJECTED(MPI_Comm_rank((MPI_Comm)data, data), MPI_ERR_COMM, "not a valid communicator");
    CHECK_REJECTED(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG, "rank is a null pointer");
    CHECK_REJECTED(MPI_Comm_free(NULL), MPI_ERR_ARG, "comm is a null pointer");

    MPI_Datatype type;
    MPI_Type_contiguous(2, MPI_INT, &type);
    CHECK_REJECTED(MPI_Send(data, 1, type, 0, 0, WORLD), MPI_ERR_TYPE, "not committed");
    MPI_Datatype stale = type, types[] = {MPI_INT, type};
    MPI_Type_free(&type);
    CHECK(type == MPI_DATATYPE_NULL);
    CHECK_REJECTED(MPI_Type_size(stale, data), MPI_ERR_TYPE, "freed");
    CHECK_REJECTED(MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, types, &type),
                   MPI_ERR_TYPE, "array_of_types[1]");
}

static void test_messages(void)
{
    CHECK_REJECTED(MPI_Send(data, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "count is -1");
    CHECK_REJECTED(MPI_Send_c(data, INT64_MAX, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT, "2^63");
    CHECK_REJECTED(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "buf is a null");
    CHECK_REJECTED(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER, "IN_PLACE");
    CHECK_REJECTED(MPI_Send(data, 1, MPI_INT, size, 0, WORLD), MPI_ERR_RANK, "dest is");
    CHECK_REJECTED(MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK,
                   "dest is -1");
    CHECK_REJECTED(MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG, "tag is -2");
    CHECK_REJECTED(MPI_Probe(0, -7, WORLD, MPI_STATUS_IGNORE), MPI_ERR_TAG, "tag is -7");
    CHECK_REJECTED(MPI_Isend(data, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG, "request");
    CHECK_REJECTED(MPI_Waitall(1, NULL, MPI_STATUSES_IGNORE), MPI_ERR_ARG, "array_of_requests");
    CHECK_REJECTED(MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE,
                   "DATATYPE_NULL");
    CHECK_REJECTED(MPI_Comm_attach_buffer(WORLD, data, -1), MPI_ERR_ARG, "size is -1");
    CHECK_SUCCESS(MPI_Comm_attach_buffer(WORLD, MPI_BUFFER_AUTOMATIC, -1));
    CHECK_SUCCESS(MPI_Send(NULL, 0, MPI_DATATYPE_NULL, MPI_PROC_NULL, INT_MAX, WORLD));
}

static void test_collectives(void)
{
    int ones[] = {1, 1, 1}, places[] = {0, 1, 2}, bad[] = {-4, 1, 1};
    CHECK_REJECTED(MPI_Bcast(data, 1, MPI_INT, MPI_ROOT, WORLD), MPI_ERR_ROOT, "root is -4");
    CHECK_REJECTED(MPI_Allgatherv(&rank, 1, MPI_INT, data, bad, places, MPI_INT, WORLD),
                   MPI_ERR_COUNT, "recvcounts[0] is -4");

    /* Each block is short enough, but not all of them together, or not where they are put. */
    MPI_Count vast = INT64_MAX / 2 + 1, vasts[] = {vast, vast, vast}, few[] = {1, 1, 1};
    MPI_Aint far[] = {vast, vast, vast};
    CHECK_REJECTED(MPI_Allgatherv_c(&rank, 1, MPI_INT, data, few, far, MPI_INT, WORLD),
                   MPI_ERR_COUNT, "2^63");
    if (size > 1) {
        CHECK_REJECTED(MPI_Alltoall_c(MPI_IN_PLACE, 0, MPI_BYTE, data, vast, MPI_BYTE, WORLD),
                       MPI_ERR_COUNT, "2^63");
        CHECK_REJECTED(MPI_Reduce_scatter_block_c(&rank, data, vast, MPI_BYTE, MPI_BOR, WORLD),
                       MPI_ERR_COUNT, "2^63");
        CHECK_REJECTED(MPI_Reduce_scatter_c(&rank, data, vasts, MPI_BYTE, MPI_BOR, WORLD),
                       MPI_ERR_COUNT, "2^63");
    }

    /* Root-only arguments may be invalid elsewhere, as may those that MPI_IN_PLACE replaces. */
    if (rank == 0)
        MPI_Gatherv(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, data, ones, places, MPI_INT, 0, WORLD);
    else
        MPI_Gatherv(&rank, 1, MPI_INT, NULL, NULL, NULL, MPI_DATATYPE_NULL, 0, WORLD);
    for (int i = 1; rank == 0 && i < size; i++)
        CHECK_EQUAL(data[i], i);
}

/* The arrays are too long for the stack, and the size too large for an int. */
static void test_widths(void)
{
    enum { BLOCKS = 1000 };
    int lengths[BLOCKS], places[BLOCKS], narrow;
    for (int i = 0; i < BLOCKS; i++)
        places[i] = -(lengths[i] = 1000 * i);
    MPI_Datatype type;
    MPI_Count wide;
    MPI_Type_indexed(BLOCKS, lengths, places, MPI_DOUBLE, &type);
    MPI_Type_size(type, &narrow);
    MPI_Type_size_c(type, &wide);
    CHECK_EQUAL(narrow, MPI_UNDEFINED);
    CHECK_EQUAL(wide, INT64_C(8000) * BLOCKS * (BLOCKS - 1) / 2);
    CHECK(MPI_Type_f2c(MPI_Type_c2f(type)) == type);
    MPI_Type_free(&type);
}

static void test_conversions(void)
{
    CHECK_EQUAL(MPI_Comm_toint(WORLD), 0x101);
    CHECK(MPI_Op_fromint(MPI_Op_toint(MPI_SUM)) == MPI_SUM);
    CHECK_EQUAL(MPI_Aint_diff(MPI_Aint_add(INTPTR_MAX, 5), INTPTR_MAX), 5);

    MPI_Status status = {.MPI_SOURCE = 3}, copy;
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    int value;
    MPI_Status_set_tag(&status, MPI_ANY_TAG);
    MPI_Status_set_cancelled(&status, 7);
    MPI_Status_c2f(&status, fortran);
    CHECK(fortran[MPI_F_SOURCE] == 3 && fortran[MPI_F_TAG] == MPI_ANY_TAG);
    MPI_Status_f2c(fortran, &copy);
    MPI_Test_cancelled(&copy, &value);
    CHECK_EQUAL(value, 1);
    CHECK_REJECTED(MPI_Status_c2f(MPI_STATUS_IGNORE, fortran), MPI_ERR_ARG, "c_status");
}

int main(void)
{
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    test_handles();
    test_messages();
    test_collectives();
    test_widths();
    test_conversions();
    return MPI_Finalize();
}
