/* An allreduce that gives a collective call the same result on every rank of an intracommunicator.
 * It propagates an error, checks that an argument is equal everywhere, and computes the maxima of a
 * few values. Only an error costs a second collective. */
#pragma once

#include "progress/request.h"

/* An error's class and message, which can be sent and stays valid after its code expires. */
struct error_record {
    int class;
    char message[MPI_MAX_ERROR_STRING];
};

/* The caller frees the record. */
struct error_record *error_record_create(int error);

enum { ERROR_ALLREDUCE_VALUE_COUNT = 5 };

/* Each rank's input, replaced by the result. */
struct error_allreduce_args {
    int error;                 /* result: that of the lowest failing rank */
    const char *argument_name; /* if set, names an argument that must be equal on all ranks */
    int64_t argument_value;
    int64_t max_values[ERROR_ALLREDUCE_VALUE_COUNT]; /* reduced even if there is an error */
};

struct error_allreduce {
    struct error_allreduce_args args;
    struct comm *comm;
    struct request *pending;
    struct error_record *error_record;
    struct {
        int64_t inverted_failed_rank; /* size minus the lowest failing rank, or 0 */
        int64_t argument_value, inverted_argument_value, max_values[ERROR_ALLREDUCE_VALUE_COUNT];
    } operands;
};

/* The nonblocking form. Both need the VCI lock held. Poll until it returns true, when
 * `allreduce->args` has the result; start no other nonblocking collective on `comm` meanwhile. */
void error_allreduce_start(struct error_allreduce *allreduce, struct comm *comm,
                           struct error_allreduce_args args);
bool error_allreduce_poll(struct error_allreduce *allreduce);

/* The blocking forms, which return the common error. They do not match the nonblocking form. */
int error_allreduce_run(struct comm *comm, struct error_allreduce_args *args);
static inline int error_allreduce_code(struct comm *comm, int error)
{
    return error_allreduce_run(comm, &(struct error_allreduce_args){.error = error});
}
