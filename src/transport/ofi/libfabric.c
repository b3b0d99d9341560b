/* libfabric, for EFA, Slingshot and Omni-Path: one reliable datagram endpoint. FI_MR_LOCAL is not
 * offered, so a provider that needs memory registered does that itself, with its own cache. */
#include "core/cvar.h"
#include "core/error.h"
#include "os/loader/library.h"
#include "transport/ofi/libfabric_abi.h"
#include "transport/stream/fabric.h"

#include <errno.h>

static struct {
    int (*fi_getinfo)(uint32_t version, const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints, struct fi_info **);
    struct fi_info *(*fi_dupinfo)(const struct fi_info *);
    void (*fi_freeinfo)(struct fi_info *);
    int (*fi_fabric)(void *attributes, struct fid_fabric **, void *context);
    const char *(*fi_strerror)(int code);
} libfabric;

static const struct library_import symbols[] = {
    LIBRARY_SYMBOL(libfabric, fi_getinfo), LIBRARY_SYMBOL(libfabric, fi_dupinfo),
    LIBRARY_SYMBOL(libfabric, fi_freeinfo), LIBRARY_SYMBOL(libfabric, fi_fabric),
    LIBRARY_SYMBOL(libfabric, fi_strerror)};

static void *library;

static struct ofi_state {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *address_vector;
    struct fid_cq *completion_queue;
    struct fid_ep *endpoint;
    bool can_wait;
    int wait_fd;
} ofi;

static void finalize_libfabric(void)
{
    void *objects[] = {ofi.endpoint, ofi.completion_queue, ofi.address_vector, ofi.domain,
                       ofi.fabric};
    for (size_t i = 0; i < ARRAY_LENGTH(objects); i++)
        if (objects[i])
            ((struct fid *)objects[i])->ops->close(objects[i]);
    libfabric.fi_freeinfo(ofi.info);
    ofi = (struct ofi_state){0};
}

/* fi_getinfo() lists the best provider first. FI_PROVIDER restricts the choice. */
static int find_provider(void)
{
    struct fi_info *hints = libfabric.fi_dupinfo(NULL);
    if (!hints)
        return -ENOMEM;
    hints->caps = FI_TAGGED | (cvars.simulated_hosts ? 0 : FI_REMOTE_COMM); /* excludes loopback */
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->ep_attr->max_msg_size = NETWORK_MAX_PAYLOAD;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    int status = libfabric.fi_getinfo(FI_API_VERSION, NULL, NULL, 0, hints, &ofi.info);
    libfabric.fi_freeinfo(hints);
    return status;
}

/* Not every provider offers a wait descriptor. */
static int open_completion_queue(void)
{
    struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    ofi.can_wait =
        ofi.domain->ops->cq_open(ofi.domain, &attributes, &ofi.completion_queue, NULL) == 0;
    if (ofi.can_wait)
        return 0;
    attributes.wait_obj = FI_WAIT_NONE;
    ofi.completion_queue = NULL;
    return ofi.domain->ops->cq_open(ofi.domain, &attributes, &ofi.completion_queue, NULL);
}

static int open_endpoint(struct modex_address *local_address)
{
    struct fi_av_attr av_attributes = {.count = job.size};
    TRY(find_provider());
    TRY(libfabric.fi_fabric(ofi.info->fabric_attr, &ofi.fabric, NULL));
    TRY(ofi.fabric->ops->domain(ofi.fabric, ofi.info, &ofi.domain, NULL));
    TRY(ofi.domain->ops->av_open(ofi.domain, &av_attributes, &ofi.address_vector, NULL));
    TRY(open_completion_queue());
    TRY(ofi.domain->ops->endpoint(ofi.domain, ofi.info, &ofi.endpoint, NULL));
    struct fid *endpoint_fid = &ofi.endpoint->fid;
    TRY(endpoint_fid->ops->bind(endpoint_fid, &ofi.address_vector->fid, 0));
    TRY(endpoint_fid->ops->bind(endpoint_fid, &ofi.completion_queue->fid, FI_SEND | FI_RECV));
    TRY(endpoint_fid->ops->control(endpoint_fid, FI_ENABLE, NULL));
    /* Some providers create the wait descriptor only when the queue is bound. */
    struct fid *queue_fid = &ofi.completion_queue->fid;
    ofi.can_wait =
        ofi.can_wait && queue_fid->ops->control(queue_fid, FI_GETWAIT, &ofi.wait_fd) == 0;
    local_address->size = sizeof local_address->bytes;
    return ofi.endpoint->cm->getname(endpoint_fid, local_address->bytes, &local_address->size);
}

