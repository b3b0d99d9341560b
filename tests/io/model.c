/* Random views, datareps, hints and forms of access agree with a serial model of the file.
 * Every rank generates the same random numbers, and so knows all ranks' accesses.
 * test: ranks=1,2,3,5
 * test: ranks=3 env=TUTTI_IO_STAGING_BYTES=7 env=TUTTI_IO_BUFFERED_BLOCKS=1
 * test: ranks=5 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_PRETEND_PLACEMENT=cyclic */
#include "io/fixture.h"

#include <stdbool.h>

enum {
    TRIAL_COUNT = 250,
    MAX_RANKS = 16,
    MAX_ELEMENTS = 600,
    MAX_COUNT = 40000,
    UNTOUCHED = 0x5a5a5a5a
};
enum { FILE_LIMIT = 4 * MiB, NO_RANK = -1, ALL_RANKS = -2 };
enum positioning { EXPLICIT, INDIVIDUAL, SHARED };
enum synchronism { BLOCKING, NONBLOCKING, SPLIT };

static const struct datarep {
    const char *name;
    int width; /* of an integer */
} datareps[] = {{"native", 4}, {"native", 4}, {"external32", 4}, {"padded", 5}};

/* A tile is the filetype: an array of integer elements, each owned by a rank. */
static struct trial {
    bool is_write, is_collective;
    enum positioning positioning;
    enum synchronism synchronism;
    const struct datarep *datarep;
    int displacement, element_count, owners[MAX_ELEMENTS];
    int offsets[MAX_RANKS], counts[MAX_RANKS];
    int memory_stride;
    uint32_t salt;
} trial;

static uint64_t random_state;
static unsigned char model[FILE_LIMIT], actual[FILE_LIMIT];
static int64_t model_size;
static uint32_t memory[2 * MAX_COUNT + 1];

static int get_random(int limit) { return random_below(&random_state, limit); }

/* "padded" is big-endian, with a fifth byte. */
static void encode_value(uint32_t value, unsigned char *bytes)
{
    bool is_native = strcmp(trial.datarep->name, "native") == 0;
    for (int i = 0; i < trial.datarep->width; i++)
        bytes[i] = i == 4 ? 0xee : (unsigned char)(value >> 8 * (is_native ? i : 3 - i));
}

static uint32_t decode_value(const unsigned char *bytes)
{
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return strcmp(trial.datarep->name, "native") == 0 ? value : __builtin_bswap32(value);
}

static int write_padded(void *values, MPI_Datatype type, int count, void *bytes,
                        MPI_Offset position, void *unused)
{
    (void)unused;
    MPI_Aint lower_bound, extent;
    CHECK_SUCCESS(MPI_Type_get_extent(type, &lower_bound, &extent));
    for (int64_t i = 0; i < count; i++)
        encode_value(((uint32_t *)values)[(position + i) * extent / 4],
                     (unsigned char *)bytes + 5 * i);
    return MPI_SUCCESS;
}

static int read_padded(void *values, MPI_Datatype type, int count, void *bytes, MPI_Offset position,
                       void *unused)
{
    (void)type, (void)unused;
    for (int64_t i = 0; i < count; i++)
        ((uint32_t *)values)[(position + i) * trial.memory_stride] =
            decode_value((unsigned char *)bytes + 5 * i);
    return MPI_SUCCESS;
}

static int get_padded_extent(MPI_Datatype type, MPI_Aint *extent, void *unused)
{
    (void)unused;
    CHECK(type == MPI_UINT32_T);
    *extent = 5;
    return MPI_SUCCESS;
}

/* Lists the elements of `owner`, and returns their count. */
static int list_elements(int owner, int *elements)
{
    int count = 0;
    for (int i = 0; i < trial.element_count; i++)
        if (trial.owners[i] == owner || trial.owners[i] == ALL_RANKS)
            elements[count++] = i;
    return count;
}

static void generate_tile(void)
{
    bool is_regular = get_random(2), has_holes = get_random(2);
    int max_length = 1 + get_random(get_random(2) ? 3 : 100);
    trial.element_count = 1 + get_random(MAX_ELEMENTS);
    for (int i = 0, segment = 0; i < trial.element_count; segment++) {
        int owner =
            (is_regular ? segment : get_random(1000)) % (rank_count + has_holes) - has_holes;
        if (owner != NO_RANK &&
            (trial.positioning == SHARED || (!trial.is_write && get_random(4) == 0)))
            owner = ALL_RANKS;
        for (int remaining = is_regular ? max_length : 1 + get_random(max_length);
             remaining-- > 0 && i < trial.element_count;)
            trial.owners[i++] = owner;
    }
}

