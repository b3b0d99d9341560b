/* Queries, limits, errors and the types that random ones do not reach.
 * test: threaded quick
 */
#include "check.h"

#include <limits.h>
#include <pthread.h>
#include <stddef.h>
#include <wchar.h>

static MPI_Count get_type_size(MPI_Datatype type)
{
    MPI_Count size;
    MPI_Type_size_c(type, &size);
    return size;
}

static void check_contents(void)
{
    MPI_Datatype inner, outer, types[2];
    int integers[12], integer_count, address_count, type_count, combiner;
    MPI_Aint addresses[2];
    MPI_Count large[3], counts[4];
    MPI_Type_create_hvector_c(2, 3, -40, MPI_INT, &inner);
    MPI_Type_create_struct(2, (int[]){4, 0}, (MPI_Aint[]){8, -16},
                           (MPI_Datatype[]){inner, MPI_2INT}, &outer);
    MPI_Type_free(&inner);
    MPI_Type_get_envelope(outer, &integer_count, &address_count, &type_count, &combiner);
    CHECK(integer_count == 3 && address_count == 2 && type_count == 2);
    CHECK_EQUAL(combiner, MPI_COMBINER_STRUCT);
    CHECK_ERROR(MPI_Type_get_contents(outer, 2, 2, 2, integers, addresses, types), MPI_ERR_ARG);
    MPI_Type_get_contents(outer, 12, 2, 2, integers, addresses, types);
    CHECK(integers[0] == 2 && integers[1] == 4 && integers[2] == 0);
    CHECK(addresses[0] == 8 && addresses[1] == -16 && types[1] == MPI_2INT);
    MPI_Type_free(&outer);

    inner = types[0];
    CHECK_ERROR(
        MPI_Type_get_envelope(inner, &integer_count, &address_count, &type_count, &combiner),
        MPI_ERR_TYPE);
    MPI_Type_get_envelope_c(inner, &counts[0], &counts[1], &counts[2], &counts[3], &combiner);
    CHECK(counts[0] == 0 && counts[1] == 0 && counts[2] == 3 && counts[3] == 1);
    MPI_Type_get_contents_c(inner, 0, 0, 3, 2, NULL, NULL, large, types);
    CHECK(large[0] == 2 && large[1] == 3 && large[2] == -40);
    CHECK(types[0] == MPI_INT && types[1] == MPI_2INT);
    MPI_Type_free(&inner);

    MPI_Type_create_darray_c(4, 3, 1, (MPI_Count[]){50}, (int[]){MPI_DISTRIBUTE_CYCLIC}, (int[]){7},
                             (int[]){4}, MPI_ORDER_C, MPI_INT, &outer);
    MPI_Type_get_contents_c(outer, 7, 0, 1, 1, integers, NULL, large, types);
    int expected[] = {4, 3, 1, MPI_DISTRIBUTE_CYCLIC, 7, 4, MPI_ORDER_C};
    CHECK(memcmp(integers, expected, sizeof expected) == 0 && large[0] == 50);
    MPI_Type_free(&outer);

    MPI_Type_get_envelope(MPI_DOUBLE_INT, &integer_count, &address_count, &type_count, &combiner);
    CHECK(type_count == 0 && combiner == MPI_COMBINER_NAMED);
    CHECK_ERROR(MPI_Type_get_contents(MPI_INT, 12, 2, 2, integers, addresses, types), MPI_ERR_TYPE);
}

