/* The argument conversions that the generated Fortran bindings call. Fortran passes every argument
 * by address, an absent `ierror` as NULL, and the length of each string after the last argument. */
#pragma once

#include "bindings/fortran/section.h"
#include "bindings/fortran/support.h"

#include <stdlib.h>

#include ABI_HEADER

/* Exports `function` as `profiling_name`, and as `name`, which a profiling library can override. */
#define FORTRAN_NAMES(function, name, profiling_name)                                      \
    EXPORTED extern __typeof__(function) profiling_name __attribute__((alias(#function))); \
    EXPORTED WEAK_SYMBOL extern __typeof__(function) name __attribute__((alias(#function)))

extern const struct callback_abi callback_abi_fortran, callback_abi_fortran_old,
    callback_abi_fortran_large;

ALWAYS_INLINE void set_ierror(int *ierror, int error)
{
    if (ierror)
        *ierror = error;
}

ALWAYS_INLINE void *convert_buffer(void *address)
{
    if (IS_SENTINEL(in_place, address))
        return ABI_VALUE(IN_PLACE);
    return IS_SENTINEL(bottom, address) ? ABI_VALUE(BOTTOM) : address;
}

static inline void *convert_attached_buffer(void *address)
{
    return IS_SENTINEL(buffer_automatic, address) ? ABI_VALUE(BUFFER_AUTOMATIC) : address;
}

static inline void convert_detached_buffer(void **address)
{
    if (*address == ABI_VALUE(BUFFER_AUTOMATIC))
        *address = BUFFER_AUTOMATIC_ADDRESS;
}

/* Legacy applications confuse MPI_STATUS_IGNORE and MPI_STATUSES_IGNORE. */
ALWAYS_INLINE void *convert_status(void *address)
{
    bool is_ignored = IS_SENTINEL(status_ignore, address) || IS_SENTINEL(statuses_ignore, address);
    return is_ignored ? ABI_VALUE(STATUS_IGNORE) : address;
}

static inline void *convert_weights(void *address)
{
    if (IS_SENTINEL(unweighted, address))
        return ABI_VALUE(UNWEIGHTED);
    return IS_SENTINEL(weights_empty, address) ? ABI_VALUE(WEIGHTS_EMPTY) : address;
}

static inline void *convert_errcodes(void *address)
{
    return IS_SENTINEL(errcodes_ignore, address) ? ABI_VALUE(ERRCODES_IGNORE) : address;
}

/* MPI_CONVERSION_FN_NULL is a procedure in Fortran, and NULL in C. */
void *convert_datarep_function(void *function);

static inline void convert_to_one_based(int *indices, int count)
{
    for (int i = 0; i < count; i++)
        indices[i] += indices[i] >= 0;
}

static inline struct comm_properties get_comm_properties(const int *comm)
{
    return tutti_comm_facts(HANDLE_TO_CORE(Comm, *comm));
}

/* Memory for converted arguments, freed when the binding returns. It is on the stack while they
 * fit. */
struct fortran_scratch {
    size_t used_words;
    void **blocks; /* heap blocks; each starts with a pointer to the previous one */
    void *local[128];
};

void *fortran_scratch_allocate(struct fortran_scratch *scratch, int64_t count, size_t size);
void fortran_scratch_free(struct fortran_scratch *scratch);

#define FORTRAN_SCRATCH(name)                                                   \
    struct fortran_scratch name __attribute__((cleanup(fortran_scratch_free))); \
    name.used_words = 0;                                                        \
    name.blocks = NULL

/* The maximum length of any string that MPI returns. */
enum { MAX_STRING_LENGTH = 8192 };

/* Convert a Fortran string to C. convert_name() strips trailing blanks; convert_string() also
 * strips leading ones. */
char *convert_name(struct fortran_scratch *scratch, const char *string, size_t length);
char *convert_string(struct fortran_scratch *scratch, const char *string, size_t length);
void copy_string_to_fortran(char *destination, size_t length, const char *string);

/* Arrays of strings. An argument list ends at a blank string, and the `count` lists of
 * MPI_Comm_spawn_multiple are the rows of their array. */
char **convert_strings(struct fortran_scratch *scratch, const char *strings, size_t length,
                       int count);
char **convert_argv(struct fortran_scratch *scratch, const char *strings, size_t length);
char ***convert_argvs(struct fortran_scratch *scratch, const char *strings, size_t length,
                      int count);

/* How a BIND(C) procedure receives an array: the CFI_cdesc_t of gfortran's
 * ISO_Fortran_binding.h. */
struct c_descriptor {
    char *base;
    size_t element_size;
    int version;
    signed char rank, attribute;
    short type;
    struct {
        ptrdiff_t lower, extent, bytes;
    } dimensions[];
};

union descriptor_storage {
    struct gfortran_descriptor descriptor;
    char bytes[sizeof(struct gfortran_descriptor) + sizeof(ptrdiff_t[MAX_DIMENSIONS][3])];
};

struct gfortran_descriptor *convert_c_descriptor(const struct c_descriptor *array,
                                                 union descriptor_storage *storage);

/* If `array` needs a derived datatype, redirects `*count` and `*datatype` to the equivalent values
 * for the section, which are stored in `replacement`. */
struct replacement {
    int64_t large_count;
    int count, datatype;
};

void replace_datatype(struct sections *sections, const struct gfortran_descriptor *array,
                      int64_t blocks, void **count, bool is_large, void **datatype,
                      struct replacement *replacement);

/* Whether `*datatype`, a handle of the standard ABI, is MPI_REAL, MPI_COMPLEX or their double
 * precision form, and `array` has that type with larger elements than the default size. */
ALWAYS_INLINE bool has_wider_reals(const struct gfortran_descriptor *array, const int *datatype)
{
    enum { TYPE_REAL = 3, TYPE_COMPLEX = 4 }; /* in gfortran's descriptors */
    static const struct {
        signed char type;
        unsigned char size;
    } defaults[] = {{TYPE_REAL, 4}, {TYPE_COMPLEX, 8}, {TYPE_REAL, 8}, {TYPE_COMPLEX, 16}};
    size_t index = (size_t)*datatype - (uintptr_t)MPI_REAL; /* the handles are consecutive */
    return index < ARRAY_LENGTH(defaults) && array->element_size > defaults[index].size &&
           array->type == defaults[index].type;
}

static inline void check_real_size(struct sections *sections,
                                   const struct gfortran_descriptor *array, const int *datatype)
{
    if (has_wider_reals(array, datatype))
        tutti_section_check_size(sections, array, (MPI_Datatype)(intptr_t)*datatype);
}

/* Registers the Fortran compiler's type sizes and booleans with the core, unless the application
 * has. */
void register_compiler_types(void);
