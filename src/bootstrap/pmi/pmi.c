/* A client for PMI-1 and PMI-2 on the socket that PMI_FD names, as Hydra and Slurm provide. */
#include "bootstrap/pmi/kvs_bootstrap.h"
#include "bootstrap/pmi/pmi_reply.h"
#include "os/io/ipc_stream.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct {
    int fd, version;
    char kvs_name[257];
    struct byte_buffer input;
    struct pmi_reply reply;
    bool is_fence_pending; /* its reply may precede any other reply */
} pmi;

static bool send_request(const char *request)
{
    char message[MAX_PMI_MESSAGE_SIZE];
    int size = pmi.version == 1 ? snprintf(message, sizeof message, "%s\n", request)
                                : snprintf(message, sizeof message, "%-*zu%s", PMI_LENGTH_SIZE,
                                           strlen(request), request);
    return ipc_stream_send_all(pmi.fd, message, (size_t)size, NULL);
}

static int make_disconnect_error(void)
{
    return error_new(MPI_ERR_OTHER, "the launcher closed its PMI socket");
}

static bool is_reply_command(const char *command)
{
    char reply_command[32];
    return pmi_reply_get_string(&pmi.reply, "cmd", reply_command, sizeof reply_command) &&
           !strcmp(reply_command, command);
}

static int read_reply(void)
{
    enum parse_result result;
    while ((result = pmi_reply_parse(&pmi.input, pmi.version, &pmi.reply)) == PARSE_INCOMPLETE) {
        ipc_stream_wait_readable(pmi.fd);
        int64_t read_bytes = ipc_stream_read(pmi.fd, byte_buffer_reserve(&pmi.input, KiB), KiB);
        if (read_bytes == IPC_STREAM_CLOSED)
            return make_disconnect_error();
        pmi.input.end += (size_t)read_bytes;
    }
    if (result == PARSE_INVALID)
        return error_new(MPI_ERR_OTHER, "the launcher's reply is not PMI-%d", pmi.version);
    return MPI_SUCCESS;
}

static bool consume_fence_reply(void)
{
    bool is_fence_reply = pmi.is_fence_pending &&
                          is_reply_command(pmi.version == 1 ? "barrier_out" : "kvs-fence-response");
    pmi.is_fence_pending &= !is_fence_reply;
    return is_fence_reply;
}

static int check_reply(const char *request)
{
    if (!pmi_reply_get_int(&pmi.reply, "rc", 0))
        return MPI_SUCCESS;
    return error_new(MPI_ERR_OTHER, "the launcher rejected the PMI request %.*s: %.200s",
                     (int)strcspn(request, " ;"), request, pmi.reply.text);
}

static PRINTF_LIKE(1) int send_and_wait(const char *format, ...)
{
    char request[KiB];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(request, sizeof request, format, arguments);
    va_end(arguments);
    if (!send_request(request))
        return make_disconnect_error();
    do
        TRY(read_reply());
    while (consume_fence_reply());
    return check_reply(request);
}

static int get_env_int(const char *name, int default_value)
{
    const char *string = getenv(name);
    return string && *string ? (int)strtol(string, NULL, 10) : default_value;
}

static int init_pmi1(void)
{
    TRY(send_and_wait("cmd=get_my_kvsname"));
    if (!pmi_reply_get_string(&pmi.reply, "kvsname", pmi.kvs_name, sizeof pmi.kvs_name))
        return error_new(MPI_ERR_OTHER, "the launcher's PMI reply has no kvsname");
    TRY(send_and_wait("cmd=get_appnum"));
    job.app_number = pmi_reply_get_int(&pmi.reply, "appnum", 0);
    TRY(send_and_wait("cmd=get_universe_size"));
    job.universe_size = pmi_reply_get_int(&pmi.reply, "size", 0);
    return MPI_SUCCESS;
}

