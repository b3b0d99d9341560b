/* A mock for NVIDIA's driver, with two devices. It is as strict as the driver's documentation
 * allows: nothing in a stream happens before the stream is synchronized, and what the documentation
 * leaves undefined ends the process.
 * helper: library plain threaded linux */
#include "gpu/cuda_driver.h"
#include "mock_driver.h"
#include "ptx.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define DECLARE(name, ...) int name(__VA_ARGS__);
DRIVER_FUNCTIONS(DECLARE)

enum {
    INVALID_VALUE = 1,
    NOT_INITIALIZED = 3,
    DEINITIALIZED = 4,
    INVALID_CONTEXT = 201,
    ALREADY_MAPPED = 208
};

static struct context {
    int retained, resets;
} contexts[2];

/* What dies with its context. */
struct context_resource {
    struct context *context;
    int resets;
};

struct block {
    struct block *next;
    struct memory memory;
    struct context *context;
    enum memory_kind kind;
    size_t bytes;
    uint64_t id;
    int file, opened; /* `opened` counts the references to another process's block, which is: */
    struct shared {
        int process, file;
        uint64_t id, start, bytes;
    } origin;
    bool is_ours; /* the driver's functions made it */
};

struct work {
    struct work *next;
    struct cuda_memcpy_2d rows;
    const struct module *module;
    unsigned blocks, width;
    uint64_t parameters[16];
};

struct stream {
    struct context_resource context_resource;
    struct work *first, **last;
};

struct module {
    struct context_resource context_resource;
    struct program program;
};

static struct call_counter {
    const char *function;
    int count_calls, skip_count, failures, result;
} call_counters[32];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int state = NOT_INITIALIZED, count_resources, object_count;
static uint64_t last_id;
static struct block *blocks;
static void *objects[4096]; /* streams and modules stay, so that any late use is seen */
static _Thread_local struct context *stack[8];
static _Thread_local int depth;

static struct call_counter *get_call_counter(const char *function)
{
    struct call_counter *call_counter = call_counters;
    while (call_counter->function && strcmp(call_counter->function, function) != 0)
        call_counter++;
    call_counter->function = function;
    return call_counter;
}

static int enter_call(const char *function, bool needs_context)
{
    struct call_counter *call_counter = get_call_counter(function);
    call_counter->count_calls++;
    if (state)
        return state;
    if (call_counter->failures > 0 && call_counter->skip_count-- <= 0 && call_counter->failures--)
        return call_counter->result;
    return needs_context && !depth ? INVALID_CONTEXT : 0;
}

static void unlock(const int *locked) { CHECK(!*locked && !pthread_mutex_unlock(&mutex)); }

#define LOCK() int locked __attribute__((cleanup(unlock), unused)) = pthread_mutex_lock(&mutex)
#define ENTER(needs_context) \
    LOCK();                  \
    TRY(enter_call(__func__, needs_context))

static struct block *find_block(uint64_t address)
{
    struct block *block = blocks;
    while (block && address - (uintptr_t)block->memory.address >= block->bytes)
        block = block->next;
    return block;
}

static struct block *map_block(enum memory_kind kind, size_t bytes, int file,
                               struct context *context)
{
    struct block *block = malloc(sizeof *block);
    CHECK(block && file >= 0);
    char *view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char *address = kind == PINNED ? view : mmap(NULL, bytes, PROT_NONE, MAP_SHARED, file, 0);
    CHECK(view != MAP_FAILED && address != MAP_FAILED);
    *block = (struct block){blocks, {address, view}, context, kind, bytes, ++last_id, .file = file};
    return blocks = block;
}

static int create_memfd(size_t bytes)
{
    int file = memfd_create("device", MFD_CLOEXEC);
    CHECK(ftruncate(file, (off_t)bytes) == 0);
    return file;
}

static void free_block(struct block *block)
{
    struct block **link = &blocks;
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    count_resources -= block->is_ours;
    munmap(block->memory.view, block->bytes);
    if (block->kind != PINNED)
        munmap(block->memory.address, block->bytes);
    close(block->file);
    free(block);
}

