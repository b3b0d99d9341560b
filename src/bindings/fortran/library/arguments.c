#include "bindings/fortran/library/arguments.h"

#include <stdio.h>
#include <string.h>

void *fortran_scratch_allocate(struct fortran_scratch *scratch, int64_t count, size_t size)
{
    size_t words = ((size_t)max64(count, 0) * size + sizeof(void *) - 1) / sizeof(void *);
    if (words <= ARRAY_LENGTH(scratch->local) - scratch->used_words) {
        scratch->used_words += words;
        return (void *)(scratch->local + scratch->used_words - words);
    }
    void **block = (void **)tutti_allocate((words + 1) * sizeof(void *));
    *block = (void *)scratch->blocks;
    scratch->blocks = block;
    return (void *)(block + 1);
}

void fortran_scratch_free(struct fortran_scratch *scratch)
{
    while (scratch->blocks) {
        void **block = scratch->blocks;
        scratch->blocks = (void **)*block;
        free((void *)block);
    }
}

static size_t get_trimmed_length(const char *string, size_t length)
{
    while (length > 0 && string[length - 1] == ' ')
        length--;
    return length;
}

char *convert_name(struct fortran_scratch *scratch, const char *string, size_t length)
{
    length = get_trimmed_length(string, length);
    char *terminated = fortran_scratch_allocate(scratch, 1, length + 1);
    memcpy(terminated, string, length);
    terminated[length] = '\0';
    return terminated;
}

char *convert_string(struct fortran_scratch *scratch, const char *string, size_t length)
{
    char *terminated = convert_name(scratch, string, length);
    return terminated + strspn(terminated, " ");
}

void copy_string_to_fortran(char *destination, size_t length, const char *string)
{
    for (size_t i = 0; i < length; i++)
        destination[i] = (char)(*string ? *string++ : ' ');
}

/* Returns a NULL-terminated list of the `count` strings that are `step` bytes apart. */
static char **make_string_list(struct fortran_scratch *scratch, const char *strings, size_t length,
                               size_t step, int count)
{
    char **list = (char **)fortran_scratch_allocate(scratch, (int64_t)count + 1, sizeof *list);
    for (int i = 0; i < count; i++)
        list[i] = convert_string(scratch, strings + (size_t)i * step, length);
    list[count] = NULL;
    return list;
}

static char **make_list_until_blank(struct fortran_scratch *scratch, const char *strings,
                                    size_t length, size_t step)
{
    int count = 0;
    while (get_trimmed_length(strings + (size_t)count * step, length) > 0)
        count++;
    return make_string_list(scratch, strings, length, step, count);
}

char **convert_strings(struct fortran_scratch *scratch, const char *strings, size_t length,
                       int count)
{
    return count > 0 ? make_string_list(scratch, strings, length, length, count) : NULL;
}

char **convert_argv(struct fortran_scratch *scratch, const char *strings, size_t length)
{
    if (IS_STRING_SENTINEL(argv_null, strings))
        return NULL;
    return make_list_until_blank(scratch, strings, length, length);
}

char ***convert_argvs(struct fortran_scratch *scratch, const char *strings, size_t length,
                      int count)
{
    if (IS_STRING_SENTINEL(argvs_null, strings))
        return NULL;
    char ***lists = (char ***)fortran_scratch_allocate(scratch, count, sizeof *lists);
    for (int i = 0; i < count; i++)
        lists[i] = make_list_until_blank(scratch, strings + (size_t)i * length, length,
                                         (size_t)count * length);
    return lists;
}

/* CFI and gfortran type codes are equal, except that these two are swapped. */
static signed char convert_type_code(short c_type)
{
    enum { CHARACTER = 5, STRUCTURE = 6 };
    signed char type = (signed char)c_type;
    return (signed char)(type == CHARACTER ? STRUCTURE : type == STRUCTURE ? CHARACTER : type);
}

