/* The way from a message to the value that an error is about. It is put together as the recursion
 * unwinds, innermost step first, so it costs nothing until something fails. */
#ifndef TW_MESSAGE_PATH_H
#define TW_MESSAGE_PATH_H

#include "schema/type.h"
#include "wire/reader.h"

/* A zeroed path is empty. */
typedef struct tw_path {
    size_t size;
    bool cut; /* the outer steps did not fit */
    char text[160];
} tw_path;

/* Each adds a step in front and is false, for `return tw_path_name(...)`. */
TW_COLD bool tw_path_name(tw_path *path, tw_span name);
TW_COLD bool tw_path_index(tw_path *path, size_t index);

/* A dict's key. One that is neither a string nor an integer is shown by its `index`. */
TW_COLD bool tw_path_key(tw_path *path, const tw_token *key, size_t index);

/* Puts "root.path: " before the error's message, and if asked its offset after. It is false. */
TW_COLD bool tw_path_blame(const tw_path *path, tw_span root, bool with_offset, tw_error *error);

/* Sets "expected int, got `got`". */
TW_COLD bool tw_fail_mismatch(tw_error *error, size_t offset, const tw_type *type, tw_span got);

#endif
