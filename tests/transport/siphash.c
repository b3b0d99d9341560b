/* SipHash gives the values that its authors published.
 * test: unit */
#include "util/siphash.h"
#include "check.h"

int main(void)
{
    uint8_t input[SIPHASH_KEY_SIZE];
    for (int i = 0; i < SIPHASH_KEY_SIZE; i++)
        input[i] = i;
    CHECK(siphash(input, input, 0) == 0x726fdb47dd0e0e31);
    CHECK(siphash(input, input, 8) == 0x93f5f5799a932462);
    CHECK(siphash(input, input, 15) == 0xa129ca6149be45e5);
}
