/* A library that is not the driver.
 * helper: library plain threaded linux */
#include <signal.h>

/* A test handles SIGURG to run code inside dlopen(). By default the signal is ignored. */
__attribute__((constructor)) static void notify_test(void) { raise(SIGURG); }
