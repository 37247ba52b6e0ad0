#include "pickle/reader.h"

#include <inttypes.h>

#include "pickle/opcodes.h"
#include "pickle/python2.h"

#define MALFORMED(u, ...) TW_READER_FAIL(&(u)->input, TW_ERR_MALFORMED, "bad pickle: " __VA_ARGS__)

enum {
    OLDEST_PROTOCOL = 2,
    NEWEST_PROTOCOL = 5,
};

/* Nodes */

void *tw_unpickler_alloc(tw_unpickler *u, size_t count, size_t size)
{
    void *memory = tw_arena_alloc(&u->arena, count, size);
    if (!memory)
        tw_error_set(u->input.error, TW_ERR_MEMORY, tw_reader_offset(&u->input),
                     "no memory to read a pickle");
    return memory;
}

static tw_node *new_node(tw_unpickler *u, tw_node_kind kind)
{
    tw_node *node = tw_unpickler_alloc(u, 1, sizeof *node);
    if (node)
        node->kind = kind;
    return node;
}

static bool extend(tw_unpickler *u, tw_node *node, tw_node *const *items, size_t count)
{
    if (count > node->capacity - node->count) {
        size_t capacity = 2 * node->count + count;
        tw_node **grown = tw_unpickler_alloc(u, capacity, sizeof(tw_node *));
        if (!grown)
            return false;
        for (size_t i = 0; i < node->count; i++)
            grown[i] = node->items[i];
        node->items = grown;
        node->capacity = capacity;
    }
    for (size_t i = 0; i < count; i++)
        node->items[node->count++] = items[i];
    return true;
}

/* The stack */

static bool push(tw_unpickler *u, tw_node *node)
{
    if (!node || u->stack.count == u->stack.capacity)
        return node && extend(u, &u->stack, &node, 1);
    u->stack.items[u->stack.count++] = node;
    return true;
}

/* The top `count` values, which stay on the stack, or NULL if a mark or its bottom is there. */
static tw_node **peek(tw_unpickler *u, size_t count)
{
    size_t found = 0;
    while (found < count && found < u->stack.count && u->stack.items[u->stack.count - 1 - found])
        found++;
    if (found < count) {
        (void)MALFORMED(u, "an opcode needs more values than the stack has");
        return NULL;
    }
    return u->stack.items + u->stack.count - count;
}

/* Removes the last mark and counts the values above it, which stay. */
static bool take_mark(tw_unpickler *u, size_t *count)
{
    size_t above = u->stack.count;
    while (above > 0 && u->stack.items[above - 1])
        above--;
    if (above == 0)
        return MALFORMED(u, "an opcode needs a mark, and there is none");
    *count = u->stack.count - above;
    for (size_t i = above; i < u->stack.count; i++)
        u->stack.items[i - 1] = u->stack.items[i];
    u->stack.count--;
    return true;
}

static bool drop(tw_unpickler *u, size_t count)
{
    if (count > 0 && !peek(u, count))
        return false;
    u->stack.count -= count;
    return true;
}

/* Replaces the top `count` values with a node that holds them. */
static bool gather(tw_unpickler *u, tw_node_kind kind, size_t count)
{
    tw_node *node = new_node(u, kind);
    if (!node)
        return false;
    if (count > 0) {
        tw_node **items = peek(u, count);
        if (!items || !extend(u, node, items, count))
            return false;
    }
    u->stack.count -= count;
    return push(u, node);
}

/* Scalars */

static bool read_little_endian(tw_unpickler *u, size_t width, uint64_t *value)
{
    tw_span bytes;
    if (!tw_read_bytes(&u->input, width, &bytes))
        return false;
    *value = 0;
    memcpy(value, bytes.data, width);
    return true;
}

static bool push_integer(tw_unpickler *u, tw_node_kind kind, int64_t value)
{
    tw_node *node = new_node(u, kind);
    if (node)
        node->integer = value;
    return push(u, node);
}

static bool push_span(tw_unpickler *u, tw_node_kind kind, tw_span bytes)
{
    tw_node *node = new_node(u, kind);
    if (node)
        node->bytes = bytes;
    return push(u, node);
}

