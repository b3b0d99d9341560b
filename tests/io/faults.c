/* Errors reach every rank, and system calls are few. The program mocks some libc functions, to
 * count calls and inject errors. Given a directory on a small file system, it fills that instead.
 * test: ranks=1,3,18 linux
 * test: ranks=4 env=TUTTI_PRETEND_HOSTS=2 linux */
#include "io/fixture.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

static char data[MiB], read_buffer[4 * MiB];

static struct {
    int read_count, write_count, locked_write_count;
    int64_t quota; /* the offset at which writes fail, if it is not 0 */
    bool has_short_transfers, fails_sync, is_nfs;
} mock_disk;

static bool is_locked(int descriptor, off_t offset)
{
    struct flock range = {.l_type = F_RDLCK, .l_start = offset, .l_len = 1};
    return fcntl(descriptor, F_GETLK, &range) == 0 && range.l_type == F_WRLCK;
}

ssize_t pwrite(int descriptor, const void *source, size_t bytes, off_t offset)
{
    mock_disk.locked_write_count += mock_disk.is_nfs && is_locked(descriptor, offset);
    if ((++mock_disk.write_count % 2 && mock_disk.has_short_transfers) ||
        (mock_disk.quota && offset >= mock_disk.quota)) {
        errno = mock_disk.has_short_transfers ? EINTR : EDQUOT;
        return -1;
    }
    size_t max_bytes = mock_disk.has_short_transfers ? 1000
                       : mock_disk.quota             ? (size_t)(mock_disk.quota - offset)
                                                     : bytes;
    return syscall(SYS_pwrite64, descriptor, source, bytes < max_bytes ? bytes : max_bytes, offset);
}

ssize_t pread(int descriptor, void *destination, size_t bytes, off_t offset)
{
    mock_disk.read_count++;
    return syscall(SYS_pread64, descriptor, destination,
                   mock_disk.has_short_transfers && bytes > 999 ? 999 : bytes, offset);
}

int fdatasync(int descriptor)
{
    (void)descriptor;
    errno = EIO;
    return mock_disk.fails_sync ? -1 : 0;
}

int fstatfs(int descriptor, struct statfs *status)
{
    int result = (int)syscall(SYS_fstatfs, descriptor, status);
    if (mock_disk.is_nfs)
        status->f_type = NFS_SUPER_MAGIC;
    return result;
}

static void check_error_message(int code, int class, const char *name, int system_error)
{
    char text[MPI_MAX_ERROR_STRING];
    CHECK_ERROR(code, class);
    MPI_Error_string(code, text, &(int){0});
    if (!strstr(text, name) || !strstr(text, strerror(system_error)))
        FAIL("\"%s\" lacks \"%s\" or \"%s\"", text, name, strerror(system_error));
}

static int try_open(const char *name, int amode)
{
    MPI_File file;
    return MPI_File_open(MPI_COMM_WORLD, name, amode, MPI_INFO_NULL, &file);
}

