/* A context set is exact and small for communicators that loops create, and bounded for any others.
 * test: unit */
#include "progress/context_set.h"

#include "check.h"
#include "progress/communicator.h"

enum { ITERATION_COUNT = 200000 };
static struct context_set sets[VCI_COUNT];

static struct context_set *get_set(uint64_t context)
{
    return &sets[context / CONTEXT_OFFSET_COUNT % VCI_COUNT];
}

int main(void)
{
    uint64_t root = context_derive(test_seed(), 0, 0);
    for (int is_inserted = 0; is_inserted < 2; is_inserted++) {
        for (int child_index = 1; child_index <= ITERATION_COUNT; child_index++) {
            uint64_t context = context_derive(root, child_index, 7);
            for (int depth = 0; depth < 3; depth++, context = context_derive(context, 1, 7)) {
                CHECK_EQUAL(context_set_contains(get_set(context), context), is_inserted);
                context_set_insert(get_set(context), context);
            }
        }
    }
    for (int vci_index = 0; vci_index < VCI_COUNT; vci_index++)
        CHECK(sets[vci_index].nodes.count < 64);

    uint64_t state = test_seed();
    for (int index = 0; index < ITERATION_COUNT; index++) {
        uint64_t context = make_context(random_next(&state), 0);
        CHECK(!context_set_contains(sets, context));
        context_set_insert(sets, context);
        CHECK(context_set_contains(sets, context));
    }
    CHECK_EQUAL(sets->nodes.mask + 1, 32768);
    CHECK_EQUAL(sets->nodes.count, 32768);
    for (int vci_index = 0; vci_index < VCI_COUNT; vci_index++)
        context_set_clear(&sets[vci_index]);
    return 0;
}
