/* Arrays, tensors and ndarrays as the calls by which pickle rebuilds them. */
#ifndef TW_PICKLE_BUFFERS_H
#define TW_PICKLE_BUFFERS_H

#include "pickle/node.h"
#include "wire/buffer.h"

/* Whether numpy's letter for a kind of dtype is that of a number. */
static inline bool tw_is_number_kind(uint8_t letter)
{
    return letter != '\0' && strchr("biufc", letter);
}

/* Whether `node` is the global "module.name". */
bool tw_node_names(const tw_node *node, const char *qualified);

/* If `call` rebuilds a buffer, or a numpy scalar or dtype, writes that as a native value. Otherwise
 * it is false and writes nothing, so the caller can show the call as it would any other. */
bool tw_write_pickled_buffer(tw_writer *w, const tw_node *call, tw_limits limits);

/* Pickles a buffer that is not pooled. */
bool tw_pickle_buffer(tw_writer *w, const tw_buffer *buffer);

/* Pickles the numpy dtype with this string, which must be that of a number. */
bool tw_pickle_dtype(tw_writer *w, tw_span dtype);

#endif
