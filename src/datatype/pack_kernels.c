/* Each loop is instantiated for each branch-free method of copying one segment. */
#include "datatype/pack_kernels.h"

#include "cpu/copy_avx512.h"

enum copy_method {
    COPY_EXACT,       /* the segment has exactly `width` bytes */
    COPY_OVERLAP_2,   /* up to twice that: two overlapping moves */
    COPY_OVERLAP_4,   /* up to four times that */
    COPY_MASKED,      /* at most `width` bytes */
    COPY_MASKED_LOOP, /* any length, in steps of `width` */
    COPY_GENERIC
};

ALWAYS_INLINE void move_segment(char *destination, const char *source, int64_t length,
                                enum copy_method method, int width)
{
    int64_t last = length - width, done = 0;
    switch (method) {
    case COPY_EXACT:
        memcpy(destination, source, (size_t)width);
        break;
    case COPY_OVERLAP_4:
        memcpy(destination + min64(width, last), source + min64(width, last), (size_t)width);
        memcpy(destination + max64(last - width, 0), source + max64(last - width, 0),
               (size_t)width);
        /* fall through */
    case COPY_OVERLAP_2:
        memcpy(destination, source, (size_t)width);
        memcpy(destination + last, source + last, (size_t)width);
        break;
    case COPY_MASKED_LOOP:
        for (; done < last; done += width)
            copy_masked(destination + done, source + done, (size_t)width, width);
        /* fall through */
    case COPY_MASKED:
        copy_masked(destination + done, source + done, (size_t)(length - done), width);
        break;
    case COPY_GENERIC:
        copy_bytes(destination, source, (size_t)length);
        break;
    }
}

enum { GROUP_SIZE = 4, MAX_EXACT_WIDTH = 16 };

/* Loads all short segments before storing any, which lets the compiler merge the stores. */
ALWAYS_INLINE void move_group(uintptr_t destination, uintptr_t destination_stride, uintptr_t source,
                              uintptr_t source_stride, int64_t length, enum copy_method method,
                              int width)
{
    alignas(MAX_EXACT_WIDTH) char loaded[GROUP_SIZE * MAX_EXACT_WIDTH];
#pragma GCC unroll 4
    for (size_t i = 0; i < GROUP_SIZE; i++)
        move_segment(method == COPY_EXACT ? loaded + i * (size_t)width
                                          : (char *)(destination + i * destination_stride),
                     (char *)(source + i * source_stride), length, method, width);
    if (method != COPY_EXACT)
        return;
#pragma GCC unroll 4
    for (size_t i = 0; i < GROUP_SIZE; i++)
        memcpy((char *)(destination + i * destination_stride), loaded + i * (size_t)width,
               (size_t)width);
}

/* Addresses advance once per group: a dependent chain of additions would allow only one move per
 * cycle. They are integers because the last advance may leave the address space. */
ALWAYS_INLINE void move_row(uintptr_t destination, uintptr_t source,
                            const struct segment_grid *grid, enum copy_method method, int width)
{
    uintptr_t destination_stride = (uintptr_t)grid->destination.column,
              source_stride = (uintptr_t)grid->source.column;
    /* Grouping gains nothing for the methods that loop. */
    int64_t groups = method < COPY_MASKED_LOOP ? grid->columns / GROUP_SIZE : 0;
    int64_t remaining = grid->columns - groups * GROUP_SIZE;
    for (; groups > 0; groups--) {
        move_group(destination, destination_stride, source, source_stride, grid->length, method,
                   width);
        destination += GROUP_SIZE * destination_stride;
        source += GROUP_SIZE * source_stride;
    }
    for (; remaining > 0; remaining--, destination += destination_stride, source += source_stride)
        move_segment((char *)destination, (char *)source, grid->length, method, width);
}

ALWAYS_INLINE void move_rows(char *destination, const char *source, struct segment_grid grid,
                             enum copy_method method, int width)
{
    for (int64_t row = 0; row < grid.rows; row++)
        move_row((uintptr_t)(destination + row * grid.destination.row),
                 (uintptr_t)(source + row * grid.source.row), &grid, method, width);
}