static int init_libfabric(struct modex_address *local_address)
{
    library = library ? library : library_open("libfabric.so.1", symbols, ARRAY_LENGTH(symbols));
    if (!library)
        return error_new(MPI_ERR_OTHER, "cannot load libfabric.so.1; install it, add it to "
                                        "LD_LIBRARY_PATH, or set TUTTI_NETWORK=tcp");
    int status = open_endpoint(local_address);
    if (!status)
        return MPI_SUCCESS;
    finalize_libfabric();
    return error_new(MPI_ERR_OTHER,
                     "cannot start libfabric: %s; see FI_PROVIDER and `fi_info -c FI_TAGGED`",
                     libfabric.fi_strerror(-status));
}

/* Pads `address`, since the provider reads the length of its own format whatever the peer sent. */
static void insert_address(struct fabric_endpoint *endpoint, struct socket_iovec address)
{
    char padded[MAX_MODEX_ADDRESS_SIZE + 1] = {0};
    memcpy(padded, address.bytes, address.size);
    if (ofi.address_vector->ops->insert(ofi.address_vector, padded, 1, &endpoint->handle, 0,
                                        NULL) != 1)
        endpoint->failure = "fi_av_insert rejected its address";
}

static bool check_post_status(struct fabric_operation *operation, intptr_t status)
{
    if (status && status != -EAGAIN)
        fabric_operation_complete(operation, 0, libfabric.fi_strerror((int)-status));
    return status != -EAGAIN;
}

static bool post_send(struct fabric_endpoint *endpoint, uint64_t tag, struct socket_iovec data,
                      struct fabric_operation *operation)
{
    return check_post_status(operation,
                             ofi.endpoint->tagged->send(ofi.endpoint, data.bytes, data.size, NULL,
                                                        endpoint->handle, tag, operation));
}

static bool post_receive(uint64_t tag, void *destination, int64_t size,
                         struct fabric_operation *operation)
{
    return check_post_status(operation,
                             ofi.endpoint->tagged->recv(ofi.endpoint, destination, size, NULL,
                                                        FI_ADDR_UNSPEC, tag, 0, operation));
}

static void cancel_receive(struct fabric_operation *operation)
{
    ofi.endpoint->ops->cancel(&ofi.endpoint->fid, operation);
}

static void poll_completion_queue(void)
{
    struct fid_cq *queue = ofi.completion_queue;
    struct fi_cq_tagged_entry completions[64];
    intptr_t count = queue->ops->read(queue, completions, ARRAY_LENGTH(completions));
    for (intptr_t i = 0; i < count; i++)
        fabric_operation_complete(completions[i].op_context, (int64_t)completions[i].len, NULL);
    struct fi_cq_err_entry error_entry = {0};
    if (count == -FI_EAVAIL && queue->ops->readerr(queue, &error_entry, 0) > 0 &&
        error_entry.entry.op_context)
        fabric_operation_complete(error_entry.entry.op_context, 0,
                                  libfabric.fi_strerror(error_entry.err));
}

static int arm_completion_queue(void)
{
    if (!ofi.can_wait)
        return ARM_NO_FD;
    int status =
        ofi.fabric->ops->trywait(ofi.fabric, &(struct fid *){&ofi.completion_queue->fid}, 1);
    return status == 0 ? ofi.wait_fd : status == -EAGAIN ? ARM_BUSY : ARM_NO_FD;
}

const struct stream_ops *ofi_get_stream_ops(void)
{
    static const struct fabric_ops ops = {.init = init_libfabric,
                                          .finalize = finalize_libfabric,
                                          .connect = insert_address,
                                          .send = post_send,
                                          .receive = post_receive,
                                          .cancel = cancel_receive,
                                          .progress = poll_completion_queue,
                                          .arm = arm_completion_queue};
    return fabric_get_stream_ops(&ops);
}
