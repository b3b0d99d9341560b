/* Pins the DLL that this file is linked into: finalization may run at exit, after the application
 * has called FreeLibrary(), and call back into it. */
#include "os/win32_windows.h"

__attribute__((constructor)) static void pin_dll(void)
{
    static const char module_anchor;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (const void *)&module_anchor, &(HMODULE){0});
}