static int init_pmi2(void)
{
    snprintf(pmi.kvs_name, sizeof pmi.kvs_name, "%s", getenv("PMI_JOBID"));
    TRY(send_and_wait("cmd=fullinit;pmijobid=%s;pmirank=%d;threaded=FALSE;", pmi.kvs_name,
                      job.rank));
    job.app_number = pmi_reply_get_int(&pmi.reply, "appnum", 0);
    return MPI_SUCCESS;
}

/* Slurm, which sets PMI_JOBID, loses a PMI-1 request that closely follows another. Hydra, which
 * sets MPI_LOCALNRANKS, has a PMI-2 fence that does not wait for the other ranks. */
static int choose_version(void)
{
    bool is_slurm = getenv("PMI_JOBID") && !getenv("MPI_LOCALNRANKS");
    return is_slurm && get_env_int("PMI_VERSION", 2) != 1 ? 2 : 1;
}

static int open_kvs(void)
{
    job.rank = get_env_int("PMI_RANK", -1);
    job.size = get_env_int("PMI_SIZE", 0);
    job.fence_fd = pmi.fd = get_env_int("PMI_FD", NO_FD);
    if (!ipc_stream_adopt_socket(pmi.fd))
        return error_new(MPI_ERR_OTHER,
                         "PMI_FD=%d is not an open socket; a wrapper may have closed it", pmi.fd);
    int version = choose_version();
    pmi.version = 1; /* both versions start with a PMI-1 line */
    TRY(send_and_wait("cmd=init pmi_version=%d pmi_subversion=%d", version, version == 1));
    pmi.version = version;
    return version == 1 ? init_pmi1() : init_pmi2();
}

static void close_kvs(void)
{
    send_and_wait(pmi.version == 1 ? "cmd=finalize" : "cmd=finalize;");
    ipc_stream_close(pmi.fd);
    byte_buffer_free(&pmi.input);
}

static int put_value(const char *key, const char *value)
{
    if (pmi.version == 1)
        return send_and_wait("cmd=put kvsname=%s key=%s value=%s", pmi.kvs_name, key, value);
    return send_and_wait("cmd=kvs-put;key=%s;value=%s;", key, value);
}

static int get_value(int source_rank, const char *key, char value[MAX_KVS_VALUE_LENGTH + 1])
{
    TRY(pmi.version == 1 ? send_and_wait("cmd=get kvsname=%s key=%s", pmi.kvs_name, key)
                         : send_and_wait("cmd=kvs-get;jobid=%s;srcid=%d;key=%s;", pmi.kvs_name,
                                         source_rank, key));
    if (pmi_reply_get_string(&pmi.reply, "value", value, MAX_KVS_VALUE_LENGTH + 1))
        return MPI_SUCCESS;
    return error_new(MPI_ERR_OTHER, "the launcher's PMI KVS has no key %s", key);
}

static const char *get_fence_request(void)
{
    return pmi.version == 1 ? "cmd=barrier_in" : "cmd=kvs-fence;";
}

static int run_fence(void) { return send_and_wait("%s", get_fence_request()); }

static int fence_begin(void)
{
    pmi.is_fence_pending = true;
    return send_request(get_fence_request()) ? MPI_SUCCESS : make_disconnect_error();
}

static int fence_test(bool *is_complete)
{
    if (pmi.is_fence_pending && (byte_buffer_size(&pmi.input) || ipc_stream_is_readable(pmi.fd))) {
        TRY(read_reply());
        TRY(check_reply(get_fence_request()));
        consume_fence_reply();
    }
    *is_complete = !pmi.is_fence_pending;
    return MPI_SUCCESS;
}

static void abort_job(int status)
{
    char request[64];
    snprintf(request, sizeof request,
             pmi.version == 1 ? "cmd=abort exitcode=%d" : "cmd=abort;isworld=TRUE;msg=status %d;",
             status);
    send_request(request);
}

const struct kvs_ops pmi_kvs_ops = {open_kvs,  close_kvs,   put_value,  get_value,
                                    run_fence, fence_begin, fence_test, abort_job};
