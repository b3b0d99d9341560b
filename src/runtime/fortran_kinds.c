#include "runtime/fortran_kinds.h"

#include "datatype/datatype.h"
#include "os/process/process_info.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Must equal UNSUPPORTED_DATATYPE in api/generator/fortran_module.py. */
#define UNSUPPORTED_DATATYPE ((MPI_Datatype)0x3fc)

/* With this kind object_find() rejects the handle, and datatype_get_predefined() still finds the
 * object. */
#define DISABLED_KIND OBJECT_KIND_COUNT

enum fortran_type { DEFAULT_INTEGER, DEFAULT_REAL, DOUBLE_PRECISION, REAL_4, REAL_8, TYPE_COUNT };

static const struct {
    const char *flag_prefix;
    unsigned type_mask;
} kind_flags[] = {{" -fdefault-integer-8", 1 << DEFAULT_INTEGER},
                  {" -finteger-4-integer-8", 1 << DEFAULT_INTEGER},
                  {" -fdefault-real-", 1 << DEFAULT_REAL | 1 << DOUBLE_PRECISION},
                  {" -freal-4-real-", 1 << DEFAULT_REAL | 1 << REAL_4},
                  {" -freal-8-real-", 1 << DOUBLE_PRECISION | 1 << REAL_8}};

static const struct {
    MPI_Datatype handle;
    enum fortran_type type;
} datatypes[] = {{MPI_INTEGER, DEFAULT_INTEGER},
                 {MPI_2INTEGER, DEFAULT_INTEGER},
                 {MPI_LOGICAL, DEFAULT_INTEGER},
                 {MPI_REAL, DEFAULT_REAL},
                 {MPI_2REAL, DEFAULT_REAL},
                 {MPI_COMPLEX, DEFAULT_REAL},
                 {MPI_DOUBLE_PRECISION, DOUBLE_PRECISION},
                 {MPI_2DOUBLE_PRECISION, DOUBLE_PRECISION},
                 {MPI_DOUBLE_COMPLEX, DOUBLE_PRECISION},
                 {MPI_REAL4, REAL_4},
                 {MPI_COMPLEX8, REAL_4},
                 {MPI_REAL8, REAL_8},
                 {MPI_COMPLEX16, REAL_8}};

static char flag_by_type[TYPE_COUNT][32];

/* Returns the mask of the types whose size `command_line` changes, and fills `flag_by_type`. */
static unsigned parse_command_line(const char *command_line)
{
    unsigned changed_mask = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(kind_flags); i++) {
        const char *flag = strstr(command_line, kind_flags[i].flag_prefix);
        unsigned type_mask = flag ? kind_flags[i].type_mask : 0;
        if (type_mask & 1 << DEFAULT_REAL && strstr(command_line, " -fdefault-double-8"))
            type_mask &= ~(1u << DOUBLE_PRECISION);
        for (int type = 0; type < TYPE_COUNT; type++)
            if (type_mask & 1u << type)
                snprintf(flag_by_type[type], sizeof *flag_by_type, "%.*s",
                         (int)strcspn(flag + 1, " "), flag + 1);
        changed_mask |= type_mask;
    }
    return changed_mask;
}

/* A type counts as changed only if it is in every recorded Fortran source file. In a mixed program
 * the files that call MPI may be the ones with the default sizes. */
static unsigned read_changed_types(void)
{
    size_t size = 0;
    char *section = executable_read_section(".GCC.command.line", &size);
    unsigned changed_mask = ~0u;
    bool has_fortran = false;
    for (size_t offset = 0; section && offset < size; offset += strlen(section + offset) + 1)
        if (strncmp(section + offset, "GNU Fortran", strlen("GNU Fortran")) == 0) {
            changed_mask &= parse_command_line(section + offset);
            has_fortran = true;
        }
    free(section);
    return has_fortran ? changed_mask : 0;
}

void fortran_kinds_disable_datatypes(void)
{
    static atomic_flag has_run = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&has_run))
        return;
    unsigned changed_mask = read_changed_types();
    for (size_t i = 0; i < ARRAY_LENGTH(datatypes); i++)
        if (changed_mask & 1u << datatypes[i].type)
            datatype_get_predefined(datatypes[i].handle)->object.kind = DISABLED_KIND;
}

void fortran_kinds_restore_datatypes(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(datatypes); i++)
        datatype_get_predefined(datatypes[i].handle)->object.kind = OBJECT_DATATYPE;
}

int fortran_kinds_check_handle(const char *parameter, const void *handle)
{
    if (handle == UNSUPPORTED_DATATYPE)
        return error_new(MPI_ERR_TYPE,
                         "%s is MPI_DOUBLE_PRECISION, MPI_DOUBLE_COMPLEX or a pair of reals, but "
                         "-fdefault-real-8, -fdefault-real-10, -fdefault-real-16 or a similar flag "
                         "made that real type larger than 8 bytes; add -fdefault-double-8, or use "
                         "MPI_REAL8 or MPI_REAL16",
                         parameter);
    for (size_t i = 0; i < ARRAY_LENGTH(datatypes); i++) {
        const struct datatype *type = datatype_get_predefined(datatypes[i].handle);
        if (handle == datatypes[i].handle && type && type->object.kind == DISABLED_KIND)
            return error_new(
                MPI_ERR_TYPE,
                "%s is %s, which has %d bytes, but %s changed the size of that Fortran "
                "type; pass the flag to mpifort, or use a datatype with an explicit "
                "size",
                parameter, type->name, (int)type->size, flag_by_type[datatypes[i].type]);
    }
    return MPI_SUCCESS;
}