static void generate_trial(void)
{
    trial.is_write = get_random(2);
    trial.is_collective = get_random(4) > 0;
    trial.positioning = get_random(3);
    trial.synchronism = get_random(trial.is_collective ? 3 : 2);
    if (trial.is_collective && trial.positioning == SHARED && trial.synchronism == NONBLOCKING)
        trial.synchronism = SPLIT;
    trial.datarep = &datareps[get_random(4)];
    trial.displacement = get_random(3000);
    trial.memory_stride = 1 + get_random(2);
    trial.salt = (uint32_t)random_next(&random_state);
    generate_tile();
    int scale = get_random(12) ? 2000 : MAX_COUNT;
    for (int owner = 0, elements[MAX_ELEMENTS]; owner < rank_count; owner++) {
        int max_count = list_elements(owner, elements) *
                        (FILE_LIMIT / 8 / trial.element_count / (rank_count + 1));
        trial.counts[owner] = get_random(8) ? get_random(scale) % (max_count + 1) : 0;
        trial.offsets[owner] = get_random(200) % (max_count + 1);
        if (trial.positioning == SHARED && owner > 0)
            trial.offsets[owner] = trial.offsets[owner - 1] + trial.counts[owner - 1];
    }
}

/* Combines a vector and an indexed type, which have different dataloops. */
static MPI_Datatype create_element_type(const int *elements, int count)
{
    int length = 1, regular_count = 0;
    while (length < count && elements[length] == elements[0] + length)
        length++;
    int stride = length < count ? elements[length] - elements[0] : 0;
    while (regular_count < count && elements[regular_count] == elements[0] +
                                                                   regular_count / length * stride +
                                                                   regular_count % length)
        regular_count++;
    regular_count -= regular_count % length;
    MPI_Datatype parts[2], element_type;
    MPI_Type_vector(regular_count / length, length, stride, MPI_UINT32_T, &parts[0]);
    MPI_Type_create_indexed_block(count - regular_count, 1, elements + regular_count, MPI_UINT32_T,
                                  &parts[1]);
    MPI_Aint first = count ? (MPI_Aint)elements[0] * trial.datarep->width : 0;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){first, 0}, parts, &element_type);
    MPI_Type_free(&parts[0]);
    MPI_Type_free(&parts[1]);
    return element_type;
}

static void apply_view(MPI_File file)
{
    static const char *const block_sizes[] = {"64", "1000", "4096", "30000", "1048576"};
    int elements[MAX_ELEMENTS] = {0}, count = list_elements(rank, elements);
    MPI_Datatype element_type = create_element_type(elements, count), tile;
    MPI_Type_create_resized(element_type, 0, (MPI_Aint)trial.element_count * trial.datarep->width,
                            &tile);
    MPI_Type_commit(&tile);
    MPI_Info hints;
    MPI_Info_create(&hints);
    bool is_large = trial.counts[0] > 2000;
    MPI_Info_set(hints, "cb_buffer_size",
                 block_sizes[is_large ? 2 + get_random(3) : get_random(5)]);
    MPI_Info_set(hints, "cb_nodes",
                 (char[]){(char)('1' + get_random(rank_count < 9 ? rank_count : 9)), 0});
    CHECK_SUCCESS(MPI_File_set_view(file, trial.displacement, MPI_UINT32_T, tile,
                                    trial.datarep->name, hints));
    CHECK_SUCCESS(MPI_File_set_atomicity(file, get_random(10) == 0));
    MPI_Info_free(&hints);
    MPI_Type_free(&tile);
    MPI_Type_free(&element_type);
}

/* Expands to the read or the write call. */
#define READ_OR_WRITE(read, write, ...) \
    CHECK_SUCCESS(trial.is_write ? MPI_File_##write(__VA_ARGS__) : MPI_File_##read(__VA_ARGS__))
#define CALL(form, ...) READ_OR_WRITE(read##form, write##form, file, __VA_ARGS__)
#define START(form, ...) READ_OR_WRITE(iread##form, iwrite##form, file, __VA_ARGS__)
#define DATA memory, trial.counts[rank], type

static void call_blocking(MPI_File file, MPI_Datatype type, MPI_Status *status)
{
    if (trial.positioning == EXPLICIT && trial.is_collective)
        CALL(_at_all, trial.offsets[rank], DATA, status);
    else if (trial.positioning == EXPLICIT)
        CALL(_at, trial.offsets[rank], DATA, status);
    else if (trial.positioning == INDIVIDUAL && trial.is_collective)
        CALL(_all, DATA, status);
    else if (trial.positioning == INDIVIDUAL)
        CALL(, DATA, status);
    else if (trial.is_collective)
        CALL(_ordered, DATA, status);
    else
        CALL(_shared, DATA, status);
}

static void call_nonblocking(MPI_File file, MPI_Datatype type, MPI_Request *request)
{
    if (trial.positioning == EXPLICIT && trial.is_collective)
        START(_at_all, trial.offsets[rank], DATA, request);
    else if (trial.positioning == EXPLICIT)
        START(_at, trial.offsets[rank], DATA, request);
    else if (trial.positioning == INDIVIDUAL && trial.is_collective)
        START(_all, DATA, request);
    else if (trial.positioning == INDIVIDUAL)
        START(, DATA, request);
    else
        START(_shared, DATA, request);
}

static void call_split(MPI_File file, MPI_Datatype type, MPI_Status *status)
{
    if (trial.positioning == EXPLICIT) {
        CALL(_at_all_begin, trial.offsets[rank], DATA);
        CALL(_at_all_end, memory, status);
    } else if (trial.positioning == INDIVIDUAL) {
        CALL(_all_begin, DATA);
        CALL(_all_end, memory, status);
    } else {
        CALL(_ordered_begin, DATA);
        CALL(_ordered_end, memory, status);
    }
}

/* Returns the count that the status gives. */
static int64_t access_file(MPI_File file)
{
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_UINT32_T, 0, (MPI_Aint)4 * trial.memory_stride, &type);
    MPI_Type_commit(&type);
    MPI_Status status;
    MPI_Request request = MPI_REQUEST_NULL;
    if (trial.synchronism == NONBLOCKING)
        call_nonblocking(file, type, &request);
    else
        (trial.synchronism == SPLIT ? call_split : call_blocking)(file, type, &status);
    MPI_Type_free(&type);
    if (trial.synchronism == NONBLOCKING)
        CHECK_SUCCESS(MPI_Wait(&request, &status));
    return get_element_count(&status, MPI_UINT32_T);
}

