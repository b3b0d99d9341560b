/* Kernels written in PTX, which the driver compiles at run time for the installed GPU. */
#include "gpu/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_THREADS = 256, MAX_BLOCKS = 4096 };

/* Adjacent threads process adjacent items, so that their memory accesses coalesce. */
#define LOAD(n) "ld.param.u64 arg" #n ", [param" #n "];\n"
static const char kernel_template[] =
    ".version 6.0\n.target sm_50\n.address_size 64\n"
    ".visible .entry run(.param .u64 param0, .param .u64 param1, .param .u64 param2,\n"
    ".param .u64 param3, .param .u64 param4, .param .u64 param5, .param .u64 param6,\n"
    ".param .u64 param7, .param .u64 param_items)\n{\n"
    ".reg .u64 arg0, arg1, arg2, arg3, arg4, arg5, arg6, arg7, items, item, threads;\n"
    ".reg .u32 block, blocks, thread, width;\n"
    ".reg .pred is_done;\n" LOAD(0) LOAD(1) LOAD(2) LOAD(3) LOAD(4) LOAD(5) LOAD(6)
        LOAD(7) "ld.param.u64 items, [param_items];\n"
                "mov.u32 block, %%ctaid.x;\n"
                "mov.u32 blocks, %%nctaid.x;\n"
                "mov.u32 thread, %%tid.x;\n"
                "mov.u32 width, %%ntid.x;\n"
                "mul.wide.u32 threads, blocks, width;\n"
                "cvt.u64.u32 item, thread;\n"
                "mad.wide.u32 item, block, width, item;\n"
                "next:\n"
                "setp.ge.u64 is_done, item, items;\n"
                "@is_done ret;\n"
                "{\n%s}\n"
                "add.u64 item, item, threads;\n"
                "bra next;\n}\n";

/* A cached kernel. Failed compilations are cached too, so that they are not retried. */
struct gpu_kernel {
    struct gpu_kernel *next;
    void *module, *function;
    char *body;
};

static struct gpu_kernel *compile_kernel(struct gpu *gpu, const char *body)
{
    char ptx_source[sizeof kernel_template + MAX_KERNEL_SOURCE];
    snprintf(ptx_source, sizeof ptx_source, kernel_template, body);
    struct gpu_kernel *kernel = allocate(1, sizeof *kernel);
    *kernel = (struct gpu_kernel){.next = gpu->kernels, .body = duplicate_string(body)};
    if (CALL_IN_CONTEXT(gpu, cuModuleLoadData, &kernel->module, ptx_source))
        kernel->module = NULL;
    else if (CALL_IN_CONTEXT(gpu, cuModuleGetFunction, &kernel->function, kernel->module, "run"))
        kernel->function = NULL;
    return gpu->kernels = kernel;
}

void *gpu_get_kernel(struct gpu_stream *stream, const char *body)
{
    struct gpu *gpu = stream->gpu;
    lock_acquire(&gpu->lock);
    struct gpu_kernel *kernel = gpu->kernels;
    while (kernel && strcmp(kernel->body, body) != 0)
        kernel = kernel->next;
    if (!kernel)
        kernel = compile_kernel(gpu, body);
    lock_release(&gpu->lock);
    return kernel->function;
}

void gpu_launch_kernel(struct gpu_stream *stream, void *kernel, int64_t item_count,
                       const uint64_t arguments[MAX_KERNEL_ARGUMENTS])
{
    void *addresses[MAX_KERNEL_ARGUMENTS + 1] = {[MAX_KERNEL_ARGUMENTS] = &item_count};
    for (int i = 0; i < MAX_KERNEL_ARGUMENTS; i++)
        addresses[i] = (void *)&arguments[i];
    unsigned blocks = (unsigned)min64((item_count + BLOCK_THREADS - 1) / BLOCK_THREADS, MAX_BLOCKS);
    if (!stream->error && item_count > 0)
        stream->error = CALL_IN_CONTEXT(stream->gpu, cuLaunchKernel, kernel, blocks, 1, 1,
                                        BLOCK_THREADS, 1, 1, 0, stream->handle, addresses, NULL);
}

void gpu_free_kernels(struct gpu *gpu, bool is_alive)
{
    for (struct gpu_kernel *kernel; (kernel = gpu->kernels); free(kernel)) {
        gpu->kernels = kernel->next;
        if (is_alive && kernel->module)
            CALL_IN_CONTEXT(gpu, cuModuleUnload, kernel->module);
        free(kernel->body);
    }
}
