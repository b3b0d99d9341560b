/* Splitting by hardware and by process set. */
#include "comm/api.h"
#include "core/info.h"
#include "os/topology/hw_resources.h"

#include <stdio.h>
#include <stdlib.h>

static const char resource_key[] = "mpi_hw_resource_type", resource_prefix[] = "hwloc://";
static const char shared_memory_type[] = "mpi_shared_memory";

/* The domain to split by: one of these, or a hardware resource kind. */
enum {
    DOMAIN_NONE = RESOURCE_KIND_COUNT,
    DOMAIN_HOST,
    DOMAIN_JOB,
    DOMAIN_PROCESS,
    DOMAIN_UNGUIDED
};

/* MPICH's extension, for processes that see the same directory. Those on one host always do. */
enum { MPIX_COMM_TYPE_NEIGHBORHOOD = 229 };

struct split_type_args {
    int domain, key;
    uint64_t directory_hash; /* 0 for none */
    int instances[RESOURCE_KIND_COUNT];
};

static int parse_hardware_domain(const char *name)
{
    if (strcmp(name, shared_memory_type) == 0)
        return DOMAIN_HOST;
    if (strncmp(name, resource_prefix, strlen(resource_prefix)) == 0)
        name += strlen(resource_prefix);
    for (int kind = 0; kind < RESOURCE_KIND_COUNT; kind++)
        if (string_equals_ignore_case(name, hw_resource_get_name(kind)))
            return kind;
    return DOMAIN_NONE;
}

static int parse_process_set_domain(const struct comm *comm, struct info *info)
{
    const struct comm *world = object_find(&comm_pool, MPI_COMM_WORLD);
    char name[MPI_MAX_INFO_VAL + 1];
    if ((world && world->errhandler_owner.session == comm->errhandler_owner.session) ||
        !info_lookup(info, "mpi_pset_name", name))
        return DOMAIN_NONE;
    if (string_equals_ignore_case(name, "mpi://WORLD"))
        return DOMAIN_JOB;
    return string_equals_ignore_case(name, "mpi://SELF") ? DOMAIN_PROCESS : DOMAIN_NONE;
}

static uint64_t hash_directory(struct info *info)
{
    char name[MPI_MAX_INFO_VAL + 1];
    return info_lookup(info, "nbhd_common_dirname", name) ? hash_string(name) : 0;
}

static int parse_split_domain(const struct comm *comm, int type, struct info *info, int *domain)
{
    char name[MPI_MAX_INFO_VAL + 1];
    if (type == MPI_COMM_TYPE_SHARED)
        *domain = DOMAIN_HOST;
    else if (type == MPI_COMM_TYPE_HW_UNGUIDED)
        *domain = DOMAIN_UNGUIDED;
    else if (type == MPIX_COMM_TYPE_NEIGHBORHOOD)
        *domain = hash_directory(info) ? DOMAIN_HOST : DOMAIN_NONE;
    else if (type == MPI_UNDEFINED)
        *domain = DOMAIN_NONE;
    else if (type != MPI_COMM_TYPE_HW_GUIDED && type != MPI_COMM_TYPE_RESOURCE_GUIDED)
        return error_new(MPI_ERR_ARG, "split_type is %d, expected an MPI_COMM_TYPE_ constant",
                         type);
    else if (info_lookup(info, resource_key, name))
        *domain = parse_hardware_domain(name);
    else
        *domain =
            type == MPI_COMM_TYPE_HW_GUIDED ? DOMAIN_NONE : parse_process_set_domain(comm, info);
    return MPI_SUCCESS;
}

static int get_member_peer(const struct comm *comm, int member)
{
    return member < comm->size ? group_get_peer(comm->local_group, member)
                               : group_get_peer(comm->remote_group, member - comm->size);
}

