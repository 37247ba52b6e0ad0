/* A pickle as data: a graph of nodes that says what the pickle would build. */
#ifndef TW_PICKLE_NODE_H
#define TW_PICKLE_NODE_H

#include "base/expanded_size.h"

typedef enum tw_node_kind {
    TW_NODE_NONE,
    TW_NODE_BOOL,      /* integer */
    TW_NODE_INT,       /* integer */
    TW_NODE_FLOAT,     /* real */
    TW_NODE_BIGINT,    /* bytes: more than eight, two's complement, little-endian */
    TW_NODE_STR,       /* bytes: meant as UTF-8 with lone surrogates allowed, and not checked */
    TW_NODE_BYTES,     /* bytes */
    TW_NODE_BYTEARRAY, /* bytes */
    TW_NODE_NAME,      /* bytes: "module.name", in UTF-8. Only from pickle/interpreter.h. */
    TW_NODE_BUFFER,    /* buffer. The same. */
    /* From here on a node has items. */
    TW_NODE_LIST,
    TW_NODE_TUPLE,
    TW_NODE_SET,
    TW_NODE_FROZENSET,
    TW_NODE_DICT,       /* keys and values by turns */
    TW_NODE_GLOBAL,     /* two strings: a module of Python 3, and a name. Nothing is imported. */
    TW_NODE_PERSISTENT, /* one id that the loader was meant to look up */
    TW_NODE_CALL,       /* callee(*args), with the items below. Nothing is called. */
    TW_NODE_NEW,        /* callee.__new__(callee, *args, **kwargs), with the same items */
    /* Only from pickle/interpreter.h. Each has two items, of which the first is a class's name. */
    TW_NODE_OBJECT, /* its state, as docs/wire-format.md has it */
    TW_NODE_STRUCT, /* a dict of its fields, by attribute */
    TW_NODE_MEMBER, /* the name of one of its attributes, such as a member of an enum */
} tw_node_kind;

/* The items of TW_NODE_CALL and TW_NODE_NEW. The first two are never NULL. */
enum {
    TW_CALL_CALLEE,
    TW_CALL_ARGS,   /* a tuple */
    TW_CALL_KWARGS, /* a dict */
    TW_CALL_STATE,
    TW_CALL_APPENDED, /* a list of what is appended to the result */
    TW_CALL_ASSIGNED, /* a dict of what is assigned in it */
    TW_CALL_ITEMS,
};

typedef struct tw_node {
    tw_node_kind kind;
    uint32_t height;       /* levels from here down; 0 until the node is checked */
    tw_expanded_size size; /* once it is checked */
    bool interpreted;
    void *user; /* starts as NULL; lets a consumer build a shared node once */
    union {
        int64_t integer;
        double real;
        tw_span bytes; /* points into the pickle */
        const struct tw_strided *buffer;
        struct {
            struct tw_node **items;
            size_t count, capacity;
        };
    };
} tw_node;

/* Whether `node` is the global "module.name", in a graph that has not been interpreted. */
bool tw_node_names(const tw_node *node, const char *qualified);

/* Refuses a graph that has a cycle, is deeper than `max_depth`, or stands for more than a pickle
 * that ends at `offset` may. One that passes is safe to walk by plain recursion. Takes time linear
 * in the nodes not yet checked. */
bool tw_node_check(tw_node *root, unsigned max_depth, size_t offset, tw_error *error);

#endif
