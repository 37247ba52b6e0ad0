#include "message/converter.h"

#include <stdlib.h>

#include "base/stack.h"

/* Containers */

/* `declared` is the container's type, or NULL if its items are undeclared. */
static bool convert_items(tw_converter *c, const tw_type *declared, const tw_view *view)
{
    const tw_type *any = c->schema->any;
    for (tw_cursor item = tw_view_items(view); tw_next(&item);) {
        size_t member = item.key.at                                         ? 1
                        : declared && declared->kind == TW_KIND_FIXED_TUPLE ? item.index
                                                                            : 0;
        if (item.field)
            tw_write_str(c->out, tw_span_of(item.field->name));
        if ((item.key.at && !tw_convert(c, declared ? declared->members[0].type : any, item.key)) ||
            !tw_convert(c, declared ? declared->members[member].type : any, item.value))
            return tw_path_cursor(&c->path, &item);
    }
    return true;
}

/* Readies the output for a container that is not of the type that owns its family here. */
static bool begin_undeclared(tw_converter *c, const tw_type *type, const tw_view *view,
                             bool is_form)
{
    const tw_type *owner = type->owner[view->token.family];
    bool misread = owner && owner->kind != TW_KIND_WRAPPED;
    if (tw_must_fit(c) && (misread || !tw_convert_admits(c, type, &view->token)))
        return tw_convert_mismatch(c, type, view);
    if (misread && !is_form)
        tw_write_form(c->out, TW_FORM_ANY, 1);
    return true;
}

static bool holds_sequence(const tw_converter *c, const tw_type *owner, const tw_view *view)
{
    switch (owner->kind) {
    case TW_KIND_LIST:
        return tw_must_fit(c) || view->kind == TW_VALUE_LIST;
    case TW_KIND_SET:
        return tw_must_fit(c) || view->form == TW_FORM_SET;
    case TW_KIND_FROZENSET:
        return tw_must_fit(c) || view->form == TW_FORM_FROZENSET;
    case TW_KIND_TUPLE:
        return tw_must_fit(c) || view->kind == TW_VALUE_TUPLE;
    case TW_KIND_FIXED_TUPLE:
        return view->token.count == owner->count &&
               (tw_must_fit(c) || view->kind == TW_VALUE_TUPLE);
    default:
        return false;
    }
}

static tw_dialect declared_dialect(const tw_converter *c)
{
    return c->mode == TW_CONVERT_STOCK ? c->schema->dialect : TW_DIALECT_TUPLE;
}

static TW_NOINLINE bool list_to_tokens(tw_converter *c, const tw_view *list)
{
    int64_t *ids = calloc(list->token.count + 1, sizeof *ids);
    if (!ids)
        return TW_NO_MEMORY(c->out->error);
    bool ok = true;
    for (tw_cursor item = tw_view_items(list); ok && tw_next(&item);) {
        tw_view id = tw_look_through(item.value);
        ids[item.index] = id.token.i;
        if (id.kind != TW_VALUE_INT || (!id.token.negative && id.token.u > INT64_MAX))
            ok = TW_FAIL(c->out->error, TW_ERR_TYPE, 0, "a token id must be an int64_t") ||
                 tw_path_cursor(&c->path, &item);
    }
    if (ok)
        tw_write_token_array(c->out, declared_dialect(c), ids, list->token.count);
    free(ids);
    return ok;
}

static bool convert_sequence(tw_converter *c, const tw_type *type, const tw_view *view)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    if (owner && holds_sequence(c, owner, view)) {
        tw_write_length(c->out, TW_ARRAY, view->token.count);
        return convert_items(c, owner, view);
    }
    if (owner && owner->kind == TW_KIND_ARRAY && tw_must_fit(c))
        return list_to_tokens(c, view);

    bool is_form = view->kind != TW_VALUE_LIST && c->mode != TW_CONVERT_STOCK;
    if (!begin_undeclared(c, type, view, is_form))
        return false;
    if (is_form)
        tw_write_form(c->out, view->kind == TW_VALUE_TUPLE ? TW_FORM_TUPLE : view->form,
                      view->token.count);
    else
        tw_write_length(c->out, TW_ARRAY, view->token.count);
    return convert_items(c, NULL, view);
}

static bool convert_dict(tw_converter *c, const tw_type *type, const tw_view *view)
{
    const tw_type *owner = type->owner[TW_MAP];
    bool declared = owner && owner->kind == TW_KIND_DICT;
    if (!declared && !begin_undeclared(c, type, view, false))
        return false;
    tw_write_length(c->out, TW_MAP, view->token.count);
    return convert_items(c, declared ? owner : NULL, view);
}

/* Buffers and objects */

static bool takes_tokens_as_list(const tw_type *owner, const tw_buffer *buffer)
{
    return owner && owner->kind >= TW_KIND_LIST && owner->kind <= TW_KIND_TUPLE &&
           owner->members[0].type->plain & TW_BIT(TW_INT) && buffer->kind == TW_BUFFER_ARRAY &&
           tw_span_is(buffer->dtype, "q");
}

