#include "pickle/node.h"

#include <inttypes.h>

#define ON_PATH UINT32_MAX /* the height of a node whose items are being checked */

typedef struct checker {
    unsigned max_depth;
    uint64_t max_weight;
    size_t offset;
    tw_error *error;
} checker;

/* A call may copy its bytes each time that they are used, so they weigh as the words they fill. */
static uint64_t own_weight(const tw_node *node)
{
    bool has_bytes = node->kind >= TW_NODE_BIGINT && node->kind < TW_NODE_LIST;
    return 1 + (has_bytes ? node->bytes.size / sizeof(uint64_t) : 0);
}

static bool check(const checker *c, tw_node *node, unsigned depth)
{
    if (node->height == ON_PATH)
        return TW_FAIL(c->error, TW_ERR_UNSUPPORTED, c->offset,
                       "the pickle has a cycle: a value contains itself");
    if (depth + (node->height ? node->height - 1 : 0) > c->max_depth)
        return TW_FAIL(c->error, TW_ERR_LIMIT, c->offset,
                       "the pickle nests deeper than the limit of %u", c->max_depth);
    if (node->height)
        return true;

    uint32_t tallest = 0;
    node->height = ON_PATH;
    node->weight = own_weight(node);
    for (size_t i = 0; node->kind >= TW_NODE_LIST && i < node->count; i++) {
        tw_node *item = node->items[i];
        if (!item)
            continue;
        if (!check(c, item, depth + 1))
            return false;
        if (item->height > tallest)
            tallest = item->height;
        node->weight += item->weight;
        if (node->weight > c->max_weight)
            return TW_FAIL(c->error, TW_ERR_LIMIT, c->offset,
                           "the pickle's shared references expand past the limit of %" PRIu64
                           " values",
                           c->max_weight);
    }
    node->height = tallest + 1;
    return true;
}

bool tw_node_check(tw_node *root, unsigned max_depth, uint64_t max_weight, size_t offset,
                   tw_error *error)
{
    return check(&(checker){max_depth, max_weight, offset, error}, root, 0);
}
