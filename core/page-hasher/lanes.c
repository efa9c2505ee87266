// BLAKE3 of whole pages, one page in each lane of a vector. The build compiles this once for each vector width.
#include <stddef.h>
#include <stdint.h>

#include "lanes.h"

enum { BLOCK_WORDS = 16, HASH_WORDS = 8, CHUNK_BLOCKS = 16, PAGE_CHUNKS = 4, BLOCK_BYTES = 4 * BLOCK_WORDS };
enum { CHUNK_START = 1, CHUNK_END = 2, PARENT = 4, ROOT = 8 };

typedef uint32_t words __attribute__((vector_size(4 * LANES)));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

// These take turns between the first halves of two vectors, and between their second halves.
#if LANES == 16
#define FIRST_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define SECOND_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#define HASH_PAGES hash_pages_avx512
#else
#define FIRST_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define SECOND_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#define HASH_PAGES hash_pages_avx2
#endif

#ifdef __clang__
#define SHUFFLE(a, b, order) __builtin_shufflevector(a, b, order)
#else
#define SHUFFLE(a, b, order) __builtin_shuffle(a, b, (words){order})
#endif

static const uint32_t IV[HASH_WORDS] = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                        0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
static const uint8_t PERMUTATION[BLOCK_WORDS] = {2, 6, 3, 10, 7, 0, 4, 13, 1, 11, 12, 5, 9, 14, 15, 8};

INLINE words in_each_lane(uint32_t word) { return (words){0} + word; }

INLINE words rotate(words value, int bits) { return value >> bits | value << (32 - bits); }

INLINE void mix(words *v, int a, int b, int c, int d, words first, words second) {
  v[a] += v[b] + first, v[d] = rotate(v[d] ^ v[a], 16);
  v[c] += v[d], v[b] = rotate(v[b] ^ v[c], 12);
  v[a] += v[b] + second, v[d] = rotate(v[d] ^ v[a], 8);
  v[c] += v[d], v[b] = rotate(v[b] ^ v[c], 7);
}

INLINE void start(words *chain) {
  UNROLLED for (int i = 0; i < HASH_WORDS; i++) chain[i] = in_each_lane(IV[i]);
}

INLINE void compress(words *chain, const words *block, uint32_t chunk, uint32_t flags) {
  words v[BLOCK_WORDS], m[BLOCK_WORDS], next[BLOCK_WORDS];
  UNROLLED for (int i = 0; i < HASH_WORDS; i++) v[i] = chain[i], v[i + 8] = in_each_lane(IV[i]);
  v[12] = in_each_lane(chunk), v[13] = in_each_lane(0), v[14] = in_each_lane(BLOCK_BYTES), v[15] = in_each_lane(flags);
  UNROLLED for (int i = 0; i < BLOCK_WORDS; i++) m[i] = block[i];
  UNROLLED for (int round = 0; round < 7; round++) {
    UNROLLED for (int i = 0; i < 4; i++) mix(v, i, 4 + i, 8 + i, 12 + i, m[2 * i], m[2 * i + 1]);
    UNROLLED for (int i = 0; i < 4; i++)
      mix(v, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4, m[8 + 2 * i], m[9 + 2 * i]);
    UNROLLED for (int i = 0; i < BLOCK_WORDS; i++) next[i] = m[PERMUTATION[i]];
    UNROLLED for (int i = 0; i < BLOCK_WORDS; i++) m[i] = next[i];
  }
  UNROLLED for (int i = 0; i < HASH_WORDS; i++) chain[i] = v[i] ^ v[i + 8];
}

// Puts word n from `offset` of each page in `rows[n]`. Interleaving log2(LANES) times transposes a square.
INLINE void load_square(words *rows, const uint8_t *const *pages, size_t offset) {
  UNROLLED for (int lane = 0; lane < LANES; lane++) __builtin_memcpy(&rows[lane], pages[lane] + offset, sizeof(words));
  UNROLLED for (int pass = 0; pass < __builtin_ctz(LANES); pass++) {
    words next[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      next[2 * i] = SHUFFLE(rows[i], rows[i + LANES / 2], FIRST_HALVES);
      next[2 * i + 1] = SHUFFLE(rows[i], rows[i + LANES / 2], SECOND_HALVES);
    }
    UNROLLED for (int i = 0; i < LANES; i++) rows[i] = next[i];
  }
}

static void hash_chunk(words *restrict chain, const uint8_t *const *pages, int chunk) {
  start(chain);
  for (int at = 0; at < CHUNK_BLOCKS; at++) {
    words block[BLOCK_WORDS];
    size_t offset = (chunk * CHUNK_BLOCKS + at) * BLOCK_BYTES;
    UNROLLED for (int word = 0; word < BLOCK_WORDS; word += LANES) load_square(&block[word], pages, offset + 4 * word);
    compress(chain, block, chunk, (at == 0 ? CHUNK_START : 0) | (at == CHUNK_BLOCKS - 1 ? CHUNK_END : 0));
  }
}

static __attribute__((noinline)) void hash_parent(words *restrict chain, const words *children, uint32_t flags) {
  start(chain);
  compress(chain, children, 0, PARENT | flags);
}

void HASH_PAGES(const uint8_t *bytes, size_t count, uint8_t *hashes) {
  for (size_t first = 0; first < count; first += LANES) {
    // Spare lanes repeat the first page.
    const uint8_t *pages[LANES];
    for (size_t lane = 0; lane < LANES; lane++)
      pages[lane] = bytes + (first + lane < count ? first + lane : first) * PAGE_BYTES;

    words chunks[PAGE_CHUNKS * HASH_WORDS], halves[2 * HASH_WORDS], root[HASH_WORDS];
    for (int chunk = 0; chunk < PAGE_CHUNKS; chunk++) hash_chunk(&chunks[chunk * HASH_WORDS], pages, chunk);
    for (int half = 0; half < 2; half++) hash_parent(&halves[half * HASH_WORDS], &chunks[half * BLOCK_WORDS], 0);
    hash_parent(root, halves, ROOT);

    for (size_t lane = 0; lane < LANES && first + lane < count; lane++) {
      for (int i = 0; i < HASH_WORDS; i++) {
        uint32_t word = root[i][lane];
        __builtin_memcpy(hashes + (first + lane) * HASH_BYTES + 4 * i, &word, 4);
      }
    }
  }
}
