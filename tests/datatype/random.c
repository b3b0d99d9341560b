/* Compares packing, queries and messages with random nested types against their type maps.
 * test: unit ranks=2
 * test: unit ranks=2 env=TUTTI_REP_MOVSB_MIN_BYTES=0 env=TUTTI_SHM_REP_MOVSB_MIN_BYTES=0
 * test: unit ranks=2 env=TUTTI_SHM_REP_MOVSB_MIN_BYTES=1024M env=TUTTI_NONTEMPORAL_MIN_BYTES=0
 * test: unit env=TUTTI_VECTORS=baseline
 */
#include "datatype/buffer.h"
#include "model.h"

enum { ROUNDS = 1200, UNTOUCHED = 0xee, MARGIN = 64 };

/* Some elements of a type in memory, and their stream. */
struct sample {
    MPI_Datatype handle;
    struct datatype *type;
    int count;
    struct model all;
    int64_t *places; /* of each byte of the stream */
    int64_t span;
    bool overlaps;
    unsigned char *memory, *stream, *unpacked, *scratch;
};

static void *get_base(const struct sample *sample, unsigned char *memory)
{
    return (void *)((uintptr_t)memory + MARGIN - (uintptr_t)sample->all.low);
}

static void fill_sample(struct sample *sample)
{
    const struct model *all = &sample->all;
    size_t span = (size_t)(sample->span = all->high - all->low + 2 * MARGIN);
    sample->memory = calloc(span, 1);
    sample->unpacked = memset(malloc(span), UNTOUCHED, span);
    sample->scratch = malloc(span);
    sample->stream = malloc((size_t)all->size + 1);
    sample->places = malloc(((size_t)all->size + 1) * sizeof(int64_t));
    int64_t next = 0;
    for (int i = 0; i < all->count; i++) {
        for (int byte = 0; byte < all->items[i].basic->size; byte++, next++) {
            int64_t at = (sample->places[next] = all->items[i].at + byte) - all->low + MARGIN;
            sample->overlaps |= sample->memory[at] != 0;
            if (!sample->memory[at])
                sample->memory[at] = (unsigned char)random_between(1, UNTOUCHED - 1);
            sample->stream[next] = sample->unpacked[at] = sample->memory[at];
        }
    }
}

static void *blank_base(struct sample *sample)
{
    return get_base(sample, memset(sample->scratch, UNTOUCHED, (size_t)sample->span));
}

static void check_unpacked(const struct sample *sample)
{
    CHECK(memcmp(sample->scratch, sample->unpacked, (size_t)sample->span) == 0);
}

static void check_bounds(MPI_Datatype type, const struct model *model)
{
    MPI_Count size, lower, extent;
    MPI_Type_size_c(type, &size);
    CHECK_EQUAL(size, model->size);
    MPI_Type_get_extent_c(type, &lower, &extent);
    CHECK_EQUAL(lower, model->lower);
    CHECK_EQUAL(extent, get_extent(model));
    MPI_Type_get_true_extent_c(type, &lower, &extent);
    CHECK_EQUAL(lower, model->low);
    CHECK_EQUAL(extent, model->high - model->low);
}

static void check_ranges(struct sample *sample, int longest)
{
    struct buffer from = buffer_make(get_base(sample, sample->memory), sample->count, sample->type);
    struct buffer to = buffer_make(blank_base(sample), sample->count, sample->type);
    unsigned char *piece = malloc((size_t)longest + 1);
    for (int64_t offset = 0, length; offset < from.bytes; offset += length) {
        length = min64(random_between(1, longest), from.bytes - offset);
        piece[length] = UNTOUCHED;
        buffer_pack(&from, offset, length, piece);
        CHECK(memcmp(piece, sample->stream + offset, (size_t)length) == 0);
        CHECK_EQUAL(piece[length], UNTOUCHED);
        buffer_unpack(&to, offset, length, piece);
    }
    check_unpacked(sample);
    blank_base(sample);
    buffer_copy(&to, &from, from.bytes);
    check_unpacked(sample);
    free(piece);
}

