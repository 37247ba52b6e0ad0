#include "sglang/routers/crc32.h"

#define POLYNOMIAL 0xedb88320U

void tw_crc32_init(tw_crc32_tables *tables)
{
    for (uint32_t byte = 0; byte <= UINT8_MAX; byte++) {
        uint32_t crc = byte;
        for (size_t zeros = 0; zeros < TW_COUNT(tables->after); zeros++) {
            for (int bit = 0; bit < 8; bit++)
                crc = crc >> 1 ^ (crc & 1 ? POLYNOMIAL : 0);
            tables->after[zeros][byte] = crc;
        }
    }
}

uint32_t tw_crc32(const tw_crc32_tables *tables, tw_span bytes)
{
    uint32_t crc = UINT32_MAX;
    size_t i = 0;
    for (uint64_t word; i + sizeof word <= bytes.size; i += sizeof word) {
        memcpy(&word, bytes.data + i, sizeof word);
        word ^= crc;
        crc = 0;
#pragma GCC unroll 8
        for (size_t n = 0; n < sizeof word; n++)
            crc ^= tables->after[sizeof word - 1 - n][word >> 8 * n & UINT8_MAX];
    }
    for (; i < bytes.size; i++)
        crc = crc >> 8 ^ tables->after[0][(crc ^ bytes.data[i]) & UINT8_MAX];
    return ~crc;
}
