/* Handle conversion for ABIs whose C handles are integers, equal to their Fortran values. */
#pragma once

#include "bindings/abi/handles.h"

#define TO_NATIVE(kind, handle) kind##_from_number((uint32_t)(handle))
#define FROM_NATIVE(native) get_handle_number(native)
#define TO_FORTRAN(handle) (int)(handle)
#define FROM_FORTRAN(kind, number) (number)
