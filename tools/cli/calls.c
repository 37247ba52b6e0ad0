#include "cli/calls.h"

#include "base/names.h"
#include "cli/output.h"
#include "pickle/classes.h"
#include "pickle/interpreter.h"
#include "pickle/opcodes.h"

enum {
    MOST_NAMES = 64, /* in one array, which a pickle must not make grow without bound */
};

typedef struct survey {
    tw_limits limits;
    json_t *classes, *calls;
    trial *trial;
} survey;

typedef struct global_name {
    char text[256];
} global_name;

/* Names */

/* Of the trusted schemas: what may be called, with the name of the class that it builds; and the
 * classes that may only be made blank. */
static tw_names builders, blanks;

static void trust(tw_names *names, tw_span builder, tw_span class_name)
{
    tw_named *entry = present(tw_names_add(names, builder));
    entry->pointer = (void *)class_name.data;
}

void trust_schema(const tw_schema *schema)
{
    for (const tw_class *c = schema->classes; c < schema->classes + schema->class_count; c++)
        trust(c->as == TW_PICKLED_BY_STATE ? &blanks : &builders, c->qualified, c->qualified);
    for (size_t i = 0; i < schema->record_count + schema->enum_count; i++) {
        const tw_detail *type =
            tw_detail_of(i < schema->record_count ? schema->records[i]
                                                  : schema->enums[i - schema->record_count]);
        trust(&builders, type->qualified, type->qualified);
        if (type->maker.size > 0)
            trust(&builders, type->maker, type->qualified);
    }
}

/* The class that calling `name` builds, or NULL if it may do anything else. */
static const char *class_built_by(const char *name)
{
    static const char *const functions[][2] = {
        {"builtins.bytearray builtins.frozenset builtins.set numpy.dtype", NULL},
        {"array._array_reconstructor", "array.array"},
        {"numpy.core.multiarray._reconstruct numpy._core.multiarray._reconstruct", "numpy.ndarray"},
        {"numpy.core.numeric._frombuffer numpy._core.numeric._frombuffer", "numpy.ndarray"},
        {"numpy.core.multiarray.scalar numpy._core.multiarray.scalar", "numpy.generic"},
        {"torch._utils._rebuild_tensor_v2 torch._utils._rebuild_tensor_v3", "torch.Tensor"},
    };
    const tw_named *trusted = tw_names_find(&builders, tw_span_of(name));
    if (trusted)
        return trusted->pointer;
    for (size_t i = 0; i < TW_COUNT(functions); i++) {
        if (tw_span_among(tw_span_of(name), functions[i][0]))
            return functions[i][1] ? functions[i][1] : name;
    }
    return tw_find_class(NULL, tw_span_of(name)).as >= TW_PICKLED_BY_PARTS ? name : NULL;
}

static global_name join_name(tw_span module, tw_span last)
{
    global_name name;
    (void)snprintf(name.text, sizeof name.text, "%.*s.%.*s", TW_SHOW(module), TW_SHOW(last));
    return name;
}

static global_name name_of(const tw_node *node)
{
    if (node->kind == TW_NODE_GLOBAL)
        return join_name(node->items[0]->bytes, node->items[1]->bytes);
    return node->kind == TW_NODE_PERSISTENT ? (global_name){"(BINPERSID)"}
                                            : (global_name){"(a computed function)"};
}

static void add_name(json_t *names, const char *name)
{
    json_t *json = json_of_text(tw_span_of(name));
    bool is_new = json_array_size(names) < MOST_NAMES;
    for (size_t i = 0; is_new && i < json_array_size(names); i++)
        is_new = !json_equal(json_array_get(names, i), json);
    if (is_new)
        json_array_append(names, json);
    json_decref(json);
}

/* What the reader has met */

/* Whatever is given a global may call it. */
static bool is_harmless_value(const tw_node *node)
{
    const global_name name = name_of(node);
    return class_built_by(name.text) || strcmp(name.text, "numpy.ndarray") == 0 ||
           tw_find_class(NULL, tw_span_of(name.text)).as == TW_PICKLED_AS_NAME ||
           (node->kind == TW_NODE_GLOBAL && tw_span_is(node->items[0]->bytes, "torch") &&
            tw_is_dtype(TW_BUFFER_TENSOR, node->items[1]->bytes));
}

/* msgspec rebuilds a Struct with a function that calls its first argument, whatever that is. */
static const tw_node *callee_of(const tw_node *call)
{
    const tw_node *callee = call->items[TW_CALL_CALLEE], *args = call->items[TW_CALL_ARGS];
    return tw_node_names(callee, "msgspec._utils.rebuild") && args->count > 0 ? args->items[0]
                                                                              : callee;
}

/* PyTorch loads a tensor's storage from bytes, which are pickles again. */
static bool loads_plain_storage(const survey *s, const tw_node *call)
{
    static char plain, suspect;
    const tw_node *args = call->items[TW_CALL_ARGS];
    if (!tw_node_names(call->items[TW_CALL_CALLEE], "torch.storage._load_from_bytes") ||
        args->count != 1 || args->items[0]->kind != TW_NODE_BYTES)
        return false;
    tw_node *blob = args->items[0];
    if (!blob->user) /* any number of calls can share one, so its verdict is kept */
        blob->user = tw_read_storage(blob->bytes, s->limits, &(tw_strided){0}, &(tw_error){0})
                         ? &plain
                         : &suspect;
    return blob->user == &plain;
}

/* Such a class is trusted with any state, but its constructor could do anything. */
static bool makes_blank_object(const tw_node *call, tw_span name)
{
    return call->kind == TW_NODE_NEW && call->items[TW_CALL_ARGS]->count == 0 &&
           !call->items[TW_CALL_KWARGS] &&
           (tw_names_find(&blanks, name) || tw_find_class(NULL, name).as == TW_PICKLED_BY_STATE);
}

