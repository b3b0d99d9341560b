/* Random epochs and operations agree with a serial model, on every flavor and path. All ranks
 * generate the same steps. Each origin has its own slice of each target, and all add into one more.
 * test: ranks=1,2,4
 * test: ranks=3 env=TUTTI_KERNEL_COPY=0
 * test: ranks=2 env=TUTTI_RMA_BATCH_FRAGMENTS=1 env=TUTTI_RMA_CMA_CALL_NS=0
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_RMA_FRAGMENT_BYTES=256
 * test: ranks=2 env=TUTTI_PRETEND_HOSTS=2 env=TUTTI_RMA_IN_FLIGHT_BYTES=0
 * test: ranks=4 env=TUTTI_PRETEND_HOSTS=2 */
#include "rma/fixture.h"

enum { SLICE_WORDS = 6000, ROUND_COUNT = 30, MAX_STEPS = 3 };
enum epoch { FENCE, POST, EXCLUSIVE, SHARED, LOCK_ALL, EPOCH_COUNT };
enum operation_kind { PUT, GET, ACCUMULATE, GET_ACCUMULATE, FETCH_AND_OP, COMPARE_AND_SWAP };

/* Words that are `stride` apart. */
struct layout {
    int count;
    MPI_Datatype type;
};

struct step {
    enum operation_kind kind;
    MPI_Op op;
    int count, first, stride, origin_stride;
    int64_t value, compare;
    int64_t *operands, *results, *expected;
};

static struct window window;
static int64_t *model;
static uint64_t seed;
static struct step steps[MAX_RANKS * (MAX_STEPS + 1)];
static int step_count;

static int get_window_words(void) { return (window.size + 1) * SLICE_WORDS; }

static struct layout create_layout(int count, int stride)
{
    struct layout layout = {stride == 1 ? count : 1, MPI_INT64_T};
    if (stride > 1) {
        MPI_Type_vector(count, 1, stride, MPI_INT64_T, &layout.type);
        MPI_Type_commit(&layout.type);
    }
    return layout;
}

static struct step generate_step(enum operation_kind kind, MPI_Op op, int slice)
{
    static const int limits[] = {4, 100, SLICE_WORDS / 2};
    struct step step = {kind, op, .count = 1, .stride = 1, .origin_stride = 1};
    if (kind < FETCH_AND_OP) {
        step.count = random_below(&seed, limits[random_below(&seed, 3)]);
        step.stride += random_below(&seed, 3) == 0;
        step.origin_stride += random_below(&seed, 3) == 0;
    }
    step.first = slice * SLICE_WORDS + random_below(&seed, 2);
    step.value = random_below(&seed, 1000);
    return step;
}

static int64_t compute_new_value(const struct step *step, int64_t old_value, int64_t operand)
{
    if (step->kind == COMPARE_AND_SWAP)
        return old_value == step->compare ? operand : old_value;
    if (step->op == MPI_NO_OP)
        return old_value;
    if (step->op == MPI_REPLACE)
        return operand;
    return step->op == MPI_SUM ? old_value + operand : old_value ^ operand;
}

static void issue_step(struct step *step, int target, MPI_Request *request)
{
    struct layout origin_layout = create_layout(step->count, step->origin_stride);
    struct layout target_layout = create_layout(step->count, step->stride);
    MPI_Aint displacement = get_word_displacement(&window, target, step->first);
#define ORIGIN(words) step->words, origin_layout.count, origin_layout.type
#define TARGET target, displacement, target_layout.count, target_layout.type
#define CALL(name, request_name, ...) \
    (request ? request_name(__VA_ARGS__, window.win, request) : name(__VA_ARGS__, window.win))
    if (step->kind == PUT)
        CALL(MPI_Put, MPI_Rput, ORIGIN(operands), TARGET);
    else if (step->kind == GET)
        CALL(MPI_Get, MPI_Rget, ORIGIN(results), TARGET);
    else if (step->kind == ACCUMULATE)
        CALL(MPI_Accumulate, MPI_Raccumulate, ORIGIN(operands), TARGET, step->op);
    else if (step->kind == GET_ACCUMULATE)
        CALL(MPI_Get_accumulate, MPI_Rget_accumulate, ORIGIN(operands), ORIGIN(results), TARGET,
             step->op);
    else if (step->kind == FETCH_AND_OP)
        MPI_Fetch_and_op(step->operands, step->results, MPI_INT64_T, target, displacement, step->op,
                         window.win);
    else
        MPI_Compare_and_swap(step->operands, &step->compare, step->results, MPI_INT64_T, target,
                             displacement, window.win);
    if (step->origin_stride > 1)
        MPI_Type_free(&origin_layout.type);
    if (step->stride > 1)
        MPI_Type_free(&target_layout.type);
}

