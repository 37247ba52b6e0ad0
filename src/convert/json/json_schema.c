/* Types as JSON Schema. OpenAPI 3.1 uses the same dialect, and keeps the named types elsewhere. */
#include "convert/json/json.h"

typedef struct describer {
    const tw_schema *schema;
    const char *home; /* where references point */
    json_t *definitions;
    bool failed; /* for lack of memory */
} describer;

static json_t *describe(describer *d, const tw_type *type);

/* Both take `item`, which may be the NULL of a failure. */

static void set(describer *d, json_t *object, const char *key, json_t *item)
{
    d->failed |= json_object_set_new(object, key, item) != 0;
}

static void add(describer *d, json_t *array, json_t *item)
{
    d->failed |= json_array_append_new(array, item) != 0;
}

static json_t *of_type(const char *name)
{
    return json_pack("{ss}", "type", name);
}

static json_t *base64_string(void)
{
    return json_pack("{ssss}", "type", "string", "contentEncoding", "base64");
}

static json_t *array_of(json_t *items)
{
    return json_pack("{ssso}", "type", "array", "items", items);
}

static json_t *describe_members(describer *d, const tw_type *type)
{
    json_t *members = json_array();
    for (size_t i = 0; i < type->count; i++)
        add(d, members, describe(d, type->members[i].type));
    return members;
}

static json_t *describe_union(describer *d, const tw_type *type)
{
    json_t *options = json_array();
    for (size_t i = 0; i < type->count; i++) {
        const tw_type *option = type->members[i].type;
        if (option->kind == TW_KIND_BYTES && !tw_json_has_bytes(type))
            add(d, options,
                json_pack("{sss{so}s[s]}", "type", "object", "properties", "$bytes",
                          base64_string(), "required", "$bytes"));
        else
            add(d, options, describe(d, option));
    }
    return json_pack("{so}", "anyOf", options);
}

static json_t *describe_choices(describer *d, const tw_type *type)
{
    const tw_detail *detail = tw_detail_of(type);
    json_t *values = json_array();
    for (size_t i = 0; i < detail->choice_count; i++) {
        const tw_token *value = &detail->choices[i].value;
        if (value->family == TW_STR)
            add(d, values, json_stringn((const char *)value->bytes.data, value->bytes.size));
        else if (value->family == TW_INT)
            add(d, values, json_integer(value->i));
        else if (value->family != TW_EXT)
            add(d, values, value->family == TW_BOOL ? json_boolean(value->boolean) : json_null());
    }
    json_t *json = type->count == 1 ? describe(d, type->members[0].type) : json_object();
    set(d, json, "enum", values);
    return json;
}

static json_t *describe_dict(describer *d, const tw_type *type)
{
    json_t *json = of_type("object");
    const tw_type *values = type->members[1].type;
    set(d, json, "additionalProperties",
        values->kind == TW_KIND_ANY ? json_true() : describe(d, values));
    if (tw_json_has_int_keys(type->members[0].type))
        set(d, json, "propertyNames", json_pack("{ss}", "pattern", "^-?[0-9]+$"));
    return json;
}

static json_t *describe_buffer(const char *tag)
{
    return json_pack("{sss{sososo}s[sss]}", "type", "object", "properties", tag, of_type("string"),
                     "shape", array_of(of_type("integer")), "data", base64_string(), "required",
                     tag, "shape", "data");
}

static json_t *describe_field(describer *d, const tw_type *type, tw_span fallback)
{
    json_t *json = describe(d, type);
    if (fallback.size > 0) {
        tw_message holder;
        tw_value value = tw_trusted_value(&holder, d->schema, type, fallback);
        set(d, json, "default", tw_json_of(value, 0, &(tw_error){0}));
    }
    return json;
}

static json_t *describe_record(describer *d, const tw_type *record)
{
    json_t *json = of_type("object"), *properties = json_object(), *required = json_array();
    for (size_t i = 0; i < record->count; i++) {
        const tw_field_detail *field = &tw_detail_of(record)->fields[i];
        set(d, properties, field->info.name,
            describe_field(d, record->members[i].type, field->fallback));
        if (field->info.required && !field->computed)
            add(d, required, json_string(field->info.name));
    }
    set(d, json, "properties", properties);
    if (json_array_size(required) > 0)
        set(d, json, "required", json_incref(required));
    json_decref(required);
    return json;
}

