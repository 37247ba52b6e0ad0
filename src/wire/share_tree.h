/* What a reader has noted about each `shared` form that has ended, by id. The sender chooses the
 * ids, so this is a balanced tree and not a hash table. Errors go to the reader. */
#ifndef TW_WIRE_SHARE_TREE_H
#define TW_WIRE_SHARE_TREE_H

#include "base/arena.h"
#include "wire/reader.h"

/* A zeroed tree is empty and ready. */
typedef struct tw_share_tree {
    void *root;
    tw_arena arena;
} tw_share_tree;

/* Reads the id of a `shared` form, and returns a zeroed note of `size` bytes for it, or NULL. */
void *tw_share_begin(tw_share_tree *tree, tw_reader *r, size_t size);

/* Once the form's value has been read: lets references find the note. */
bool tw_share_end(tw_share_tree *tree, tw_reader *r, void *note);

/* Reads the id of a `ref` form, and returns its note, or NULL. */
const void *tw_share_find(const tw_share_tree *tree, tw_reader *r);

void tw_share_tree_reset(tw_share_tree *tree);

#endif
