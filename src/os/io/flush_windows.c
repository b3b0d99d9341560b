/* The C and Fortran runtime libraries of the application, which may differ from this library's. */
#include "os/io/flush.h"

#include "os/process/process.h"
#include "os/win32_windows.h"

#include <stdio.h>

static const char *const c_runtimes[] = {"ucrtbase.dll", "ucrtbased.dll", "msvcrt.dll"};

void flush_c_streams(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(c_runtimes); i++) {
        __typeof__(fflush) *flush = module_find_function(c_runtimes[i], "fflush");
        if (flush)
            flush(NULL);
    }
}

/* The Windows C runtimes have no line buffering, so disable buffering. */
void process_set_line_buffered(void)
{
    enum { LEGACY_STREAM_SIZE = 48 };
    if (GetFileType(GetStdHandle(STD_OUTPUT_HANDLE)) != FILE_TYPE_PIPE)
        return;
    for (size_t i = 0; i < ARRAY_LENGTH(c_runtimes); i++) {
        __typeof__(setvbuf) *set_buffer = module_find_function(c_runtimes[i], "setvbuf");
        FILE *(*get_stream)(unsigned number) =
            module_find_function(c_runtimes[i], "__acrt_iob_func");
        char *(*get_legacy_streams)(void) = module_find_function(c_runtimes[i], "__iob_func");
        if (get_stream || get_legacy_streams)
            set_buffer(get_stream ? get_stream(1)
                                  : (FILE *)(get_legacy_streams() + LEGACY_STREAM_SIZE),
                       NULL, _IONBF, 0);
    }
}

int find_fortran_runtimes(struct fortran_runtime runtimes[MAX_FORTRAN_RUNTIMES])
{
    runtimes[0] = (struct fortran_runtime){
        .flush_unit = module_find_function("libgfortran-5.dll", "_gfortran_flush_i4")};
    return runtimes[0].flush_unit != NULL;
}
