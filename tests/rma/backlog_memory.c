/* Short operations behind a long get take bounded memory, at the origin and at the target.
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 linux unsanitized timeout=60
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=0 env=TUTTI_KERNEL_COPY=0 linux unsanitized timeout=60 */
#include "rma/fixture.h"

#include <sys/resource.h>

enum { LONG_GET_WORDS = 1 << 18, MAX_OPERATION_WORDS = 512, MAX_GROWTH_KIB = 32 * 1024 };
enum operation_kind { PUT, ACCUMULATE, GET };

static int64_t get_peak_resident_kib(void)
{
    struct rusage usage;
    CHECK_EQUAL(getrusage(RUSAGE_SELF, &usage), 0);
    return usage.ru_maxrss;
}

/* Rank 1 makes `operation_count` operations of `word_count` words each on rank 0. */
static void test_backlog(enum operation_kind operation, int operation_count, int word_count)
{
    static int64_t long_result[LONG_GET_WORDS], operands[MAX_OPERATION_WORDS];
    int64_t put_words = operation == ACCUMULATE ? 0 : (int64_t)operation_count * word_count;
    struct window window =
        window_open(MPI_WIN_FLAVOR_CREATE, LONG_GET_WORDS + MAX_OPERATION_WORDS + (int)put_words);
    int64_t *words = window.words + LONG_GET_WORDS, initial_kib = get_peak_resident_kib();
    MPI_Datatype type = MPI_INT64_T;
    for (int index = 0; index < word_count; index++)
        operands[index] = 1;
    for (int index = 0; window.rank == 0 && operation == GET && index < put_words; index++)
        words[index] = 1;
    MPI_Win_fence(0, window.win);
    if (window.rank == 1)
        MPI_Get(long_result, LONG_GET_WORDS, type, 0, 0, LONG_GET_WORDS, type, window.win);
    for (int index = 0; window.rank == 1 && index < operation_count; index++) {
        int offset = operation == ACCUMULATE ? 0 : index * word_count;
        MPI_Aint address = get_word_displacement(&window, 0, LONG_GET_WORDS + offset);
        if (operation == PUT)
            MPI_Put(operands, word_count, type, 0, address, word_count, type, window.win);
        else if (operation == GET)
            MPI_Get(words + offset, word_count, type, 0, address, word_count, type, window.win);
        else
            MPI_Accumulate(operands, word_count, type, 0, address, word_count, type, MPI_SUM,
                           window.win);
    }
    MPI_Win_fence(0, window.win);
    int64_t growth_kib = get_peak_resident_kib() - initial_kib;
    if (growth_kib > MAX_GROWTH_KIB)
        FAIL("operation %d: peak resident memory of rank %d grew by %" PRId64 " KiB", operation,
             window.rank, growth_kib);
    for (int index = 0; window.rank == (operation == GET) && index < put_words; index++)
        CHECK_EQUAL(words[index], 1);
    if (window.rank == 0 && operation == ACCUMULATE)
        CHECK_EQUAL(words[word_count - 1], operation_count);
    window_close(&window);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    test_backlog(PUT, 100000, 1);
    test_backlog(ACCUMULATE, 100000, 1);
    test_backlog(GET, 100000, 1);
    test_backlog(ACCUMULATE, 30000, MAX_OPERATION_WORDS);
    MPI_Finalize();
    return 0;
}
