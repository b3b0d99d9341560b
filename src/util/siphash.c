#include "util/siphash.h"

static uint64_t load_little_endian(const uint8_t *bytes, size_t count)
{
    uint64_t word = 0;
    while (count-- > 0)
        word = word << 8 | bytes[count];
    return word;
}

static uint64_t rotate_left(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

static void add_rotate_xor(uint64_t *sum, uint64_t *term, int bits)
{
    *sum += *term;
    *term = rotate_left(*term, bits) ^ *sum;
}

static void run_sip_rounds(uint64_t state[4], int rounds)
{
    while (rounds-- > 0) {
        add_rotate_xor(&state[0], &state[1], 13);
        add_rotate_xor(&state[2], &state[3], 16);
        state[0] = rotate_left(state[0], 32);
        add_rotate_xor(&state[2], &state[1], 17);
        add_rotate_xor(&state[0], &state[3], 21);
        state[2] = rotate_left(state[2], 32);
    }
}

static void compress_word(uint64_t state[4], uint64_t word)
{
    state[3] ^= word;
    run_sip_rounds(state, 2);
    state[0] ^= word;
}

uint64_t siphash(const uint8_t key[SIPHASH_KEY_SIZE], const void *message, size_t size)
{
    uint64_t low = load_little_endian(key, 8), high = load_little_endian(key + 8, 8);
    uint64_t state[4] = {low ^ 0x736f6d6570736575, high ^ 0x646f72616e646f6d,
                         low ^ 0x6c7967656e657261, high ^ 0x7465646279746573};
    const uint8_t *next = message;
    for (size_t words = size / 8; words > 0; words--, next += 8)
        compress_word(state, load_little_endian(next, 8));
    compress_word(state, load_little_endian(next, size % 8) | (uint64_t)size << 56);
    state[2] ^= 0xff;
    run_sip_rounds(state, 4);
    return state[0] ^ state[1] ^ state[2] ^ state[3];
}
