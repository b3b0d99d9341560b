/* A communicator whose context id is live, or was used before, aborts the job with a clear message.
 * test: unit arg=live unsanitized
 * test: unit arg=destroyed unsanitized */
#include "check.h"
#include "comm/comm_internal.h"
#include "util/fatal.h"

static void check_abort(int status, const char *message)
{
    CHECK(status != 0 && strstr(message, "context id collision"));
    _Exit(0);
}

int main(int argc, char **argv)
{
    CHECK_EQUAL(argc, 2);
    MPI_Init(NULL, NULL);
    struct comm *world = object_find(&comm_pool, MPI_COMM_WORLD), *child = comm_dup_private(world);
    uint64_t context = child->context;
    if (strcmp(argv[1], "destroyed") == 0)
        comm_release(child);
    error_set_abort_handler(check_abort);
    comm_new(&world->errhandler_owner, context, object_retain(world->local_group), NULL);
    FAIL("the collision was not detected");
}
