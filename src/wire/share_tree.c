#include "wire/share_tree.h"

#include <inttypes.h>
#include <search.h>

/* A node of the tree is an id, and the note comes after it. */

static int by_id(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

void *tw_share_begin(tw_share_tree *tree, tw_reader *r, size_t size)
{
    uint64_t *id = tw_arena_alloc(&tree->arena, 1, sizeof *id + size);
    if (!id) {
        (void)TW_NO_MEMORY(r->error);
        return NULL;
    }
    return tw_expect_uint(r, UINT32_MAX, "an id", id) ? id + 1 : NULL;
}

bool tw_share_end(tw_share_tree *tree, tw_reader *r, void *note)
{
    const uint64_t *id = (uint64_t *)note - 1;
    const uint64_t *const *kept = tsearch(id, &tree->root, by_id);
    if (!kept)
        return TW_NO_MEMORY(r->error);
    return *kept == id ||
           TW_READER_FAIL(r, TW_ERR_MALFORMED, "shared value %" PRIu64 " is defined twice", *id);
}

const void *tw_share_find(const tw_share_tree *tree, tw_reader *r)
{
    uint64_t id;
    if (!tw_expect_uint(r, UINT32_MAX, "an id", &id))
        return NULL;
    const uint64_t *const *found = tfind(&id, &tree->root, by_id);
    if (found)
        return *found + 1;
    (void)TW_READER_FAIL(r, TW_ERR_MALFORMED,
                         "a reference to %" PRIu64 ", which no earlier value has as its id", id);
    return NULL;
}

static void leave_to_arena(void *node)
{
    (void)node;
}

void tw_share_tree_reset(tw_share_tree *tree)
{
    tdestroy(tree->root, leave_to_arena);
    tree->root = NULL;
    tw_arena_reset(&tree->arena);
}
