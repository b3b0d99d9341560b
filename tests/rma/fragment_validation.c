/* A target rejects a fragment whose lengths are inconsistent.
 * test: unit */
#include "check.h"
#include "rma/op_fragment.h"

static bool is_valid(enum rma_action action, int bytes, int64_t first, int64_t second)
{
    return fragment_is_valid(&(struct op_fragment){action, .segment_count = 2, .bytes = bytes,
                                                   .segments = {{0, first}, {0, second}}});
}

int main(void)
{
    CHECK(is_valid(RMA_PUT, MAX_FRAGMENT_BYTES, 8, MAX_FRAGMENT_BYTES - 8));
    CHECK(!is_valid(RMA_COMPARE_AND_SWAP, MAX_FRAGMENT_BYTES, 8, MAX_FRAGMENT_BYTES - 8));
    CHECK(!is_valid(RMA_GET, MAX_FRAGMENT_BYTES + 8, 8, MAX_FRAGMENT_BYTES));
    CHECK(!is_valid(RMA_PUT, 16, 8, 9) && !is_valid(RMA_PUT, 16, 8, 7));
    CHECK(!is_valid(RMA_PUT, 16, -8, 24));
    CHECK(!fragment_is_valid(
        &(struct op_fragment){.segment_count = MAX_FRAGMENT_SEGMENTS + 1, .bytes = 8}));
    CHECK(fragment_is_valid(
        &(struct op_fragment){.segment_count = 1, .bytes = 24, .stride = 9, {{0, 8}}}));
    CHECK(!fragment_is_valid(
        &(struct op_fragment){.segment_count = 1, .bytes = 25, .stride = 9, {{0, 8}}}));

    MPI_Init(NULL, NULL);
    int words[3] = {0};
    struct op_fragment sum = {RMA_ACCUMULATE,
                              handle_to_bits(MPI_SUM),
                              1,
                              handle_to_bits(MPI_INT),
                              8,
                              .segments = {{(intptr_t)words, 8}}};
    CHECK(fragment_apply(&sum, (char *)(int[]){1, 2}, 0));
    sum.segments->length = sum.bytes = 7;
    CHECK(!fragment_apply(&sum, (char *)(int[]){1, 2}, 0));
    CHECK(words[0] == 1 && words[1] == 2 && words[2] == 0);
    return MPI_Finalize();
}
