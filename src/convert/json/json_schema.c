/* Types as JSON Schema. OpenAPI 3.1 uses the same dialect, and keeps the named types elsewhere. */
#include "base/stack.h"
#include "convert/json/json.h"

typedef struct describer {
    const tw_schema *schema;
    const char *home;    /* where references point */
    json_t *definitions; /* NULL once memory has run out */
    tw_error *error;
} describer;

static json_t *describe(describer *d, const tw_type *type);

static json_t *with(json_t *object, const char *key, json_t *item)
{
    return tw_json_set(object, tw_span_of(key), item);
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
    for (size_t i = 0; i < type->count; i++) {
        const tw_type *member = type->members[i].type;
        bool is_tagged = type->kind == TW_KIND_UNION && member->kind == TW_KIND_BYTES &&
                         !tw_json_has_bytes(type);
        members = tw_json_add(members,
                              is_tagged ? json_pack("{sss{so}s[s]}", "type", "object", "properties",
                                                    "$bytes", base64_string(), "required", "$bytes")
                                        : describe(d, member));
    }
    return members;
}

static json_t *describe_fixed_tuple(describer *d, const tw_type *type)
{
    json_t *json = of_type("array");
    if (type->count > 0)
        json = with(json, "prefixItems", describe_members(d, type));
    json = with(json, "minItems", json_integer((json_int_t)type->count));
    return with(json, "maxItems", json_integer((json_int_t)type->count));
}

static json_t *describe_choices(describer *d, const tw_type *type)
{
    json_t *values = json_array();
    for (size_t i = 0; i < type->choice_count; i++) {
        const tw_token *value = &type->choices[i].value;
        const tw_type earlier = {.choices = type->choices, .choice_count = i}; /* for aliases */
        if (value->family != TW_EXT && !tw_is_choice(&earlier, value))
            values = tw_json_add(values, tw_json_of_token(value));
    }
    return with(type->count == 1 ? describe(d, type->members[0].type) : json_object(), "enum",
                values);
}

static json_t *describe_dict(describer *d, const tw_type *type)
{
    const tw_type *values = type->members[1].type;
    json_t *json = with(of_type("object"), "additionalProperties",
                        values->kind == TW_KIND_ANY ? json_true() : describe(d, values));
    bool has_int_keys = tw_json_has_int_keys(type->members[0].type);
    return has_int_keys ? with(json, "propertyNames", json_pack("{ss}", "pattern", "^-?[0-9]+$"))
                        : json;
}

static json_t *describe_buffer(const char *tag)
{
    return json_pack("{sss{sososo}s[sss]}", "type", "object", "properties", tag, of_type("string"),
                     "shape", array_of(of_type("integer")), "data", base64_string(), "required",
                     tag, "shape", "data");
}

static json_t *describe_field(describer *d, const tw_type *type, tw_span fallback)
{
    if (fallback.size == 0)
        return describe(d, type);
    tw_message holder;
    tw_value value = tw_trusted_value(&holder, d->schema, type, fallback);
    return with(describe(d, type), "default", tw_json_of(value, 0, &(tw_error){0}));
}

static json_t *describe_record(describer *d, const tw_type *record)
{
    json_t *properties = json_object(), *required = json_array();
    for (size_t i = 0; i < record->count; i++) {
        const tw_field_detail *field = &tw_detail_of(record)->fields[i];
        properties = with(properties, field->info.name,
                          describe_field(d, record->members[i].type, field->fallback));
        if (field->info.required && !field->computed)
            required = tw_json_add(required, json_string(field->info.name));
    }
    json_t *json = with(with(of_type("object"), "properties", properties), "required", required);
    if (json && json_array_size(required) == 0)
        (void)json_object_del(json, "required");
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
    if (d->definitions && !json_object_get(d->definitions, key)) {
        d->definitions = with(d->definitions, key, json_null());
        json_t *json =
            type->kind == TW_KIND_RECORD ? describe_record(d, type) : describe_choices(d, type);
        d->definitions =
            with(d->definitions, key, with(json, "title", json_string(tw_type_name(type))));
    }
    return json_pack("{ss+}", "$ref", d->home, key);
}

static json_t *describe(describer *d, const tw_type *type)
{
    if (!tw_check_stack(d->error))
        return NULL;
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
    case TW_KIND_UNION:   return with(json_object(), "anyOf", describe_members(d, type));
    case TW_KIND_LITERAL: return describe_choices(d, type);
    case TW_KIND_ENUM:
    case TW_KIND_RECORD:  return refer_to(d, type);
    case TW_KIND_ARRAY:   return array_of(of_type("integer"));
    case TW_KIND_TENSOR:  return describe_buffer("$tensor");
    case TW_KIND_NDARRAY: return describe_buffer("$ndarray");
    /* clang-format on */
    case TW_KIND_SET:
    case TW_KIND_FROZENSET:
        return with(array_of(describe(d, type->members[0].type)), "uniqueItems", json_true());
    case TW_KIND_FIXED_TUPLE:
        return describe_fixed_tuple(d, type);
    default:
        return json_object();
    }
}

char *tw_json_schema(const tw_schema *schema, const char *type, tw_error *error)
{
    const tw_type *record =
        error->status == TW_OK ? tw_schema_require(schema, tw_span_of(type), error) : NULL;
    if (!record)
        return NULL;
    describer d = {schema, "#/$defs/", json_object(), error};
    json_t *reference = refer_to(&d, record);
    json_t *document =
        json_pack("{ss sO so}", "$schema", "https://json-schema.org/draft/2020-12/schema", "$ref",
                  json_object_get(reference, "$ref"), "$defs", d.definitions);
    json_decref(reference);
    return tw_json_print(document, TW_JSON_PRETTY, error);
}

char *tw_openapi(const tw_schema *schema, const char *const *types, size_t count, tw_error *error)
{
    if (error->status != TW_OK)
        return NULL;
    describer d = {schema, "#/components/schemas/", json_object(), error};
    for (size_t i = 0; count == 0 && i < schema->record_count; i++)
        json_decref(refer_to(&d, schema->records[i]));
    for (size_t i = 0; i < count; i++) {
        const tw_type *record = tw_schema_require(schema, tw_span_of(types[i]), error);
        if (record)
            json_decref(refer_to(&d, record));
    }
    json_t *document =
        json_pack("{sss{ssss}s{}s{so}}", "openapi", "3.1.0", "info", "title", "Messages", "version",
                  schema->name, "paths", "components", "schemas", d.definitions);
    return tw_json_print(document, TW_JSON_PRETTY, error);
}
