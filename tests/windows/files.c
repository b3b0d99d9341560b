/* File names and file errors on Windows.
 * test: windows quick ranks=2 */
#include "io/fixture.h"

enum { CREATE_MODE = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR };

static bool file_exists(const wchar_t *path)
{
    return GetFileAttributesW(path) != INVALID_FILE_ATTRIBUTES;
}

static void check_name(const char *name, const wchar_t *path)
{
    int received = -1;
    MPI_File file = open_file(name, CREATE_MODE | MPI_MODE_DELETE_ON_CLOSE);
    CHECK(file_exists(path));
    CHECK_SUCCESS(MPI_File_write_ordered(file, &rank, 1, MPI_INT, MPI_STATUS_IGNORE));
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_SUCCESS(MPI_File_read_at(file, 4 * !rank, &received, 1, MPI_INT, MPI_STATUS_IGNORE));
    CHECK_EQUAL(received, !rank);
    CHECK_SUCCESS(MPI_File_close(&file));
    CHECK(!file_exists(path));
    MPI_Barrier(MPI_COMM_WORLD);
}

static void test_names(void)
{
    check_name(u8"données 数据 🎻.dat", L"données 数据 🎻.dat");
    char name[512];
    WideCharToMultiByte(CP_ACP, 0, L"é.dat", -1, name, sizeof name, NULL, NULL);
    check_name(name, L"é.dat");
    snprintf(name, sizeof name, "%s/absent/../forward", test_directory);
    check_name(name, L"forward");

    wchar_t path[512];
    snprintf(name, sizeof name, "%0255d", 0);
    CHECK(swprintf(path, 512, L"\\\\?\\%hs\\%hs", test_directory, name) > MAX_PATH);
    check_name(name, path);
}

static int try_open(const char *name, int amode)
{
    MPI_File file;
    return MPI_File_open(MPI_COMM_WORLD, name, amode, MPI_INFO_NULL, &file);
}

static void test_open_errors(void)
{
    CHECK_ERROR(try_open("absent", MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(try_open("", MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(try_open("absent\\file", CREATE_MODE), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(try_open("what?", CREATE_MODE), MPI_ERR_BAD_FILE);
    CHECK_ERROR(try_open(test_directory, MPI_MODE_RDONLY), MPI_ERR_BAD_FILE);
    MPI_File file = open_file("taken", CREATE_MODE);
    CHECK_ERROR(try_open("taken", CREATE_MODE), MPI_ERR_FILE_EXISTS);
    CHECK_SUCCESS(MPI_File_close(&file));

    HANDLE handle =
        rank ? NULL : CreateFileA("taken", GENERIC_READ, 0, NULL, OPEN_EXISTING, 0, NULL);
    CHECK(handle != INVALID_HANDLE_VALUE);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK_ERROR(try_open("taken", MPI_MODE_RDONLY), MPI_ERR_FILE_IN_USE);
    if (rank == 0) {
        CHECK_ERROR(MPI_File_delete("taken", MPI_INFO_NULL), MPI_ERR_FILE_IN_USE);
        CloseHandle(handle);
        CHECK_SUCCESS(MPI_File_delete("taken", MPI_INFO_NULL));
    }
}

/* A failed allocation uses none of the section that all shared memory comes from. */
static void test_too_much_memory(void)
{
    MPI_Win window;
    char *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Win_allocate_shared((MPI_Aint)1 << 44, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base,
                                        &window),
                MPI_ERR_NO_MEM);
    CHECK_SUCCESS(
        MPI_Win_allocate_shared(40 * MiB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window));
    CHECK_EQUAL(base[40 * MiB - 1]++, 0);
    MPI_Win_free(&window);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    enter_test_directory("");
    test_names();
    test_open_errors();
    test_too_much_memory();
    leave_test_directory();
    return MPI_Finalize();
}
