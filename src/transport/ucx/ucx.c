/* UCX, for InfiniBand and RoCE. The declarations repeat the subset of UCP's stable ABI that is
 * used, so that the build needs no UCX headers. A structure may be truncated: its mask says which
 * members exist. */
#include "core/error.h"
#include "os/loader/library.h"
#include "transport/stream/fabric.h"

#include <stdlib.h>
#include <string.h>

typedef int8_t ucs_status;
enum { UCS_OK = 0, UCS_INPROGRESS = 1, UCS_ERR_BUSY = -15, UCS_ERR_LAST = -100 };
enum { API_MAJOR = 1, API_MINOR = 10 };

enum { PARAM_FEATURES = 1, PARAM_ESTIMATED_ENDPOINTS = 1 << 6 };
enum { FEATURE_TAG = 1, FEATURE_WAKEUP = 1 << 4 };
struct ucp_params {
    uint64_t mask, features;
    size_t request_size;
    void *request_init, *request_cleanup;
    uint64_t tag_sender_mask;
    int workers_shared;
    size_t estimated_endpoints;
    char later_members[256];
};

enum { WORKER_THREAD_MODE = 1, THREAD_MODE_SERIALIZED = 1 };
struct ucp_worker_params {
    uint64_t mask;
    int thread_mode;
    char later_members[256];
};

enum { QUERY_ADDRESS = 1 << 1, QUERY_ADDRESS_FLAGS = 1 << 2, ADDRESS_NET_ONLY = 1 };
struct ucp_worker_attr {
    uint64_t mask;
    int thread_mode;
    uint32_t address_flags;
    void *address;
    size_t address_size;
    char later_members[256];
};

enum { ENDPOINT_ADDRESS = 1, ENDPOINT_ERROR_MODE = 1 << 1, ENDPOINT_HANDLER = 1 << 2 };
enum { ERROR_MODE_PEER = 1 };
struct ucp_ep_params {
    uint64_t mask;
    const void *address;
    int error_mode;
    void (*on_error)(void *argument, void *handle, ucs_status status);
    void *argument;
    char later_members[256];
};

struct ucp_tag_recv_info {
    uint64_t tag;
    size_t length;
};

enum { REQUEST_CALLBACK = 1 << 1, REQUEST_USER_DATA = 1 << 2, REQUEST_FLAGS = 1 << 4 };
enum { REQUEST_NO_IMMEDIATE_COMPLETION = 1 << 16, CLOSE_FORCE = 1 };
struct ucp_request_param {
    uint32_t mask, flags;
    void *request;
    union {
        void (*on_sent)(void *request, ucs_status status, void *user_data);
        void (*on_received)(void *request, ucs_status status, const struct ucp_tag_recv_info *info,
                            void *user_data);
    };
    uint64_t datatype;
    void *user_data, *later_members[4];
};

static struct {
    ucs_status (*ucp_init_version)(unsigned, unsigned, const struct ucp_params *, void *, void **);
    void (*ucp_cleanup)(void *context);
    ucs_status (*ucp_worker_create)(void *context, const struct ucp_worker_params *, void **);
    void (*ucp_worker_destroy)(void *worker);
    ucs_status (*ucp_worker_query)(void *worker, struct ucp_worker_attr *);
    void (*ucp_worker_release_address)(void *worker, void *address);
    ucs_status (*ucp_worker_get_efd)(void *worker, int *fd);
    ucs_status (*ucp_worker_arm)(void *worker);
    unsigned (*ucp_worker_progress)(void *worker);
    ucs_status (*ucp_ep_create)(void *worker, const struct ucp_ep_params *, void **);
    void *(*ucp_ep_close_nbx)(void *handle, const struct ucp_request_param *);
    void *(*ucp_tag_send_nbx)(void *handle, const void *, size_t, uint64_t tag,
                              const struct ucp_request_param *);
    void *(*ucp_tag_recv_nbx)(void *worker, void *, size_t, uint64_t tag, uint64_t tag_mask,
                              const struct ucp_request_param *);
    void *(*ucp_tag_probe_nb)(void *worker, uint64_t tag, uint64_t tag_mask, int remove,
                              struct ucp_tag_recv_info *);
    void *(*ucp_tag_msg_recv_nbx)(void *worker, void *, size_t, void *message,
                                  const struct ucp_request_param *);
    ucs_status (*ucp_request_check_status)(void *request);
    void (*ucp_request_cancel)(void *worker, void *request);
    void (*ucp_request_free)(void *request);
    const char *(*ucs_status_string)(ucs_status status);
} ucx;