static bool load_int(tw_unpickler *u, size_t width, bool is_signed)
{
    uint64_t value;
    if (!read_little_endian(u, width, &value))
        return false;
    uint64_t sign = is_signed && width > 0 ? (uint64_t)1 << (8 * width - 1) : 0;
    return push_integer(u, TW_NODE_INT, (int64_t)((value ^ sign) - sign));
}

/* Loads a value that follows its length, which takes `width` bytes. */
static bool load_sized(tw_unpickler *u, tw_node_kind kind, size_t width)
{
    uint64_t size;
    if (!read_little_endian(u, width, &size))
        return false;
    if (kind == TW_NODE_BIGINT && size <= sizeof(int64_t))
        return load_int(u, size, true);
    tw_span bytes;
    return tw_read_bytes(&u->input, size, &bytes) && push_span(u, kind, bytes);
}

static bool load_float(tw_unpickler *u)
{
    tw_token token;
    if (!tw_token_float(&u->input, sizeof(double), &token))
        return false;
    tw_node *node = new_node(u, TW_NODE_FLOAT);
    if (node)
        node->real = token.real;
    return push(u, node);
}

static bool load_line(tw_unpickler *u)
{
    const uint8_t *start = u->input.pos;
    const uint8_t *newline = memchr(start, '\n', tw_reader_left(&u->input));
    if (!newline)
        return MALFORMED(u, "a name has no end");
    u->input.pos = newline + 1;
    return push_span(u, TW_NODE_STR, (tw_span){start, (size_t)(newline - start)});
}

/* Containers and calls */

static bool is_call(const tw_node *node)
{
    return node->kind == TW_NODE_CALL || node->kind == TW_NODE_NEW;
}

/* The node under the top `count` values, if it may still change. A node of an earlier pickle may
 * not: it has been checked, and may have been used. */
static tw_node *open_target(tw_unpickler *u, size_t count)
{
    tw_node **values = peek(u, count + 1);
    if (values && values[0]->height) {
        (void)MALFORMED(u, "it changes a value of an earlier pickle");
        return NULL;
    }
    return values ? values[0] : NULL;
}

/* Moves the top `count` values into the container of `kind` under them. */
static bool fill(tw_unpickler *u, tw_node_kind kind, size_t count)
{
    tw_node *target = open_target(u, count);
    if (!target)
        return false;
    if (is_call(target) && kind != TW_NODE_SET) {
        tw_node **part = &target->items[kind == TW_NODE_LIST ? TW_CALL_APPENDED : TW_CALL_ASSIGNED];
        if (!*part)
            *part = new_node(u, kind);
        target = *part;
        if (!target)
            return false;
    }
    if (target->kind != kind)
        return MALFORMED(u, "it adds items to a value of the wrong kind");
    if (kind == TW_NODE_DICT && count % 2)
        return MALFORMED(u, "a key has no value");
    u->stack.count -= count;
    return extend(u, target, u->stack.items + u->stack.count, count);
}

/* Notes the value on top of the stack, which names something outside the pickle. */
static bool note_name(tw_unpickler *u)
{
    return extend(u, &u->named, &u->stack.items[u->stack.count - 1], 1);
}

static bool load_global(tw_unpickler *u)
{
    tw_node **names = peek(u, 2);
    if (!names)
        return false;
    if (names[0]->kind != TW_NODE_STR || names[1]->kind != TW_NODE_STR)
        return MALFORMED(u, "a global's module and name must be strings");
    if (u->protocol == OLDEST_PROTOCOL) {
        tw_span module = names[0]->bytes, name = names[1]->bytes;
        tw_rename_from_python2(&module, &name);
        u->stack.count -= 2; /* the memo may hold those nodes, so they must not change */
        if (!push_span(u, TW_NODE_STR, module) || !push_span(u, TW_NODE_STR, name))
            return false;
    }
    return gather(u, TW_NODE_GLOBAL, 2) && note_name(u);
}

static bool load_global_by_lines(tw_unpickler *u)
{
    bool has_module = load_line(u);
    return has_module && load_line(u) && load_global(u);
}