static TW_NOINLINE bool convert_buffer(tw_converter *c, const tw_type *type, const tw_view *view)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    tw_buffer buffer;
    if (!tw_view_buffer(view, &buffer))
        return TW_NO_MEMORY(c->out->error);
    tw_kind kind = tw_kind_of_buffer(buffer.kind);

    if (c->mode == TW_CONVERT_STRICT && !tw_is_dtype(buffer.kind, buffer.dtype))
        return TW_FAIL(c->out->error, TW_ERR_TYPE, 0, "\"%.*s\" is not a dtype such as \"%s\"",
                       TW_SHOW(buffer.dtype), buffer.kind == TW_BUFFER_TENSOR ? "float32" : "<f4");
    if (owner && owner->kind == kind) {
        tw_write_buffer(c->out, declared_dialect(c), &buffer);
    } else if (tw_must_fit(c) && takes_tokens_as_list(owner, &buffer)) {
        const tw_tokens tokens = {buffer.data.data, buffer.shape[0]};
        tw_write_length(c->out, TW_ARRAY, tokens.count);
        for (size_t i = 0; i < tokens.count; i++)
            tw_write_int(c->out, tw_token_at(tokens, i));
    } else if (tw_must_fit(c) && !type->open && !tw_has_option(type, kind)) {
        return tw_convert_mismatch(c, type, view);
    } else if (c->mode != TW_CONVERT_STOCK) {
        tw_write_buffer(c->out, TW_DIALECT_FORM, &buffer);
    } else if (c->schema->dialect == TW_DIALECT_EXT) {
        tw_write_buffer(c->out, TW_DIALECT_EXT, &buffer);
    } else {
        return tw_not_for_stock(c, tw_view_title(view));
    }
    return true;
}

/* An object of no type of the schema, or any struct in a draft. */
static bool convert_object(tw_converter *c, const tw_type *type, const tw_view *view)
{
    if (tw_must_fit(c) && !type->open && !tw_has_option(type, TW_KIND_CLASS) &&
        !tw_may_be_object(tw_named_option(type, view->name)))
        return tw_convert_mismatch(c, type, view);
    if (c->mode == TW_CONVERT_STOCK)
        return tw_not_for_stock(c, view->name);
    tw_write_object(c->out, view->type ? tw_detail_of(view->type)->qualified : view->name);
    if (!view->type)
        return tw_convert(c, c->schema->any, view->inner);
    tw_write_length(c->out, TW_MAP, view->type->count);
    return convert_items(c, NULL, view);
}

/* Values */

static bool convert_compound(tw_converter *c, const tw_type *type, const tw_view *view)
{
    if (tw_is_sequence(view->kind))
        return convert_sequence(c, type, view);
    if (tw_is_buffer(view->kind))
        return convert_buffer(c, type, view);
    const tw_type *record = tw_record_for(c, type, view);
    if (record)
        return tw_convert_record(c, type, record, view);
    return view->kind == TW_VALUE_DICT ? convert_dict(c, type, view)
                                       : convert_object(c, type, view);
}

static bool convert_opened(tw_converter *c, const tw_type *type, tw_value value)
{
    tw_view view = tw_look(value);
    if (view.kind == TW_VALUE_ABSENT)
        return tw_fail_absent(value, c->out->error);
    if (c->for_stock && c->for_stock(c, type, value, &view))
        return true;

    tw_span member_of = {0};
    if (view.kind == TW_VALUE_OBJECT) {
        member_of = view.name;
        view = tw_look_through(value);
    } else if (view.type && view.type->kind == TW_KIND_ENUM) {
        member_of = tw_detail_of(view.type)->qualified;
    }
    if (tw_is_scalar(view.kind))
        return tw_convert_scalar(c, type, &view, member_of, value.type != type);

    /* Each source has a limit, but a builder can put one inside another. A struct in a draft
     * takes two levels, so the exact limit is left to the validator. */
    if (c->depth / 2 > c->schema->limits.max_depth)
        return TW_FAIL(c->out->error, TW_ERR_LIMIT, 0, "values nest deeper than the limit of %u",
                       c->schema->limits.max_depth);
    c->depth++;
    bool ok = tw_check_stack_at(c->depth, c->out->error) && convert_compound(c, type, &view);
    c->depth--;
    return ok;
}

/* Passes an embedded value on unopened where that is possible, since it may hold anything. */
static bool keep_embedded(tw_converter *c, const tw_type *type, tw_value value,
                          const tw_embedded *embedded)
{
    if (c->for_stock)
        return c->for_stock(c, type, value, NULL);
    bool keeps = !embedded->is_extension && (c->mode == TW_CONVERT_DRAFT ||
                                             (c->mode == TW_CONVERT_STRICT && tw_is_wrapped(type)));
    if (keeps)
        tw_write_bytes_form(c->out, TW_FORM_PICKLE, embedded->content);
    return keeps;
}

bool tw_convert(tw_converter *c, const tw_type *type, tw_value value)
{
    const tw_embedded *embedded = tw_embedded_at(value);
    return ((embedded && keep_embedded(c, type, value, embedded)) ||
            convert_opened(c, type, value)) &&
           c->out->error->status == TW_OK;
}

static void blame(const tw_converter *c, const tw_type *record)
{
    tw_path_blame(&c->path, record ? record->name : tw_span_of("value"), false, c->out->error);
}

void tw_convert_value(const tw_schema *schema, tw_conversion mode, const tw_type *type,
                      tw_value value, tw_writer *w)
{
    tw_converter c = {schema, mode, .out = w};
    if (w->error->status == TW_OK && !tw_convert(&c, type, value) && c.path.size > 0)
        blame(&c, NULL);
}

void tw_convert_to_frame(const tw_schema *schema, tw_conversion mode, const tw_type *record,
                         tw_value value, tw_writer *w)
{
    tw_converter c = {schema, mode, .out = w};
    tw_view view = tw_look(value);
    const tw_type *found = tw_record_for(&c, record ? record : schema->any, &view);
    bool ok;
    if (record && found != record) {
        ok = tw_convert_mismatch(&c, record, &view);
    } else if (found) {
        ok = tw_convert_record(&c, NULL, found, &view);
    } else {
        tw_write_header(w, 0, 1);
        ok = tw_convert(&c, schema->any, value);
    }
    if (!ok)
        blame(&c, record ? record : found);
}
