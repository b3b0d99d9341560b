/* An MPI call returns while a library constructor, which holds the loader's lock, waits for it. The
 * fast paths are enabled again after dlopen() returns.
 * test: unit linux */
#include "check.h"
#include "gpu/gpu.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

static volatile sig_atomic_t has_joined;

static void *send_host_buffer(void *unused)
{
    MPI_Send("", 1, MPI_CHAR, MPI_PROC_NULL, 0, MPI_COMM_SELF);
    return unused;
}

static void send_from_new_thread(int signal)
{
    (void)signal;
    pthread_t thread;
    has_joined =
        !pthread_create(&thread, NULL, send_host_buffer, NULL) && !pthread_join(thread, NULL);
}

int main(void)
{
    alarm(30);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &(int){0});
    sigaction(SIGURG, &(struct sigaction){.sa_handler = send_from_new_thread}, NULL);
    char path[4096];
    snprintf(path, sizeof path, "%s/libplugin.so", getenv("TEST_HELPERS"));
    CHECK(dlopen(path, RTLD_NOW) && has_joined);
    while (gpu_may_be_in_use())
        send_host_buffer(NULL);
    MPI_Finalize();
}