/* Each level holds the one below twice, so anything that expands the type would never end. */
static void test_huge_types(void)
{
    MPI_Datatype type, larger;
    MPI_Type_vector(9, 1, 2, MPI_CHAR, &type);
    for (MPI_Aint level = 0, span = 32; level < 35; level++, span *= 3) {
        MPI_Type_create_struct(3, (int[]){1, 1, 1}, (MPI_Aint[]){0, span, span + 8},
                               (MPI_Datatype[]){type, MPI_SHORT, type}, &larger);
        MPI_Type_free(&type);
        type = larger;
    }
    MPI_Type_commit(&type);
    CHECK_EQUAL(get_type_size(type), (11LL << 35) - 2);
    int small;
    MPI_Type_size(type, &small);
    CHECK_EQUAL(small, MPI_UNDEFINED);

    MPI_Status status;
    MPI_Count count;
    MPI_Status_set_elements_c(&status, type, (10LL << 35) - 2);
    MPI_Get_count_c(&status, MPI_BYTE, &count);
    CHECK_EQUAL(count, get_type_size(type) - 1);

    CHECK_ERROR(MPI_Type_contiguous(INT_MAX, type, &larger), MPI_ERR_VALUE_TOO_LARGE);
    CHECK_ERROR(MPI_Type_create_hvector(3, 1, INTPTR_MAX, MPI_INT, &larger),
                MPI_ERR_VALUE_TOO_LARGE);
    CHECK_ERROR(MPI_Type_create_resized(MPI_INT, 1, INTPTR_MAX, &larger), MPI_ERR_VALUE_TOO_LARGE);
    MPI_Type_free(&type);
}

static void test_deep_types(void)
{
    enum { LIMIT = 2048, SPAN = 2 * (LIMIT + 9) };
    static char memory[SPAN], packed[SPAN];
    MPI_Datatype type, deeper;
    MPI_Type_vector(10, 1, 2, MPI_CHAR, &type);
    for (int depth = 1; depth < LIMIT; depth++) {
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 2},
                               (MPI_Datatype[]){MPI_BYTE, type}, &deeper);
        MPI_Type_free(&type);
        type = deeper;
    }
    CHECK_ERROR(MPI_Type_dup(type, &deeper), MPI_ERR_TYPE);
    for (int i = 0; i < SPAN; i++)
        memory[i] = (char)(i / 2);
    MPI_Aint position = 0;
    MPI_Type_commit(&type);
    MPI_Pack_external("external32", memory, 1, type, packed, SPAN, &position);
    CHECK_EQUAL(position, SPAN / 2);
    for (int i = 0; i < position; i++)
        CHECK_EQUAL(packed[i], (char)i);
    MPI_Type_free(&type);
}

