/* The chunks of an HTTP/1.1 body (RFC 9112, section 7.1): the size in hexadecimal, a line end, the
 * data, and another line end. */
#ifndef TW_STREAM_CHUNK_H
#define TW_STREAM_CHUNK_H

#include "wire/writer.h"

/* Empties `w` and starts a chunk in it. The caller then writes the data, which must not be empty:
 * a chunk of no bytes would end the body. */
void tw_chunk_begin(tw_writer *w);

/* The whole chunk, which lies in `w` until that is written to again. It is empty if `w` failed. */
tw_span tw_chunk_end(tw_writer *w);

/* Finds the data, if `chunk` is exactly one chunk that has some, framed as tw_chunk_end does it. */
bool tw_chunk_data(tw_span chunk, tw_span *data);

#endif