static bool has_namesake(const tw_type *const *types, size_t count, const tw_type *type)
{
    for (size_t i = 0; i < count; i++) {
        if (tw_span_equal(types[i]->name, type->name) && types[i] != type)
            return true;
    }
    return false;
}

/* Defines a record or an enum, unless that is done or under way, and refers to it. */
static json_t *refer_to(describer *d, const tw_type *type)
{
    const tw_schema *s = d->schema;
    bool is_shared = has_namesake(s->records, s->record_count, type) ||
                     has_namesake(s->enums, s->enum_count, type);
    const char *key = (const char *)(is_shared ? tw_detail_of(type)->qualified : type->name).data;
    if (!d->failed && !json_object_get(d->definitions, key)) {
        set(d, d->definitions, key, json_null());
        json_t *json =
            type->kind == TW_KIND_RECORD ? describe_record(d, type) : describe_choices(d, type);
        set(d, json, "title", json_string(tw_type_name(type)));
        set(d, d->definitions, key, json);
    }
    return json_pack("{ss+}", "$ref", d->home, key);
}

static json_t *describe(describer *d, const tw_type *type)
{
    /* clang-format off */
    switch (type->kind) {
    case TW_KIND_NIL:     return of_type("null");
    case TW_KIND_BOOL:    return of_type("boolean");
    case TW_KIND_INT:     return of_type("integer");
    case TW_KIND_FLOAT:   return of_type("number");
    case TW_KIND_STR:     return of_type("string");
    case TW_KIND_BYTES:   return base64_string();
    case TW_KIND_LIST:
    case TW_KIND_TUPLE:   return array_of(describe(d, type->members[0].type));
    case TW_KIND_DICT:    return describe_dict(d, type);
    case TW_KIND_UNION:   return describe_union(d, type);
    case TW_KIND_LITERAL: return describe_choices(d, type);
    case TW_KIND_ENUM:
    case TW_KIND_RECORD:  return refer_to(d, type);
    case TW_KIND_ARRAY:   return array_of(of_type("integer"));
    case TW_KIND_TENSOR:  return describe_buffer("$tensor");
    case TW_KIND_NDARRAY: return describe_buffer("$ndarray");
    /* clang-format on */
    case TW_KIND_SET:
    case TW_KIND_FROZENSET:
        return json_pack("{sssosb}", "type", "array", "items", describe(d, type->members[0].type),
                         "uniqueItems", true);
    case TW_KIND_FIXED_TUPLE:
        return json_pack("{ssso*sIsI}", "type", "array", "prefixItems",
                         type->count ? describe_members(d, type) : NULL, "minItems",
                         (json_int_t)type->count, "maxItems", (json_int_t)type->count);
    default:
        return json_object();
    }
}

static char *finish(describer *d, json_t *document, tw_error *error)
{
    json_decref(d->definitions);
    if (d->failed)
        (void)TW_NO_MEMORY(error);
    return tw_json_print(document, TW_JSON_PRETTY, error);
}

char *tw_json_schema(const tw_schema *schema, const char *type, tw_error *error)
{
    const tw_type *record =
        error->status == TW_OK ? tw_schema_require(schema, tw_span_of(type), error) : NULL;
    if (!record)
        return NULL;
    describer d = {schema, "#/$defs/", json_object(), false};
    json_t *document = json_pack("{ss}", "$schema", "https://json-schema.org/draft/2020-12/schema");
    d.failed |= json_object_update_new(document, refer_to(&d, record)) != 0;
    set(&d, document, "$defs", json_incref(d.definitions));
    return finish(&d, document, error);
}

char *tw_openapi(const tw_schema *schema, const char *const *types, size_t count, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    describer d = {schema, "#/components/schemas/", json_object(), false};
    for (size_t i = 0; count == 0 && i < schema->record_count; i++)
        json_decref(refer_to(&d, schema->records[i]));
    for (size_t i = 0; i < count; i++) {
        const tw_type *record = tw_schema_require(schema, tw_span_of(types[i]), error);
        if (record)
            json_decref(refer_to(&d, record));
    }
    json_t *document =
        json_pack("{sss{ssss}s{}s{sO}}", "openapi", "3.1.0", "info", "title", "Messages", "version",
                  schema->name, "paths", "components", "schemas", d.definitions);
    return finish(&d, document, error);
}
