/* Detects the CUDA driver, whenever and however the application loads it. Thread-safe. */
#pragma once

#include "os/loader/library.h"

/* Returns a handle that keeps the CUDA driver loaded, or NULL if the process has not loaded it. */
void *dl_monitor_find_cuda_driver(void);

/* Returns a word that is nonzero while a driver that was loaded after this call is loaded. Other
 * libraries may also make it nonzero; call again then. The word stays valid for ever. Returns NULL
 * if no such word is available at present. */
const atomic_uintptr_t *dl_monitor_arm(void);
