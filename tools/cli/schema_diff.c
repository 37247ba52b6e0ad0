#include "cli/schema_diff.h"

#include "schema/schema.h"

static void add_change(json_t *changes, const tw_type *type, const char *field, const char *change,
                       const char *before, const char *after)
{
    json_array_append_new(changes, json_pack("{ss? ss? ss ss? ss?}", "type",
                                             type ? tw_type_name(type) : NULL, "field", field,
                                             "change", change, "old", before, "new", after));
}

/* The field before this one, among those that `other` has too. So one insertion moves nothing. */
static const char *predecessor(const tw_type *type, const char *name, const tw_type *other)
{
    for (size_t i = tw_field_index(type, tw_span_of(name), 0); i-- > 0;) {
        if (tw_type_find(other, tw_type_field(type, i)->name))
            return tw_type_field(type, i)->name;
    }
    return "";
}

static void diff_fields(json_t *changes, const tw_type *before, const tw_type *after)
{
    for (size_t i = 0; i < before->count; i++) {
        const tw_field *was = tw_type_field(before, i), *is = tw_type_find(after, was->name);
        if (!is)
            add_change(changes, after, was->name, "removed", was->annotation, NULL);
        else if (strcmp(was->annotation, is->annotation) != 0)
            add_change(changes, after, was->name, "retyped", was->annotation, is->annotation);
        if (is && strcmp(predecessor(before, was->name, after),
                         predecessor(after, was->name, before)) != 0)
            add_change(changes, after, was->name, "moved", NULL, NULL);
    }
    for (size_t i = 0; i < after->count; i++) {
        const tw_field *is = tw_type_field(after, i);
        if (!tw_type_find(before, is->name))
            add_change(changes, after, is->name, "added", NULL, is->annotation);
    }
}

/* A class may have moved to another module. */
static const tw_type *counterpart(const tw_schema *schema, const tw_type *type)
{
    const tw_type *found = tw_schema_record(schema, tw_detail_of(type)->qualified);
    return found ? found : tw_schema_record(schema, type->name);
}

static const char *dialect_name(const tw_schema *schema)
{
    return schema->dialect == TW_DIALECT_EXT ? "ext" : "tuple";
}

json_t *diff_schemas(const tw_schema *before, const tw_schema *after)
{
    json_t *changes = json_array();
    bool compatible = before->dialect == after->dialect;
    if (!compatible)
        add_change(changes, NULL, NULL, "buffers", dialect_name(before), dialect_name(after));

    for (size_t i = 0; i < before->record_count; i++) {
        const tw_type *was = before->records[i], *is = counterpart(after, was);
        if (!is) {
            add_change(changes, was, NULL, "removed", NULL, NULL);
        } else if (was->fingerprint != is->fingerprint) {
            size_t known = json_array_size(changes);
            diff_fields(changes, was, is);
            if (json_array_size(changes) == known) /* in a struct that it holds, or in its shape */
                add_change(changes, is, NULL, "layout", NULL, NULL);
            compatible &= !tw_type_is_message(is);
        }
    }
    for (size_t i = 0; i < after->record_count; i++) {
        if (!counterpart(before, after->records[i]))
            add_change(changes, after->records[i], NULL, "added", NULL, NULL);
    }
    return json_pack("{so sb}", "changes", changes, "compatible", compatible);
}
