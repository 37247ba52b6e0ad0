/* Tells the three kinds of frame apart: pickle, stock msgpack and native. */
#ifndef TW_WIRE_FORMAT_H
#define TW_WIRE_FORMAT_H

#include <tokenwire/message.h>

#include "wire/native.h"

/* The kind of a frame, judged by its first bytes alone, so a damaged frame keeps its kind. Whatever
 * is neither a pickle nor native counts as stock msgpack, and that includes junk. */
static inline tw_format tw_format_of(tw_span bytes)
{
    const unsigned first = bytes.size > 1 ? bytes.data[0] : 0;
    /* Pickle's PROTO opcode is an empty map in msgpack, after which nothing may follow. */
    if (first == TW_MP_FIXMAP)
        return TW_FORMAT_PICKLE;
    const size_t array_head = first > TW_MP_FIXARRAY && first < TW_MP_FIXSTR ? 1
                              : first == TW_MP_ARRAY16                       ? 3
                              : first == TW_MP_ARRAY32                       ? 5
                                                                             : 0;
    const bool has_header = array_head > 0 && bytes.size >= array_head + 2 &&
                            bytes.data[array_head] == TW_MP_FIXEXT8 &&
                            bytes.data[array_head + 1] == TW_NATIVE_EXT;
    return has_header ? TW_FORMAT_NATIVE : TW_FORMAT_MSGPACK;
}

#endif
