#include <stdlib.h>

#include "message/converter.h"
#include "schema/nearest.h"

static size_t find_field(const tw_type *record, tw_span name, size_t guess)
{
    size_t index = tw_field_index(record, name, guess);
    for (size_t i = 0; index == record->count && i < record->count; i++) {
        if (tw_span_equal(tw_detail_of(record)->fields[i].attribute, name))
            return i;
    }
    return index;
}

/* Whether a dataclass has an attribute that is no field, or lacks a field that has no default. The
 * lack is an error in a value that must fit, which converting it as a record reports. */
static TW_NOINLINE bool stays_an_object(const tw_converter *c, const tw_type *record,
                                        const tw_view *attributes)
{
    bool given[TW_MAX_FIELDS + 1] = {false}; /* after the fields comes "any other" */
    for (tw_cursor item = tw_view_items(attributes); tw_next(&item);) {
        const tw_token key = tw_look(item.key).token;
        const size_t index =
            key.family == TW_STR ? find_field(record, key.bytes, item.index) : record->count;
        given[index] = true;
    }
    for (size_t i = 0; i < record->count; i++) {
        if (!given[i] && tw_detail_of(record)->fields[i].fallback.size == 0)
            return !tw_must_fit(c);
    }
    return given[record->count];
}

const tw_type *tw_record_for(const tw_converter *c, const tw_type *type, const tw_view *view)
{
    if (c->mode == TW_CONVERT_DRAFT)
        return NULL;
    if (view->kind == TW_VALUE_STRUCT) /* of this schema: another's comes by way of a draft */
        return view->type;
    if (view->kind == TW_VALUE_DICT) {
        bool is_meant = tw_must_fit(c) && !type->open && !tw_has_option(type, TW_KIND_DICT);
        return is_meant ? tw_sole_option(type, TW_KIND_RECORD) : NULL;
    }
    const tw_view state = view->kind == TW_VALUE_OBJECT ? tw_look(view->inner) : (tw_view){0};
    if (state.kind != TW_VALUE_DICT)
        return NULL;
    const tw_type *record = tw_named_option(type, view->name);
    if (!record || record->kind != TW_KIND_RECORD)
        record = tw_schema_record(c->schema, view->name);
    if (record && record->has_own_state)
        return NULL;
    const bool may_stay = c->mode != TW_CONVERT_STOCK && tw_may_be_object(record);
    return may_stay && stays_an_object(c, record, &state) ? NULL : record;
}

/* Gathering: `values` gets the value of each field that was given, by its index. */

bool tw_next_field(const tw_schema *schema, const tw_type *record, const tw_token *name,
                   size_t *index, tw_path *path, tw_error *error)
{
    if (name->family != TW_STR)
        return TW_FAIL(error, TW_ERR_TYPE, 0, "a field's name must be a string");
    *index = find_field(record, name->bytes, *index + 1);
    if (*index < record->count)
        return true;
    tw_error_set(error, TW_ERR_SCHEMA, 0, "%s has no such field in schema %s; the nearest is %s",
                 record->name.data, schema->name, tw_nearest_field(record, name->bytes));
    return tw_path_name(path, name->bytes);
}

static bool gather_by_name(tw_converter *c, const tw_type *record, const tw_view *dict,
                           bool skips_others, tw_value *values)
{
    size_t index = SIZE_MAX;
    for (tw_cursor item = tw_view_items(dict); tw_next(&item);) {
        tw_view key = tw_look(item.key);
        if (skips_others && key.token.family == TW_STR &&
            find_field(record, key.token.bytes, item.index) == record->count)
            continue;
        if (!tw_next_field(c->schema, record, &key.token, &index, &c->path, c->out->error))
            return false;
        values[index] = item.value;
    }
    return true;
}