/* The stack has the callee, the arguments and, if `count` is 3, the keyword arguments. */
static bool load_call(tw_unpickler *u, tw_node_kind kind, size_t count)
{
    static tw_node *const absent[TW_CALL_ITEMS] = {0};
    tw_node **parts = peek(u, count);
    if (!parts)
        return false;
    if (parts[TW_CALL_ARGS]->kind != TW_NODE_TUPLE ||
        (count > TW_CALL_KWARGS && parts[TW_CALL_KWARGS]->kind != TW_NODE_DICT))
        return MALFORMED(u, "a call's arguments are of the wrong kind");
    if (!gather(u, kind, count))
        return false;
    tw_node *call = u->stack.items[u->stack.count - 1];
    return extend(u, call, absent, TW_CALL_ITEMS - count) && extend(u, &u->calls, &call, 1);
}

static bool load_state(tw_unpickler *u)
{
    tw_node *target = open_target(u, 1);
    if (!target)
        return false;
    if (!is_call(target) || target->items[TW_CALL_STATE])
        return MALFORMED(u, "it sets the state of something that is not a new object");
    target->items[TW_CALL_STATE] = u->stack.items[--u->stack.count];
    return true;
}

/* The memo. CPython numbers it without gaps, so an index cannot make us allocate. */

static bool remember(tw_unpickler *u, uint64_t index)
{
    tw_node **top = peek(u, 1);
    if (!top)
        return false;
    if (index > u->memo.count)
        return MALFORMED(u, "memo index %" PRIu64 " is out of sequence", index);
    if (index == u->memo.count)
        return extend(u, &u->memo, top, 1);
    u->memo.items[index] = *top;
    return true;
}

static bool recall(tw_unpickler *u, uint64_t index)
{
    if (index >= u->memo.count)
        return MALFORMED(u, "memo index %" PRIu64 " was never stored", index);
    tw_node *node = u->memo.items[index];
    return push(u, node) && (node->kind != TW_NODE_GLOBAL || note_name(u));
}

/* The machine */

static bool run(tw_unpickler *u, unsigned opcode)
{
    uint64_t n;
    size_t count;
    /* clang-format off */
    switch (opcode) {
    case TW_OP_FRAME:            return read_little_endian(u, 8, &n); /* only a hint to buffer */
    case TW_OP_MARK:             return extend(u, &u->stack, &(tw_node *){NULL}, 1);
    case TW_OP_POP:              return drop(u, 1);
    case TW_OP_POP_MARK:         return take_mark(u, &count) && drop(u, count);

    case TW_OP_NONE:             return push(u, new_node(u, TW_NODE_NONE));
    case TW_OP_NEWTRUE:          return push_integer(u, TW_NODE_BOOL, 1);
    case TW_OP_NEWFALSE:         return push_integer(u, TW_NODE_BOOL, 0);
    case TW_OP_BININT1:          return load_int(u, 1, false);
    case TW_OP_BININT2:          return load_int(u, 2, false);
    case TW_OP_BININT:           return load_int(u, 4, true);
    case TW_OP_LONG1:            return load_sized(u, TW_NODE_BIGINT, 1);
    case TW_OP_LONG4:            return load_sized(u, TW_NODE_BIGINT, 4);
    case TW_OP_BINFLOAT:         return load_float(u);
    case TW_OP_SHORT_BINUNICODE: return load_sized(u, TW_NODE_STR, 1);
    case TW_OP_BINUNICODE:       return load_sized(u, TW_NODE_STR, 4);
    case TW_OP_BINUNICODE8:      return load_sized(u, TW_NODE_STR, 8);
    case TW_OP_SHORT_BINBYTES:   return load_sized(u, TW_NODE_BYTES, 1);
    case TW_OP_BINBYTES:         return load_sized(u, TW_NODE_BYTES, 4);
    case TW_OP_BINBYTES8:        return load_sized(u, TW_NODE_BYTES, 8);
    case TW_OP_BYTEARRAY8:       return load_sized(u, TW_NODE_BYTEARRAY, 8);

    case TW_OP_EMPTY_LIST:       return gather(u, TW_NODE_LIST, 0);
    case TW_OP_EMPTY_DICT:       return gather(u, TW_NODE_DICT, 0);
    case TW_OP_EMPTY_SET:        return gather(u, TW_NODE_SET, 0);
    case TW_OP_EMPTY_TUPLE:      return gather(u, TW_NODE_TUPLE, 0);
    case TW_OP_TUPLE1:           return gather(u, TW_NODE_TUPLE, 1);
    case TW_OP_TUPLE2:           return gather(u, TW_NODE_TUPLE, 2);
    case TW_OP_TUPLE3:           return gather(u, TW_NODE_TUPLE, 3);
    case TW_OP_TUPLE:            return take_mark(u, &count) && gather(u, TW_NODE_TUPLE, count);
    case TW_OP_FROZENSET:        return take_mark(u, &count) && gather(u, TW_NODE_FROZENSET, count);
    case TW_OP_APPEND:           return fill(u, TW_NODE_LIST, 1);
    case TW_OP_SETITEM:          return fill(u, TW_NODE_DICT, 2);
    case TW_OP_APPENDS:          return take_mark(u, &count) && fill(u, TW_NODE_LIST, count);
    case TW_OP_SETITEMS:         return take_mark(u, &count) && fill(u, TW_NODE_DICT, count);
    case TW_OP_ADDITEMS:         return take_mark(u, &count) && fill(u, TW_NODE_SET, count);

    case TW_OP_GLOBAL:           return load_global_by_lines(u);
    case TW_OP_STACK_GLOBAL:     return load_global(u);
    case TW_OP_BINPERSID:        return gather(u, TW_NODE_PERSISTENT, 1) && note_name(u);
    case TW_OP_REDUCE:           return load_call(u, TW_NODE_CALL, 2);
    case TW_OP_NEWOBJ:           return load_call(u, TW_NODE_NEW, 2);
    case TW_OP_NEWOBJ_EX:        return load_call(u, TW_NODE_NEW, 3);
    case TW_OP_BUILD:            return load_state(u);

    case TW_OP_MEMOIZE:          return remember(u, u->memo.count);
    case TW_OP_BINPUT:           return read_little_endian(u, 1, &n) && remember(u, n);
    case TW_OP_LONG_BINPUT:      return read_little_endian(u, 4, &n) && remember(u, n);
    case TW_OP_BINGET:           return read_little_endian(u, 1, &n) && recall(u, n);
    case TW_OP_LONG_BINGET:      return read_little_endian(u, 4, &n) && recall(u, n);

    default:
        return TW_FAIL(u->input.error, TW_ERR_UNSUPPORTED, tw_reader_offset(&u->input) - 1,
                       "pickle opcode 0x%02x is not supported", opcode);
    }
    /* clang-format on */
}