/* Whether the member at index `member` is in the same instance of `domain` as this process. */
static bool is_in_same_domain(const struct comm *comm, const struct split_type_args *all_args,
                              int member, int domain)
{
    int peer = get_member_peer(comm, member);
    bool same_host = peer_get_host(peer) == peer_get_host(peer_self());
    switch (domain) {
    case DOMAIN_NONE:
        return false;
    case DOMAIN_HOST:
        return same_host;
    case DOMAIN_JOB:
        return peer_get_name(peer).job == job.id;
    case DOMAIN_PROCESS:
        return peer == peer_self();
    default:
        return same_host && all_args[member].instances[domain] >= 0 &&
               all_args[member].instances[domain] == all_args[comm->rank].instances[domain];
    }
}

/* The largest domain that contains this process but not all members. Domains nest, so the processes
 * in it get the same result. */
static int find_first_dividing_domain(const struct comm *comm,
                                      const struct split_type_args *all_args)
{
    for (int kind = 0; kind < RESOURCE_KIND_COUNT; kind++) {
        int domain = kind == RESOURCE_MACHINE ? DOMAIN_HOST : kind;
        if (!is_in_same_domain(comm, all_args, comm->rank, domain))
            continue;
        for (int member = 0; member < comm_get_total_size(comm); member++)
            if (all_args[member].domain != DOMAIN_UNGUIDED ||
                !is_in_same_domain(comm, all_args, member, domain))
                return domain;
    }
    return DOMAIN_NONE;
}

static struct comm *split_by_domain(struct comm *comm, const struct split_type_args *all_args,
                                    struct info *info)
{
    int requested = all_args[comm->rank].domain;
    int domain =
        requested == DOMAIN_UNGUIDED ? find_first_dividing_domain(comm, all_args) : requested;
    for (int member = 0; member < comm_get_total_size(comm); member++)
        if (all_args[member].directory_hash &&
            all_args[member].directory_hash != all_args[comm->rank].directory_hash)
            domain = DOMAIN_NONE;
    struct split_args *split_args = allocate(comm_get_total_size(comm), sizeof *split_args);
    for (int member = 0; member < comm_get_total_size(comm); member++) {
        bool is_member = all_args[member].domain == requested &&
                         is_in_same_domain(comm, all_args, member, domain);
        split_args[member] =
            (struct split_args){is_member ? 0 : MPI_UNDEFINED, all_args[member].key};
    }
    struct comm *child = comm_create_from_split_args(comm, split_args);
    free(split_args);
    if (child && info && requested == DOMAIN_UNGUIDED) {
        if (domain == DOMAIN_HOST)
            info_set_format(info, resource_key, shared_memory_type);
        else
            info_set_format(info, resource_key, "%s%s", resource_prefix,
                            hw_resource_get_name(domain));
    }
    return child;
}

int comm_split_type(struct comm *comm, int type, int key, struct info *info, struct comm **new_comm)
{
    struct split_type_args args = {.key = key};
    TRY(parse_split_domain(comm, type, info, &args.domain));
    if (type == MPIX_COMM_TYPE_NEIGHBORHOOD)
        args.directory_hash = hash_directory(info);
    if (args.domain < RESOURCE_KIND_COUNT || args.domain == DOMAIN_UNGUIDED)
        hw_resources_locate(args.instances);
    void *all_args;
    int error = comm_allgather_records(comm, &args, sizeof args, &all_args);
    if (!error)
        *new_comm = split_by_domain(comm, all_args, info);
    free(all_args);
    return error ? error : comm_set_info(*new_comm, info);
}

int comm_get_hardware_resource_info(struct info **info)
{
    int instances[RESOURCE_KIND_COUNT];
    hw_resources_locate(instances);
    *info = info_new();
    for (int kind = 0; kind < RESOURCE_KIND_COUNT; kind++) {
        char key[MPI_MAX_INFO_KEY];
        snprintf(key, sizeof key, "%s%s", resource_prefix, hw_resource_get_name(kind));
        if (instances[kind] != RESOURCE_UNKNOWN)
            info_set_format(*info, key, instances[kind] == RESOURCE_MULTIPLE ? "false" : "true");
    }
    return MPI_SUCCESS;
}
