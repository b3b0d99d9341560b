/* Implements MPI_Error_class, MPI_Error_string and the functions that add and remove user error
 * classes, codes and strings. Thread-safe, and usable before MPI_Init and after MPI_Finalize. */
#pragma once

#include "core/error.h"

int error_code_get_class(int code, int *class);
int error_code_get_string(int code, char *string, int *length);

int error_code_add_class(int *class);
int error_code_add(int class, int *code);
int error_code_add_string(int code, const char *string);
int error_code_remove_class(int class);
int error_code_remove(int code);
int error_code_remove_string(int code);

/* Frees the user error codes that the application did not remove. */
void error_codes_reclaim(void);
