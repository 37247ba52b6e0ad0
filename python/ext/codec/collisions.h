/* Python's hash of a number, and so of a tuple of numbers, is no secret. With keys that are chosen
 * to collide, filling a set or a dict takes time as the square of their number. */
#ifndef TW_EXT_CODEC_COLLISIONS_H
#define TW_EXT_CODEC_COLLISIONS_H

#include "codec/walk.h"

/* So few keys cannot cost more than the limit allows each of many. */
enum {
    FEW_KEYS = 128,
};

/* Raises if the items of a list or a tuple, which must be the caller's own, collide too much in a
 * set. An item that cannot be hashed passes, and so do those after it. */
bool check_set_items(const walk *w, PyObject *items);

/* The same for a dict, whose keys are every `stride`-th item. */
bool check_dict_keys(const walk *w, PyObject *items, size_t stride);

#endif
