/* The bodies of the MPI wait, test, start, cancel and free calls, which the API table binds. They
 * take handles because they set them to MPI_REQUEST_NULL, and they lock VCIs themselves. */
#pragma once

#include "progress/request.h"

enum completion_mode {
    COMPLETION_WAIT,
    COMPLETION_TEST,
    COMPLETION_GET_STATUS /* MPI_Request_get_status: tests without freeing */
};

/* `flag` is unused with COMPLETION_WAIT. */
int request_complete_one(enum completion_mode mode, MPI_Request *handle, int *flag,
                         MPI_Status *status);
int request_complete_any(enum completion_mode mode, int count, MPI_Request *handles, int *index,
                         int *flag, MPI_Status *status);
int request_complete_all(enum completion_mode mode, int count, MPI_Request *handles, int *flag,
                         MPI_Status *statuses);
int request_complete_some(enum completion_mode mode, int count, MPI_Request *handles,
                          int *completed_count, int *indices, MPI_Status *statuses);

int request_start_all(int count, MPI_Request *handles);
int request_cancel(struct request *request);
int request_free_by_user(struct request *request);
