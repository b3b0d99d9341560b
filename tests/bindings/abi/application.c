/* A portable program that uses every kind of conversion. ld_audit.py builds it for each other MPI
 * too.
 * test: ranks=2 */
#include "check.h"

enum { ARRAY_SIZE = 300 };
static int rank, other;

static void test_messages(void)
{
    MPI_Status status = {.MPI_ERROR = 12345};
    int in[4], out[4] = {rank, 1, 2}, count, flag;
    MPI_Sendrecv(out, 3, MPI_INT, other, 7, in, 4, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
                 MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(in[0] == other && count == 3 && status.MPI_SOURCE == other && status.MPI_TAG == 7);
    CHECK_EQUAL(status.MPI_ERROR, 12345);
    MPI_Recv(in, 4, MPI_INT, MPI_PROC_NULL, 0, MPI_COMM_WORLD, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);

    MPI_Message message;
    MPI_Mprobe(MPI_PROC_NULL, 0, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(in, 0, MPI_INT, &message, MPI_STATUS_IGNORE);
    CHECK(message == MPI_MESSAGE_NULL);

    MPI_Count elements, large = ((MPI_Count)5 << 32) + 0x80000001;
    MPI_Status_set_cancelled(&status, 1);
    MPI_Status_set_elements_x(&status, MPI_BYTE, large);
    MPI_Get_elements_x(&status, MPI_BYTE, &elements);
    MPI_Test_cancelled(&status, &flag);
    CHECK(elements == large && flag && status.MPI_SOURCE == MPI_PROC_NULL);
}

static void test_arrays(void)
{
    static MPI_Request requests[2 * ARRAY_SIZE + 1];
    static MPI_Status statuses[2 * ARRAY_SIZE + 1];
    static int in[ARRAY_SIZE];
    for (int i = 0; i < ARRAY_SIZE; i++) {
        MPI_Irecv(&in[i], 1, MPI_INT, other, i, MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(&rank, 1, MPI_INT, other, i, MPI_COMM_WORLD, &requests[ARRAY_SIZE + 1 + i]);
    }
    requests[ARRAY_SIZE] = MPI_REQUEST_NULL;
    statuses[0].MPI_ERROR = 12345;
    CHECK_SUCCESS(MPI_Waitall(2 * ARRAY_SIZE + 1, requests, statuses));
#if defined(MPICH) || defined(OPEN_MPI) || defined(MSMPI_VER)
    CHECK_EQUAL(statuses[0].MPI_ERROR, MPI_SUCCESS);
#endif
    for (int i = 0; i < ARRAY_SIZE; i++)
        CHECK(in[i] == other && statuses[i].MPI_TAG == i && requests[i] == MPI_REQUEST_NULL);
    CHECK_EQUAL(statuses[ARRAY_SIZE].MPI_SOURCE, MPI_ANY_SOURCE);

    int both[2] = {rank, rank}, ones[2] = {1, 1}, places[2] = {0, sizeof(int)};
    MPI_Datatype types[2] = {MPI_INT, MPI_INT};
    MPI_Alltoallw(MPI_IN_PLACE, NULL, NULL, NULL, both, ones, places, types, MPI_COMM_WORLD);
    CHECK(both[0] == 0 && both[1] == 1);

    MPI_Group world;
    int ranks[2] = {MPI_PROC_NULL, 1}, translated[2];
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_translate_ranks(world, 2, ranks, MPI_GROUP_EMPTY, translated);
    CHECK(translated[0] == MPI_PROC_NULL && translated[1] == MPI_UNDEFINED);
    CHECK(MPI_Group_f2c(MPI_Group_c2f(world)) == world);
    MPI_Group_free(&world);
    CHECK(world == MPI_GROUP_NULL && MPI_Group_f2c(MPI_Group_c2f(world)) == world);
}

static void test_contents(void)
{
    /* The standard ABI has no way to ask for blocks of 19. */
    int block = MPI_DISTRIBUTE_DFLT_DARG == 19 ? 20 : 19, size, integers[12];
    int given[12] = {2,
                     0,
                     2,
                     50,
                     4,
                     MPI_DISTRIBUTE_CYCLIC,
                     MPI_DISTRIBUTE_BLOCK,
                     block,
                     MPI_DISTRIBUTE_DFLT_DARG,
                     2,
                     1,
                     MPI_ORDER_FORTRAN};
    MPI_Datatype type, inner;
    CHECK_SUCCESS(MPI_Type_create_darray(2, 0, 2, &given[3], &given[5], &given[7], &given[9],
                                         MPI_ORDER_FORTRAN, MPI_CHAR, &type));
    MPI_Type_size(type, &size);
    CHECK_EQUAL(size, (50 - block) * 4);
    MPI_Type_get_contents(type, 12, 0, 1, integers, NULL, &inner);
    CHECK(inner == MPI_CHAR && memcmp(given, integers, sizeof given) == 0);

    char name[200] = "", read[MPI_MAX_OBJECT_NAME + 1];
    memset(name, 'n', sizeof name - 1);
    read[MPI_MAX_OBJECT_NAME] = '!';
    MPI_Type_set_name(type, name);
    MPI_Type_get_name(type, read, &size);
    CHECK(size == MPI_MAX_OBJECT_NAME - 1 && !read[size] && read[MPI_MAX_OBJECT_NAME] == '!');
    MPI_Type_free(&type);
}

static MPI_Comm recorded_comm;
static int recorded_code;

static void record_error(MPI_Comm *comm, int *code, ...)
{
    recorded_comm = *comm, recorded_code = *code;
}

static int record_deletion(MPI_Comm comm, int keyval, void *value, void *state)
{
    CHECK(value == &rank && keyval == *(int *)state);
    recorded_comm = comm;
    return MPI_SUCCESS;
}

static void add(void *in, void *inout, int *length, MPI_Datatype *type)
{
    CHECK(*length == 1 && *type == MPI_INT);
    *(int *)inout += *(int *)in;
}

static int query_status(void *state, MPI_Status *status)
{
    status->MPI_SOURCE = MPI_PROC_NULL;
    status->MPI_TAG = *(int *)state;
    return MPI_Status_set_elements(status, MPI_INT, 5);
}

static int fail_to_free(void *state) { return state ? MPI_ERR_TRUNCATE : MPI_SUCCESS; }

static void test_callbacks(void)
{
    int keyval, *value, flag, sum = rank + 1;
    MPI_Comm first, second;
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, record_deletion, &keyval, &keyval);
    MPI_Comm_dup(MPI_COMM_WORLD, &first);
    MPI_Comm_set_attr(first, keyval, &rank);
    MPI_Comm_dup(first, &second);
    MPI_Comm kept = second;
    MPI_Comm_free(&second);
    CHECK(recorded_comm == kept);
    MPI_Comm_free(&first);
    MPI_Comm_free_keyval(&keyval);
    CHECK_EQUAL(keyval, MPI_KEYVAL_INVALID);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_IO, (void *)&value, &flag);
    CHECK(flag && *value == MPI_ANY_SOURCE);

    MPI_Op op;
    MPI_Op_create(add, 1, &op);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, op, MPI_COMM_WORLD);
    CHECK_EQUAL(sum, 3);
    MPI_Op_free(&op);

    MPI_Request request;
    MPI_Status status;
    MPI_Grequest_start(query_status, fail_to_free, NULL, &other, &request);
    MPI_Grequest_complete(request);
    CHECK_ERROR(MPI_Wait(&request, &status), MPI_ERR_TRUNCATE);
    MPI_Get_count(&status, MPI_INT, &sum);
    CHECK(sum == 5 && status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == other);
}