static void check_segments(const struct sample *sample, const struct datatype *type)
{
    int64_t end = random_between(0, (int)sample->all.size), offset = random_between(0, (int)end);
    while (offset < end) {
        struct datatype_segment runs[9];
        int count = datatype_get_segments(type, offset, end - offset, runs, random_between(1, 9));
        CHECK(count > 0);
        for (struct datatype_segment *run = runs; run < runs + count; run++) {
            CHECK(run->length > 0 && offset + run->length <= end);
            CHECK(run == runs || run[-1].displacement + run[-1].length != run->displacement);
            for (int64_t i = 0; i < run->length; i++)
                CHECK_EQUAL(run->displacement + i, sample->places[offset++]);
        }
    }
}

static void check_packing(struct sample *sample)
{
    int size = (int)sample->all.size, position = 0;
    unsigned char *packed = malloc((size_t)size + 1);
    void *from = get_base(sample, sample->memory);
    MPI_Pack(from, sample->count, sample->handle, packed, size, &position, MPI_COMM_SELF);
    CHECK(position == size && memcmp(packed, sample->stream, (size_t)size) == 0);
    position = 0;
    MPI_Unpack(packed, size, &position, blank_base(sample), sample->count, sample->handle,
               MPI_COMM_SELF);
    check_unpacked(sample);

    MPI_Aint written = 0, read = 0;
    MPI_Pack_external("external32", from, sample->count, sample->handle, packed, size, &written);
    for (int i = 0, start = 0; i < sample->all.count; start += sample->all.items[i++].basic->size)
        for (int byte = 0, width = sample->all.items[i].basic->size; byte < width; byte++)
            CHECK_EQUAL(packed[start + byte], sample->stream[start + width - 1 - byte]);
    MPI_Unpack_external("external32", packed, size, &read, blank_base(sample), sample->count,
                        sample->handle);
    CHECK(written == size && read == size);
    check_unpacked(sample);
    free(packed);
}

/* Sends the first few basic elements, which both ranks choose alike. */
static void check_message(struct sample *sample, int peer)
{
    int elements = random_between(0, sample->all.count), bytes = 0, found;
    for (int i = 0; i < elements; i++)
        bytes += sample->all.items[i].basic->size;
    MPI_Status status;
    MPI_Sendrecv(sample->stream, bytes, MPI_PACKED, peer, 0, blank_base(sample), sample->count,
                 sample->handle, peer, 0, MPI_COMM_WORLD, &status);
    MPI_Get_elements(&status, sample->handle, &found);
    CHECK_EQUAL(found, elements);
    MPI_Status_set_elements(&status, sample->handle, elements);
    MPI_Get_count(&status, MPI_BYTE, &found);
    CHECK_EQUAL(found, bytes);

    MPI_Sendrecv(get_base(sample, sample->memory), sample->count, sample->handle, peer, 0,
                 blank_base(sample), sample->count, sample->handle, peer, 0, MPI_COMM_WORLD,
                 &status);
    check_unpacked(sample);
}

static void check_type(struct model *model, int peer)
{
    check_bounds(model->type, model);
    MPI_Type_commit(&model->type);
    struct sample sample = {.handle = model->type,
                            .type = object_find(&datatype_pool, model->type),
                            .count =
                                random_between(0, 2) ? random_length() : random_between(1, 300),
                            .all = empty_model()};
    while (sample.count > 1 && (sample.count * model->count > MAX_ITEMS ||
                                sample.count * llabs(get_extent(model)) > FARTHEST))
        sample.count /= 2;
    append_copies(&sample.all, model, 0, sample.count);
    find_bounds(&sample.all);
    fill_sample(&sample);
    check_ranges(&sample, 20);
    check_ranges(&sample, 3000);
    check_segments(&sample, sample.type);
    check_packing(&sample);
    if (!sample.overlaps)
        check_message(&sample, peer);
    void *owned[] = {sample.all.items, sample.places,   sample.memory,
                     sample.stream,    sample.unpacked, sample.scratch};
    for (size_t i = 0; i < ARRAY_LENGTH(owned); i++)
        free(owned[i]);
}

int main(void)
{
    int rank, ranks;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    state = test_seed() + (uint64_t)ranks;
    for (int round = 0; round < ROUNDS; round++) {
        struct model model = random_model(round % 5);
        check_type(&model, ranks - 1 - rank);
        free_model(&model);
    }
    MPI_Finalize();
}
