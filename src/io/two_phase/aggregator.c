#include "io/two_phase/aggregator.h"

#include "cpu/copy.h"
#include "datatype/pack_kernels.h"

enum { WORD_BITS = 64 };

struct block_range {
    int64_t start, end;
};

static struct block_range compute_covering_range(const struct aggregator_request *requests,
                                                 int count)
{
    struct block_range range = {INT64_MAX, 0};
    for (const struct aggregator_request *request = requests; request < requests + count;
         request++) {
        range.start = min64(range.start, request->extents->offset);
        range.end = max64(range.end, extent_get_end(&request->extents[request->extent_count - 1]));
    }
    return range;
}

/* Copies the first `count` segments of `extent` between `block_buffer` and packed `data`. */
static void copy_segments(const struct strided_extent *extent, int64_t count, char *block_buffer,
                          char *data, bool is_packing)
{
    pack_copy_strided((struct strided_segments){extent->length, extent->stride, count},
                      block_buffer + extent->offset, data, is_packing);
}

static void set_bit_range(uint64_t *bits, uint64_t start, uint64_t end)
{
    uint64_t first = start / WORD_BITS, last = (end - 1) / WORD_BITS;
    uint64_t head = UINT64_MAX << start % WORD_BITS, tail = UINT64_MAX >> -end % WORD_BITS;
    if (first == last) {
        bits[first] |= head & tail;
        return;
    }
    bits[first] |= head;
    memset(&bits[first + 1], 0xff, (last - first - 1) * sizeof *bits);
    bits[last] |= tail;
}

/* The index of the first bit in [`start`, `end`) that equals `value`, or `end`. */
static int64_t find_bit(const uint64_t *bits, bool value, int64_t start, int64_t end)
{
    uint64_t invert_mask = value ? 0 : UINT64_MAX, word = (uint64_t)start / WORD_BITS;
    uint64_t match = (bits[word] ^ invert_mask) & UINT64_MAX << (uint64_t)start % WORD_BITS;
    while (!match && word < (uint64_t)end / WORD_BITS)
        match = bits[++word] ^ invert_mask;
    return match ? min64((int64_t)word * WORD_BITS + __builtin_ctzll(match), end) : end;
}

static void unpack_request(const struct aggregator_request *request, char *block_buffer,
                           uint64_t *valid_bitmap)
{
    char *data = request->data;
    for (int i = 0; i < request->extent_count; i++) {
        struct strided_extent extent = request->extents[i];
        copy_segments(&extent, extent.count, block_buffer, data, false);
        data += (int64_t)extent.count * extent.length;
        for (uint64_t segment = 0, start = extent.offset; segment < (uint64_t)extent.count;
             segment++, start += extent.stride)
            set_bit_range(valid_bitmap, start, start + extent.length);
    }
}

int aggregator_write_block(struct aggregator_block *block, struct disk_file *disk,
                           const struct aggregator_request *requests, int count,
                           int64_t *failed_offset)
{
    struct block_range range = compute_covering_range(requests, count);
    int64_t first_word = range.start / WORD_BITS, word_count = range.end / WORD_BITS + 1;
    char *block_buffer = byte_buffer_reserve_aligned(&block->buffer, range.end);
    uint64_t *valid_bitmap =
        (void *)byte_buffer_reserve(&block->valid_bitmap, word_count * sizeof *valid_bitmap);
    memset(valid_bitmap + first_word, 0, (size_t)(word_count - first_word) * sizeof *valid_bitmap);
    for (int i = 0; i < count; i++)
        unpack_request(&requests[i], block_buffer, valid_bitmap);

    for (int64_t start = range.start; start < range.end;) {
        int64_t end = find_bit(valid_bitmap, false, start, range.end), transferred_bytes = 0;
        int system_error = disk_write(disk, block->offset + start, block_buffer + start,
                                      end - start, &transferred_bytes);
        if (system_error) {
            *failed_offset = min64(*failed_offset, block->offset + start + transferred_bytes);
            return system_error;
        }
        start = find_bit(valid_bitmap, true, end, range.end);
    }
    return 0;
}

/* Packs the requested bytes that lie before `end`, and returns their count. */
static int64_t pack_request(const struct aggregator_request *request, char *block_buffer,
                            int64_t end)
{
    int64_t bytes = 0;
    for (const struct strided_extent *extent = request->extents;
         extent < request->extents + request->extent_count; extent++) {
        int64_t complete_count = extent->count, slack_bytes = end - extent->offset - extent->length;
        if (extent_get_end(extent) > end)
            complete_count = slack_bytes < 0 ? 0 : slack_bytes / extent->stride + 1;
        if (complete_count > 0)
            copy_segments(extent, complete_count, block_buffer, request->data + bytes, true);
        bytes += complete_count * extent->length;
        if (complete_count < extent->count) {
            int64_t start = min64(extent->offset + complete_count * extent->stride, end);
            copy_bytes(request->data + bytes, block_buffer + start, (size_t)(end - start));
            return bytes + end - start;
        }
    }
    return bytes;
}

int aggregator_read_block(struct aggregator_block *block, struct disk_file *disk,
                          struct aggregator_request *requests, int count)
{
    struct block_range range = compute_covering_range(requests, count);
    char *block_buffer = byte_buffer_reserve_aligned(&block->buffer, range.end);
    int64_t transferred_bytes = 0;
    int system_error = disk_read(disk, block->offset + range.start, block_buffer + range.start,
                                 range.end - range.start, &transferred_bytes);
    for (int i = 0; i < count; i++)
        requests[i].bytes =
            pack_request(&requests[i], block_buffer, range.start + transferred_bytes);
    return system_error;
}
