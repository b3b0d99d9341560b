#include "os/net/nic_probe.h"

enum nic_kind nic_probe(void) { return NIC_NONE; }

int call_preserving_signal_handlers(int (*function)(void *context), void *context)
{
    return function(context);
}
