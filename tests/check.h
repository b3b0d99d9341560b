/* Assertions and seeded random numbers for tests. A failed check ends the process. */
#pragma once

#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FAIL(...)                                       \
    do {                                                \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__); \
        fprintf(stderr, __VA_ARGS__);                   \
        fprintf(stderr, "\n");                          \
        _Exit(1);                                       \
    } while (0)

#define CHECK(condition)                    \
    do {                                    \
        if (!(condition))                   \
            FAIL("failed: %s", #condition); \
    } while (0)

/* For integers of any width. */
#define CHECK_EQUAL(actual, expected)                                                       \
    do {                                                                                    \
        int64_t check_actual = (int64_t)(actual), check_expected = (int64_t)(expected);     \
        if (check_actual != check_expected)                                                 \
            FAIL("%s is %" PRId64 ", not %" PRId64, #actual, check_actual, check_expected); \
    } while (0)

#define CHECK_TEXT(actual, expected)                                                 \
    do {                                                                             \
        const char *check_actual = (actual), *check_expected = (expected);           \
        if (strcmp(check_actual, check_expected) != 0)                               \
            FAIL("%s is \"%s\", not \"%s\"", #actual, check_actual, check_expected); \
    } while (0)

/* For an MPI call that must fail with this class; its handler must be MPI_ERRORS_RETURN. */
#define CHECK_ERROR(call, class)                                          \
    do {                                                                  \
        int check_class = -1;                                             \
        MPI_Error_class((call), &check_class);                            \
        if (check_class != (class))                                       \
            FAIL("%s gave class %d, not %s", #call, check_class, #class); \
    } while (0)

#define CHECK_SUCCESS(call) CHECK_EQUAL(call, MPI_SUCCESS)

/* TEST_SEED, or 1. Every rank gets the same. */
static inline uint64_t test_seed(void)
{
    const char *text = getenv("TEST_SEED");
    return text ? strtoull(text, NULL, 0) : 1;
}

/* SplitMix64. Start `state` at test_seed(), plus anything that should give another sequence. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

static inline int random_below(uint64_t *state, int limit)
{
    return (int)(random_next(state) % (uint64_t)limit);
}