static void test_open_errors(void)
{
    check_error_message(try_open("absent", MPI_MODE_RDWR), MPI_ERR_NO_SUCH_FILE, "absent", ENOENT);
    check_error_message(MPI_File_delete("absent", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE, "absent",
                        ENOENT);
    check_error_message(try_open(test_directory, MPI_MODE_RDONLY), MPI_ERR_BAD_FILE, test_directory,
                        EISDIR);
    CHECK_ERROR(try_open("absent", MPI_MODE_RDONLY | MPI_MODE_CREATE), MPI_ERR_AMODE);
    CHECK_ERROR(try_open("absent", MPI_MODE_RDONLY | MPI_MODE_RDWR), MPI_ERR_AMODE);
    CHECK(rank > 0 || mkfifo("pipe", 0600) == 0);
    CHECK_ERROR(try_open("pipe", MPI_MODE_RDONLY), MPI_ERR_BAD_FILE);
    CHECK(rank > 0 || unlink("pipe") == 0);

    MPI_File file = open_scratch_file();
    check_error_message(try_open("scratch", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR),
                        MPI_ERR_FILE_EXISTS, "scratch", EEXIST);
    if (rank_count > 1) {
        CHECK_ERROR(try_open("scratch", rank ? MPI_MODE_RDWR : MPI_MODE_RDONLY), MPI_ERR_NOT_SAME);
        check_error_message(try_open(rank == rank_count - 1 ? "absent" : "scratch", MPI_MODE_RDWR),
                            MPI_ERR_NO_SUCH_FILE, "absent", ENOENT);
    }
    bool is_root = geteuid() == 0;
    CHECK(chmod("scratch", 0) == 0 && (!is_root || seteuid(65534) == 0));
    check_error_message(try_open("scratch", MPI_MODE_RDONLY), MPI_ERR_ACCESS, "scratch", EACCES);
    CHECK(!is_root || seteuid(0) == 0);
    CHECK_SUCCESS(MPI_File_close(&file));
}

static int fail_to_convert(void *values, MPI_Datatype type, int count, void *bytes,
                           MPI_Offset position, void *state)
{
    (void)values, (void)type, (void)position, (void)state;
    memset(bytes, 0, (size_t)count);
    return rank == rank_count - 1 ? MPI_ERR_OTHER : MPI_SUCCESS;
}

static int get_byte_extent(MPI_Datatype type, MPI_Aint *extent, void *state)
{
    (void)type, (void)state;
    *extent = 1;
    return MPI_SUCCESS;
}

/* An invalid argument on one rank transfers no data, moves no pointer, and leaves the file usable.
 */
static void test_arguments(void)
{
    MPI_File file = open_scratch_file();
    MPI_Status status;
    bool is_last = rank == rank_count - 1;
    CHECK_ERROR(MPI_File_write_at_all(file, -is_last, data, 1, MPI_CHAR, &status), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_write_at(file, INT64_MAX, data, 1, MPI_CHAR, &status), MPI_ERR_ARG);
    CHECK_ERROR(
        MPI_File_set_view(file, 0, MPI_INT, MPI_INT, is_last ? "x" : "native", MPI_INFO_NULL),
        MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK_ERROR(MPI_File_seek_shared(file, -1, MPI_SEEK_CUR), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_read_all_end(file, data, &status), MPI_ERR_OTHER);
    CHECK_ERROR(MPI_File_set_size(file, rank), rank_count > 1 ? MPI_ERR_NOT_SAME : MPI_SUCCESS);
    set_view(file, 0, MPI_INT, MPI_INT, "native");
    CHECK_ERROR(MPI_File_write_ordered(file, data, 4 + is_last, MPI_CHAR, &status), MPI_ERR_TYPE);
    MPI_Offset pointer;
    CHECK_SUCCESS(MPI_File_get_position_shared(file, &pointer));
    CHECK(pointer == 0 && get_file_size(file) == 0);

    CHECK_SUCCESS(MPI_Register_datarep("bad", fail_to_convert, NULL, get_byte_extent, NULL));
    CHECK_ERROR(MPI_Register_datarep("bad", NULL, NULL, get_byte_extent, NULL),
                MPI_ERR_DUP_DATAREP);
    set_view(file, 0, MPI_CHAR, MPI_CHAR, "bad");
    CHECK_SUCCESS(MPI_File_write_all(file, data, 5, MPI_CHAR, &status));
    CHECK_ERROR(MPI_File_read_at_all(file, 0, data, 9, MPI_CHAR, &status), MPI_ERR_CONVERSION);
    CHECK_SUCCESS(MPI_File_close(&file));
    CHECK_ERROR(MPI_File_close(&file), MPI_ERR_FILE);
}

/* Arguments that the bindings reject, on one rank only. */
static void test_invalid_arguments(void)
{
    MPI_File file;
    MPI_Status status;
    MPI_Request request;
    bool is_last = rank == rank_count - 1;
    MPI_Datatype type = is_last ? MPI_DATATYPE_NULL : MPI_CHAR;
    MPI_Info info = is_last ? (MPI_Info)MPI_COMM_WORLD : MPI_INFO_NULL;
    CHECK_ERROR(try_open(is_last ? NULL : "/dev/null", MPI_MODE_RDONLY), MPI_ERR_ARG);
    file = open_scratch_file();
    CHECK_ERROR(MPI_File_set_info(file, info), MPI_ERR_INFO);
    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_CHAR, type, "native", MPI_INFO_NULL), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_File_write_all(file, data, 1 - 2 * is_last, MPI_CHAR, &status), MPI_ERR_COUNT);
    MPI_Offset position;
    MPI_File_get_position(file, &position);
    CHECK_EQUAL(position, 0); /* so that the call can be made again */
    CHECK_ERROR(MPI_File_write_ordered(file, data, 1, type, &status), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_File_read_at_all(file, 0, is_last ? NULL : read_buffer, 1, MPI_CHAR, &status),
                MPI_ERR_BUFFER);
    int error = MPI_File_iwrite_at_all(file, 0, data, 1, type, &request);
    CHECK_ERROR(is_last ? error : MPI_Wait(&request, &status), MPI_ERR_TYPE);
    error = MPI_File_write_ordered_begin(file, data, 1, type);
    CHECK_ERROR(is_last ? error : MPI_File_write_ordered_end(file, data, &status), MPI_ERR_TYPE);
    CHECK_SUCCESS(MPI_File_write_ordered(file, data, 1, MPI_CHAR, &status));
    CHECK_EQUAL(get_file_size(file), rank_count);
    CHECK_SUCCESS(MPI_File_close(&file));
}

static void test_quota(bool is_collective)
{
    enum { QUOTA = 50007, SEGMENT_BYTES = 10 };
    MPI_File file = open_scratch_file();
    MPI_Status status;
    set_interleaved_view(file, SEGMENT_BYTES);
    mock_disk.quota = QUOTA;
    check_error_message(
        (is_collective ? MPI_File_write_all : MPI_File_write)(file, data, MiB, MPI_CHAR, &status),
        MPI_ERR_QUOTA, "scratch", EDQUOT);
    mock_disk.quota = 0;
    int expected = 0;
    for (int offset = 0; offset < QUOTA; offset++)
        expected += offset / SEGMENT_BYTES % rank_count == rank;
    CHECK_EQUAL(get_element_count(&status, MPI_CHAR), expected);
    check_error_message(MPI_File_close(&file), MPI_ERR_QUOTA, "scratch", EDQUOT);
    CHECK(file == MPI_FILE_NULL);
}

