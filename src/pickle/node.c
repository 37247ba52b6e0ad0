#include "pickle/node.h"

#include "base/stack.h"

#define ON_PATH UINT32_MAX /* the height of a node whose items are being checked */

typedef struct checker {
    unsigned max_depth;
    size_t offset;
    tw_error *error;
} checker;

/* A big integer is hashed anew at each use, so it counts as the words that it fills. */
static tw_expanded_size own_size(const tw_node *node)
{
    size_t bytes = node->kind >= TW_NODE_BIGINT && node->kind < TW_NODE_LIST ? node->bytes.size : 0;
    return (tw_expanded_size){1 + (node->kind == TW_NODE_BIGINT ? bytes / sizeof(uint64_t) : 0),
                              bytes};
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
    if (!tw_check_stack_at(depth, c->error))
        return false;

    uint32_t tallest = 0;
    node->height = ON_PATH;
    node->size = own_size(node);
    for (size_t i = 0; node->kind >= TW_NODE_LIST && i < node->count; i++) {
        tw_node *item = node->items[i];
        if (!item)
            continue;
        if (item->kind < TW_NODE_LIST && depth < c->max_depth) { /* most are, and need no call */
            item->height = 1;
            item->size = own_size(item);
        } else if (!check(c, item, depth + 1)) {
            return false;
        }
        if (item->height > tallest)
            tallest = item->height;
        tw_add_size(&node->size, item->size);
    }
    node->height = tallest + 1;
    return tw_check_expansion(node->size, c->offset, c->error);
}

bool tw_node_check(tw_node *root, unsigned max_depth, size_t offset, tw_error *error)
{
    return check(&(checker){max_depth, offset, error}, root, 0);
}

bool tw_node_names(const tw_node *node, const char *qualified)
{
    if (node->kind != TW_NODE_GLOBAL)
        return false;
    tw_span module = node->items[0]->bytes;
    return strlen(qualified) > module.size && qualified[module.size] == '.' &&
           memcmp(qualified, module.data, module.size) == 0 &&
           tw_span_is(node->items[1]->bytes, qualified + module.size + 1);
}
