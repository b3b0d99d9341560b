/* Detection of kernel-bypass NICs, and protection of the application's signal handlers from the
 * libraries that drive them. */
#pragma once

#include "util/compiler.h"

enum nic_kind {
    NIC_NONE,
    NIC_VERBS, /* InfiniBand or RoCE */
    NIC_OTHER  /* EFA, Slingshot or Omni-Path */
};

/* Returns the kind of NIC that is active and accessible. Loads no library and opens no device. */
enum nic_kind nic_probe(void);

/* Calls `function`, then restores the previous signal handlers and alternate signal stack. */
int call_preserving_signal_handlers(int (*function)(void *context), void *context);