static TW_NOINLINE bool gather(tw_converter *c, const tw_type *record, const tw_view *view,
                               tw_value *values)
{
    if (view->kind == TW_VALUE_DICT)
        return gather_by_name(c, record, view, false, values);
    if (view->kind == TW_VALUE_OBJECT) {
        /* Of a dataclass, msgspec too writes only the fields. */
        const bool skips_others = c->mode == TW_CONVERT_STOCK && tw_may_be_object(record);
        const tw_view attributes = tw_look(view->inner);
        return gather_by_name(c, record, &attributes, skips_others, values);
    }
    for (tw_cursor field = tw_view_items(view); tw_next(&field);) {
        if (field.value.at != tw_detail_of(record)->fields[field.index].fallback.data)
            values[field.index] = field.value;
    }
    return true;
}

/* Writing */

bool tw_write_default(tw_converter *c, const tw_type *record, size_t index, tw_message *m)
{
    const tw_field_detail *field = &tw_detail_of(record)->fields[index];
    const tw_type *type = record->members[index].type;
    tw_span fallback = field->fallback;
    if (fallback.size == 0)
        return TW_FAIL(c->out->error, TW_ERR_SCHEMA, 0, "this field is required%s",
                       field->computed ? " here, since only Python can compute its default" : "");
    if (c->mode == TW_CONVERT_STOCK)
        return tw_convert(c, type,
                          (tw_value){m, type, fallback.data, fallback.data + fallback.size});
    tw_write_raw(c->out, fallback);
    return true;
}

bool tw_owns_record(const tw_type *type, const tw_type *record)
{
    const tw_type *owner = type->owner[record->as_map ? TW_MAP : TW_ARRAY];
    return owner == record || (owner && owner->kind == TW_KIND_UNION &&
                               tw_union_find_tag(owner, record->tag) == record);
}

void tw_write_record_head(tw_writer *w, const tw_type *record, size_t count)
{
    bool tagged = record->tag.size > 0;
    /* msgspec picks a map's head before it knows which fields it will leave out. */
    bool is_wide = record->as_map && record->count + tagged >= 16;
    if (is_wide && tw_reserve(w, TW_MAX_HEAD))
        w->pos = tw_pack_head(w->pos, TW_MP_MAP16, sizeof(uint16_t), count + tagged);
    else
        tw_write_length(w, record->as_map ? TW_MAP : TW_ARRAY, count + tagged);
    if (tagged && record->as_map)
        tw_write_str(w, record->tag_field);
    if (tagged)
        tw_write_str(w, record->tag);
}

static bool write_record(tw_converter *c, const tw_type *type, const tw_type *record,
                         const tw_value *values, tw_message *source)
{
    bool stock = c->mode == TW_CONVERT_STOCK;
    if (stock && tw_detail_of(record)->has_number_tag)
        return tw_not_for_stock(c, tw_span_of("a struct whose tag is a number"));
    bool bare = stock || (type && tw_owns_record(type, record));
    /* What a stock map left out stays out, so that it is encoded again byte for byte. */
    bool sparse = stock && record->as_map;
    size_t count = record->count;
    for (size_t i = 0; sparse && i < record->count; i++)
        count -= !values[i].at;

    if (bare) {
        tw_write_record_head(c->out, record, count);
    } else {
        tw_write_header(c->out, record->fingerprint, 1 + count);
        tw_write_str(c->out, tw_wire_name(record));
    }
    for (size_t i = 0; i < record->count; i++) {
        const tw_member *field = &record->members[i];
        if (sparse && !values[i].at)
            continue;
        if (bare && record->as_map)
            tw_write_str(c->out, field->name);
        if (!(values[i].at ? tw_convert(c, field->type, values[i])
                           : tw_write_default(c, record, i, source)))
            return tw_path_name(&c->path, field->name);
    }
    return true;
}

bool tw_convert_record(tw_converter *c, const tw_type *type, const tw_type *record,
                       const tw_view *view)
{
    if (type && tw_must_fit(c) && !type->open && tw_named_option(type, record->name) != record)
        return tw_convert_mismatch(c, type, view);
    tw_value *values = calloc(record->count + 1, sizeof *values);
    if (!values)
        return TW_NO_MEMORY(c->out->error);

    bool outer_pickles = c->pickles_objects;
    c->pickles_objects |= tw_detail_of(record)->pickles_objects;
    bool ok = gather(c, record, view, values) &&
              write_record(c, type, record, values, view->inner.message);
    c->pickles_objects = outer_pickles;
    free(values);
    return ok;
}
