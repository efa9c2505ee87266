#pragma once
#include <stddef.h>
#include <stdint.h>

enum { PAGE_BYTES = 4096, HASH_BYTES = 32 };

typedef void page_hasher(const uint8_t *pages, size_t count, uint8_t *hashes);
page_hasher hash_pages_avx512, hash_pages_avx2;
