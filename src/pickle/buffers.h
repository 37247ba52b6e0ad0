/* Arrays, tensors and ndarrays as the calls by which pickle rebuilds them. */
#ifndef TW_PICKLE_BUFFERS_H
#define TW_PICKLE_BUFFERS_H

#include "wire/buffer.h"

/* CPython's number for the layout of an array's items. */
int tw_machine_format(tw_span typecode);

/* Pickles a buffer that is not pooled. */
bool tw_pickle_buffer(tw_writer *w, const tw_buffer *buffer);

/* Pickles a dtype of PyTorch's, or numpy's of a number. */
bool tw_pickle_dtype(tw_writer *w, tw_buffer_kind kind, tw_span dtype);

#endif
