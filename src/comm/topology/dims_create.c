/* MPI_Dims_create: the factorization with the least spread (largest minus smallest factor). Ties go
 * to the one with the larger factors, compared from the smallest. A search over the divisors finds
 * them, pruned by the best spread so far. */
#include "comm/topology/topology.h"

/* No int has more prime factors, or more divisors. */
enum { MAX_FACTORS = 31, MAX_DIVISORS = 1600 };

struct factor_search {
    int divisor_count, divisors[MAX_DIVISORS]; /* ascending */
    int count, factors[MAX_FACTORS], best[MAX_FACTORS];
    int spread;
};

static void list_divisors(struct factor_search *search, int number)
{
    int *divisors = search->divisors, count = 0;
    for (int divisor = 1; divisor <= number / divisor; divisor++)
        if (number % divisor == 0)
            divisors[count++] = divisor;
    for (int i = count - 1; i >= 0; i--)
        if (number / divisors[i] != divisors[i])
            divisors[count++] = number / divisors[i];
    search->divisor_count = count;
}

/* Stops multiplying once the result exceeds INT_MAX. */
static int64_t compute_saturating_power(int64_t base, int exponent)
{
    int64_t result = 1;
    while (exponent-- > 0 && result <= INT_MAX)
        result *= base;
    return result;
}

static bool has_larger_last_factors(const struct factor_search *search)
{
    int index = search->count - 1;
    while (index > 0 && search->factors[index] == search->best[index])
        index--;
    return search->factors[index] > search->best[index];
}

/* Enumerates the factorizations of `remainder` into the factors from `index` on, each at most
 * `limit`. */
static void search_factors(struct factor_search *search, int index, int remainder, int limit)
{
    int *factors = search->factors, remaining_count = search->count - index;
    if (remaining_count == 0) {
        int spread = factors[0] - factors[index - 1];
        if (spread < search->spread ||
            (spread == search->spread && has_larger_last_factors(search))) {
            search->spread = spread;
            memcpy(search->best, factors, sizeof search->best);
        }
        return;
    }
    for (int i = 0; i < search->divisor_count && search->divisors[i] <= limit; i++) {
        int factor = factors[index] = search->divisors[i];
        if (remainder % factor != 0 ||
            compute_saturating_power(factor, remaining_count) < remainder)
            continue;
        int64_t min_factor = max64(1, (int64_t)factors[0] - search->spread);
        if (compute_saturating_power(min_factor, remaining_count - 1) > remainder / factor)
            return;
        search_factors(search, index + 1, remainder / factor, factor);
    }
}

int dims_create(int node_count, int dimension_count, int *sizes)
{
    TRY(cart_check_dimension_count(dimension_count));
    if (node_count <= 0)
        return error_new(MPI_ERR_ARG, "nnodes is %d, expected at least 1", node_count);
    int remainder = node_count, unset_count = 0;
    for (int i = 0; i < dimension_count; i++) {
        if (sizes[i] < 0 || (sizes[i] > 0 && remainder % sizes[i] != 0))
            return error_new(MPI_ERR_DIMS, "dims[%d] is %d, expected 0 or a divisor of %d", i,
                             sizes[i], remainder);
        if (sizes[i] == 0)
            unset_count++;
        else
            remainder /= sizes[i];
    }
    if (unset_count == 0)
        return remainder == 1
                   ? MPI_SUCCESS
                   : error_new(MPI_ERR_DIMS, "the product of dims is %d, expected nnodes (%d)",
                               node_count / remainder, node_count);
    struct factor_search search = {.count = (int)min64(unset_count, MAX_FACTORS),
                                   .spread = INT_MAX};
    list_divisors(&search, remainder);
    search_factors(&search, 0, remainder, remainder);
    for (int i = 0, next = 0; i < dimension_count; i++)
        if (sizes[i] == 0)
            sizes[i] = next < search.count ? search.best[next++] : 1;
    return MPI_SUCCESS;
}