static const struct library_import symbols[] = {
    LIBRARY_SYMBOL(ucx, ucp_init_version),     LIBRARY_SYMBOL(ucx, ucp_cleanup),
    LIBRARY_SYMBOL(ucx, ucp_worker_create),    LIBRARY_SYMBOL(ucx, ucp_worker_destroy),
    LIBRARY_SYMBOL(ucx, ucp_worker_query),     LIBRARY_SYMBOL(ucx, ucp_worker_release_address),
    LIBRARY_SYMBOL(ucx, ucp_worker_get_efd),   LIBRARY_SYMBOL(ucx, ucp_worker_arm),
    LIBRARY_SYMBOL(ucx, ucp_worker_progress),  LIBRARY_SYMBOL(ucx, ucp_ep_create),
    LIBRARY_SYMBOL(ucx, ucp_ep_close_nbx),     LIBRARY_SYMBOL(ucx, ucp_tag_send_nbx),
    LIBRARY_SYMBOL(ucx, ucp_tag_recv_nbx),     LIBRARY_SYMBOL(ucx, ucp_tag_probe_nb),
    LIBRARY_SYMBOL(ucx, ucp_tag_msg_recv_nbx), LIBRARY_SYMBOL(ucx, ucp_request_check_status),
    LIBRARY_SYMBOL(ucx, ucp_request_cancel),   LIBRARY_SYMBOL(ucx, ucp_request_free),
    LIBRARY_SYMBOL(ucx, ucs_status_string)};

static void *library, *context, *worker, **handles;
static int handle_count, handle_capacity, wait_fd;

static const char *get_failure_string(ucs_status status)
{
    return status == UCS_OK ? NULL : ucx.ucs_status_string(status);
}

/* A UCP call returns NULL on immediate completion, a status cast to a pointer, or a request. */
static bool is_request(const void *status_pointer)
{
    return status_pointer && (uintptr_t)status_pointer < (uintptr_t)UCS_ERR_LAST;
}

static void wait_for_request(void *status_pointer)
{
    if (!is_request(status_pointer))
        return;
    while (ucx.ucp_request_check_status(status_pointer) == UCS_INPROGRESS)
        ucx.ucp_worker_progress(worker);
    ucx.ucp_request_free(status_pointer);
}

/* UCX warns about unreceived messages when a worker is destroyed. */
static void discard_unexpected_messages(void)
{
    struct ucp_tag_recv_info info;
    for (void *message; (message = ucx.ucp_tag_probe_nb(worker, 0, 0, true, &info));) {
        void *status_pointer =
            ucx.ucp_tag_msg_recv_nbx(worker, NULL, 0, message, &(struct ucp_request_param){0});
        if (is_request(status_pointer))
            ucx.ucp_request_free(status_pointer);
    }
}

/* Flushing would need the peers to make progress, so endpoints are force-closed. */
static void finalize_ucx(void)
{
    struct ucp_request_param force_params = {.mask = REQUEST_FLAGS, .flags = CLOSE_FORCE};
    while (handle_count > 0)
        wait_for_request(ucx.ucp_ep_close_nbx(handles[--handle_count], &force_params));
    if (worker) {
        discard_unexpected_messages();
        ucx.ucp_worker_destroy(worker);
    }
    if (context)
        ucx.ucp_cleanup(context);
    free(handles);
    handles = NULL;
    handle_capacity = 0;
    worker = context = NULL;
}

static const char *create_worker(struct modex_address *local_address)
{
    struct ucp_params params = {.mask = PARAM_FEATURES | PARAM_ESTIMATED_ENDPOINTS,
                                .features = FEATURE_TAG | FEATURE_WAKEUP,
                                .estimated_endpoints = job.size};
    struct ucp_worker_params worker_params = {.mask = WORKER_THREAD_MODE,
                                              .thread_mode = THREAD_MODE_SERIALIZED};
    struct ucp_worker_attr attributes = {.mask = QUERY_ADDRESS | QUERY_ADDRESS_FLAGS,
                                         .address_flags = ADDRESS_NET_ONLY};
    ucs_status status = ucx.ucp_init_version(API_MAJOR, API_MINOR, &params, NULL, &context);
    status = status ? status : ucx.ucp_worker_create(context, &worker_params, &worker);
    status = status ? status : ucx.ucp_worker_get_efd(worker, &wait_fd);
    status = status ? status : ucx.ucp_worker_query(worker, &attributes);
    if (status)
        return get_failure_string(status);
    bool fits = attributes.address_size <= sizeof local_address->bytes;
    local_address->size = fits ? attributes.address_size : 0;
    memcpy(local_address->bytes, attributes.address, local_address->size);
    ucx.ucp_worker_release_address(worker, attributes.address);
    return fits ? NULL : "its address is too long; choose devices with UCX_NET_DEVICES";
}

