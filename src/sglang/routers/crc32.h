/* zlib's CRC-32, by which SGLang gives each request its detokenizer. */
#ifndef TW_SGLANG_ROUTERS_CRC32_H
#define TW_SGLANG_ROUTERS_CRC32_H

#include "base/base.h"

/* after[n][b] is the remainder of byte b followed by n zeros, so eight bytes take one step. */
typedef struct tw_crc32_tables {
    uint32_t after[8][256];
} tw_crc32_tables;

void tw_crc32_init(tw_crc32_tables *tables);

uint32_t tw_crc32(const tw_crc32_tables *tables, tw_span bytes);

#endif