static void *create_object(size_t bytes)
{
    struct context_resource *context_resource = calloc(1, bytes);
    CHECK(context_resource && object_count < (int)ARRAY_LENGTH(objects));
    *context_resource = (struct context_resource){stack[depth - 1], stack[depth - 1]->resets};
    count_resources++;
    return objects[object_count++] = context_resource;
}

/* The legacy stream is refused too: it would wait for the program's kernels. */
static void *check_object(void *object)
{
    struct context_resource *context_resource = object;
    CHECK(context_resource && context_resource->context == stack[depth - 1] &&
          context_resource->resets == context_resource->context->resets);
    return object;
}

static int destroy(void *object)
{
    ((struct context_resource *)check_object(object))->context = NULL;
    count_resources--;
    return 0;
}

int cuPointerGetAttributes(unsigned count, enum pointer_attribute *asked, void **answers,
                           device_address address)
{
    ENTER(false);
    const struct block *block = find_block(address), nothing = {.kind = HOST};
    block = block ? block : &nothing;
    for (unsigned i = 0; i < count; i++)
        if (asked[i] == POINTER_CONTEXT)
            *(void **)answers[i] = block->kind == POOL ? NULL : block->context;
        else if (asked[i] == POINTER_MEMORY_TYPE)
            *(unsigned *)answers[i] = block->kind == HOST     ? 0
                                      : block->kind == PINNED ? 1
                                                              : CU_MEMORY_DEVICE;
        else if (asked[i] == POINTER_IS_MANAGED)
            *(unsigned *)answers[i] = block->kind == MANAGED;
        else if (asked[i] == POINTER_DEVICE)
            *(int *)answers[i] = block->context == &contexts[1];
        else
            *(uint64_t *)answers[i] = asked[i] == POINTER_BUFFER_ID ? block->id
                                      : asked[i] == POINTER_RANGE_SIZE
                                          ? block->bytes
                                          : (uintptr_t)block->memory.address;
    return 0;
}

int cuGetErrorName(int result, const char **name)
{
    *name = result == CU_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : result == 700            ? "CUDA_ERROR_ILLEGAL_ADDRESS"
                                       : NULL;
    return *name ? 0 : INVALID_VALUE;
}

int cuGetErrorString(int result, const char **text)
{
    *text = result == 700 ? "an illegal memory access was encountered" : NULL;
    return *text ? 0 : INVALID_VALUE;
}

int cuCtxGetCurrent(void **context)
{
    ENTER(false);
    *context = depth ? stack[depth - 1] : NULL;
    return 0;
}

int cuCtxPushCurrent_v2(void *context)
{
    ENTER(false);
    CHECK((context == contexts || context == contexts + 1) && depth < (int)ARRAY_LENGTH(stack));
    stack[depth++] = context;
    return 0;
}

int cuCtxPopCurrent_v2(void **context)
{
    ENTER(true);
    *context = stack[--depth];
    return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
    ENTER(false);
    *device = ordinal;
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active)
{
    ENTER(false);
    *flags = 0;
    *is_active = contexts[device].retained > 0;
    return 0;
}

/* Retaining one that is not active would make it. */
int cuDevicePrimaryCtxRetain(void **context, int device)
{
    ENTER(false);
    CHECK(contexts[device].retained++ > 0);
    *context = &contexts[device];
    count_resources++;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int device)
{
    ENTER(false);
    CHECK(--contexts[device].retained > 0);
    count_resources--;
    return 0;
}

int cuMemHostAlloc(void **address, size_t bytes, unsigned flags)
{
    ENTER(true);
    CHECK(bytes > 0 && flags == CU_PORTABLE);
    struct block *block = map_block(PINNED, bytes, create_memfd(bytes), stack[depth - 1]);
    count_resources += block->is_ours = true;
    *address = block->memory.address;
    return 0;
}

int cuMemFreeHost(void *address)
{
    ENTER(true);
    struct block *block = find_block((uintptr_t)address);
    CHECK(block && block->is_ours && block->memory.view == address);
    free_block(block);
    return 0;
}

