/* A PMPI tool that prints each call, including those that a library might make on its own behalf.
 * helper: library */
#include "check.h"

#define TRACE(name, parameters, arguments) \
    int MPI_##name parameters              \
    {                                      \
        printf(#name " ");                 \
        return PMPI_##name arguments;      \
    }

TRACE(Init, (int *argc, char ***argv), (argc, argv))
TRACE(Init_thread, (int *argc, char ***argv, int required, int *provided),
      (argc, argv, required, provided))
TRACE(Finalize, (void), ())
TRACE(Comm_rank, (MPI_Comm comm, int *rank), (comm, rank))
TRACE(Comm_dup, (MPI_Comm comm, MPI_Comm *copy), (comm, copy))
TRACE(Comm_free, (MPI_Comm * comm), (comm))
TRACE(Barrier, (MPI_Comm comm), (comm))
TRACE(Wait, (MPI_Request * request, MPI_Status *status), (request, status))
TRACE(Isend,
      (const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
       MPI_Request *request),
      (data, count, type, to, tag, comm, request))
TRACE(Recv,
      (void *data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
       MPI_Status *status),
      (data, count, type, from, tag, comm, status))
TRACE(Recv_c,
      (void *data, MPI_Count count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
       MPI_Status *status),
      (data, count, type, from, tag, comm, status))
TRACE(Allreduce,
      (const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm),
      (in, out, count, type, op, comm))