static void test_errors(void)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length, class, *last, code = MPI_Send(text, 1, MPI_CHAR, 9, 0, MPI_COMM_WORLD);
    CHECK(code == recorded_code && recorded_comm == MPI_COMM_WORLD && code <= MPI_ERR_LASTCODE);
    CHECK_ERROR(code, MPI_ERR_RANK);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "dest is 9"));
#ifdef OPEN_MPI
    CHECK_EQUAL(code, MPI_ERR_RANK);
#endif
    CHECK_ERROR(MPI_Send(text, 1, MPI_CHAR, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD), MPI_ERR_RANK);
    for (int tag = -5; tag < 0; tag++)
        CHECK_ERROR(MPI_Iprobe(0, tag, MPI_COMM_WORLD, &length, MPI_STATUS_IGNORE),
                    tag == MPI_ANY_TAG ? MPI_SUCCESS : MPI_ERR_TAG);

    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    CHECK_ERROR(code, class);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_LASTUSEDCODE, (void *)&last, &length);
    CHECK(class > MPI_ERR_LASTCODE && *last == class);
}

static void test_file(void)
{
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, read;
    char path[64];
    uint64_t state = (uint64_t)(MPI_Wtime() * 1e9);
    snprintf(path, sizeof path, "application-%" PRIx64 "-%d", random_next(&state), rank);
    CHECK_ERROR(MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_RDONLY, MPI_INFO_NULL, &file),
                MPI_ERR_NO_SUCH_FILE);
    CHECK_SUCCESS(MPI_File_open(MPI_COMM_SELF, path, mode, MPI_INFO_NULL, &file));
    MPI_File_get_amode(MPI_File_f2c(MPI_File_c2f(file)), &read);
    CHECK_EQUAL(read, mode);
    CHECK_SUCCESS(MPI_File_seek(file, 0, MPI_SEEK_END));
    MPI_File_close(&file);
    CHECK(file == MPI_FILE_NULL);
}

