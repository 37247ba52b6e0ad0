#include "cli/calls.h"

#include "cli/output.h"
#include "pickle/buffers.h"
#include "schema/schema.h"

enum {
    MOST_NAMES = 64,     /* in one array, which a pickle must not make grow without bound */
    STORAGE_PICKLES = 5, /* that come before the elements of a tensor */
};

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
};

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

/* The class that calling `name` builds, or NULL if it may do anything else. */
static const char *class_built_by(const tw_schema *schema, const char *name)
{
    for (size_t i = 0; i < TW_COUNT(builders); i++) {
        if (strcmp(name, builders[i].callee) == 0)
            return builders[i].class_name ? builders[i].class_name : name;
    }
    tw_span text = tw_span_of(name);
    return tw_schema_record(schema, text) || tw_schema_enum(schema, text) ? name : NULL;
}

/* msgspec rebuilds a Struct with a function that calls its first argument, whatever that is. */
static const tw_node *callee_of(const tw_node *call)
{
    const tw_node *callee = call->items[TW_CALL_CALLEE], *args = call->items[TW_CALL_ARGS];
    return tw_node_names(callee, "msgspec._utils.rebuild") && args->count > 0 ? args->items[0]
                                                                              : callee;
}

/* PyTorch loads a tensor's storage from bytes, which are pickles again. It is harmless if those can
 * be read and call nothing. */
static bool loads_plain_storage(const tw_schema *schema, const tw_node *call)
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
        tw_unpickler_init(&u, rest, schema->limits, &error);
        is_plain = tw_unpickle(&u) && u.calls.count == 0;
        rest = (tw_span){u.input.pos, tw_reader_left(&u.input)};
        tw_unpickler_reset(&u);
    }
    blob->user = is_plain ? &plain : &suspect;
    return is_plain;
}

static void survey_call(const tw_schema *schema, const tw_node *call, json_t *classes,
                        json_t *calls)
{
    const tw_node *callee = callee_of(call);
    if (callee->kind != TW_NODE_GLOBAL) {
        add_name(calls, "(a computed function)");
        return;
    }
    char name[256];
    (void)snprintf(name, sizeof name, "%.*s.%.*s", TW_SHOW(callee->items[0]->bytes),
                   TW_SHOW(callee->items[1]->bytes));
    const char *built = call->kind == TW_NODE_NEW ? name : class_built_by(schema, name);
    add_name(built ? classes : calls, built ? built : name);
}

void survey_pickle(const tw_schema *schema, tw_unpickler *u, json_t *classes, json_t *calls)
{
    size_t first = u->calls.count;
    (void)tw_unpickle(u);
    for (size_t i = first; i < u->calls.count; i++) {
        if (!loads_plain_storage(schema, u->calls.items[i]))
            survey_call(schema, u->calls.items[i], classes, calls);
    }
}