/* Usually one side is packed without gaps, so its stride becomes a compile-time constant. */
ALWAYS_INLINE void move_grid(char *destination, const char *source, struct segment_grid grid,
                             enum copy_method method, int width)
{
    if (method == COPY_EXACT && grid.destination.column == width) {
        grid.destination.column = width;
        move_rows(destination, source, grid, method, width);
    } else if (method == COPY_EXACT && grid.source.column == width) {
        grid.source.column = width;
        move_rows(destination, source, grid, method, width);
    } else {
        move_rows(destination, source, grid, method, width);
    }
}

ALWAYS_INLINE void move_entries(const struct dataloop_entry *entry,
                                const struct dataloop_entry *end, char *memory, char *stream,
                                bool is_pack, enum copy_method method, int width)
{
    int64_t start = entry->start;
    uintptr_t origin = (uintptr_t)stream - (uintptr_t)start;
#pragma GCC unroll 4
    for (; entry != end; entry++) {
        int64_t next = entry[1].start;
        char *user_address = memory + entry->displacement,
             *packed = (char *)(origin + (uintptr_t)start);
        move_segment(is_pack ? packed : user_address, is_pack ? user_address : packed, next - start,
                     method, width);
        start = next;
    }
}

#define DEFINE_PACK_KERNEL(name, target, method, width)                               \
    target static void name##_grid(char *destination, const char *source,             \
                                   const struct segment_grid *grid)                   \
    {                                                                                 \
        move_grid(destination, source, *grid, method, width);                         \
    }                                                                                 \
    target static void name##_entries(const struct dataloop_entry *entry,             \
                                      const struct dataloop_entry *end, char *memory, \
                                      char *stream, bool is_pack)                     \
    {                                                                                 \
        if (is_pack)                                                                  \
            move_entries(entry, end, memory, stream, true, method, width);            \
        else                                                                          \
            move_entries(entry, end, memory, stream, false, method, width);           \
    }                                                                                 \
    static const struct pack_kernel name = {name##_grid, name##_entries}

DEFINE_PACK_KERNEL(exact_1, , COPY_EXACT, 1);
DEFINE_PACK_KERNEL(exact_2, , COPY_EXACT, 2);
DEFINE_PACK_KERNEL(exact_4, , COPY_EXACT, 4);
DEFINE_PACK_KERNEL(exact_8, , COPY_EXACT, 8);
DEFINE_PACK_KERNEL(exact_16, , COPY_EXACT, 16);
DEFINE_PACK_KERNEL(overlap2_4, , COPY_OVERLAP_2, 4);
DEFINE_PACK_KERNEL(overlap2_8, , COPY_OVERLAP_2, 8);
DEFINE_PACK_KERNEL(overlap2_16, , COPY_OVERLAP_2, 16);
DEFINE_PACK_KERNEL(overlap2_32, , COPY_OVERLAP_2, 32);
DEFINE_PACK_KERNEL(overlap4_4, , COPY_OVERLAP_4, 4);
DEFINE_PACK_KERNEL(overlap4_8, , COPY_OVERLAP_4, 8);
DEFINE_PACK_KERNEL(generic, , COPY_GENERIC, 0);
DEFINE_PACK_KERNEL(masked_16, MASKED_TARGET, COPY_MASKED, 16);
DEFINE_PACK_KERNEL(masked_32, MASKED_TARGET, COPY_MASKED, 32);
DEFINE_PACK_KERNEL(masked_64, MASKED_TARGET, COPY_MASKED, 64);
DEFINE_PACK_KERNEL(masked_loop, MASKED_TARGET, COPY_MASKED_LOOP, 64);

static const struct pack_kernel *select_masked_kernel(int64_t min_length, int64_t max_length)
{
    if (max_length <= 64)
        return max_length <= 16 ? &masked_16 : max_length <= 32 ? &masked_32 : &masked_64;
    return min_length < KiB ? &masked_loop : &generic;
}

static const struct pack_kernel *select_overlapping_kernel(int64_t min_length, int64_t max_length)
{
    static const struct {
        int min_length, max_length;
        const struct pack_kernel *kernel;
    } choices[] = {{4, 8, &overlap2_4},    {8, 16, &overlap2_8}, {16, 32, &overlap2_16},
                   {32, 64, &overlap2_32}, {4, 16, &overlap4_4}, {8, 32, &overlap4_8}};
    for (size_t i = 0; i < ARRAY_LENGTH(choices); i++)
        if (min_length >= choices[i].min_length && max_length <= choices[i].max_length)
            return choices[i].kernel;
    return &generic;
}

const struct pack_kernel *pack_kernel_select(int64_t min_length, int64_t max_length)
{
    static const struct pack_kernel *const exact[] = {
        [1] = &exact_1, [2] = &exact_2, [4] = &exact_4, [8] = &exact_8, [16] = &exact_16};
    if (min_length == max_length && max_length < (int64_t)ARRAY_LENGTH(exact) && exact[max_length])
        return exact[max_length];
    return cpu_has_masked_copy() ? select_masked_kernel(min_length, max_length)
                                 : select_overlapping_kernel(min_length, max_length);
}

void pack_copy_strided(struct strided_segments strided, char *memory, char *stream, bool is_pack)
{
    struct grid_strides unpacked = {0, strided.stride}, packed = {0, strided.length};
    struct segment_grid grid = {1, strided.count, strided.length, is_pack ? packed : unpacked,
                                is_pack ? unpacked : packed};
    pack_kernel_select(strided.length, strided.length)
        ->copy_grid(is_pack ? stream : memory, is_pack ? memory : stream, &grid);
}

/* Builds the shuffle for `copies` repetitions of `segments`, `stride` apart. Its unpacked side
 * starts at displacement `low`. */
static struct shuffle make_shuffle(const struct datatype_segment *segments, int count, int64_t low,
                                   int64_t copies, int64_t stride, bool is_pack)
{
    struct shuffle shuffle = {0};
    int64_t packed = 0;
    for (int64_t copy = 0; copy < copies; copy++) {
        for (const struct datatype_segment *segment = segments; segment < segments + count;
             packed += segment++->length) {
            int64_t unpacked = copy * stride + segment->displacement - low;
            int64_t destination = is_pack ? packed : unpacked, source = is_pack ? unpacked : packed;
            uint64_t bits = UINT64_MAX >> (SHUFFLE_BYTES - segment->length);
            shuffle.destination_mask |= bits << destination;
            shuffle.source_mask |= bits << source;
            for (int64_t i = 0; i < segment->length; i++)
                shuffle.source_indices[destination + i] = (uint8_t)(source + i);
        }
    }
    return shuffle;
}

int64_t pack_copy_shuffled(const struct dataloop *repeat, char *memory, int64_t count, char *stream,
                           bool is_pack)
{
    enum { MIN_SEGMENTS = 256, MIN_SEGMENTS_PER_SHUFFLE = 3 }; /* break-even points */
    const struct dataloop *child = repeat->child;
    int64_t block = repeat->block_bytes, stride = repeat->stride;
    if (block > SHUFFLE_BYTES || stride <= 0 ||
        count * (child ? child->max_segment_count : 1) < MIN_SEGMENTS || !cpu_has_byte_shuffle())
        return 0;
    struct datatype_segment segments[SHUFFLE_BYTES];
    segments[0] = (struct datatype_segment){0, block};
    int segment_count = child ? dataloop_get_segments(child, 0, block, segments, SHUFFLE_BYTES) : 1;
    int64_t first = segments->displacement, low = first, high = first;
    for (int i = 0; i < segment_count; i++) {
        low = min64(low, segments[i].displacement);
        high = max64(high, segments[i].displacement + segments[i].length);
    }
    int64_t unused_bytes = SHUFFLE_BYTES - (high - low);
    int64_t copies = min64(SHUFFLE_BYTES / block, 1 + unused_bytes / stride);
    if (unused_bytes < 0 || copies * segment_count < MIN_SEGMENTS_PER_SHUFFLE)
        return 0;
    struct shuffle shuffle = make_shuffle(segments, segment_count, low, copies, stride, is_pack);
    memory += low - first;
    if (is_pack)
        copy_shuffled(stream, copies * block, memory, copies * stride, count / copies, &shuffle);
    else
        copy_shuffled(memory, copies * stride, stream, copies * block, count / copies, &shuffle);
    return count - count % copies;
}
