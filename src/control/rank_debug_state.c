#include "control/rank_debug_state.h"

const struct mpi_function_info mpi_function_table[] = {
#include "control/mpi_function_table.def"
};
const int mpi_function_count = ARRAY_LENGTH(mpi_function_table);
