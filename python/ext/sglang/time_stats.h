/* SGLang's time statistics to and from the wire, without running Python or building their state.
 *
 * Every request, and in some releases every row of a batch, carries one of these objects, so their
 * __getstate__ and __setstate__ decide how fast the codec is. tokenwire/sglang/_time_stats.py
 * describes the class in a recipe and checks the result against the live methods. Whatever a
 * recipe does not cover, such as an active trace, goes to those methods. */
#ifndef TW_EXT_SGLANG_TIME_STATS_H
#define TW_EXT_SGLANG_TIME_STATS_H

#include "codec/walk.h"

typedef struct state_recipe state_recipe;

/* The levels that a state of a recipe can have. */
enum {
    RECIPE_HEIGHT = 2,
};

/* How a state stands in a frame. */
typedef enum state_shape {
    STATE_MAP,
    STATE_ROW,       /* of a table with the recipe's keys */
    STATE_EMPTY_ROW, /* of a table with none */
} state_shape;

/* The keys of the state of `object`, as a new tuple, or NULL with an exception. */
PyObject *recipe_keys_of(const state_recipe *recipe, PyObject *object);

/* Whether a table with this tuple of keys can hold the recipe's rows, and as which shape. */
bool recipe_fits_table(const state_recipe *recipe, PyObject *keys, state_shape *shape);

/* These return 1 and set `size`; 0 if the recipe does not cover the case, with nothing written or
 * read; or -1 with an exception. */

int recipe_write(const state_recipe *recipe, PyObject *object, state_shape shape, tw_writer *out,
                 extent *size);

int recipe_read(const state_recipe *recipe, tw_reader *in, state_shape shape, PyObject **object,
                extent *size);

#endif