/* Independent accesses through the shared pointer go in the order of the ranks. */
static int64_t seek_and_access(MPI_File file)
{
    bool is_shared = trial.positioning == SHARED, is_serialized = is_shared && !trial.is_collective;
    CHECK_SUCCESS(is_shared ? MPI_File_seek_shared(file, trial.offsets[0], MPI_SEEK_SET)
                            : MPI_File_seek(file, trial.offsets[rank], MPI_SEEK_SET));
    if (is_serialized && rank > 0)
        MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    int64_t count = access_file(file);
    if (is_serialized && rank + 1 < rank_count)
        MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);

    MPI_Offset pointer;
    CHECK_SUCCESS(
        (is_shared ? MPI_File_get_position_shared : MPI_File_get_position)(file, &pointer));
    int last = is_shared ? rank_count - 1 : rank;
    CHECK_EQUAL(pointer,
                trial.offsets[last] + (trial.positioning == EXPLICIT ? 0 : trial.counts[last]));
    return count;
}

static uint32_t compute_value(int owner, int64_t index)
{
    return trial.salt + (uint32_t)(owner * 0x10001000LL + index * 0x01030507);
}

/* Applies the access of `owner` to the model, and checks this rank's against it. Returns the count.
 */
static int64_t simulate_access(int owner)
{
    int elements[MAX_ELEMENTS], tile_element_count = list_elements(owner, elements),
                                width = trial.datarep->width;
    int64_t index = 0;
    for (; index < trial.counts[owner]; index++) {
        int64_t etype = trial.offsets[owner] + index;
        int64_t offset = trial.displacement + (etype / tile_element_count * trial.element_count +
                                               elements[etype % tile_element_count]) *
                                                  width;
        if (trial.is_write) {
            encode_value(compute_value(owner, index), &model[offset]);
            model_size = offset + width > model_size ? offset + width : model_size;
        } else if (offset + width > model_size) {
            break;
        } else if (owner == rank) {
            CHECK_EQUAL(memory[index * trial.memory_stride], decode_value(&model[offset]));
        }
    }
    return index;
}

/* The file ends between integers, for all views, so that counts are whole. */
static void resize_file(MPI_File file)
{
    int64_t width = trial.datarep->width;
    int64_t size = get_random(3) ? model_size % (200 * KiB) : get_random(20000);
    size += (width - (size - trial.displacement) % width) % width;
    CHECK_SUCCESS(MPI_File_set_size(file, size));
    if (size < model_size)
        memset(model + size, 0, (size_t)(model_size - size));
    model_size = size;
}

static void run_trial(MPI_File file)
{
    generate_trial();
    apply_view(file);
    resize_file(file);
    int64_t used_count = (int64_t)trial.counts[rank] * trial.memory_stride;
    for (int64_t i = 0; i <= used_count; i++)
        memory[i] = trial.is_write ? compute_value(rank, i / trial.memory_stride) : UNTOUCHED;
    int64_t count = seek_and_access(file);
    for (int owner = 0; owner < rank_count; owner++) {
        int64_t expected = simulate_access(owner);
        CHECK_EQUAL(owner == rank ? count : expected, expected);
    }
    for (int64_t i = 0; i <= used_count && !trial.is_write; i++)
        if (i % trial.memory_stride || i >= count * trial.memory_stride)
            CHECK_EQUAL(memory[i], UNTOUCHED);
    if (rank == 0) {
        CHECK_EQUAL(read_without_mpi("scratch", actual, sizeof actual), model_size);
        CHECK(memcmp(actual, model, (size_t)model_size) == 0);
    }
}

int main(void)
{
    MPI_Init(NULL, NULL);
    enter_test_directory("/dev/shm");
    CHECK(rank_count <= MAX_RANKS);
    random_state = test_seed() * 100 + (uint64_t)rank_count;
    CHECK_SUCCESS(
        MPI_Register_datarep("padded", read_padded, write_padded, get_padded_extent, NULL));
    MPI_File file = open_scratch_file();
    for (int i = 0; i < TRIAL_COUNT; i++)
        run_trial(file);
    CHECK_SUCCESS(MPI_File_close(&file));
    leave_test_directory();
    return MPI_Finalize();
}
