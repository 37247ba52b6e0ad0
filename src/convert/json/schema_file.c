/* Reads a schema file, as docs/schemas.md specifies it. Types refer to each other, so it takes
 * three passes: declare each named type, define each, and with all of them known convert the
 * defaults. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/names.h"
#include "base/stack.h"
#include "convert/embedded.h"
#include "convert/json/builtin.h"
#include "convert/json/json.h"
#include "message/converter.h"
#include "message/validate.h"
#include "schema/describe.h"
#include "schema/stock_keys.h"
#include "wire/copy.h"

#define BAD(l, ...) TW_FAIL((l)->error, TW_ERR_MALFORMED, 0, __VA_ARGS__)

enum {
    FORMAT_VERSION = 1,
    MOST_TYPES = 4096,           /* a fingerprint takes time for each type that it reaches */
    ROOM_FOR_DEFAULTS = 1 << 20, /* beyond the file's size: one default can repeat others */
};

typedef struct loader {
    tw_schema *schema;
    tw_error *error;
    tw_path path;
    json_t *definitions, *tuples;
    tw_names named; /* the records and enums, by qualified name */
    size_t room;    /* left for defaults */
    const tw_type *leaves[TW_KIND_COUNT];
} loader;

typedef bool pass_fn(loader *l, tw_named *entry, json_t *definition);

static void *allocate(loader *l, size_t count, size_t size)
{
    void *memory = tw_arena_alloc(&l->schema->table.arena, count, size);
    if (!memory)
        (void)TW_NO_MEMORY(l->error);
    return memory;
}

static bool keep(loader *l, tw_span text, tw_span *copy)
{
    return tw_types_name(&l->schema->table, text, copy) || TW_NO_MEMORY(l->error);
}

/* Copies the string `key` of an object, or `fallback` if it has none and that is not NULL. */
static bool keep_string(loader *l, json_t *object, const char *key, const char *fallback,
                        tw_span *copy)
{
    json_t *json = json_object_get(object, key);
    if (!json && fallback)
        return keep(l, tw_span_of(fallback), copy);
    return json_is_string(json) ? keep(l, tw_span_of(json_string_value(json)), copy)
                                : BAD(l, "\"%s\" must be a string", key);
}

static bool read_flag(loader *l, json_t *object, const char *key, bool *flag)
{
    json_t *json = json_object_get(object, key);
    *flag = json_is_true(json);
    return !json || json_is_boolean(json) || BAD(l, "\"%s\" must be true or false", key);
}

static tw_type *add_type(loader *l, tw_kind kind, size_t count)
{
    tw_type *type = tw_types_add(&l->schema->table, kind, count);
    if (!type)
        (void)TW_NO_MEMORY(l->error);
    return type;
}

/* Type expressions */

static const tw_type *leaf(loader *l, tw_kind kind)
{
    if (!l->leaves[kind])
        l->leaves[kind] = add_type(l, kind, 0);
    return l->leaves[kind];
}

/* A choice that no token stands for exactly is of a family that no value can match. So is an enum's
 * None or boolean, which a layout has only as its spelling. */
static tw_token token_of_choice(const json_t *value, bool is_enum)
{
    const char *digits = json_string_value(json_object_get(value, "$int"));
    char *end;
    if (digits && strlen(digits) == sizeof "0xffffffffffffffff" - 1 && digits[0] == '0') {
        const uint64_t number = strtoull(digits, &end, 16);
        if (*end == '\0')
            return (tw_token){TW_INT, .u = number};
    }
    const bool is_spelled =
        json_is_real(value) || (is_enum && (json_is_null(value) || json_is_boolean(value)));
    return is_spelled ? (tw_token){.family = TW_EXT} : tw_token_of_json(value);
}

