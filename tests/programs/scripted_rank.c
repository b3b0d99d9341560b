/* An MPI program that runs the scenario in its arguments: ACTION [RANK [NUMBER]], where only
 * RANK fails, with NUMBER as its exit status or signal.
 * helper: program linux */
#include "check.h"

#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *action;
static int rank, size;

static bool is_action(const char *name) { return !strcmp(action, name); }

static void run_child(const char *program)
{
    fflush(stdout);
    int status, child = fork();
    if (child == 0) {
        execl(program, program, "hello", NULL);
        _Exit(1);
    }
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
}

static void print_hello(void)
{
    int sum, *app, found;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQUAL(sum, size * (size - 1) / 2);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, (void *)&app, &found);
    printf("%d of %d in program %d\n", rank, size, *app);
}

static void print_env_info(void)
{
    static const char *const keys[] = {"argv", "maxprocs", "wdir", "mpi_initial_errhandler"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        char value[MPI_MAX_INFO_VAL] = "";
        int length = sizeof value, found;
        MPI_Info_get_string(MPI_INFO_ENV, keys[i], &length, value, &found);
        printf("%s=%s\n", keys[i], value);
    }
}

/* Every rank prints a line without flushing it; then the others wait for `failing_rank`. */
static void fail_one_rank(int failing_rank, int number)
{
    printf("rank %d was here\n", rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != failing_rank)
        MPI_Recv(NULL, 0, MPI_INT, failing_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (is_action("abort"))
        MPI_Abort(MPI_COMM_WORLD, number);
    if (is_action("raise"))
        raise(number);
    _Exit(number);
}

int main(int argc, char **argv)
{
    action = argv[1];
    int failing_rank = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
    int number = argc > 3 ? (int)strtol(argv[3], NULL, 10) : 0;
    if (is_action("children"))
        run_child(argv[0]);
    if (is_action("clearenv"))
        CHECK_SUCCESS(clearenv());
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (is_action("child") || is_action("children"))
        run_child(argv[0]);
    if (is_action("hello") || is_action("clearenv") || is_action("child") || is_action("children"))
        print_hello();
    if (is_action("describe"))
        print_env_info();
    if (is_action("abort") || is_action("raise") || is_action("exit"))
        fail_one_rank(failing_rank, number);
    if (is_action("leave") && rank == failing_rank)
        _Exit(0);
    MPI_Finalize();
    if (is_action("children"))
        run_child(argv[0]);
    if (is_action("late") && rank != failing_rank) {
        usleep(100 * 1000);
        puts("finished");
    }
    return is_action("late") && rank == failing_rank ? number : 0;
}
