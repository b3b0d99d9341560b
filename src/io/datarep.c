#include "io/datarep.h"

#include "datatype/constructors.h"
#include "datatype/description.h"
#include "datatype/signature.h"

#include <stdlib.h>
#include <string.h>

static struct datarep predefined_datareps[] = {
    {"native", DATAREP_NATIVE, .next = &predefined_datareps[1]},
    {"internal", DATAREP_NATIVE, .next = &predefined_datareps[2]},
    {"external32", DATAREP_EXTERNAL32, .next = NULL},
};

static struct datarep *datarep_list = predefined_datareps;
static struct lock lock;

static const struct datarep *find_by_name(const char *name)
{
    lock_acquire(&lock);
    const struct datarep *match = datarep_list;
    while (match && strcmp(match->name, name) != 0)
        match = match->next;
    lock_release(&lock);
    return match;
}

int datarep_find(const char *name, const struct datarep **match)
{
    if ((*match = find_by_name(name)))
        return MPI_SUCCESS;
    return error_new(
        MPI_ERR_UNSUPPORTED_DATAREP,
        "datarep is \"%.128s\", expected native, internal, external32 or a registered name", name);
}

int datarep_register(const char *name, struct callback read, struct callback write,
                     struct callback extent, void *state)
{
    size_t length = strlen(name);
    if (length == 0 || length >= MPI_MAX_DATAREP_STRING)
        return error_new(MPI_ERR_ARG, "datarep has %zu characters, expected 1 to %d", length,
                         MPI_MAX_DATAREP_STRING - 1);
    lock_acquire(&lock);
    bool is_new = !find_by_name(name);
    if (is_new) {
        struct datarep *datarep = allocate(1, sizeof *datarep);
        *datarep = (struct datarep){"", DATAREP_USER, read, write, extent, state, datarep_list};
        memcpy(datarep->name, name, length + 1);
        datarep_list = datarep;
    }
    lock_release(&lock);
    return is_new ? MPI_SUCCESS
                  : error_new(MPI_ERR_DUP_DATAREP, "datarep \"%s\" is already registered", name);
}

void datarep_reclaim_all(void)
{
    while (datarep_list != predefined_datareps) {
        struct datarep *next = datarep_list->next;
        free(datarep_list);
        datarep_list = next;
    }
}

static int get_file_size_of_basic(const struct datarep *datarep, const struct datatype *basic,
                                  int64_t *size)
{
    *size = datarep->kind == DATAREP_NATIVE ? basic->size : basic->external_size;
    if (datarep->kind != DATAREP_USER)
        return MPI_SUCCESS;
    MPI_Aint extent = 0;
    int code = datarep->extent.abi->get_file_extent(
        datarep->extent.function, object_get_handle(basic), &extent, datarep->state);
    *size = extent;
    if (code == MPI_SUCCESS && extent > 0)
        return MPI_SUCCESS;
    bool is_too_large = code == MPI_SUCCESS && extent == MPI_UNDEFINED;
    return error_new(is_too_large ? MPI_ERR_VALUE_TOO_LARGE : MPI_ERR_CONVERSION,
                     "the extent function of \"%s\" returned %d, and an extent of %lld",
                     datarep->name, code, (long long)extent);
}

struct datarep_measurement {
    const struct datarep *datarep;
    struct datarep_size *size;
    int64_t capacity;
    int error;
};

static void measure_basics(const struct datatype *basic, int64_t count, void *argument)
{
    struct datarep_measurement *measurement = argument;
    int64_t size = 0;
    if (measurement->capacity == 0 || measurement->error ||
        (measurement->error = get_file_size_of_basic(measurement->datarep, basic, &size)))
        return;
    int64_t fitting_count = min64(count, measurement->capacity / size);
    measurement->size->basic_count += fitting_count;
    measurement->size->native_bytes += fitting_count * basic->size;
    measurement->size->file_bytes += fitting_count * size;
    measurement->capacity =
        fitting_count < count ? 0 : measurement->capacity - fitting_count * size;
}

int datarep_measure(const struct datarep *datarep, const struct datatype *type, int64_t offset,
                    int64_t bytes, int64_t capacity, struct datarep_size *measured)
{
    struct datarep_measurement measurement = {datarep, measured, capacity, MPI_SUCCESS};
    *measured = (struct datarep_size){0};
    signature_visit(type, offset, bytes, measure_basics, &measurement);
    if (!measurement.error && capacity == INT64_MAX && measured->native_bytes < bytes)
        return error_new(MPI_ERR_VALUE_TOO_LARGE,
                         "the size of the data as \"%s\" overflows 64 bits", datarep->name);
    return measurement.error;
}

/* Reapplies the type's constructor to members converted for the file. Predefined types become
 * contiguous bytes, so displacements in elements scale, those in bytes do not, and nothing is
 * padded. */
int datarep_create_file_type(const struct datarep *datarep, struct datatype *type,
                             struct datatype **file_type)
{
    if (datarep->kind == DATAREP_NATIVE) {
        *file_type = object_retain(type);
        return MPI_SUCCESS;
    }
    if (type->is_permanent) {
        struct datarep_size size;
        TRY(datarep_measure(datarep, type, 0, type->size, INT64_MAX, &size));
        return datatype_create_contiguous(true, size.file_bytes, datatype_get_predefined(MPI_BYTE),
                                          file_type);
    }
    struct datatype_description description = type->description;
    struct datatype *const *members = description.types;
    description.types = allocate((size_t)description.type_count, sizeof(struct datatype *));
    int error = MPI_SUCCESS;
    for (int64_t i = 0; i < description.type_count && !error; i++) {
        if (i > 0 && members[i] == members[i - 1])
            description.types[i] = object_retain(description.types[i - 1]);
        else
            error = datarep_create_file_type(datarep, members[i], &description.types[i]);
    }
    if (!error)
        error = datatype_create_from_description(&description, file_type);
    for (int64_t i = 0; i < description.type_count; i++)
        object_release(description.types[i]);
    free(description.types);
    return error;
}