/* An enum or a literal. `values` is an object by name, or an array. `spellings` may be NULL. */
static tw_type *read_choices(loader *l, tw_kind kind, json_t *values, json_t *spellings)
{
    bool is_enum = kind == TW_KIND_ENUM;
    if (is_enum ? !json_is_object(values) : !json_is_array(values)) {
        (void)BAD(l, is_enum ? "\"members\" must be an object" : "\"literal\" must be an array");
        return NULL;
    }
    size_t count = is_enum ? json_object_size(values) : json_array_size(values);
    tw_detail *detail = allocate(l, 1, sizeof *detail);
    tw_choice *choices = allocate(l, count, sizeof *choices);
    if (!detail || !choices)
        return NULL;

    const char *key;
    json_t *value;
    tw_choice *next = choices;
    json_object_foreach (values, key, value)
        next++->name = key;

    unsigned families = 0;
    for (size_t i = 0; i < count; i++) {
        value = is_enum ? json_object_get(values, choices[i].name) : json_array_get(values, i);
        tw_token *token = &choices[i].value;
        *token = token_of_choice(value, is_enum);
        if (is_enum && token->family == TW_EXT)
            token->bytes = tw_json_text(json_object_get(spellings, choices[i].name));
        tw_span name;
        if (!keep(l, tw_span_of(is_enum ? choices[i].name : ""), &name) ||
            (token->family >= TW_STR && !keep(l, token->bytes, &token->bytes)))
            return NULL;
        choices[i].name = (const char *)name.data;
        families |= TW_BIT(json_object_get(value, "$bytes") ? TW_BIN
                           : json_object_get(value, "$int") ? TW_INT
                                                            : token->family);
    }
    families &= is_enum ? TW_BIT(TW_INT) | TW_BIT(TW_STR) : ~TW_BIT(TW_EXT);

    tw_type *type = add_type(l, kind, (size_t)__builtin_popcount(families));
    for (size_t i = 0; type && families; i++, families &= families - 1)
        type->members[i].type = leaf(l, (tw_kind)__builtin_ctz(families));
    if (type) {
        type->user = detail;
        type->choices = choices;
        type->choice_count = count;
    }
    return type;
}

static const tw_type *read_type(loader *l, json_t *json);

/* `members` is an array of types, or for a collection the one type of its items. */
static const tw_type *read_container(loader *l, tw_kind kind, json_t *members)
{
    bool has_one = kind <= TW_KIND_TUPLE;
    if (!has_one && !json_is_array(members)) {
        (void)BAD(l, "\"%s\" must be an array of types", tw_kind_name(kind));
        return NULL;
    }
    tw_type *type = add_type(l, kind, has_one ? 1 : json_array_size(members));
    for (size_t i = 0; type && i < type->count; i++) {
        type->members[i].type = read_type(l, has_one ? members : json_array_get(members, i));
        if (!type->members[i].type)
            return NULL;
    }
    return type;
}

static const tw_type *read_ref(loader *l, json_t *name)
{
    const tw_named *entry = tw_names_find(&l->named, tw_json_text(name));
    const tw_type *type = entry ? entry->pointer : NULL;
    if (type && type->kind != TW_KIND_CONTENTS)
        return type;
    (void)BAD(l, "\"%.*s\" is not among the types", TW_SHOW(tw_json_text(name)));
    return NULL;
}

static bool is_leaf(tw_kind kind)
{
    return kind <= TW_KIND_ANY || (kind >= TW_KIND_ARRAY && kind <= TW_KIND_WRAPPED);
}

static const tw_type *read_type(loader *l, json_t *json)
{
    if (!tw_check_stack(l->error))
        return NULL;
    for (tw_kind kind = TW_KIND_NIL; kind <= TW_KIND_WRAPPED; kind++) {
        json_t *members = json_object_get(json, tw_kind_name(kind));
        if (is_leaf(kind) && tw_span_is(tw_json_text(json), tw_kind_name(kind)))
            return leaf(l, kind);
        if (members && kind >= TW_KIND_LIST && kind <= TW_KIND_UNION)
            return read_container(l, kind, members);
    }
    if (json_object_get(json, "ref"))
        return read_ref(l, json_object_get(json, "ref"));

    json_t *values = json_object_get(json, "literal");
    if (!values && !json_object_get(json, "class")) {
        (void)BAD(l, "its type is of no known kind");
        return NULL;
    }
    tw_type *type =
        values ? read_choices(l, TW_KIND_LITERAL, values, NULL) : add_type(l, TW_KIND_CLASS, 0);
    return type && keep_string(l, json, values ? "name" : "class", NULL, &type->name) ? type : NULL;
}

/* The first pass */

static tw_type *declare_enum(loader *l, json_t *definition)
{
    tw_type *type = read_choices(l, TW_KIND_ENUM, json_object_get(definition, "members"),
                                 json_object_get(definition, "spellings"));
    return type && read_flag(l, definition, "flag", &type->is_flag) ? type : NULL;
}

