#include "coll/error_allreduce.h"

#include "coll/coll.h"
#include "progress/poll_budget.h"

#include <stdlib.h>

struct error_record *error_record_create(int error)
{
    struct error_record *error_record = allocate(1, sizeof *error_record);
    error_record->class = error_get_class(error);
    error_get_message(error, error_record->message);
    return error_record;
}

/* Here and in broadcast_error_record(), a NULL `request` selects the blocking collective. */
static void reduce_operands(struct error_allreduce *allreduce, struct comm *comm,
                            struct error_allreduce_args args, struct request **request)
{
    *allreduce = (struct error_allreduce){
        args, comm,
        .operands = {.inverted_failed_rank = args.error ? comm->size - comm->rank : 0,
                     .argument_value = args.argument_value,
                     .inverted_argument_value = ~args.argument_value}};
    memcpy(allreduce->operands.max_values, args.max_values, sizeof args.max_values);
    int error = coll_start_allreduce_values(comm, &allreduce->operands,
                                            sizeof allreduce->operands / sizeof(int64_t),
                                            MPI_INT64_T, MPI_MAX, request);
    if (error)
        allreduce->args.error = error;
}

static int get_failed_rank(const struct error_allreduce *allreduce)
{
    return allreduce->comm->size - (int)allreduce->operands.inverted_failed_rank;
}

static void broadcast_error_record(struct error_allreduce *allreduce, struct request **request)
{
    allreduce->error_record = error_record_create(allreduce->args.error);
    int error = coll_start_broadcast_bytes(allreduce->comm, allreduce->error_record,
                                           sizeof *allreduce->error_record,
                                           get_failed_rank(allreduce), request);
    if (error)
        allreduce->args.error = error;
}

static void finish_allreduce(struct error_allreduce *allreduce)
{
    struct error_allreduce_args *args = &allreduce->args;
    struct error_record *error_record = allreduce->error_record;
    int64_t maximum = allreduce->operands.argument_value,
            minimum = ~allreduce->operands.inverted_argument_value;
    memcpy(args->max_values, allreduce->operands.max_values, sizeof args->max_values);
    if (error_record && error_record->class && get_failed_rank(allreduce) != allreduce->comm->rank)
        args->error = error_new(error_record->class, "on rank %d of the group: %s",
                                get_failed_rank(allreduce), error_record->message);
    else if (!args->error && minimum != maximum)
        args->error = error_new(MPI_ERR_NOT_SAME,
                                "%s must be the same on every rank, but is both %lld and %lld",
                                args->argument_name, (long long)minimum, (long long)maximum);
    free(error_record);
}

void error_allreduce_start(struct error_allreduce *allreduce, struct comm *comm,
                           struct error_allreduce_args args)
{
    reduce_operands(allreduce, comm, args, &allreduce->pending);
}

bool error_allreduce_poll(struct error_allreduce *allreduce)
{
    while (allreduce->pending) {
        if (!request_is_complete(allreduce->pending))
            return false;
        if (!allreduce->args.error)
            allreduce->args.error = allreduce->pending->error;
        request_free(allreduce->pending);
        allreduce->pending = NULL;
        if (allreduce->operands.inverted_failed_rank && !allreduce->error_record)
            broadcast_error_record(allreduce, &allreduce->pending);
    }
    finish_allreduce(allreduce);
    return true;
}

int error_allreduce_run(struct comm *comm, struct error_allreduce_args *args)
{
    struct error_allreduce allreduce;
    reduce_operands(&allreduce, comm, *args, NULL);
    if (allreduce.operands.inverted_failed_rank)
        broadcast_error_record(&allreduce, NULL);
    finish_allreduce(&allreduce);
    poll_budget_charge(comm->vci, POLL_COST_MEDIUM, false);
    *args = allreduce.args;
    return args->error;
}
