/* An error code keeps its class and never describes another error, however many follow it.
 * test: */
#include "check.h"

enum { ERROR_COUNT = 20000, MIN_DETAILED_COUNT = 7000 };

static int fail_with_key(int index)
{
    char key[32];
    snprintf(key, sizeof key, "key%d", index);
    return MPI_Info_delete(MPI_INFO_ENV, key);
}

int main(void)
{
    static int codes[ERROR_COUNT];
    char expected[MPI_MAX_ERROR_STRING], actual[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Init(NULL, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    int repeated_code = fail_with_key(0);
    for (int i = 0; i < ERROR_COUNT; i++)
        CHECK_EQUAL(fail_with_key(0), repeated_code);
    for (int i = 0; i < ERROR_COUNT; i++)
        codes[i] = fail_with_key(i);

    char class_text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(MPI_ERR_INFO_NOKEY, class_text, &length);
    for (int i = 0; i < ERROR_COUNT; i++) {
        CHECK(codes[i] < MPI_ERR_LASTCODE);
        CHECK_ERROR(codes[i], MPI_ERR_INFO_NOKEY);
        MPI_Error_string(codes[i], actual, &length);
        snprintf(expected, sizeof expected, "MPI_Info_delete: the key \"key%d\" is not set", i);
        if (i < MIN_DETAILED_COUNT ||
            !(strcmp(actual, class_text) == 0 || strstr(expected, actual)))
            CHECK_TEXT(actual, expected);
    }
    return MPI_Finalize();
}