/* Or a named tuple. */
static tw_type *declare_record(loader *l, tw_kind kind, json_t *definition)
{
    json_t *fields = json_object_get(definition, "fields");
    if (!json_is_array(fields) || json_array_size(fields) > TW_MAX_FIELDS) {
        (void)BAD(l, "\"fields\" must be an array of at most %d", TW_MAX_FIELDS);
        return NULL;
    }
    tw_type *record = add_type(l, kind, json_array_size(fields));
    tw_detail *detail = allocate(l, 1, sizeof *detail);
    if (!record || !detail)
        return NULL;
    record->user = detail;
    detail->fields = allocate(l, record->count, sizeof *detail->fields);
    bool ok = detail->fields && keep_string(l, definition, "tag", "", &record->tag) &&
              keep_string(l, definition, "tag_field", "", &record->tag_field) &&
              read_flag(l, definition, "as_map", &record->as_map) &&
              read_flag(l, definition, "forbids_unknown", &record->forbids_unknown) &&
              read_flag(l, definition, "own_state", &record->has_own_state) &&
              read_flag(l, definition, "number_tag", &detail->has_number_tag) &&
              read_flag(l, definition, "message", &detail->is_message) &&
              read_flag(l, definition, "pickled_by_state", &detail->pickled_by_state) &&
              read_flag(l, definition, "pickles_objects", &detail->pickles_objects);
    return ok ? record : NULL;
}

static bool declare(loader *l, tw_named *entry, json_t *definition)
{
    tw_schema *schema = l->schema;
    tw_span kind = tw_json_text(json_object_get(definition, "kind")), module;
    bool is_enum = tw_span_is(kind, "enum");
    bool is_tuple = definition == json_object_get(l->tuples, (const char *)entry->name.data);
    if (entry->pointer)
        return BAD(l, "it is declared twice");
    if (!is_enum && !is_tuple && !tw_span_is(kind, "record"))
        return BAD(l, "\"kind\" must be \"record\" or \"enum\"");
    tw_type *type = is_tuple  ? declare_record(l, TW_KIND_CONTENTS, definition)
                    : is_enum ? declare_enum(l, definition)
                              : declare_record(l, TW_KIND_RECORD, definition);
    if (!type || !keep_string(l, definition, "module", NULL, &module))
        return false;
    if (!tw_span_starts(entry->name, (const char *)module.data) ||
        entry->name.data[module.size] != '.')
        return BAD(l, "its name must start with its module");

    tw_detail *detail = type->user;
    detail->module_size = module.size;
    if (!keep(l, entry->name, &detail->qualified))
        return false;
    type->name = tw_short_name(detail->qualified);
    entry->pointer = type;
    if (is_tuple)
        schema->tuples[schema->tuple_count++] = type;
    else if (is_enum)
        schema->enums[schema->enum_count++] = type;
    else
        schema->records[schema->record_count++] = type;
    return true;
}

/* The second pass */

static bool define_field(loader *l, tw_type *record, size_t index, json_t *json)
{
    tw_member *member = &record->members[index];
    tw_field_detail *field = &tw_detail_of(record)->fields[index];
    if (!keep_string(l, json, "name", NULL, &member->name))
        return tw_path_index(&l->path, index);
    field->info.name = (const char *)member->name.data;
    field->info.required = !json_object_get(json, "default");
    member->type = read_type(l, json_object_get(json, "type"));
    member->optional = !field->info.required || json_is_true(json_object_get(json, "computed"));
    return (member->type && read_flag(l, json, "computed", &field->computed) &&
            keep_string(l, json, "attribute", field->info.name, &field->attribute) &&
            (tw_field_index(record, member->name, 0) == index || BAD(l, "it is declared twice"))) ||
           tw_path_name(&l->path, member->name);
}

static bool define_maker(loader *l, const tw_type *record, json_t *json)
{
    tw_detail *detail = record->user;
    for (size_t i = 0; i < record->count; i++) {
        tw_span dtype = tw_json_text(json_array_get(json_object_get(json, "dtypes"), i));
        if (tw_item_size(TW_BUFFER_NDARRAY, dtype) == 0)
            return BAD(l, "\"pickled_by\" must have a dtype for each field");
        if (!keep(l, dtype, &detail->fields[i].dtype))
            return false;
    }
    return keep_string(l, json, "function", NULL, &detail->maker);
}

/* A frame gives a record's name, so no two records may travel under the same one. */
static bool check_wire_name(loader *l, const tw_type *record)
{
    const tw_span name = tw_wire_name(record);
    const tw_type *found = tw_schema_record(l->schema, name);
    return found == record || BAD(l, "it and %.*s would both travel as \"%.*s\"",
                                  TW_SHOW(tw_detail_of(found)->qualified), TW_SHOW(name));
}

static bool define(loader *l, tw_named *entry, json_t *definition)
{
    tw_type *type = entry->pointer;
    if (type->kind == TW_KIND_RECORD && !check_wire_name(l, type))
        return false;
    for (size_t i = 0; type->kind != TW_KIND_ENUM && i < type->count; i++) {
        if (!define_field(l, type, i, json_array_get(json_object_get(definition, "fields"), i)))
            return false;
    }
    json_t *maker = type->kind == TW_KIND_RECORD ? json_object_get(definition, "pickled_by") : NULL;
    return !maker || define_maker(l, type, maker);
}