int cuStreamCreate(void **made, unsigned flags)
{
    ENTER(true);
    CHECK_EQUAL(flags, CU_NON_BLOCKING);
    struct stream *stream = *made = create_object(sizeof *stream);
    stream->last = &stream->first;
    return 0;
}

int cuStreamDestroy_v2(void *stream)
{
    ENTER(true);
    return destroy(stream);
}

static int enqueue(struct stream *stream, struct work work)
{
    check_object(stream);
    CHECK((*stream->last = malloc(sizeof work)));
    **stream->last = work;
    stream->last = &(*stream->last)->next;
    return 0;
}

/* A range that starts in an allocation must end in it. */
static char *map_address(uint64_t address, size_t bytes)
{
    struct block *block = find_block(address);
    if (!block)
        return (char *)(uintptr_t)address;
    size_t offset = address - (uintptr_t)block->memory.address;
    CHECK(bytes <= block->bytes - offset);
    return block->memory.view + offset;
}

static char *map_kernel_address(uint64_t address, size_t bytes)
{
    struct block *block = find_block(address);
    CHECK(block && address % bytes == 0);
    CHECK(block->kind == PINNED || block->context == stack[depth - 1]);
    return block->memory.view + (address - (uintptr_t)block->memory.address);
}

static char *map_copy_side(const struct cuda_memcpy_side *side, const struct cuda_memcpy_2d *rows)
{
    return map_address(side->address, (rows->height - 1) * side->pitch + rows->width);
}

static void run_work(const struct work *work)
{
    const struct cuda_memcpy_2d *rows = &work->rows;
    if (work->module) {
        ptx_run(&work->module->program, work->blocks, work->width, work->parameters);
        return;
    }
    char *to = map_copy_side(&rows->destination, rows), *from = map_copy_side(&rows->source, rows);
    for (size_t i = 0; i < rows->height; i++)
        memcpy(to + i * rows->destination.pitch, from + i * rows->source.pitch, rows->width);
}

/* A failure is that of the work, which is lost. */
int cuStreamSynchronize(void *handle)
{
    LOCK();
    int result = enter_call(__func__, true);
    struct stream *stream = check_object(handle);
    for (struct work *work; (work = stream->first); free(work)) {
        stream->first = work->next;
        if (!result)
            run_work(work);
    }
    stream->last = &stream->first;
    return result;
}

int cuMemcpyAsync(device_address to, device_address from, size_t bytes, void *stream)
{
    ENTER(true);
    return enqueue(stream, (struct work){.rows = {{.address = from}, {.address = to}, bytes, 1}});
}

static bool is_on_device(uint64_t address)
{
    return find_block(address) && find_block(address)->kind != PINNED;
}

int cuMemcpy2DAsync_v2(const struct cuda_memcpy_2d *rows, void *stream)
{
    ENTER(true);
    bool is_within = is_on_device(rows->source.address) && is_on_device(rows->destination.address);
    for (const struct cuda_memcpy_side *side = &rows->source; side;
         side = side == &rows->destination ? NULL : &rows->destination)
        if (side->memory_type != CU_MEMORY_UNIFIED || side->x || side->y ||
            side->pitch < rows->width || side->pitch > INT32_MAX ||
            (is_within && side->pitch % 512))
            return INVALID_VALUE;
    return enqueue(stream, (struct work){.rows = *rows});
}

int cuIpcGetMemHandle(struct cuda_ipc_mem_handle *handle, device_address address)
{
    ENTER(true);
    struct block *block = find_block(address);
    if (!block || block->kind > SECOND_DEVICE || block->opened ||
        address != (uintptr_t)block->memory.address)
        return INVALID_VALUE;
    *handle = (struct cuda_ipc_mem_handle){0};
    memcpy(handle, &(struct shared){getpid(), block->file, block->id, address, block->bytes},
           sizeof(struct shared));
    return 0;
}