struct gfortran_descriptor *convert_c_descriptor(const struct c_descriptor *array,
                                                 union descriptor_storage *storage)
{
    ptrdiff_t span = max64((ptrdiff_t)array->element_size, 1);
    for (int i = 0; i < array->rank; i++)
        if (array->dimensions[i].bytes != span && array->dimensions[i].bytes % span)
            span = 1;
    struct gfortran_descriptor *descriptor = &storage->descriptor;
    *descriptor = (struct gfortran_descriptor){.base = array->base,
                                               .element_size = array->element_size,
                                               .rank = array->rank,
                                               .type = convert_type_code(array->type),
                                               .span = span};
    for (int i = 0; i < array->rank; i++) {
        ptrdiff_t bytes = array->dimensions[i].bytes;
        descriptor->dimensions[i].stride = bytes == span ? 1 : bytes / span;
        descriptor->dimensions[i].lower = 0;
        descriptor->dimensions[i].upper = array->dimensions[i].extent - 1;
    }
    return descriptor;
}

void replace_datatype(struct sections *sections, const struct gfortran_descriptor *array,
                      int64_t blocks, void **count, bool is_large, void **datatype,
                      struct replacement *replacement)
{
    MPI_Datatype old_type = HANDLE_TO_CORE(Datatype, *(int *)*datatype);
    MPI_Datatype new_type = tutti_section_type(
        sections, array, blocks, is_large ? *(int64_t *)*count : *(int *)*count, old_type);
    if (new_type == old_type)
        return;
    *replacement = (struct replacement){1, 1, HANDLE_FROM_CORE(Datatype, new_type)};
    *count = is_large ? (void *)&replacement->large_count : &replacement->count;
    *datatype = &replacement->datatype;
}

static void register_type_sizes(void)
{
    static const char *const sizes[][2] = {{"mpi_logical_size", "4"},
                                           {"mpi_integer_size", "4"},
                                           {"mpi_real_size", "4"},
                                           {"mpi_double_precision_size", "8"}};
    static const char *const optional[] = {
        "logical1", "logical2", "logical4",  "logical8",  "logical16",     "integer1", "integer2",
        "integer4", "integer8", "integer16", "real2",     "real4",         "real8",    "real16",
        "complex4", "complex8", "complex16", "complex32", "double_complex"};
    MPI_Info info;
    tutti_Info_create(&info);
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
        tutti_Info_set(info, sizes[i][0], sizes[i][1]);
    for (size_t i = 0; i < ARRAY_LENGTH(optional); i++) {
        char key[MPI_MAX_INFO_KEY];
        snprintf(key, sizeof key, "mpi_%s_supported", optional[i]);
        bool is_half = strcmp(optional[i], "real2") == 0 || strcmp(optional[i], "complex4") == 0;
        tutti_Info_set(info, key, is_half ? "false" : "true");
    }
    tutti_Abi_set_fortran_info(info);
    tutti_Info_free(&info);
}

void register_compiler_types(void)
{
    static atomic_flag busy = ATOMIC_FLAG_INIT;
    while (atomic_flag_test_and_set(&busy)) {
    }
    MPI_Info info;
    tutti_Abi_get_fortran_info(&info);
    if (info == MPI_INFO_NULL)
        register_type_sizes();
    else
        tutti_Info_free(&info);
    int true_value = true, false_value = false, is_set;
    tutti_Abi_get_fortran_booleans(sizeof true_value, &true_value, &false_value, &is_set);
    if (!is_set)
        tutti_Abi_set_fortran_booleans(sizeof true_value, &true_value, &false_value);
    atomic_flag_clear(&busy);
}

/* Declared in a different file from their definitions, so that these resolve to the addresses that
 * the application sees. */
EXPORTED void mpi_conversion_fn_null_(void *), mpi_conversion_fn_null_c_(void *);

void *convert_datarep_function(void *function)
{
    bool is_null = function == (void *)mpi_conversion_fn_null_ ||
                   function == (void *)mpi_conversion_fn_null_c_;
    return is_null ? NULL : function;
}