/* The third pass */

static bool keep_converted(loader *l, tw_conversion mode, const tw_type *type, tw_value value,
                           tw_span *copy)
{
    tw_writer w = tw_writer_on_heap(l->room, l->error), checked = w;
    tw_convert_value(l->schema, mode, type, value, &w);
    if (tw_writer_finish(&w)) /* for its depth, to which the defaults within it have added */
        tw_expand_frame(tw_written(&w), l->schema->limits, &checked);
    bool ok = tw_writer_finish(&checked) && keep(l, tw_written(&checked), copy);
    if (ok)
        l->room -= copy->size;
    free(w.start);
    free(checked.start);
    return ok;
}

static bool read_default(loader *l, const tw_type *type, json_t *json, tw_span *fallback)
{
    tw_writer draft = tw_expansion_writer(l->schema, 0, l->error);
    (void)tw_json_to_draft(l->schema, type, json, &draft, &l->path);
    tw_message *value = tw_message_adopt(l->schema, &draft);
    if (!value)
        return false;
    bool ok = keep_converted(l, TW_CONVERT_STRICT, type, value->root, fallback);
    /* Python lets a default break its annotation, as in `x: int = None`. */
    if (l->error->status == TW_ERR_TYPE || l->error->status == TW_ERR_SCHEMA) {
        tw_error_clear(l->error);
        ok = keep_converted(l, TW_CONVERT_EXACT, type, value->root, fallback);
    }
    tw_message_free(value);
    return ok;
}

static bool check_fingerprint(loader *l, const tw_type *record, json_t *given)
{
    const char *text = json_string_value(given);
    if (!given || (text && strtoull(text, NULL, 16) == record->fingerprint))
        return true;
    return BAD(l, "its fields have the fingerprint %012" PRIx64 ", not the one given",
               record->fingerprint);
}

static bool complete(loader *l, tw_named *entry, json_t *definition)
{
    const tw_type *record = entry->pointer;
    if (record->kind == TW_KIND_ENUM)
        return true;
    for (size_t i = 0; i < record->count; i++) {
        const tw_member *member = &record->members[i];
        tw_field_detail *field = &tw_detail_of(record)->fields[i];
        json_t *json = json_array_get(json_object_get(definition, "fields"), i);
        json_t *fallback = json_object_get(json, "default");
        tw_description described = tw_describe(member->type);
        tw_span annotation;
        if (!keep(l, tw_span_of(described.text), &annotation) ||
            (fallback && !read_default(l, member->type, fallback, &field->fallback)))
            return tw_path_name(&l->path, member->name);
        field->info.annotation = (const char *)annotation.data;
    }
    return check_fingerprint(l, record, json_object_get(definition, "fingerprint"));
}

/* The file */

static bool run_on(loader *l, json_t *definitions, pass_fn *pass)
{
    const char *name;
    json_t *definition;
    json_object_foreach (definitions, name, definition) {
        tw_named *entry = tw_names_add(&l->named, tw_span_of(name));
        if (!(entry ? pass(l, entry, definition) : TW_NO_MEMORY(l->error)))
            return tw_path_blame(&l->path, tw_span_of(name), false, l->error);
    }
    return true;
}

static bool run_pass(loader *l, pass_fn *pass)
{
    return run_on(l, l->definitions, pass) && run_on(l, l->tuples, pass);
}

static bool read_head(loader *l, json_t *root)
{
    json_t *version = json_object_get(root, "format");
    if (!json_is_integer(version))
        return BAD(l, "this is not a schema file: it has no whole number as its \"format\"");
    if (json_integer_value(version) != FORMAT_VERSION)
        return TW_FAIL(l->error, TW_ERR_UNSUPPORTED, 0,
                       "the schema has format version %lld, and this tokenwire reads %d",
                       json_integer_value(version), FORMAT_VERSION);
    tw_span name, buffers;
    if (!keep_string(l, root, "name", NULL, &name) ||
        !keep_string(l, root, "buffers", NULL, &buffers) ||
        !keep_string(l, root, "handle_class", "", &l->schema->handle_class))
        return false;
    if (!tw_span_is(buffers, "ext") && !tw_span_is(buffers, "tuple"))
        return BAD(l, "\"buffers\" must be \"ext\" or \"tuple\"");
    l->schema->name = (const char *)name.data;
    l->schema->dialect = tw_span_is(buffers, "ext") ? TW_DIALECT_EXT : TW_DIALECT_TUPLE;
    l->definitions = json_object_get(root, "types");
    l->tuples = json_object_get(root, "tuples");
    return read_flag(l, root, "layouts", &l->schema->describes) &&
           (json_is_object(l->definitions) || BAD(l, "\"types\" must be an object")) &&
           (!l->tuples || json_is_object(l->tuples) || BAD(l, "\"tuples\" must be an object"));
}

