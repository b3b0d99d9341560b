/* The procedures that MPI 3.0 removed and legacy applications still call. Their addresses and
 * extents are default integers. */
#include "bindings/fortran/library/arguments.h"

#define PROCEDURE(name) FORTRAN_NAMES(name, mpi_##name##_, pmpi_##name##_)

/* The addresses that MPI_ADDRESS has truncated: an open-addressing hash table whose key is the low
 * 32 bits. 0 marks an empty slot. */
static struct {
    atomic_flag lock;
    MPI_Aint *slots;
    size_t count, capacity;
} truncated = {.lock = ATOMIC_FLAG_INIT};

static void lock_truncated_addresses(void)
{
    while (atomic_flag_test_and_set(&truncated.lock)) {
    }
}

static MPI_Aint *find_address_slot(int low_bits)
{
    size_t index = hash_mix64((uint32_t)low_bits) % truncated.capacity;
    while (truncated.slots[index] && (int)truncated.slots[index] != low_bits)
        index = (index + 1) % truncated.capacity;
    return &truncated.slots[index];
}

static void record_truncated_address(MPI_Aint full_address)
{
    lock_truncated_addresses();
    if (2 * truncated.count >= truncated.capacity) {
        MPI_Aint *old_slots = truncated.slots;
        size_t old_capacity = truncated.capacity;
        truncated.capacity = old_capacity ? 2 * old_capacity : 64;
        truncated.slots = tutti_allocate(truncated.capacity * sizeof *old_slots);
        for (size_t i = 0; i < old_capacity; i++)
            if (old_slots[i])
                *find_address_slot((int)old_slots[i]) = old_slots[i];
        free(old_slots);
    }
    MPI_Aint *slot = find_address_slot((int)full_address);
    truncated.count += !*slot;
    *slot = full_address;
    atomic_flag_clear(&truncated.lock);
}

/* If all `displacements` are results of MPI_ADDRESS, the datatype is meant for MPI_BOTTOM, and they
 * get their high bits back. */
static void restore_addresses(MPI_Aint *displacements, int count)
{
    lock_truncated_addresses();
    bool are_addresses = truncated.count > 0;
    for (int i = 0; i < count && are_addresses; i++)
        are_addresses = *find_address_slot((int)displacements[i]) != 0;
    for (int i = 0; i < count && are_addresses; i++)
        displacements[i] = *find_address_slot((int)displacements[i]);
    atomic_flag_clear(&truncated.lock);
}

/* The low bits are enough for the distance between two variables. */
static void address(void *location, int *low_bits, int *ierror)
{
    MPI_Aint full_address = (MPI_Aint)convert_buffer(location);
    *low_bits = (int)full_address;
    if (full_address)
        record_truncated_address(full_address);
    *ierror = MPI_SUCCESS;
}

/* Stores `lower_weight` * lower bound + `extent_weight` * extent in `*result`, or MPI_UNDEFINED if
 * that overflows an int. */
static int get_weighted_bounds(int type, int lower_weight, int extent_weight, int *result)
{
    MPI_Aint lower = 0, extent = 0;
    int error = ABI_CALL(Type_get_extent)(HANDLE_TO_C(Datatype, type), &lower, &extent);
    MPI_Aint sum = lower_weight * lower + extent_weight * extent;
    *result = sum == (int)sum ? (int)sum : ABI_VALUE(UNDEFINED);
    return error;
}

static void type_lb(const int *type, int *bound, int *ierror)
{
    *ierror = get_weighted_bounds(*type, 1, 0, bound);
}
static void type_ub(const int *type, int *bound, int *ierror)
{
    *ierror = get_weighted_bounds(*type, 1, 1, bound);
}

static void type_extent(const int *type, int *extent, int *ierror)
{
    *ierror = get_weighted_bounds(*type, 0, 1, extent);
}

static MPI_Aint *widen_to_aint(struct fortran_scratch *scratch, const int *values, int count)
{
    MPI_Aint *wide = fortran_scratch_allocate(scratch, count, sizeof *wide);
    for (int i = 0; i < count; i++)
        wide[i] = values[i];
    restore_addresses(wide, count);
    return wide;
}

/* The bindings of the calls that replaced them. */
EXPORTED void pmpi_type_create_hvector_(int *, int *, MPI_Aint *, int *, int *, int *),
    pmpi_type_create_hindexed_(int *, int *, MPI_Aint *, int *, int *, int *),
    pmpi_type_create_struct_(int *, int *, MPI_Aint *, int *, int *, int *),
    pmpi_comm_create_errhandler_(void *, int *, int *),
    pmpi_comm_set_errhandler_(int *, int *, int *), pmpi_comm_get_errhandler_(int *, int *, int *);

static void type_hvector(int *count, int *length, const int *stride, int *old_type, int *new_type,
                         int *ierror)
{
    pmpi_type_create_hvector_(count, length, &(MPI_Aint){*stride}, old_type, new_type, ierror);
}

static void type_hindexed(int *count, int *lengths, const int *displacements, int *old_type,
                          int *new_type, int *ierror)
{
    FORTRAN_SCRATCH(scratch);
    pmpi_type_create_hindexed_(count, lengths, widen_to_aint(&scratch, displacements, *count),
                               old_type, new_type, ierror);
}

static void type_struct(int *count, int *lengths, const int *displacements, int *types,
                        int *new_type, int *ierror)
{
    FORTRAN_SCRATCH(scratch);
    pmpi_type_create_struct_(count, lengths, widen_to_aint(&scratch, displacements, *count), types,
                             new_type, ierror);
}

static void errhandler_create(void *function, int *errhandler, int *ierror)
{
    pmpi_comm_create_errhandler_(function, errhandler, ierror);
}

static void errhandler_set(int *comm, int *errhandler, int *ierror)
{
    pmpi_comm_set_errhandler_(comm, errhandler, ierror);
}

static void errhandler_get(int *comm, int *errhandler, int *ierror)
{
    pmpi_comm_get_errhandler_(comm, errhandler, ierror);
}

PROCEDURE(address);
PROCEDURE(type_lb);
PROCEDURE(type_ub);
PROCEDURE(type_extent);
PROCEDURE(type_hvector);
PROCEDURE(type_hindexed);
PROCEDURE(type_struct);
PROCEDURE(errhandler_create);
PROCEDURE(errhandler_set);
PROCEDURE(errhandler_get);
