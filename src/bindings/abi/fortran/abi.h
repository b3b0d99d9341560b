/* A compatibility ABI as the Fortran library sees it. bindings/fortran/native/abi.h documents each
 * name. */
#pragma once

#include "abi/functions.h"
#include "tutti.h"

#include ABI_SENTINELS

#define ABI_CALL(name) ABI_SYMBOL(name)
#define ABI_TYPE(name) C_TYPE_##name
#define ABI_VALUE(name) C_VALUE_##name

#define C_TYPE_Status abi_status
#define C_VALUE_BOTTOM buffer_from_native(MPI_BOTTOM)
#define C_VALUE_IN_PLACE buffer_from_native(MPI_IN_PLACE)
#define C_VALUE_BUFFER_AUTOMATIC buffer_from_native(MPI_BUFFER_AUTOMATIC)
#define C_VALUE_UNWEIGHTED weights_from_native(MPI_UNWEIGHTED)
#define C_VALUE_WEIGHTS_EMPTY weights_from_native(MPI_WEIGHTS_EMPTY)
#define C_VALUE_STATUS_IGNORE ((void *)(intptr_t)ABI_STATUS_IGNORE)
#define C_VALUE_ERRCODES_IGNORE ((void *)(intptr_t)ABI_ERRCODES_IGNORE)
#define C_VALUE_UNDEFINED ABI_UNDEFINED

#define HANDLE_TO_C(Kind, integer) OF_KIND_##Kind(_from_fortran)(integer)
#define HANDLE_FROM_C(Kind, handle) OF_KIND_##Kind(_to_fortran)(handle)
#define HANDLE_TO_CORE(Kind, integer) OF_KIND_##Kind(_from_number)(integer)
#define HANDLE_FROM_CORE(Kind, handle) get_handle_number(handle)

#define error_to_core error_to_native
#define error_from_core error_from_native
#define status_to_core status_after_query
#define status_from_core status_before_query