static void add_unknown(const survey *s, const tw_node *named, const tw_node *call)
{
    add_name(s->calls, name_of(named).text);
    try_name(s->trial, named, call);
}

static void survey_call(const survey *s, const tw_node *call)
{
    const global_name name = name_of(callee_of(call));
    const char *built =
        makes_blank_object(call, tw_span_of(name.text)) ? name.text : class_built_by(name.text);
    if (built)
        add_name(s->classes, built);
    else if (!loads_plain_storage(s, call))
        add_unknown(s, callee_of(call), call);
}

/* Each call accounts for one use of its callee, and is chained to it until that use is found. Any
 * other use is as a value. It empties both of the reader's lists. */
static void survey_nodes(const survey *s, tw_unpickler *u)
{
    for (size_t i = 0; i < u->calls.count; i++) {
        tw_node *call = u->calls.items[i], *callee = call->items[TW_CALL_CALLEE];
        survey_call(s, call);
        if (callee->kind == TW_NODE_GLOBAL) {
            call->user = callee->user;
            callee->user = call;
        }
    }
    for (size_t i = 0; i < u->named.count; i++) {
        tw_node *used = u->named.items[i];
        const tw_node *call = used->user;
        if (call)
            used->user = call->user;
        else if (!is_harmless_value(used))
            add_unknown(s, used, NULL);
    }
    u->calls.count = u->named.count = 0;
}

/* What the reader could not follow, and CPython may */

/* Each opcode of protocols 0 to 5 that has an argument, or that can run something. */
static const struct opcode {
    const char *name;             /* if it can */
    uint8_t lines, width, length; /* its argument is lines, bytes, or a length of so many bytes */
} opcodes[UINT8_MAX + 1] = {
    /* clang-format off */
    ['F'] = {.lines = 1}, ['I'] = {.lines = 1}, ['L'] = {.lines = 1}, ['S'] = {.lines = 1},
    ['V'] = {.lines = 1}, ['g'] = {.lines = 1}, ['p'] = {.lines = 1},
    ['c'] = {.lines = 2}, ['i'] = {.lines = 2},
    ['K'] = {.width = 1}, ['h'] = {.width = 1}, ['q'] = {.width = 1}, [0x80] = {.width = 1},
    ['J'] = {.width = 4}, ['j'] = {.width = 4}, ['r'] = {.width = 4},
    ['M'] = {.width = 2}, ['G'] = {.width = 8}, [0x95] = {.width = 8},
    ['C'] = {.length = 1}, ['U'] = {.length = 1}, [0x8a] = {.length = 1}, [0x8c] = {.length = 1},
    ['B'] = {.length = 4}, ['T'] = {.length = 4}, ['X'] = {.length = 4}, [0x8b] = {.length = 4},
    [0x8d] = {.length = 8}, [0x8e] = {.length = 8}, [0x96] = {.length = 8},
    ['R'] = {.name = "(REDUCE)"}, ['o'] = {.name = "(OBJ)"}, ['b'] = {.name = "(BUILD)"},
    [0x81] = {.name = "(NEWOBJ)"}, [0x92] = {.name = "(NEWOBJ_EX)"},
    [0x93] = {.name = "(STACK_GLOBAL)"}, ['P'] = {"(PERSID)", .lines = 1},
    ['Q'] = {.name = "(BINPERSID)"}, [0x82] = {"(EXT1)", .width = 1},
    [0x83] = {"(EXT2)", .width = 2}, [0x84] = {"(EXT4)", .width = 4},
    /* clang-format on */
};

static bool read_argument(tw_reader *r, const struct opcode *op, tw_span *lines)
{
    tw_span bytes;
    for (size_t i = 0; i < op->lines; i++) {
        const uint8_t *end = memchr(r->pos, '\n', tw_reader_left(r));
        if (!end)
            return false;
        lines[i] = (tw_span){r->pos, (size_t)(end - r->pos)};
        r->pos = end + 1;
    }
    uint64_t size = op->width;
    if (!tw_read_bytes(r, op->length, &bytes))
        return false;
    memcpy(&size, bytes.data, bytes.size);
    return tw_read_bytes(r, size, &bytes);
}

/* With no stack there is no telling what a call does, so from `stop` on each is reported. */
static void survey_opcodes(const survey *s, tw_span pickle, const uint8_t *stop)
{
    tw_error ignored = {0};
    tw_reader r = tw_reader_of(pickle, &ignored);
    while (tw_reader_left(&r) > 0 && *r.pos != TW_OP_STOP) {
        const struct opcode *op = &opcodes[*r.pos++];
        tw_span lines[2] = {0};
        if (!read_argument(&r, op, lines))
            return;
        if (r.pos >= stop && op->lines == 2)
            add_name(s->calls, join_name(lines[0], lines[1]).text);
        else if (r.pos >= stop && op->name)
            add_name(s->calls, op->name);
    }
}

void survey_pickles(tw_unpickler *u, json_t *classes, json_t *calls, trial *t)
{
    const survey s = {u->limits, classes, calls, t};
    bool is_read;
    do {
        const tw_span pickle = {u->input.pos, tw_reader_left(&u->input)};
        is_read = tw_unpickle(u) != NULL;
        survey_nodes(&s, u);
        if (!is_read && u->input.error->status != TW_ERR_TRUNCATED)
            survey_opcodes(&s, pickle, u->input.pos);
    } while (is_read && tw_reader_left(&u->input) > 0);
    try_error(t, u->input.error);
}