static void test_bad_arguments(void)
{
    MPI_Datatype type = MPI_INT;
    int one[] = {1}, two[] = {2}, block[] = {MPI_DISTRIBUTE_BLOCK}, data[2] = {0}, position = 1;
    CHECK_ERROR(MPI_Type_free(&type), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Type_indexed(1, (int[]){-1}, one, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Type_create_subarray(1, two, two, one, MPI_ORDER_C, MPI_INT, &type),
                MPI_ERR_ARG);
    CHECK_ERROR(MPI_Type_create_subarray(1, two, one, one, 0, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Type_create_darray(3, 0, 1, two, block, one, two, MPI_ORDER_C, MPI_INT, &type),
                MPI_ERR_ARG);
    CHECK_ERROR(MPI_Type_create_darray(1, 0, 1, two, block, one, one, MPI_ORDER_C, MPI_INT, &type),
                MPI_ERR_ARG);
    CHECK_ERROR(MPI_Pack(two, 1, MPI_INT, data, 4, &position, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
    CHECK_ERROR(MPI_Unpack(two, 4, &position, data, 1, MPI_INT, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
    CHECK(position == 1 && data[0] == 0);
    MPI_Aint size;
    CHECK_ERROR(MPI_Pack_external_size("xdr", 1, MPI_INT, &size), MPI_ERR_UNSUPPORTED_DATAREP);
}

static void test_external32(void)
{
    struct record {
        long negative;
        unsigned long large;
        wchar_t character;
        long double real;
    } record = {-2, 0xfffffffdUL, 0xfffe, -1.5L - 0x1p-63L}, copy = {0};
    unsigned char packed[26], expected[26] = "\xff\xff\xff\xfe\xff\xff\xff\xfd\xff\xfe"
                                             "\xbf\xff\x80\0\0\0\0\0\0\x02";
    MPI_Aint addresses[4], position = 0;
    MPI_Get_address(&record.negative, &addresses[0]);
    MPI_Get_address(&record.large, &addresses[1]);
    MPI_Get_address(&record.character, &addresses[2]);
    MPI_Get_address(&record.real, &addresses[3]);
    MPI_Datatype type, members[] = {MPI_LONG, MPI_UNSIGNED_LONG, MPI_WCHAR, MPI_LONG_DOUBLE};
    MPI_Type_create_struct(4, (int[]){1, 1, 1, 1}, addresses, members, &type);
    MPI_Type_commit(&type);
    MPI_Pack_external("external32", MPI_BOTTOM, 1, type, packed, sizeof packed, &position);
    CHECK(position == sizeof packed && memcmp(packed, expected, sizeof packed) == 0);
    copy = record;
    record = (struct record){1L << 30, ULONG_MAX, -1, 0};
    position = 0;
    MPI_Unpack_external("external32", packed, sizeof packed, &position, MPI_BOTTOM, 1, type);
    CHECK(record.negative == copy.negative && record.large == copy.large);
    CHECK(record.character == copy.character && record.real == copy.real);
    MPI_Type_free(&type);
}

static void *request_f90_types(void *result)
{
    MPI_Datatype *types = result;
    for (int range = 38; range >= 0; range--)
        MPI_Type_create_f90_integer(range, &types[range]);
    return NULL;
}

static void test_f90_types(void)
{
    MPI_Datatype mine[39], others[39], type;
    pthread_t thread;
    pthread_create(&thread, NULL, request_f90_types, others);
    request_f90_types(mine);
    pthread_join(thread, NULL);
    CHECK(memcmp(mine, others, sizeof mine) == 0);
    CHECK(get_type_size(mine[2]) == 1 && get_type_size(mine[9]) == 4 &&
          get_type_size(mine[19]) == 16);
    CHECK_ERROR(MPI_Type_free(&mine[0]), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Type_create_f90_integer(39, &type), MPI_ERR_ARG);

    int integers[2];
    MPI_Type_create_f90_complex(7, MPI_UNDEFINED, &type);
    MPI_Type_get_contents(type, 2, 0, 0, integers, NULL, NULL);
    CHECK(get_type_size(type) == 16 && integers[0] == 7 && integers[1] == MPI_UNDEFINED);
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 8, &type);
    CHECK(type == MPI_REAL8);
    CHECK_ERROR(MPI_Type_match_size(MPI_TYPECLASS_REAL, 3, &type), MPI_ERR_ARG);
    MPI_Type_get_value_index(MPI_DOUBLE, MPI_INT, &type);
    CHECK(type == MPI_DOUBLE_INT);
    MPI_Type_get_value_index(MPI_INT, MPI_LONG, &type);
    CHECK(type == MPI_DATATYPE_NULL);
}

static int count_deletion(MPI_Datatype type, int keyval, void *value, void *unused)
{
    (void)keyval, (void)unused;
    *(MPI_Count *)value += get_type_size(type);
    return MPI_SUCCESS;
}

static void test_names_and_attributes(void)
{
    MPI_Datatype type, copy;
    MPI_Count deleted = 0;
    char name[MPI_MAX_OBJECT_NAME];
    int keyval, length;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, count_deletion, &keyval, NULL);
    MPI_Type_contiguous(3, MPI_CHAR, &type);
    MPI_Type_set_attr(type, keyval, &deleted);
    MPI_Type_set_name(type, "triple");
    MPI_Type_dup(type, &copy);
    MPI_Type_get_name(type, name, &length);
    CHECK_TEXT(name, "triple");
    MPI_Type_get_name(copy, name, &length);
    CHECK_EQUAL(length, 0);
    MPI_Type_get_name(MPI_SHORT_INT, name, &length);
    CHECK_TEXT(name, "MPI_SHORT_INT");
    MPI_Type_free(&type);
    CHECK_EQUAL(deleted, 3);
    MPI_Type_free(&copy);
    CHECK_EQUAL(deleted, 6);
    MPI_Type_free_keyval(&keyval);
}

int main(void)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    check_contents();
    test_huge_types();
    test_deep_types();
    test_bad_arguments();
    test_external32();
    test_f90_types();
    test_names_and_attributes();
    MPI_Finalize();
}
