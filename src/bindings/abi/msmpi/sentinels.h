/* MS-MPI's Fortran programs import their common blocks from the DLL. */
#pragma once

#include "bindings/abi/mpich/common_blocks.h"

#define IS_SENTINEL(name, address) ((const void *)(address) == BLOCK_##name)
#define IS_STRING_SENTINEL IS_SENTINEL
#define BUFFER_AUTOMATIC_ADDRESS (BLOCK_buffer_automatic)