static bool read_protocol(tw_unpickler *u)
{
    tw_span head;
    if (!tw_read_bytes(&u->input, 2, &head))
        return false;
    if (head.data[0] != TW_OP_PROTO || head.data[1] < OLDEST_PROTOCOL ||
        head.data[1] > NEWEST_PROTOCOL)
        return TW_FAIL(u->input.error, TW_ERR_UNSUPPORTED, tw_reader_offset(&u->input) - 2,
                       "this is not a pickle of protocol %d to %d", OLDEST_PROTOCOL,
                       NEWEST_PROTOCOL);
    u->protocol = head.data[1];
    return true;
}

static bool run_to_stop(tw_unpickler *u)
{
    for (uint64_t opcode; read_little_endian(u, 1, &opcode);) {
        if (opcode == TW_OP_STOP)
            return (u->stack.count == 1 && u->stack.items[0]) ||
                   MALFORMED(u, "it does not end with exactly one value");
        if (!run(u, (unsigned)opcode))
            break;
    }
    return false;
}

void tw_unpickler_init(tw_unpickler *u, tw_span input, tw_limits limits, tw_error *error)
{
    *u = (tw_unpickler){.input = tw_reader_of(input, error), .limits = limits};
    if (input.size > limits.max_frame)
        tw_error_set(error, TW_ERR_LIMIT, 0, "a pickle of %zu bytes is over the limit of %zu",
                     input.size, limits.max_frame);
}

tw_node *tw_unpickle(tw_unpickler *u)
{
    if (u->input.error->status != TW_OK || !read_protocol(u) || !run_to_stop(u))
        return NULL;
    tw_node *root = u->stack.items[--u->stack.count];
    size_t size = tw_reader_offset(&u->input);
    if (!tw_node_check(root, u->limits.max_depth, size, u->input.error))
        return NULL;
    return root;
}

void tw_unpickler_reset(tw_unpickler *u)
{
    tw_arena_reset(&u->arena);
    u->stack = u->memo = u->calls = u->named = (tw_node){0};
}
