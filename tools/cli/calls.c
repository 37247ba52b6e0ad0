#include "cli/calls.h"

#include "cli/command.h"
#include "cli/output.h"
#include "message/message.h"
#include "pickle/buffers.h"
#include "pickle/opcodes.h"

enum {
    MOST_NAMES = 64,     /* in one array, which a pickle must not make grow without bound */
    STORAGE_PICKLES = 5, /* that come before the elements of a tensor */
};

typedef struct survey {
    const known_names *known;
    tw_limits limits;
    json_t *classes, *calls;
} survey;

typedef struct global_name {
    char text[256];
} global_name;

/* Names */

/* What Python's own pickles call, and the class that comes of it. */
static const struct {
    const char *callee, *class_name;
} builders[] = {
    {"array._array_reconstructor", "array.array"},
    {"array.array", NULL},
    {"builtins.bytearray", NULL},
    {"builtins.complex", NULL},
    {"builtins.frozenset", NULL},
    {"builtins.set", NULL},
    {"builtins.slice", NULL},
    {"collections.OrderedDict", NULL},
    {"collections.defaultdict", NULL},
    {"collections.deque", NULL},
    {"datetime.date", NULL},
    {"datetime.datetime", NULL},
    {"datetime.time", NULL},
    {"datetime.timedelta", NULL},
    {"datetime.timezone", NULL},
    {"decimal.Decimal", NULL},
    {"http.HTTPStatus", NULL},
    {"numpy._core.multiarray._reconstruct", "numpy.ndarray"},
    {"numpy._core.multiarray.scalar", "numpy.generic"},
    {"numpy._core.numeric._frombuffer", "numpy.ndarray"},
    {"numpy.core.multiarray._reconstruct", "numpy.ndarray"},
    {"numpy.core.multiarray.scalar", "numpy.generic"},
    {"numpy.core.numeric._frombuffer", "numpy.ndarray"},
    {"numpy.dtype", NULL},
    {"torch.Size", NULL},
    {"torch._utils._rebuild_tensor_v2", "torch.Tensor"},
    {"torch._utils._rebuild_tensor_v3", "torch.Tensor"},
    {"torch.device", NULL},
    {"types.SimpleNamespace", NULL},
    {"uuid.UUID", NULL},
};

/* What those are given as arguments. */
static const char *const plain_types[] = {
    /* clang-format off */
    "builtins.dict", "builtins.float", "builtins.int", "builtins.list", "builtins.str",
    "numpy.ndarray", "torch.storage.UntypedStorage",
    "torch.BFloat16Storage", "torch.BoolStorage", "torch.ByteStorage", "torch.CharStorage",
    "torch.ComplexDoubleStorage", "torch.ComplexFloatStorage", "torch.DoubleStorage",
    "torch.FloatStorage", "torch.HalfStorage", "torch.IntStorage", "torch.LongStorage",
    "torch.ShortStorage",
    "torch.bfloat16", "torch.bool", "torch.complex64", "torch.complex128", "torch.float16",
    "torch.float32", "torch.float64", "torch.float8_e4m3fn", "torch.float8_e4m3fnuz",
    "torch.float8_e5m2", "torch.float8_e5m2fnuz", "torch.int8", "torch.int16", "torch.int32",
    "torch.int64", "torch.uint8", "torch.uint16", "torch.uint32", "torch.uint64",
    /* clang-format on */
};

static void learn(tw_names *names, tw_span name, const char *class_name)
{
    tw_named *entry = present(tw_names_add(names, name));
    entry->pointer = class_name ? present(tw_arena_copy(&names->texts, tw_span_of(class_name)))
                                : (void *)entry->name.data;
}

static tw_span package_of(const char *qualified)
{
    return (tw_span){(const uint8_t *)qualified, strcspn(qualified, ".")};
}

static void learn_schema(known_names *known, const char *release_or_path)
{
    tw_schema *schema = schema_argument(release_or_path);
    for (size_t i = 0; i < schema->enum_count; i++)
        learn(&known->builders, tw_detail_of(schema->enums[i])->qualified, NULL);
    for (size_t i = 0; i < schema->record_count; i++) {
        const tw_detail *record = tw_detail_of(schema->records[i]);
        const char *name = (const char *)record->qualified.data;
        learn(&known->builders, record->qualified, NULL);
        learn(&known->packages, package_of(name), NULL);
        if (record->maker.size > 0)
            learn(&known->builders, record->maker, name);
    }
    tw_schema_free(schema);
}

void learn_names(known_names *known, const char *schema)
{
    if (schema)
        learn_schema(known, schema);
    for (size_t i = 0; tw_schema_builtin(i); i++)
        learn_schema(known, tw_schema_builtin(i));
    for (size_t i = 0; i < TW_COUNT(builders); i++)
        learn(&known->builders, tw_span_of(builders[i].callee), builders[i].class_name);
}