static int init_ucx(struct modex_address *local_address)
{
    library = library ? library : library_open("libucp.so.0", symbols, ARRAY_LENGTH(symbols));
    if (!library)
        return error_new(MPI_ERR_OTHER, "cannot load libucp.so.0 of UCX 1.10 or later; install it, "
                                        "add it to LD_LIBRARY_PATH, or set TUTTI_NETWORK=tcp");
    const char *failure = create_worker(local_address);
    if (!failure)
        return MPI_SUCCESS;
    finalize_ucx();
    return error_new(MPI_ERR_OTHER, "cannot start UCX: %s", failure);
}

static void handle_endpoint_error(void *endpoint, void *handle, ucs_status status)
{
    (void)handle;
    ((struct fabric_endpoint *)endpoint)->failure = get_failure_string(status);
}

static void create_endpoint(struct fabric_endpoint *endpoint, struct socket_iovec address)
{
    struct ucp_ep_params params = {.mask =
                                       ENDPOINT_ADDRESS | ENDPOINT_ERROR_MODE | ENDPOINT_HANDLER,
                                   .address = address.bytes,
                                   .error_mode = ERROR_MODE_PEER,
                                   .on_error = handle_endpoint_error,
                                   .argument = endpoint};
    ARRAY_RESERVE(handles, handle_capacity, handle_count + 1);
    endpoint->failure =
        get_failure_string(ucx.ucp_ep_create(worker, &params, &handles[handle_count]));
    if (!endpoint->failure)
        endpoint->handle = handle_count++;
}

static void complete_send(void *request, ucs_status status, void *operation)
{
    fabric_operation_complete(operation, 0, get_failure_string(status));
    ucx.ucp_request_free(request);
}

static void complete_receive(void *request, ucs_status status, const struct ucp_tag_recv_info *info,
                             void *operation)
{
    fabric_operation_complete(operation, status == UCS_OK ? (int64_t)info->length : 0,
                              get_failure_string(status));
    ucx.ucp_request_free(request);
}

/* UCX queues operations internally, so a post never needs a retry. */
static bool check_post_status(struct fabric_operation *operation, void *status_pointer)
{
    operation->context[0] = status_pointer;
    if (!is_request(status_pointer))
        fabric_operation_complete(operation, 0,
                                  get_failure_string((ucs_status)(intptr_t)status_pointer));
    return true;
}

static bool post_send(struct fabric_endpoint *endpoint, uint64_t tag, struct socket_iovec data,
                      struct fabric_operation *operation)
{
    struct ucp_request_param params = {.mask = REQUEST_CALLBACK | REQUEST_USER_DATA,
                                       .on_sent = complete_send,
                                       .user_data = operation};
    return check_post_status(operation, ucx.ucp_tag_send_nbx(handles[endpoint->handle], data.bytes,
                                                             data.size, tag, &params));
}

static bool post_receive(uint64_t tag, void *destination, int64_t size,
                         struct fabric_operation *operation)
{
    struct ucp_request_param params = {.mask = REQUEST_CALLBACK | REQUEST_USER_DATA |
                                               REQUEST_NO_IMMEDIATE_COMPLETION,
                                       .on_received = complete_receive,
                                       .user_data = operation};
    return check_post_status(
        operation, ucx.ucp_tag_recv_nbx(worker, destination, size, tag, UINT64_MAX, &params));
}

static void cancel_receive(struct fabric_operation *operation)
{
    ucx.ucp_request_cancel(worker, operation->context[0]);
}

static void progress_worker(void) { ucx.ucp_worker_progress(worker); }

/* Arming detects only new events, so pending ones must be progressed first. */
static int arm_worker(void)
{
    ucs_status status = ucx.ucp_worker_progress(worker) ? UCS_ERR_BUSY : ucx.ucp_worker_arm(worker);
    return status == UCS_OK ? wait_fd : status == UCS_ERR_BUSY ? ARM_BUSY : ARM_NO_FD;
}

const struct stream_ops *ucx_get_stream_ops(void)
{
    static const struct fabric_ops ops = {.init = init_ucx,
                                          .finalize = finalize_ucx,
                                          .connect = create_endpoint,
                                          .send = post_send,
                                          .receive = post_receive,
                                          .cancel = cancel_receive,
                                          .progress = progress_worker,
                                          .arm = arm_worker};
    return fabric_get_stream_ops(&ops);
}
