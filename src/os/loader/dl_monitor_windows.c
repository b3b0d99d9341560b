#include "os/loader/dl_monitor.h"

#include "os/win32_windows.h"

#include <wchar.h>
#include <winternl.h>

static atomic_uintptr_t was_driver_loaded;

/* The start of LDR_DLL_NOTIFICATION_DATA. */
struct dll_notification {
    ULONG flags;
    const UNICODE_STRING *path, *name;
};

static void CALLBACK on_dll_event(ULONG reason, const struct dll_notification *dll, void *argument)
{
    (void)reason, (void)argument;
    if (!_wcsnicmp(dll->name->Buffer, L"nvcuda.dll", dll->name->Length / sizeof(wchar_t)))
        was_driver_loaded = true;
}

/* LdrRegisterDllNotification has no import library. It is never unregistered, because this DLL is
 * never unloaded. */
const atomic_uintptr_t *dl_monitor_arm(void)
{
    LONG(NTAPI * subscribe)
    (ULONG, __typeof__(on_dll_event) *, void *, void **) =
        module_find_function("ntdll.dll", "LdrRegisterDllNotification");
    return was_driver_loaded || subscribe(0, on_dll_event, NULL, &(void *){NULL})
               ? NULL
               : &was_driver_loaded;
}

void *dl_monitor_find_cuda_driver(void)
{
    HMODULE driver = NULL;
    GetModuleHandleExW(0, L"nvcuda.dll", &driver);
    return driver;
}
