/* Reads pickles as data. It imports nothing and calls nothing: where a pickle would, the result
 * has a node that says so, and the consumer decides. */
#ifndef TW_PICKLE_READER_H
#define TW_PICKLE_READER_H

#include "base/arena.h"
#include "pickle/node.h"
#include "wire/reader.h"

typedef struct tw_unpickler {
    tw_reader input; /* its position is the end of the last pickle read */
    tw_limits limits;
    unsigned protocol; /* of the pickle being read */
    tw_arena arena;
    tw_node stack; /* a list in which NULL is a mark */
    tw_node memo;  /* a list */
    tw_node calls; /* a list of every call met, even one whose result is thrown away */
    tw_node named; /* a list of the globals and persistent ids met, with an item for each use */
} tw_unpickler;

/* Borrows `input` and `error` until the reset. */
void tw_unpickler_init(tw_unpickler *u, tw_span input, tw_limits limits, tw_error *error);

/* Reads the next pickle of the input. As in CPython, it may refer to values of those before it.
 * Returns a graph that has passed tw_node_check and lives until the reset, or NULL on an error. */
tw_node *tw_unpickle(tw_unpickler *u);

/* Zeroed memory that lives until the reset, or NULL with an error. */
void *tw_unpickler_alloc(tw_unpickler *u, size_t count, size_t size);

/* Frees every node. */
void tw_unpickler_reset(tw_unpickler *u);

#endif