static void test_deferred_errors(void)
{
    MPI_File file = open_scratch_file();
    MPI_Request request;
    CHECK_SUCCESS(MPI_File_write(file, data, 1, MPI_CHAR, MPI_STATUS_IGNORE));
    mock_disk.fails_sync = rank == rank_count - 1;
    check_error_message(MPI_File_close(&file), MPI_ERR_IO, "scratch", EIO);
    mock_disk.fails_sync = false;

    file = open_file("/dev/full", MPI_MODE_WRONLY);
    if (rank == rank_count - 1) {
        CHECK_SUCCESS(MPI_File_iwrite(file, data, MiB, MPI_CHAR, &request));
        MPI_Request_free(&request);
    }
    check_error_message(MPI_File_close(&file), MPI_ERR_NO_SPACE, "/dev/full", ENOSPC);
}

static void write_and_read_back(MPI_File file, int bytes)
{
    MPI_Status status;
    for (int i = 0; i < bytes; i++)
        data[i] = (char)(i % 251 + rank);
    mock_disk.read_count = mock_disk.write_count = mock_disk.locked_write_count = 0;
    CHECK_SUCCESS(MPI_File_write_at_all(file, 0, data, bytes, MPI_CHAR, &status));
    CHECK_SUCCESS(MPI_File_read_at(file, 0, read_buffer, bytes, MPI_CHAR, &status));
    CHECK(get_element_count(&status, MPI_CHAR) == bytes &&
          memcmp(data, read_buffer, (size_t)bytes) == 0);
}

static void test_system_call_counts(void)
{
    mock_disk.is_nfs = true;
    MPI_File file = open_scratch_file();
    set_interleaved_view(file, 100);
    write_and_read_back(file, 200000);
    CHECK(mock_disk.write_count <= 1 && mock_disk.read_count == 1);
    CHECK_EQUAL(mock_disk.locked_write_count,
                getenv("TUTTI_PRETEND_HOSTS") && rank_count > 1 ? mock_disk.write_count : 0);
    mock_disk.has_short_transfers = true;
    write_and_read_back(file, 20001);
    mock_disk.has_short_transfers = mock_disk.is_nfs = false;
    CHECK_SUCCESS(MPI_File_close(&file));
}

static void test_small_ordered_writes(void)
{
    MPI_File file = open_scratch_file();
    int result = -1;
    CHECK_SUCCESS(MPI_File_seek_shared(file, 100 * MiB, MPI_SEEK_SET));
    mock_disk.write_count = 0;
    CHECK_SUCCESS(MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    MPI_Allreduce(MPI_IN_PLACE, &mock_disk.write_count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQUAL(mock_disk.write_count, rank_count > 16 ? 1 : rank_count);
    CHECK_SUCCESS(
        MPI_File_read_at_all(file, 100 * MiB + 4 * rank, &result, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQUAL(result, rank);
    CHECK_SUCCESS(MPI_File_close(&file));
}

static void test_full_disk(int segment_bytes)
{
    MPI_File file = open_scratch_file();
    MPI_Status status;
    set_interleaved_view(file, segment_bytes);
    memset(data, 'a' + rank, MiB);
    check_error_message(MPI_File_write_all(file, data, MiB, MPI_CHAR, &status), MPI_ERR_NO_SPACE,
                        "scratch", ENOSPC);
    int written_bytes = (int)get_element_count(&status, MPI_CHAR);
    CHECK_SUCCESS(MPI_File_read_at_all(file, 0, read_buffer, written_bytes, MPI_CHAR, &status));
    CHECK(written_bytes < MiB && get_element_count(&status, MPI_CHAR) == written_bytes);
    CHECK(memcmp(read_buffer, data, (size_t)written_bytes) == 0);
    check_error_message(MPI_File_preallocate(file, 4 * MiB), MPI_ERR_NO_SPACE, "scratch", ENOSPC);
    check_error_message(MPI_File_close(&file), MPI_ERR_NO_SPACE, "scratch", ENOSPC);
}

static void test_finalize_reports_error(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_File file;
    MPI_Request request;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "faults", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm);
    CHECK_SUCCESS(MPI_File_open(comm, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    CHECK_SUCCESS(MPI_File_iwrite_all(file, data, MiB, MPI_CHAR, &request));
    check_error_message(MPI_Session_finalize(&session), MPI_ERR_NO_SPACE, "/dev/full", ENOSPC);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    enter_test_directory(argc > 1 ? argv[1] : "/tmp");
    if (argc > 1) {
        test_full_disk(MiB);
        test_full_disk(16);
    } else {
        test_open_errors();
        test_arguments();
        test_invalid_arguments();
        test_quota(false);
        test_quota(true);
        test_deferred_errors();
        test_finalize_reports_error();
        test_system_call_counts();
        test_small_ordered_writes();
    }
    leave_test_directory();
    return MPI_Finalize();
}
