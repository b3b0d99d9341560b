/* Runs the commands in its arguments, in order, on its latest communicator with another job.
 * helper: program linux */
#include "check.h"

#include <signal.h>
#include <unistd.h>

static MPI_Comm intercomm;
static MPI_Info info;
static char port[MPI_MAX_PORT_NAME], **next_argument, *program;

static void print_line(const char *string)
{
    puts(string);
    fflush(stdout);
}

static void print_error(int error)
{
    char string[MPI_MAX_ERROR_STRING];
    int class;
    MPI_Error_class(error, &class);
    MPI_Error_string(error, string, &(int){0});
    if (error)
        printf("class %d: %s\n", class, string);
}

/* The children's script is the next argument, with commas as separators. */
static int spawn_children(void)
{
    char *arguments[32] = {strtok(*next_argument++, ",")};
    for (int i = 0; arguments[i]; i++)
        arguments[i + 1] = strtok(NULL, ",");
    return MPI_Comm_spawn(program, arguments, 2, info, 0, MPI_COMM_WORLD, &intercomm,
                          MPI_ERRCODES_IGNORE);
}

/* Rank 0 of the merged group prints its size, and how many of its members share that host. */
static int print_sizes(void)
{
    MPI_Comm merged, host;
    int total_size = 1, local_size, rank;
    MPI_Intercomm_merge(intercomm, 0, &merged);
    MPI_Allreduce(MPI_IN_PLACE, &total_size, 1, MPI_INT, MPI_SUM, merged);
    MPI_Comm_split_type(merged, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_size(host, &local_size);
    MPI_Comm_rank(intercomm, &rank);
    if (rank == 0)
        printf("%d total, %d local\n", total_size, local_size);
    MPI_Comm_free(&host);
    return MPI_Comm_free(&merged);
}

/* A long send and a receive that nothing matches. */
static int post_unmatched(void)
{
    static char data[1 << 20];
    MPI_Request requests[2];
    MPI_Isend(data, sizeof data, MPI_BYTE, 0, 1, intercomm, &requests[0]);
    MPI_Irecv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 2, intercomm, &requests[1]);
    MPI_Request_free(&requests[0]);
    return MPI_Request_free(&requests[1]);
}

static int print_memory_kinds(void)
{
    MPI_Info infos[] = {MPI_INFO_ENV, MPI_INFO_NULL};
    MPI_Comm_get_info(MPI_COMM_WORLD, &infos[1]);
    for (int i = 0; i < 2; i++) {
        char kinds[256] = "";
        MPI_Info_get_string(infos[i], "mpi_memory_alloc_kinds", &(int){sizeof kinds}, kinds,
                            &(int){0});
        print_line(kinds);
    }
    return MPI_Info_free(&infos[1]);
}

static int run_command(const char *command, int rank)
{
#define ON(name, action)        \
    if (!strcmp(command, name)) \
    return (action)
    ON("spawn", spawn_children());
    ON("info", (next_argument += 2, MPI_Info_set(info, next_argument[-2], next_argument[-1])));
    ON("open", rank ? 0 : MPI_Open_port(MPI_INFO_NULL, port));
    ON("close", rank ? 0 : MPI_Close_port(port));
    ON("port", (snprintf(port, sizeof port, "%s", *next_argument++), 0));
    ON("show", rank ? 0 : (print_line(port), 0));
    ON("accept", MPI_Comm_accept(port, info, 0, MPI_COMM_WORLD, &intercomm));
    ON("connect", MPI_Comm_connect(port, info, 0, MPI_COMM_WORLD, &intercomm));
    ON("join", MPI_Comm_join((int)strtol(*next_argument++, NULL, 10), &intercomm));
    ON("publish",
       (next_argument++, rank ? 0 : MPI_Publish_name(next_argument[-1], MPI_INFO_NULL, port)));
    ON("unpublish",
       (next_argument++, rank ? 0 : MPI_Unpublish_name(next_argument[-1], MPI_INFO_NULL, port)));
    ON("lookup",
       (next_argument++, rank ? 0 : MPI_Lookup_name(next_argument[-1], MPI_INFO_NULL, port)));
    ON("unmatched", post_unmatched());
    ON("kinds", rank ? 0 : print_memory_kinds());
    ON("count", print_sizes());
    ON("disconnect", MPI_Comm_disconnect(&intercomm));
    ON("free", MPI_Comm_free(&intercomm));
    ON("receive", MPI_Recv(NULL, 0, MPI_INT, 0, 0, intercomm, MPI_STATUS_IGNORE));
    ON("print", (next_argument++, rank ? 0 : (print_line(next_argument[-1]), 0)));
    ON("pause", usleep(400000));
    ON("hang", pause());
    ON("die", rank ? 0 : raise(SIGKILL));
    ON("abort", MPI_Abort(MPI_COMM_WORLD, 7));
    FAIL("unknown command: %s", command);
}

int main(int count, char **arguments)
{
    int rank;
    program = arguments[0];
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&intercomm);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Info_create(&info);
    for (next_argument = arguments + 1; next_argument < arguments + count;)
        print_error(run_command(*next_argument++, rank));
    MPI_Info_free(&info);
    MPI_Finalize();
}
