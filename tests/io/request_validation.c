/* An aggregator rejects a request whose extents exceed its block or the request's data.
 * test: unit */
#include "check.h"
#include "io/two_phase/aggregator_request.h"

static bool is_valid(struct strided_extent second, int64_t bytes)
{
    struct strided_extent extents[] = {{0, 4, 10, 3}, second};
    return aggregator_request_is_valid(
        &(struct aggregator_request){.extent_count = 2, extents, .bytes = 12 + bytes}, 100);
}

int main(void)
{
    CHECK(is_valid((struct strided_extent){24, 6, 10, 8}, 48));
    CHECK(!is_valid((struct strided_extent){25, 6, 10, 8}, 48));
    CHECK(!is_valid((struct strided_extent){23, 6, 10, 8}, 48));
    CHECK(!is_valid((struct strided_extent){24, 6, 10, 8}, 47));
    CHECK(!is_valid((struct strided_extent){90, 6, -10, 8}, 48));
    CHECK(!is_valid((struct strided_extent){90, -6, 10, -8}, 48));
    CHECK(!is_valid((struct strided_extent){24, 1, INT32_MAX, 3}, 3));
    CHECK(!aggregator_request_is_valid(&(struct aggregator_request){.bytes = 1}, 100));
    return 0;
}