static void check_results(const struct step *step)
{
    if (step->kind != PUT && step->kind != ACCUMULATE)
        for (int i = 0; i < 2 * step->count; i++)
            CHECK_EQUAL(step->results[i], step->expected[i]);
}

/* Applies a step to the model, and to the window too if this rank is its origin. */
static void run_step(struct step step, int origin, int target, enum epoch epoch)
{
    bool has_request =
        random_below(&seed, 3) == 0 && epoch >= EXCLUSIVE && step.kind < FETCH_AND_OP;
    int64_t *words = model + (size_t)target * get_window_words() + step.first;
    step.compare = *words + random_below(&seed, 2);
    size_t capacity = 2 * (size_t)step.count + 1;
    step.operands = calloc(3 * capacity, sizeof(int64_t));
    step.results = step.operands + capacity;
    step.expected = step.results + capacity;
    for (size_t i = 0; i < (size_t)step.count; i++) {
        int64_t operand = step.operands[i * step.origin_stride] = step.value + (int64_t)i;
        int64_t old_value = step.expected[i * step.origin_stride] = words[i * step.stride];
        words[i * step.stride] = compute_new_value(&step, old_value, operand);
    }
    if (origin != window.rank) {
        free(step.operands);
        return;
    }
    steps[step_count] = step;
    MPI_Request request = MPI_REQUEST_NULL;
    issue_step(&steps[step_count++], target, has_request ? &request : NULL);
    if (has_request) {
        MPI_Wait(&request, MPI_STATUS_IGNORE); // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
        check_results(&step);
    }
}

/* One put or get, or accumulates that overlap and so must keep their order. */
static void access_target(int origin, int target, enum epoch epoch)
{
    const MPI_Op ops[] = {MPI_SUM, MPI_BXOR, MPI_REPLACE, MPI_NO_OP};
    bool needs_lock = origin == window.rank && (epoch == EXCLUSIVE || epoch == SHARED);
    if (needs_lock)
        MPI_Win_lock(epoch == SHARED ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, window.win);
    int choice = random_below(&seed, 2 + MAX_STEPS);
    if (choice <= GET)
        run_step(generate_step(choice, choice == PUT ? MPI_REPLACE : MPI_NO_OP, origin), origin,
                 target, epoch);
    for (int i = GET; i < choice; i++) {
        enum operation_kind kind = ACCUMULATE + random_below(&seed, 4);
        MPI_Op op = ops[random_below(&seed, kind == ACCUMULATE ? 3 : 4)];
        run_step(generate_step(kind, op, origin), origin, target, epoch);
    }
    run_step(generate_step(ACCUMULATE, MPI_SUM, window.size), origin, target, epoch);
    if (needs_lock)
        MPI_Win_unlock(target, window.win);
}

static void run_epoch(enum epoch epoch, MPI_Group group)
{
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window.win);
    } else if (epoch == POST) {
        MPI_Win_post(group, 0, window.win);
        MPI_Win_start(group, 0, window.win);
    } else if (epoch == LOCK_ALL) {
        MPI_Win_lock_all(0, window.win);
    }
    for (int origin = 0; origin < window.size; origin++)
        for (int target = 0; target < window.size; target++)
            access_target(origin, target, epoch);
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window.win);
    } else if (epoch == POST) {
        MPI_Win_complete(window.win);
        MPI_Win_wait(window.win);
    } else {
        if (epoch == LOCK_ALL)
            MPI_Win_unlock_all(window.win);
        MPI_Barrier(window.comm);
    }
}

static void test_flavor(int flavor)
{
    int rank_count;
    MPI_Comm_size(MPI_COMM_WORLD, &rank_count);
    window = window_open(flavor, (rank_count + 1) * SLICE_WORDS);
    model = calloc((size_t)window.size * get_window_words(), sizeof *model);
    seed = test_seed() + flavor;
    MPI_Group group;
    MPI_Win_get_group(window.win, &group);
    for (int round = 0; round < ROUND_COUNT; round++) {
        run_epoch(random_below(&seed, EPOCH_COUNT), group);
        for (; step_count > 0; free(steps[step_count].operands))
            check_results(&steps[--step_count]);
        for (int i = 0; i < get_window_words(); i++)
            CHECK_EQUAL(window.words[i], model[window.rank * get_window_words() + i]);
        MPI_Barrier(window.comm);
    }
    MPI_Group_free(&group);
    free(model);
    window_close(&window);
}

int main(void)
{
    MPI_Init(NULL, NULL);
    for (int i = 0; i < FLAVOR_COUNT; i++)
        test_flavor(flavors[i]);
    MPI_Finalize();
    return 0;
}
