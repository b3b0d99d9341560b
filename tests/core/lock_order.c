/* An attribute error and MPI_Add_error_class, which updates an attribute, do not deadlock.
 * test: threaded timeout=30 */
#include "check.h"

#include <pthread.h>

enum { ITERATION_COUNT = 20000 };

static void *add_and_remove_classes(void *unused)
{
    for (int i = 0, class; i < ITERATION_COUNT; i++) {
        CHECK_SUCCESS(MPI_Add_error_class(&class));
        CHECK_SUCCESS(MPI_Remove_error_class(class));
    }
    return unused;
}

int main(void)
{
    int provided, flag;
    void *value;
    pthread_t thread;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK_EQUAL(pthread_create(&thread, NULL, add_and_remove_classes, NULL), 0);
    for (int i = 0; i < ITERATION_COUNT; i++)
        CHECK_ERROR(MPI_Comm_get_attr(MPI_COMM_SELF, MPI_KEYVAL_INVALID, &value, &flag),
                    MPI_ERR_KEYVAL);
    pthread_join(thread, NULL);
    return MPI_Finalize();
}