int cuIpcOpenMemHandle_v2(device_address *address, struct cuda_ipc_mem_handle handle,
                          unsigned flags)
{
    ENTER(true);
    struct shared origin;
    memcpy(&origin, &handle, sizeof origin);
    if (origin.process == getpid() || flags != CU_LAZY_PEER_ACCESS)
        return INVALID_CONTEXT;
    struct block *block = blocks;
    while (block && (block->origin.process != origin.process ||
                     block->context != stack[depth - 1] || block->origin.start != origin.start))
        block = block->next;
    if (block && block->origin.id != origin.id)
        return ALREADY_MAPPED;
    if (!block) {
        char path[64];
        snprintf(path, sizeof path, "/proc/%d/fd/%d", origin.process, origin.file);
        block = map_block(DEVICE, origin.bytes, open(path, O_RDWR | O_CLOEXEC), stack[depth - 1]);
        block->origin = origin;
        count_resources += block->is_ours = true;
    }
    block->opened++;
    *address = (uintptr_t)block->memory.address;
    return 0;
}

int cuIpcCloseMemHandle(device_address address)
{
    ENTER(true);
    struct block *block = find_block(address);
    CHECK(block && block->opened && block->context == stack[depth - 1] &&
          address == (uintptr_t)block->memory.address);
    if (--block->opened == 0)
        free_block(block);
    return 0;
}

int cuModuleLoadData(void **made, const void *text)
{
    ENTER(true);
    struct module *module = *made = create_object(sizeof *module);
    ptx_parse(&module->program, text);
    return 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    ENTER(true);
    CHECK_TEXT(name, ((struct module *)check_object(module))->program.entry);
    *function = module;
    return 0;
}

int cuModuleUnload(void *module)
{
    ENTER(true);
    return destroy(module);
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned width,
                   unsigned height, unsigned layers, unsigned shared, void *stream,
                   void **parameters, void **extra)
{
    ENTER(true);
    CHECK(x > 0 && x <= INT32_MAX && width > 0 && width <= 1024 && y * z * height * layers == 1 &&
          !shared && !extra);
    struct work work = {.module = check_object(function), .blocks = x, .width = width};
    for (int i = 0; i < work.module->program.parameter_count; i++)
        memcpy(&work.parameters[i], parameters[i], sizeof(uint64_t));
    return enqueue(stream, work);
}

static void tear_down(void)
{
    LOCK();
    state = DEINITIALIZED;
}

static void initialize(void)
{
    LOCK();
    state = 0;
    contexts[0].retained = contexts[1].retained = 1;
    CHECK(!atexit(tear_down));
}

static struct memory allocate_memory(enum memory_kind kind, size_t bytes)
{
    LOCK();
    char *host = kind == HOST ? calloc(1, bytes) : NULL;
    return host ? (struct memory){host, host}
                : map_block(kind, bytes, create_memfd(bytes), &contexts[kind == SECOND_DEVICE])
                      ->memory;
}

static void release(struct memory memory)
{
    LOCK();
    struct block *block = find_block((uintptr_t)memory.address);
    block ? free_block(block) : free(memory.address);
}

static void reallocate_in_place(struct memory memory)
{
    LOCK();
    struct block *block = find_block((uintptr_t)memory.address);
    close(block->file);
    block->file = create_memfd(block->bytes);
    block->id = ++last_id;
    CHECK(mmap(memory.view, block->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
               block->file, 0) == memory.view);
}

static void reset(void)
{
    LOCK();
    while (blocks)
        free_block(blocks);
    contexts[0].resets++;
    contexts[1].resets++;
    count_resources = 0;
}

static void fail(const char *function, int skip_count, int times, int result)
{
    LOCK();
    struct call_counter *call_counter = get_call_counter(function);
    *call_counter =
        (struct call_counter){function, call_counter->count_calls, skip_count, times, result};
}

static int count_calls(const char *function)
{
    LOCK();
    return get_call_counter(function)->count_calls;
}

static int count_held(void)
{
    LOCK();
    return count_resources;
}

static void *current(bool pushes)
{
    if (pushes)
        stack[depth++] = &contexts[1];
    return depth ? stack[depth - 1] : NULL;
}

const struct mock_driver mock_driver = {initialize,          allocate_memory, release,
                                        reallocate_in_place, reset,           fail,
                                        count_calls,         count_held,      current};