void forget_names(known_names *known)
{
    tw_names_reset(&known->builders);
    tw_names_reset(&known->packages);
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
static bool is_harmless_value(const survey *s, const tw_node *node)
{
    const global_name name = name_of(node);
    for (size_t i = 0; i < TW_COUNT(plain_types); i++) {
        if (strcmp(name.text, plain_types[i]) == 0)
            return true;
    }
    return tw_names_find(&s->known->builders, tw_span_of(name.text)) != NULL;
}

/* msgspec rebuilds a Struct with a function that calls its first argument, whatever that is. */
static const tw_node *callee_of(const tw_node *call)
{
    const tw_node *callee = call->items[TW_CALL_CALLEE], *args = call->items[TW_CALL_ARGS];
    return tw_node_names(callee, "msgspec._utils.rebuild") && args->count > 0 ? args->items[0]
                                                                              : callee;
}

/* PyTorch loads a tensor's storage from bytes, which are pickles again. It is harmless if those can
 * be read, and name nothing but the storage. */
static bool loads_plain_storage(const survey *s, const tw_node *call)
{
    static char plain, suspect;
    const tw_node *args = call->items[TW_CALL_ARGS];
    if (!tw_node_names(call->items[TW_CALL_CALLEE], "torch.storage._load_from_bytes") ||
        args->count != 1 || args->items[0]->kind != TW_NODE_BYTES)
        return false;
    tw_node *blob = args->items[0];
    if (blob->user) /* any number of calls can share one, so its verdict is kept */
        return blob->user == &plain;
    tw_span rest = blob->bytes;
    bool is_plain = true;
    for (int i = 0; is_plain && i < STORAGE_PICKLES; i++) {
        tw_error error = {0};
        tw_unpickler u;
        tw_unpickler_init(&u, rest, s->limits, &error);
        is_plain = tw_unpickle(&u) && u.calls.count == 0;
        for (size_t k = 0; is_plain && k < u.named.count; k++)
            is_plain = u.named.items[k]->kind == TW_NODE_PERSISTENT ||
                       is_harmless_value(s, u.named.items[k]);
        rest = (tw_span){u.input.pos, tw_reader_left(&u.input)};
        tw_unpickler_reset(&u);
    }
    blob->user = is_plain ? &plain : &suspect;
    return is_plain;
}

/* An empty object of a class in a schema's package, as SGLang's time statistics start. A dot in its
 * name leads out of the package, and a wrapper holds a pickle that is loaded later. */
static bool makes_own_object(const survey *s, const tw_node *call, const char *name)
{
    const tw_node *callee = call->items[TW_CALL_CALLEE];
    if (call->kind != TW_NODE_NEW || callee->kind != TW_NODE_GLOBAL ||
        call->items[TW_CALL_ARGS]->count > 0 || call->items[TW_CALL_KWARGS])
        return false;
    const tw_span last = callee->items[1]->bytes;
    return tw_names_find(&s->known->packages, package_of(name)) &&
           !memchr(last.data, '.', last.size) && !tw_span_is(last, TW_WRAPPER_TAG);
}

static void survey_call(const survey *s, const tw_node *call)
{
    const global_name name = name_of(callee_of(call));
    const tw_named *builder = tw_names_find(&s->known->builders, tw_span_of(name.text));
    if (builder)
        add_name(s->classes, builder->pointer);
    else if (makes_own_object(s, call, name.text))
        add_name(s->classes, name.text);
    else if (!loads_plain_storage(s, call))
        add_name(s->calls, name.text);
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
        else if (!is_harmless_value(s, used))
            add_name(s->calls, name_of(used).text);
    }
    u->calls.count = u->named.count = 0;
}

/* What the reader could not follow, and CPython may */

/* Each opcode of protocols 0 to 5 that has an argument, or that can run something. */
static const struct opcode {
    const char *name; /* if it can */
    uint8_t width;    /* of its argument, or of that one's length */
    bool is_sized;
    uint8_t lines;
} opcodes[UINT8_MAX + 1] = {
    /* clang-format off */
    ['F'] = {.lines = 1}, ['I'] = {.lines = 1}, ['L'] = {.lines = 1}, ['S'] = {.lines = 1},
    ['V'] = {.lines = 1}, ['g'] = {.lines = 1}, ['p'] = {.lines = 1},
    ['c'] = {.lines = 2}, ['i'] = {.lines = 2},
    ['K'] = {.width = 1}, ['h'] = {.width = 1}, ['q'] = {.width = 1}, [0x80] = {.width = 1},
    ['J'] = {.width = 4}, ['j'] = {.width = 4}, ['r'] = {.width = 4},
    ['M'] = {.width = 2}, ['G'] = {.width = 8}, [0x95] = {.width = 8},
    ['C'] = {0, 1, true}, ['U'] = {0, 1, true}, [0x8a] = {0, 1, true}, [0x8c] = {0, 1, true},
    ['B'] = {0, 4, true}, ['T'] = {0, 4, true}, ['X'] = {0, 4, true}, [0x8b] = {0, 4, true},
    [0x8d] = {0, 8, true}, [0x8e] = {0, 8, true}, [0x96] = {0, 8, true},
    ['R'] = {"(REDUCE)"}, ['o'] = {"(OBJ)"}, [0x81] = {"(NEWOBJ)"}, [0x92] = {"(NEWOBJ_EX)"},
    ['b'] = {"(BUILD)"}, [0x93] = {"(STACK_GLOBAL)"},
    ['P'] = {"(PERSID)", .lines = 1}, ['Q'] = {"(BINPERSID)"},
    [0x82] = {"(EXT1)", 1}, [0x83] = {"(EXT2)", 2}, [0x84] = {"(EXT4)", 4},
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
    uint64_t size = 0;
    if (!tw_read_bytes(r, op->width, &bytes))
        return false;
    memcpy(&size, bytes.data, op->is_sized ? bytes.size : 0);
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

void survey_pickles(const known_names *known, tw_unpickler *u, json_t *classes, json_t *calls)
{
    const survey s = {known, u->limits, classes, calls};
    bool is_read;
    do {
        const tw_span pickle = {u->input.pos, tw_reader_left(&u->input)};
        is_read = tw_unpickle(u) != NULL;
        survey_nodes(&s, u);
        if (!is_read && u->input.error->status != TW_ERR_TRUNCATED)
            survey_opcodes(&s, pickle, u->input.pos);
    } while (is_read && tw_reader_left(&u->input) > 0);
}