static void test_window(void)
{
    MPI_Win win;
    int *base, *flavor, *model, flag;
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, (void *)&base, &win);
    MPI_Win_get_attr(win, MPI_WIN_CREATE_FLAVOR, (void *)&flavor, &flag);
    MPI_Win_get_attr(win, MPI_WIN_MODEL, (void *)&model, &flag);
    CHECK(*flavor == MPI_WIN_FLAVOR_ALLOCATE && *model == MPI_WIN_UNIFIED);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put(&rank, 1, MPI_INT, other, 0, 1, MPI_INT, win);
    MPI_Put(&other, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED | MPI_MODE_NOPUT, win);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
    CHECK_EQUAL(*base, other);
    MPI_Win_unlock(rank, win);
    MPI_Win_free(&win);
}

static void test_failed_spawn(void)
{
    MPI_Comm children;
    int codes[2];
    CHECK_ERROR(MPI_Comm_spawn("./no such program", MPI_ARGV_NULL, 2, MPI_INFO_NULL, 0,
                               MPI_COMM_WORLD, &children, codes),
                MPI_ERR_SPAWN);
    CHECK_ERROR(codes[1], MPI_ERR_SPAWN);
}

#if defined(MPICH) || defined(OPEN_MPI)
#ifdef OPEN_MPI
int OMPI_Affinity_str(int format, char *bound, char *current, char *available);
int MPI_Type_contiguous_c(MPI_Count count, MPI_Datatype old, MPI_Datatype *type)
    __attribute__((weak));
#endif

static void test_extensions(void)
{
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
#ifdef OPEN_MPI
    CHECK_ERROR(OMPI_Affinity_str(0, NULL, NULL, NULL), MPI_ERR_UNSUPPORTED_OPERATION);
    CHECK(!MPI_Type_contiguous_c);
#else
    CHECK_ERROR(MPIX_Threadcomm_start(MPI_COMM_WORLD), MPI_ERR_UNSUPPORTED_OPERATION);
    for (int kind = MPIX_GPU_SUPPORT_CUDA, supported; kind <= MPIX_GPU_SUPPORT_HIP; kind++) {
        MPIX_GPU_query_support(kind, &supported);
        CHECK_EQUAL(supported, kind == MPIX_GPU_SUPPORT_CUDA);
    }
    MPI_Datatype type, members[] = {MPI_LB, MPI_INT, MPI_UB};
    MPI_Aint lower, upper;
    MPI_Type_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){-4, 0, 40}, members, &type);
    MPI_Type_lb(type, &lower);
    MPI_Type_ub(type, &upper);
    CHECK(lower == -4 && upper == 40);
    MPI_Info info;
    MPI_Comm near;
    MPI_Info_create(&info);
    for (int differ = 0; differ < 2; differ++) {
        MPI_Info_set(info, "nbhd_common_dirname", differ && rank ? "/" : ".");
        MPI_Comm_split_type(MPI_COMM_WORLD, MPIX_COMM_TYPE_NEIGHBORHOOD, 0, info, &near);
        CHECK_EQUAL(near == MPI_COMM_NULL, differ);
    }
    int major, minor;
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == -1 && minor == -1);
#endif
}
#elif defined(MSMPI_VER)
static void test_extensions(void)
{
    int size;
    MPI_Type_size(MPI_LONG_DOUBLE, &size);
    CHECK(size == 8 && MSMPI_Get_version() == MSMPI_VER);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_ERROR(MSMPI_Request_set_apc(MPI_REQUEST_NULL, NULL, NULL), MPI_ERR_UNSUPPORTED_OPERATION);
}
#else
static void test_extensions(void) {}
#endif

int main(void)
{
#ifndef MSMPI_VER
    int MPIX_Query_cuda_support(void);
    CHECK_EQUAL(MPIX_Query_cuda_support(), 1);
#endif
    int provided, version, subversion;
    MPI_Errhandler handler;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Get_version(&version, &subversion);
    CHECK(provided == MPI_THREAD_MULTIPLE && version == MPI_VERSION &&
          subversion == MPI_SUBVERSION);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    other = 1 - rank;
    test_messages();
    test_arrays();
    test_contents();
    MPI_Comm_create_errhandler(record_error, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Errhandler_free(&handler);
    test_callbacks();
    test_errors();
    test_file();
    test_window();
    test_failed_spawn();
    test_extensions();
    return MPI_Finalize();
}
