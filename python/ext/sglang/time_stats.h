/* SGLang's time statistics to and from the wire, without running Python or building their state.
 *
 * Every request, and in some releases every row of a batch, carries one of these objects, so their
 * __getstate__ and __setstate__ decide how fast the codec is. tokenwire/sglang/_time_stats.py
 * describes the class in a Layout and checks the result against the live methods. Whatever a
 * codec does not cover, such as an active trace, goes to those methods. */
#ifndef TW_EXT_SGLANG_TIME_STATS_H
#define TW_EXT_SGLANG_TIME_STATS_H

#include "codec/walk.h"

typedef struct time_stats_codec time_stats_codec;

/* The levels that a state of a codec can have. */
enum {
    TIME_STATS_HEIGHT = 2,
};

/* How a state stands in a frame. */
typedef enum state_shape {
    STATE_MAP,
    STATE_ROW,       /* of a table with the codec's keys */
    STATE_EMPTY_ROW, /* of a table with none */
} state_shape;

/* The keys of the state of `object`, as a new tuple, or NULL with an exception. */
PyObject *time_stats_keys_of(const time_stats_codec *codec, PyObject *object);

/* Whether a table with this tuple of keys can hold the codec's rows, and as which shape. */
bool time_stats_fits_table(const time_stats_codec *codec, PyObject *keys, state_shape *shape);

/* These return 1 and set `size`; 0 if the codec does not cover the case, with nothing written or
 * read; or -1 with an exception. */

int time_stats_write(const time_stats_codec *codec, PyObject *object, state_shape shape,
                     tw_writer *out, extent *size);

int time_stats_read(const time_stats_codec *codec, tw_reader *in, state_shape shape,
                    PyObject **object, extent *size);

#endif