/* The object is optional. Its keys are "module:Class". */
static bool read_classes(loader *l, json_t *classes)
{
    static const char *const ways[] = {[TW_PICKLED_BY_STATE] = "state",
                                       [TW_PICKLED_BY_PARTS] = "parts",
                                       [TW_PICKLED_BY_VALUE] = "value"};
    tw_schema *schema = l->schema;
    if (classes && (!json_is_object(classes) || json_object_size(classes) > MOST_TYPES))
        return BAD(l, "\"classes\" must be an object of at most %d", MOST_TYPES);
    schema->classes = allocate(l, json_object_size(classes), sizeof *schema->classes);
    const char *name;
    json_t *way;
    json_object_foreach (classes, name, way) {
        tw_class class = {.module_size = strcspn(name, ":")};
        for (tw_pickled_as as = TW_PICKLED_BY_STATE; as < TW_COUNT(ways); as++)
            class.as = tw_span_is(tw_json_text(way), ways[as]) ? as : class.as;
        if (!name[class.module_size] || class.as == TW_PICKLED_NEVER)
            return BAD(l, "each of \"classes\" must be a \"module:Class\" that is pickled by "
                          "\"state\", \"parts\" or \"value\"");
        if (!schema->classes || !keep(l, tw_span_of(name), &class.qualified))
            return false;
        ((uint8_t *)class.qualified.data)[class.module_size] = '.';
        schema->classes[schema->class_count++] = class;
    }
    return schema->classes != NULL;
}

/* A stored schema of a built-in release may say nothing of classes. It has that release's. */
static bool inherit_classes(loader *l, json_t *root)
{
    static const char *const keys[] = {"classes", "handle_class"};
    const tw_span name = tw_json_text(json_object_get(root, "name"));
    const tw_builtin *builtin = tw_builtins;
    while (builtin->name && !tw_span_is(name, builtin->name))
        builtin++;
    if (!builtin->name || json_object_get(root, "classes"))
        return true;

    json_t *release = tw_json_parse(builtin->text, l->error);
    bool ok = release != NULL;
    for (size_t i = 0; ok && i < TW_COUNT(keys); i++) {
        json_t *value = json_object_get(release, keys[i]);
        ok = !value || json_object_set(root, keys[i], value) == 0 || TW_NO_MEMORY(l->error);
    }
    json_decref(release);
    return ok;
}

static bool read_schema(loader *l, json_t *root)
{
    if (!inherit_classes(l, root) || !read_head(l, root) ||
        !read_classes(l, json_object_get(root, "classes")))
        return false;
    tw_schema *schema = l->schema;
    size_t count = json_object_size(l->definitions) + json_object_size(l->tuples);
    if (count > MOST_TYPES)
        return TW_FAIL(l->error, TW_ERR_LIMIT, 0, "%zu types are over the limit of %d", count,
                       MOST_TYPES);
    schema->open_embedded = tw_open_embedded;
    schema->limits = TW_DEFAULT_LIMITS;
    schema->any = leaf(l, TW_KIND_ANY);
    schema->records = allocate(l, count, sizeof(tw_type *));
    schema->enums = allocate(l, count, sizeof(tw_type *));
    schema->tuples = allocate(l, count, sizeof(tw_type *));
    schema->mappings = allocate(l, TW_MAPPINGS_KEPT, sizeof *schema->mappings);
    return schema->any && schema->records && schema->enums && schema->tuples && schema->mappings &&
           run_pass(l, declare) && run_pass(l, define) && tw_types_seal(&schema->table, l->error) &&
           (tw_add_stock_keys(schema) || TW_NO_MEMORY(l->error)) && run_pass(l, complete);
}

tw_schema *tw_schema_parse(const char *json, size_t size, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    json_t *root = tw_json_parse((tw_span){(const uint8_t *)json, size}, error);
    loader l = {
        .schema = calloc(1, sizeof(tw_schema)), .error = error, .room = ROOM_FOR_DEFAULTS + size};
    bool ok = root && (l.schema ? read_schema(&l, root) : TW_NO_MEMORY(error));
    tw_names_reset(&l.named);
    json_decref(root);
    if (ok)
        return l.schema;
    tw_schema_free(l.schema);
    return NULL;
}
