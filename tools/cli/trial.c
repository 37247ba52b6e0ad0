#include "cli/trial.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/utf8.h"
#include "cli/output.h"
#include "cli/report.h"
#include "pickle/classes.h"

enum {
    MOST_FINDINGS = 1024, /* of each kind, which a pickle must not make grow without bound */
    LONGEST_NAME = 256,   /* of a module, or of a class in it */
};

/* Patterns of the names by which pickle rebuilds what python/tokenwire/_adapters carries, beyond
 * those of pickle/classes.h. */
static const char *const carried[] = {
    "builtins.*@(Error|Exception|Warning)",
    "dateutil.tz.tz.tz@(file|local|offset|utc)",
    "ml_dtypes.*",
    "numpy.?(char.|rec.)@(chararray|matrix|memmap|recarray|record)",
    "numpy.dtypes.*",
    "numpy.ma.?(core.|mrecords.)@(Masked@(Array|Constant|Records)|mvoid|_m[ar]reconstruct)",
    "pandas.*",
    "pydantic_core._pydantic_core.TzInfo",
    "pytz.@(_p|_UTC|FixedOffset)",
    "tokenizers.Encoding",
    "torch.@(Tensor|nn.parameter.Parameter|per_*_affine|serialization._get_layout)",
    "torch.@(_utils|_tensor)._rebuild_*",
    "torch.*._DimRange",
    "torch.storage._load_from_bytes",
    "torch.nested._internal.nested_tensor.*",
    "transformers.*.Batch@(Encoding|Feature)",
};

static void add_obstacle(trial *t, const char *name, const char *reason)
{
    if (json_object_size(t->obstacles) == MOST_FINDINGS)
        return;
    json_t *key =
        json_pack("{sO so so}", "type", t->type, "obstacle", json_of_text(tw_span_of(name)),
                  "reason", json_of_text(tw_span_of(reason)));
    tally_add(tally_row(t->obstacles, key), "count", 1);
}

/* The class whose attribute a node is, as a member of an enum is for some Pythons; or NULL. */
static const tw_node *owner_of(const tw_node *node)
{
    if (!node || node->kind != TW_NODE_CALL ||
        !tw_node_names(node->items[TW_CALL_CALLEE], "builtins.getattr"))
        return NULL;
    const tw_node *args = node->items[TW_CALL_ARGS];
    return args->count > 0 && args->items[0]->kind == TW_NODE_GLOBAL ? args->items[0] : NULL;
}

static bool is_carried(const char *name)
{
    for (size_t i = 0; i < TW_COUNT(carried); i++) {
        if (fnmatch(carried[i], name, FNM_EXTMATCH) == 0)
            return true;
    }
    return false;
}

/* A class that is merely listed may be built, but not sent as a value. */
static bool is_in_schema(const tw_schema *schema, tw_span name, bool is_built)
{
    for (size_t i = 0; i < schema->record_count; i++) {
        const tw_detail *record = tw_detail_of(schema->records[i]);
        if (tw_span_equal(record->qualified, name) || tw_span_equal(record->maker, name))
            return true;
    }
    return tw_schema_enum(schema, name) ||
           (is_built && tw_find_class(schema, name).as != TW_PICKLED_NEVER);
}

static bool is_dotted_name(tw_span name)
{
    if (name.size == 0 || name.size > LONGEST_NAME)
        return false;
    for (const uint8_t *c = name.data; c < name.data + name.size; c++) {
        if (*c < 0x80 && !isalnum(*c) && *c != '_' && *c != '.')
            return false;
    }
    return tw_is_utf8(name);
}

/* A pickle calls a class as it calls a function, so unless it uses __new__ only the name tells. */
static bool is_class(const char *name, const tw_node *call)
{
    const char *last = strrchr(name, '.') + 1;
    last += strspn(last, "_");
    return (call && call->kind == TW_NODE_NEW) || (*last >= 'A' && *last <= 'Z');
}

void try_name(trial *t, const tw_node *named, const tw_node *call)
{
    if (named->kind != TW_NODE_GLOBAL) {
        if (!owner_of(named) || !tw_node_names(owner_of(named), "zoneinfo.ZoneInfo"))
            add_obstacle(t, "(a computed function)", "only classes are rebuilt");
        return;
    }
    const tw_span last = named->items[1]->bytes;
    tw_span module = named->items[0]->bytes;
    if (tw_span_is(module, "__mp_main__")) /* as a spawned process knows its parent's script */
        module = tw_span_of("__main__");
    if (!is_dotted_name(module) || !is_dotted_name(last)) {
        add_obstacle(t, "(an odd name)", "it is not a name to allow");
        return;
    }
    char name[2 * LONGEST_NAME + 2];
    (void)snprintf(name, sizeof name, "%.*s.%.*s", (int)module.size, (const char *)module.data,
                   (int)last.size, (const char *)last.data);

    if (owner_of(call) || is_carried(name) || json_object_get(t->allow, name) ||
        is_in_schema(t->schema, tw_span_of(name), call != NULL))
        return;
    if (!is_class(name, call))
        add_obstacle(t, name,
                     call ? "an object is rebuilt by this function, which is never called"
                          : "a function does not travel");
    else if (json_object_size(t->allow) == MOST_FINDINGS)
        add_obstacle(t, "(more classes)", "they are too many to list");
    else
        json_object_set_new(t->allow, name, json_null());
}

void try_error(trial *t, const tw_error *error)
{
    if (error->status == TW_ERR_LIMIT || error->status == TW_ERR_UNSUPPORTED)
        add_obstacle(t, "(its shape)", error->message);
}

const char *trial_verdict(const trial *t, bool is_whole)
{
    return json_object_size(t->obstacles) > 0 ? "no"
           : !is_whole                        ? "unknown"
           : json_object_size(t->allow) > 0   ? "with TOKENWIRE_ALLOW"
                                              : "yes";
}

json_t *trial_classes(const trial *t)
{
    const char *name;
    json_t *classes = json_array(), *nothing;
    json_object_foreach (t->allow, name, nothing)
        json_array_append_new(classes, json_string(name));
    return classes;
}
