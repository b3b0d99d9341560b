#include "op/op.h"
#include "os/thread/lock_guard.h"
#include "runtime/api.h"
#include "runtime/fortran_kinds.h"

int abi_get_version(int *major, int *minor)
{
    *major = MPI_ABI_VERSION;
    *minor = MPI_ABI_SUBVERSION;
    return MPI_SUCCESS;
}

int abi_get_info(struct info **info)
{
    *info = info_new();
    info_set_format(*info, "mpi_aint_size", "%zu", sizeof(MPI_Aint));
    info_set_format(*info, "mpi_count_size", "%zu", sizeof(MPI_Count));
    info_set_format(*info, "mpi_offset_size", "%zu", sizeof(MPI_Offset));
    return MPI_SUCCESS;
}

/* The Fortran compiler's properties, as set by the application. */
static struct {
    struct lock lock;
    struct info *info;
    bool has_booleans;
} fortran_config;

void abi_unload(void)
{
    object_release(fortran_config.info);
    fortran_config.info = NULL;
}

int abi_get_fortran_info(struct info **info)
{
    LOCK_GUARD(&fortran_config.lock);
    *info = fortran_config.info ? info_copy(fortran_config.info) : NULL;
    return MPI_SUCCESS;
}

static const struct {
    const char *key;
    int size;
    MPI_Datatype handle, complex;
} default_kinds[] = {{"mpi_logical_size", 4, MPI_LOGICAL, NULL},
                     {"mpi_integer_size", 4, MPI_INTEGER, NULL},
                     {"mpi_real_size", 4, MPI_REAL, MPI_COMPLEX},
                     {"mpi_double_precision_size", 8, MPI_DOUBLE_PRECISION, MPI_DOUBLE_COMPLEX}};

int abi_set_fortran_info(struct info *info)
{
    LOCK_GUARD(&fortran_config.lock);
    if (fortran_config.info)
        return error_new(MPI_ERR_ABI, "the Fortran info is already set");
    int64_t sizes[ARRAY_LENGTH(default_kinds)];
    for (size_t i = 0; i < ARRAY_LENGTH(default_kinds); i++) {
        sizes[i] = info_get_int64(info, default_kinds[i].key, default_kinds[i].size);
        if (sizes[i] == default_kinds[i].size)
            continue;
        TRY(runtime_check_running());
        fortran_kinds_restore_datatypes();
        TRY(named_type_check_size(datatype_get_predefined(default_kinds[i].handle), sizes[i]));
    }
    for (size_t i = 0; i < ARRAY_LENGTH(default_kinds); i++) {
        if (sizes[i] == default_kinds[i].size)
            continue;
        named_type_resize(datatype_get_predefined(default_kinds[i].handle), sizes[i]);
        if (default_kinds[i].complex)
            named_type_resize(datatype_get_predefined(default_kinds[i].complex), 2 * sizes[i]);
    }
    fortran_config.info = info_copy(info);
    return MPI_SUCCESS;
}

static int check_logical_size(int size)
{
    if (size > 0 && size <= (int)sizeof *fortran_booleans && (size & (size - 1)) == 0)
        return MPI_SUCCESS;
    return error_new(MPI_ERR_ARG, "logical_size is %d, expected 1, 2, 4, 8 or 16", size);
}

int abi_get_fortran_booleans(int size, void *true_value, void *false_value, int *is_set)
{
    TRY(check_logical_size(size));
    LOCK_GUARD(&fortran_config.lock);
    *is_set = fortran_config.has_booleans;
    if (*is_set) {
        memcpy(true_value, &fortran_booleans[true], (size_t)size);
        memcpy(false_value, &fortran_booleans[false], (size_t)size);
    }
    return MPI_SUCCESS;
}

/* Extends the sign of a little-endian integer, so that a prefix of `wide` is valid for every size.
 */
static void sign_extend(uint128 *wide, const signed char *value, int size)
{
    memset(wide, value[size - 1] < 0 ? -1 : 0, sizeof *wide);
    memcpy(wide, value, (size_t)size);
}

int abi_set_fortran_booleans(int size, const void *true_value, const void *false_value)
{
    TRY(check_logical_size(size));
    LOCK_GUARD(&fortran_config.lock);
    if (fortran_config.has_booleans)
        return error_new(MPI_ERR_ABI, "the Fortran booleans are already set");
    sign_extend(&fortran_booleans[true], true_value, size);
    sign_extend(&fortran_booleans[false], false_value, size);
    fortran_config.has_booleans = true;
    return MPI_SUCCESS;
}
