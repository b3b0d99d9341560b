/* Not linked with MPI. Opens the plug-in with RTLD_LOCAL, calls it from a thread that then exits,
 * and closes it if there is a second argument.
 * helper: program plain threaded quick */
#include "check.h"

#include <pthread.h>
#if defined(_WIN32)
#include <windows.h>
#define dlopen(path, flags) LoadLibraryA(path)
#define dlsym(library, name) (void *)GetProcAddress(library, name)
#define dlclose(library) !FreeLibrary(library)
#define dlerror() "cannot load the plug-in"
#else
#include <dlfcn.h>
#endif

static void *use_plugin(void *path)
{
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin)
        FAIL("%s", dlerror());
    int (*sum_of_ones)(void) = (int (*)(void))dlsym(plugin, "plugin_sum_of_ones");
    CHECK(sum_of_ones && sum_of_ones() > 0);
    return plugin;
}

int main(int argc, char **argv)
{
    pthread_t thread;
    void *plugin;
    pthread_create(&thread, NULL, use_plugin, argv[1]);
    pthread_join(thread, &plugin);
    if (argc > 2)
        CHECK_EQUAL(dlclose(plugin), 0);
    puts("leaving main");
}
