/* Has the host turn a value of an unexpected type into a plain one, which C can then read. */
#ifndef TW_SGLANG_DETOKENIZER_ODD_VALUES_H
#define TW_SGLANG_DETOKENIZER_ODD_VALUES_H

#include "sglang/detokenizer/host.h"
#include "wire/cursor.h"

/* What is needed to ask about the values of one frame. */
typedef struct tw_odd_values {
    tw_detokenizer_host *host;
    tw_limits limits;
    tw_arena *arena; /* holds the answers */
} tw_odd_values;

/* Gives the plain value for the one that `value` is about to read. The error goes to the reader of
 * that cursor, and so do later errors within `plain`. */
TW_COLD bool tw_plain_value(const tw_odd_values *odd, tw_use use, tw_wire_cursor value,
                            tw_item *plain);

/* Does the same for a buffer that has been read already. */
TW_COLD bool tw_plain_buffer(const tw_odd_values *odd, tw_use use, const tw_buffer *buffer,
                             tw_item *plain, tw_error *error);

#endif
