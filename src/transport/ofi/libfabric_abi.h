/* The subset of libfabric's stable ABI that libfabric.c uses, so that the build needs no libfabric
 * headers. The library allocates most of these structures, so they are declared only up to the last
 * member used. */
#pragma once

#include "util/compiler.h"

#define FI_TAGGED (UINT64_C(1) << 3)
#define FI_RECV (UINT64_C(1) << 10)
#define FI_SEND (UINT64_C(1) << 11)
#define FI_REMOTE_COMM (UINT64_C(1) << 52)
#define FI_CONTEXT (UINT64_C(1) << 59)
#define FI_CONTEXT2 (UINT64_C(1) << 52)
#define FI_ADDR_UNSPEC UINT64_MAX

enum {
    FI_API_VERSION = 1 << 16 | 9,
    FI_EP_RDM = 3,
    FI_THREAD_DOMAIN = 3,
    FI_RM_ENABLED = 2,
    FI_MR_VIRT_ADDR = 1 << 4,
    FI_MR_ALLOCATED = 1 << 5,
    FI_MR_PROV_KEY = 1 << 6,
    FI_MR_ENDPOINT = 1 << 9,
    FI_CQ_FORMAT_TAGGED = 4,
    FI_WAIT_NONE = 0,
    FI_WAIT_FD = 3,
    FI_GETWAIT = 5,
    FI_ENABLE = 6,
    FI_EAVAIL = 259
};

struct fi_info {
    struct fi_info *next;
    uint64_t caps, mode;
    uint32_t addr_format;
    size_t src_addrlen, dest_addrlen;
    void *src_addr, *dest_addr, *handle, *tx_attr, *rx_attr;
    struct fi_ep_attr {
        int type;
        uint32_t protocol, protocol_version;
        size_t max_msg_size;
    } * ep_attr;
    struct fi_domain_attr {
        void *domain;
        char *name;
        int threading, control_progress, data_progress, resource_mgmt, av_type, mr_mode;
    } * domain_attr;
    void *fabric_attr;
};

struct fid {
    size_t class;
    void *context;
    struct fi_ops {
        size_t size;
        int (*close)(struct fid *);
        int (*bind)(struct fid *, struct fid *, uint64_t flags);
        int (*control)(struct fid *, int command, void *argument);
    } * ops;
};

struct fi_av_attr {
    int type, rx_ctx_bits;
    size_t count, ep_per_node;
    void *name, *map_addr;
    uint64_t flags;
};

struct fid_av {
    struct fid fid;
    struct fi_ops_av {
        size_t size;
        int (*insert)(struct fid_av *, const void *address, size_t count, uint64_t *handle,
                      uint64_t flags, void *context);
    } * ops;
};

struct fi_cq_attr {
    size_t size;
    uint64_t flags;
    int format, wait_obj, signaling_vector, wait_cond;
    void *wait_set;
};

struct fi_cq_tagged_entry {
    void *op_context;
    uint64_t flags;
    size_t len;
    void *buf;
    uint64_t data, tag;
};

struct fi_cq_err_entry {
    struct fi_cq_tagged_entry entry;
    size_t olen;
    int err, prov_errno;
    void *err_data;
    size_t err_data_size;
    uint64_t src_addr;
};

struct fid_cq {
    struct fid fid;
    struct fi_ops_cq {
        size_t size;
        intptr_t (*read)(struct fid_cq *, void *entries, size_t count);
        void *readfrom;
        intptr_t (*readerr)(struct fid_cq *, struct fi_cq_err_entry *, uint64_t flags);
    } * ops;
};

struct fid_ep {
    struct fid fid;
    struct fi_ops_ep {
        size_t size;
        intptr_t (*cancel)(struct fid *, void *context);
    } * ops;
    struct fi_ops_cm {
        size_t size;
        void *setname;
        int (*getname)(struct fid *, void *address, size_t *size);
    } * cm;
    void *msg, *rma;
    struct fi_ops_tagged {
        size_t size;
        intptr_t (*recv)(struct fid_ep *, void *, size_t, void *descriptor, uint64_t source,
                         uint64_t tag, uint64_t ignore, void *context);
        void *recvv, *recvmsg;
        intptr_t (*send)(struct fid_ep *, const void *, size_t, void *descriptor,
                         uint64_t destination, uint64_t tag, void *context);
    } * tagged;
};

struct fid_domain {
    struct fid fid;
    struct fi_ops_domain {
        size_t size;
        int (*av_open)(struct fid_domain *, struct fi_av_attr *, struct fid_av **, void *context);
        int (*cq_open)(struct fid_domain *, struct fi_cq_attr *, struct fid_cq **, void *context);
        int (*endpoint)(struct fid_domain *, struct fi_info *, struct fid_ep **, void *context);
    } * ops;
};

struct fid_fabric {
    struct fid fid;
    struct fi_ops_fabric {
        size_t size;
        int (*domain)(struct fid_fabric *, struct fi_info *, struct fid_domain **, void *context);
        void *passive_ep, *eq_open, *wait_open;
        int (*trywait)(struct fid_fabric *, struct fid **, int count);
    } * ops;
};
