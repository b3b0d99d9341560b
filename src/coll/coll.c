#include "coll/api.h"

static struct datatype *get_byte_type(void) { return datatype_get_predefined(MPI_BYTE); }
static enum coll_form select_form(struct request **request)
{
    return request ? FORM_NONBLOCKING : FORM_BLOCKING;
}

int coll_start_barrier(struct comm *comm, struct request **request)
{
    return coll_api_barrier(comm, select_form(request), request);
}

int coll_barrier(struct comm *comm) { return coll_start_barrier(comm, NULL); }

int coll_start_broadcast_bytes(struct comm *comm, void *data, int64_t bytes, int root,
                               struct request **request)
{
    return coll_api_broadcast(EQUAL_BLOCKS(data, bytes, get_byte_type()), root, comm,
                              select_form(request), request);
}

int coll_broadcast_bytes(struct comm *comm, void *data, int64_t bytes, int root)
{
    return coll_start_broadcast_bytes(comm, data, bytes, root, NULL);
}

int coll_start_allgather_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                               void *receive_buffer, struct request **request)
{
    return coll_api_allgather(COLL_ALLGATHER, EQUAL_BLOCKS(send_buffer, bytes, get_byte_type()),
                              EQUAL_BLOCKS(receive_buffer, bytes, get_byte_type()), comm,
                              select_form(request), request);
}

int coll_allgather_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                         void *receive_buffer)
{
    return coll_start_allgather_bytes(comm, send_buffer, bytes, receive_buffer, NULL);
}

int coll_start_alltoall_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                              void *receive_buffer, struct request **request)
{
    return coll_api_alltoall(COLL_ALLTOALL, EQUAL_BLOCKS(send_buffer, bytes, get_byte_type()),
                             EQUAL_BLOCKS(receive_buffer, bytes, get_byte_type()), comm,
                             select_form(request), request);
}

int coll_alltoall_bytes(struct comm *comm, const void *send_buffer, int64_t bytes,
                        void *receive_buffer)
{
    return coll_start_alltoall_bytes(comm, send_buffer, bytes, receive_buffer, NULL);
}

int coll_alltoallv_bytes(struct comm *comm, const void *send_buffer, const int64_t *send_sizes,
                         const int64_t *send_offsets, void *receive_buffer,
                         const int64_t *receive_sizes, const int64_t *receive_offsets)
{
    return coll_api_alltoall(
        COLL_ALLTOALLV, VARYING_BLOCKS(send_buffer, send_sizes, send_offsets, get_byte_type()),
        VARYING_BLOCKS(receive_buffer, receive_sizes, receive_offsets, get_byte_type()), comm,
        FORM_BLOCKING, NULL);
}

int coll_start_allreduce_values(struct comm *comm, void *values, int64_t count, MPI_Datatype type,
                                MPI_Op op, struct request **request)
{
    return coll_api_reduce(COLL_ALLREDUCE, MPI_IN_PLACE,
                           EQUAL_BLOCKS(values, count, datatype_get_predefined(type)),
                           object_find(&op_pool, op), 0, comm, select_form(request), request);
}

int coll_allreduce_values(struct comm *comm, void *values, int64_t count, MPI_Datatype type,
                          MPI_Op op)
{
    return coll_start_allreduce_values(comm, values, count, type, op, NULL);
}
