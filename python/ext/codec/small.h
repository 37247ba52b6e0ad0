/* Small messages of scalars, short strings, enum members, and short lists, dicts and Structs of
 * those, as most control messages are. Setting up an encoder or a decoder, and keeping its counts
 * and its path, would cost as much as all the rest.
 *
 * Both functions give NULL, with no exception, for any other message. That is then for the usual
 * way, as is every error. */
#ifndef TW_EXT_CODEC_SMALL_H
#define TW_EXT_CODEC_SMALL_H

#include "codec/core.h"

PyObject *encode_small(codec_core *core, PyObject *value);

/* `frame` opens as `known` says. The collector may run, and replace that. */
PyObject *decode_small(codec_core *core, known_prefix *known, tw_span frame);

#endif
