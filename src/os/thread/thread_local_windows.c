/* Replaces __emutls_get_address(), which GCC calls on each access to a _Thread_local variable.
 * GCC's version is slow, and frees a thread's variables before DLL destructors run. This one
 * allocates from a native per-thread TLS block. Variables must be zero-initialized. */
#include "os/win32_windows.h"

#include <stdlib.h>

enum { TLS_BLOCK_SIZE = 2 * KiB, ALIGNMENT = 16 };

__attribute__((section(".tls$"), used)) static alignas(ALIGNMENT) char thread_block[TLS_BLOCK_SIZE];

/* The control object that the compiler emits for each variable. */
struct emutls_object {
    size_t size, alignment;
    _Atomic size_t offset; /* 0 until its first use */
    const void *initial_value;
};

ALWAYS_INLINE char *get_thread_block(void)
{
    char **blocks, *block;
    extern unsigned long module_index __asm__("_tls_index");
    __asm__("movq %%gs:0x58, %0" : "=r"(blocks));
    __asm__("leaq thread_block@secrel32(%1), %0" : "=r"(block) : "r"(blocks[module_index]));
    return block;
}

static COLD void *assign_offset(struct emutls_object *variable)
{
    static SRWLOCK lock;
    static size_t used = ALIGNMENT;
    AcquireSRWLockExclusive(&lock);
    if (!load_relaxed(&variable->offset)) {
        store_relaxed(&variable->offset, used);
        used += round_up((int64_t)variable->size, ALIGNMENT);
    }
    if (used > TLS_BLOCK_SIZE || variable->alignment > ALIGNMENT || variable->initial_value)
        abort();
    ReleaseSRWLockExclusive(&lock);
    return get_thread_block() + load_relaxed(&variable->offset);
}

void *get_variable_address(struct emutls_object *variable) __asm__("__emutls_get_address");
void *get_variable_address(struct emutls_object *variable)
{
    size_t offset = load_relaxed(&variable->offset);
    return likely(offset) ? get_thread_block() + offset : assign_offset(variable);
}
