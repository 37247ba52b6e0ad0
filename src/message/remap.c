#include "message/remap.h"

#include <stdlib.h>

#include "base/names.h"
#include "message/converter.h"
#include "message/layouts.h"
#include "message/path.h"
#include "schema/describe.h"
#include "schema/fingerprint.h"
#include "schema/layout.h"
#include "wire/cursor.h"

#define FAIL(r, ...) TW_FAIL((r)->out->error, TW_ERR_SCHEMA, 0, __VA_ARGS__)

/* A class that the frame names. */
typedef struct named_class {
    const tw_type *type; /* the sender's if it has a match, or else ours; NULL if we have none */
    const tw_mapping *mapping; /* if the frame describes it */
    tw_mapping *own;
    struct named_class *next;
} named_class;

typedef struct remapper {
    const tw_schema *schema;
    tw_span layout;
    tw_writer *out;
    tw_names by_name;
    named_class *classes;
    tw_arena arena;
    tw_path path;
    tw_span title;
} remapper;

/* What the sender has declared where a value stands, and what we have. */
typedef struct place {
    const tw_type *theirs, *ours;
    bool must_fit; /* since the class has changed; otherwise a misfit shows when it is read */
} place;

static bool remap(remapper *r, tw_wire_cursor *c, place at);

static place undeclared(const remapper *r)
{
    return (place){r->schema->any, r->schema->any, false};
}

static const tw_type *our_type(const tw_type *type)
{
    return type->match ? type->match->ours : type;
}

/* A value that breaks a declaration which both sides have would also pass in a frame of our layout.
 */
static TW_COLD bool check_misfit(remapper *r, place at, tw_span got)
{
    const tw_description theirs = tw_describe(at.theirs), ours = tw_describe(at.ours);
    return strcmp(theirs.text, ours.text) == 0 ||
           TW_FAIL(r->out->error, TW_ERR_TYPE, 0, "expected %s, got %.*s; the sender declares %s",
                   ours.text, TW_SHOW(got), theirs.text);
}

static bool check_fit(remapper *r, place at, bool fits, tw_span got)
{
    return fits || !at.must_fit || at.ours->open || check_misfit(r, at, got);
}

/* Classes */

/* A class from a module that we do not know is the one of its name, unless any class may stand. */
static const named_class *find_class(remapper *r, tw_span name, place at)
{
    tw_error *error = r->out->error;
    tw_named *known = tw_names_add(&r->by_name, name);
    if (known && known->pointer)
        return known->pointer;
    named_class *class = known ? tw_arena_alloc(&r->arena, 1, sizeof *class) : NULL;
    if (!class) {
        (void)TW_NO_MEMORY(error);
        return NULL;
    }
    const tw_span description = tw_find_description(r->layout, name);
    *class = (named_class){tw_schema_named(r->schema, name), .next = r->classes};
    known->pointer = r->classes = class;
    if (!class->type && description.size > 0 && !at.ours->open)
        class->type = tw_find_moved(r->schema, name);
    if (!class->type || description.size == 0)
        return class;
    class->mapping = tw_schema_mapping(r->schema, description, class->type, &class->own, error);
    class->type = class->mapping ? class->mapping->read_as : NULL;
    return class->mapping ? class : NULL;
}

static bool declares(place at, const tw_type *class)
{
    return tw_named_option(at.ours, class->name) == class ||
           tw_has_class(at.ours, (const char *)class->name.data);
}

/* Records and named tuples */

static bool check_default(remapper *r, const tw_field_detail *field)
{
    return field->fallback.size > 0 ||
           FAIL(r, "the frame lacks this field%s",
                field->computed ? ", and only Python can compute its default" : "");
}

static bool write_default(remapper *r, const tw_type *ours, size_t index)
{
    const tw_field_detail *field = &tw_detail_of(ours)->fields[index];
    tw_write_raw(r->out, field->fallback);
    return check_default(r, field);
}

/* `values` has a cursor at each of the sender's fields, or a zeroed one if it has sent none. */
static bool write_fields(remapper *r, const tw_type *type, tw_wire_cursor *values, bool with_names)
{
    const tw_type *ours = our_type(type);
    for (size_t i = 0; i < ours->count; i++) {
        const tw_member *field = &ours->members[i];
        const size_t source = type->match ? type->match->sources[i] : i;
        if (with_names)
            tw_write_str(r->out, field->name);
        bool ok;
        if (source >= type->count || values[source].left == 0) {
            ok = write_default(r, ours, i);
        } else {
            const tw_type *theirs = type->members[source].type;
            ok = remap(r, &values[source], (place){theirs, field->type, type->match != NULL});
        }
        if (!ok)
            return tw_path_name(&r->path, field->name);
    }
    return true;
}

/* How a record's fields stand in a frame. */
typedef enum shape {
    IN_ORDER,
    BY_NAME,
    ATTRIBUTES, /* the state of a dataclass; in a message's we pass over what is no field */
} shape;

/* Reads a key. `*index` is a guess, and becomes that of its field, or else the number of fields. */
static bool read_key(remapper *r, const tw_type *type, tw_wire_cursor *in, shape as, size_t *index)
{
    tw_item key, tag;
    if (!tw_take(in, &key))
        return false;
    const tw_span name = key.token.family == TW_STR ? key.token.bytes : tw_span_of("");
    *index = key.token.family == TW_STR ? tw_field_index(type, name, *index) : type->count;
    if (*index < type->count || as == ATTRIBUTES)
        return true;
    tw_wire_cursor ahead = *in;
    return (type->tag.size > 0 && tw_span_equal(name, type->tag_field) && tw_take(&ahead, &tag) &&
            tag.token.family == TW_STR && tw_span_equal(tag.token.bytes, type->tag)) ||
           FAIL(r, "a record is not as the frame's layout describes it");
}

/* A new array with a cursor at each of the sender's fields, zeroed for one that it has not sent. */
static TW_NOINLINE tw_wire_cursor *gather(remapper *r, const tw_type *type, tw_wire_cursor *in,
                                          shape as)
{
    if (type->match && !tw_check_match(type->match, r->out->error))
        return NULL;
    tw_wire_cursor *values = calloc(type->count + 1, sizeof *values);
    bool ok = (values || TW_NO_MEMORY(r->out->error)) &&
              (as != IN_ORDER || in->left == type->count ||
               FAIL(r, "a %s has %zu fields, and should have %zu", our_type(type)->name.data,
                    in->left, type->count));
    for (size_t i = 0; ok && in->left > 0; i++) {
        size_t index = i;
        ok = (as == IN_ORDER || read_key(r, type, in, as, &index)) &&
             (index == type->count || values[index].left == 0 || FAIL(r, "a field comes twice"));
        if (ok)
            values[index] = *in;
        ok = ok && tw_pass(in);
    }
    if (ok)
        return values;
    free(values);
    return NULL;
}

static bool remap_record(remapper *r, const tw_type *type, tw_wire_cursor *in, shape as, place at)
{
    tw_wire_cursor *values = gather(r, type, in, as);
    if (!values)
        return false;
    const tw_type *ours = our_type(type);
    const bool is_bare = tw_owns_record(at.ours, ours);
    if (is_bare) {
        tw_write_record_head(r->out, ours, ours->count);
    } else {
        tw_write_header(r->out, ours->fingerprint, 1 + ours->count);
        tw_write_str(r->out, tw_wire_name(ours));
    }
    bool ok = check_fit(r, at, declares(at, ours), ours->name) &&
              write_fields(r, type, values, is_bare && ours->as_map);
    free(values);
    return ok;
}

static TW_NOINLINE bool remap_message(remapper *r, tw_item *item, place at)
{
    const named_class *class = find_class(r, item->name, at);
    if (!class)
        return false;
    const tw_type *type = class->type;
    if (!type || type->kind != TW_KIND_RECORD)
        return FAIL(r, "schema %s has no type \"%.*s\"", r->schema->name, TW_SHOW(item->name));
    if (class->mapping && item->fingerprint != class->mapping->ours->fingerprint)
        type = class->mapping->theirs; /* even if ours could read it, a value may no longer fit */
    if (tw_writer_size(r->out) == 0)
        r->title = our_type(type)->name;
    return (class->mapping || tw_check_layout(type, item->inside.left, item->fingerprint,
                                              r->schema->name, 0, r->out->error)) &&
           remap_record(r, type, &item->inside, IN_ORDER, at);
}

/* `owner` is a record, or a union of tagged ones. */
static TW_NOINLINE bool remap_declared(remapper *r, tw_item *item, const tw_type *owner, place at)
{
    const bool by_name = item->token.family == TW_MAP;
    if (!by_name && (owner->kind == TW_KIND_UNION || owner->tag.size > 0)) {
        tw_item tag;
        if (item->inside.left == 0 || !tw_take(&item->inside, &tag) || tag.token.family != TW_STR)
            return FAIL(r, "a record lacks its tag");
        if (owner->kind == TW_KIND_UNION)
            owner = tw_union_find_tag(owner, tag.token.bytes);
        if (!owner || !tw_span_equal(owner->tag, tag.token.bytes))
            return tw_fail_mismatch(r->out->error, 0, at.theirs, tag.token.bytes);
    }
    return remap_record(r, owner, &item->inside, by_name ? BY_NAME : IN_ORDER, at);
}

/* Its state is {"new": [items]}, and may hold more. */
static bool remap_tuple(remapper *r, const tw_type *type, tw_wire_cursor *state)
{
    tw_item key, items;
    tw_write_length(r->out, TW_MAP, state->left / 2);
    if (state->left == 0 || !tw_take(state, &key) || !tw_enter(state, &items) ||
        key.token.family != TW_STR || !tw_span_is(key.token.bytes, "new") ||
        !tw_item_is_sequence(&items))
        return FAIL(r, "a named tuple lacks its items");
    tw_write_str(r->out, key.token.bytes);
    tw_write_length(r->out, TW_ARRAY, our_type(type)->count);
    tw_wire_cursor *values = gather(r, type, &items.inside, IN_ORDER);
    bool ok = values && write_fields(r, type, values, false) && tw_leave(state, &items);
    free(values);
    while (ok && state->left > 0)
        ok = remap(r, state, undeclared(r));
    return ok;
}

/* Dataclasses that came as objects */

static size_t field_of_key(const tw_type *type, const tw_item *key)
{
    const bool is_name = !key->form && key->token.family == TW_STR;
    return is_name ? tw_field_index(type, key->token.bytes, 0) : type->count;
}

/* A schema file need not say that a class chooses its state. One that has keys, and no field among
 * them, must not pass for a record that is all defaults. */
static bool names_no_field(const tw_type *type, tw_wire_cursor state)
{
    const bool has_keys = state.left > 0;
    for (tw_item key; state.left > 0;) {
        if (!tw_take(&state, &key) || !tw_pass(&state) || field_of_key(type, &key) < type->count)
            return false;
    }
    return has_keys && type->count > 0;
}

/* Whether a state holds the arguments from which its class makes an object. */
static TW_NOINLINE bool has_arguments(const tw_item *state)
{
    tw_wire_cursor pairs = state->inside;
    for (tw_item key; pairs.left > 0 && tw_take(&pairs, &key) && tw_pass(&pairs);) {
        if (!key.form && key.token.family == TW_STR && tw_span_among(key.token.bytes, "new call"))
            return true;
    }
    return false;
}

/* Whether the class chooses its state; or the state has an attribute that is none of the sender's
 * fields, or lacks one of those for which we have no default. */
static TW_NOINLINE bool stays_an_object(const tw_type *type, tw_wire_cursor state)
{
    const tw_type *ours = our_type(type);
    if (ours->has_own_state)
        return true;
    if (!tw_may_be_object(ours))
        return names_no_field(type, state);
    bool given[TW_MAX_FIELDS] = {false};
    for (tw_item key; state.left > 0;) {
        if (!tw_take(&state, &key) || !tw_pass(&state))
            return false;
        const size_t index = field_of_key(type, &key);
        if (index == type->count)
            return true;
        const size_t our_index = type->match ? type->match->counterparts[index].index : index;
        if (our_index != TW_UNMATCHED)
            given[our_index] = true;
    }
    for (size_t i = 0; i < ours->count; i++) {
        if (!given[i] && tw_detail_of(ours)->fields[i].fallback.size == 0)
            return true;
    }
    return false;
}

static bool is_new_field(const tw_match *match, size_t index)
{
    return match && index < match->ours->count && match->sources[index] == TW_UNMATCHED;
}

/* Takes an attribute, and says whether it is left out: it is a field that only the sender has, or
 * has the name of one that only we have. */
static TW_NOINLINE bool take_attribute(const tw_match *match, tw_wire_cursor *state,
                                       bool *is_dropped)
{
    tw_item key;
    if (!tw_take(state, &key) || !tw_pass(state))
        return false;
    const size_t index = field_of_key(match->theirs, &key);
    *is_dropped = index < match->theirs->count
                      ? match->counterparts[index].index == TW_UNMATCHED
                      : is_new_field(match, field_of_key(match->ours, &key));
    return true;
}

static TW_NOINLINE bool write_new_attribute(remapper *r, const tw_type *ours, size_t index)
{
    const tw_member *field = &ours->members[index];
    const tw_field_detail *detail = &tw_detail_of(ours)->fields[index];
    if (!check_default(r, detail))
        return tw_path_name(&r->path, field->name);
    tw_message holder;
    tw_write_str(r->out, field->name);
    tw_convert_value(r->schema, TW_CONVERT_EXACT, r->schema->any,
                     tw_trusted_value(&holder, r->schema, field->type, detail->fallback), r->out);
    return true;
}

/* The state of a dataclass that stays an object, from a sender whose class has other fields. */
static TW_NOINLINE bool remap_attributes(remapper *r, const tw_match *match, tw_wire_cursor *state)
{
    bool is_dropped, ok = tw_check_match(match, r->out->error);
    size_t count = 0;
    for (tw_wire_cursor ahead = *state; ok && ahead.left > 0; count += ok && !is_dropped)
        ok = take_attribute(match, &ahead, &is_dropped);
    for (size_t i = 0; i < match->ours->count; i++)
        count += is_new_field(match, i);
    tw_write_length(r->out, TW_MAP, count);

    while (ok && state->left > 0) {
        tw_wire_cursor attribute = *state;
        ok = take_attribute(match, state, &is_dropped);
        for (int part = 0; ok && !is_dropped && part < 2; part++) /* its name and its value */
            ok = remap(r, &attribute, undeclared(r));
    }
    for (size_t i = 0; ok && i < match->ours->count; i++)
        ok = !is_new_field(match, i) || write_new_attribute(r, match->ours, i);
    return ok;
}

/* Enums */

static TW_NOINLINE bool remap_member(remapper *r, const tw_type *type, const tw_item *value,
                                     place at)
{
    tw_choice choice = {.value = value->token};
    const bool is_scalar =
        !value->form && (choice.value.family == TW_INT || choice.value.family == TW_STR);
    if (is_scalar && type->match &&
        !tw_map_member(type->match, &value->token, &choice, r->out->error))
        return false;
    if (!is_scalar || choice.value.family == TW_EXT)
        return FAIL(r,
                    "the layouts differ, and only Python can match a member of %.*s whose value "
                    "is no integer and no string",
                    TW_SHOW(type->name));
    const tw_type *ours = our_type(type);
    if (at.ours->owner[choice.value.family] != ours)
        tw_write_object(r->out, tw_detail_of(ours)->qualified);
    tw_write_token(r->out, &choice.value);
    return check_fit(r, at, declares(at, ours), ours->name);
}

/* Other values */

static TW_NOINLINE bool remap_object(remapper *r, tw_item *item, place at)
{
    const named_class *class = find_class(r, item->name, at);
    if (!class)
        return false;
    const tw_type *type = class->mapping ? class->type : NULL;
    const tw_span name = type ? tw_detail_of(our_type(type))->qualified : item->name;
    tw_wire_cursor ahead = item->inside;
    tw_item state;
    if (type && !tw_enter(&ahead, &state))
        return false;
    if (type && type->kind == TW_KIND_ENUM && type->match)
        return remap_member(r, type, &state, at);
    const bool has_names = type && state.token.family == TW_MAP;
    if (has_names && type->kind == TW_KIND_RECORD && !stays_an_object(type, state.inside))
        return remap_record(r, type, &state.inside, ATTRIBUTES, at);
    const bool is_positional = type && type->match && our_type(type)->has_own_state &&
                               (!has_names || has_arguments(&state));
    if (is_positional && !tw_check_positions(type->match, r->out->error))
        return false;
    if (type && type->match && !has_names && !is_positional)
        return FAIL(r, "the layouts differ, and the state of a %s has no names", name.data);

    tw_write_object(r->out, name);
    const bool fits = type ? declares(at, our_type(type)) : true; /* it may be of a subclass */
    if (!check_fit(r, at, fits, name))
        return false;
    if (!type || !type->match || is_positional)
        return remap(r, &item->inside, undeclared(r));
    return type->kind == TW_KIND_RECORD ? remap_attributes(r, type->match, &state.inside)
                                        : remap_tuple(r, type, &state.inside);
}

static tw_kind kind_of_container(const tw_item *item, const tw_type *owner)
{
    if (owner && owner->kind != TW_KIND_WRAPPED)
        return owner->kind == TW_KIND_FIXED_TUPLE ? TW_KIND_TUPLE : owner->kind;
    return item->token.family == TW_MAP      ? TW_KIND_DICT
           : item->form == TW_FORM_TUPLE     ? TW_KIND_TUPLE
           : item->form == TW_FORM_SET       ? TW_KIND_SET
           : item->form == TW_FORM_FROZENSET ? TW_KIND_FROZENSET
                                             : TW_KIND_LIST;
}

static bool holds(const tw_type *type, tw_kind kind, size_t count)
{
    return type->kind == kind ||
           (kind == TW_KIND_TUPLE && type->kind == TW_KIND_FIXED_TUPLE && type->count == count);
}

static const tw_type *member_at(const remapper *r, const tw_type *container, size_t index)
{
    return container && container->count > 0 ? container->members[index % container->count].type
                                             : r->schema->any;
}

static bool remap_container(remapper *r, tw_item *item, const tw_type *owner, place at)
{
    const tw_family family = item->token.family;
    const tw_kind kind = kind_of_container(item, owner);
    const size_t count = item->inside.left, length = count >> (family == TW_MAP);
    bool fits = tw_has_option(at.ours, TW_KIND_CLASS);
    for (size_t i = 0; i < tw_option_count(at.ours); i++)
        fits |= holds(tw_option(at.ours, i), kind, count);
    if (!check_fit(r, at, fits, tw_span_of(tw_kind_name(kind))))
        return false;

    const tw_type *ours = at.ours->owner[family];
    const bool is_bare = ours && holds(ours, kind, count);
    if (!is_bare && kind != TW_KIND_LIST && kind != TW_KIND_DICT) {
        tw_write_form(r->out,
                      kind == TW_KIND_TUPLE ? TW_FORM_TUPLE
                      : kind == TW_KIND_SET ? TW_FORM_SET
                                            : TW_FORM_FROZENSET,
                      length);
    } else {
        if (!is_bare && ours)
            tw_write_form(r->out, TW_FORM_ANY, 1);
        tw_write_length(r->out, family, length);
    }
    for (size_t i = 0; i < count; i++) {
        const place inner = {member_at(r, owner, i), member_at(r, is_bare ? ours : NULL, i),
                             at.must_fit};
        if (!remap(r, &item->inside, inner))
            return tw_path_index(&r->path, i >> (family == TW_MAP));
    }
    return true;
}

static TW_NOINLINE bool remap_buffer(remapper *r, tw_item *item, tw_buffer_kind kind, place at)
{
    tw_buffer buffer;
    if (!tw_item_buffer(item, kind, &buffer, r->out->error))
        return false;
    const tw_type *owner = at.ours->owner[TW_ARRAY];
    const tw_kind ours = tw_kind_of_buffer(kind);
    tw_write_buffer(r->out, owner && owner->kind == ours ? TW_DIALECT_TUPLE : TW_DIALECT_FORM,
                    &buffer);
    return check_fit(r, at, tw_has_option(at.ours, ours), tw_span_of(tw_kind_name(ours)));
}

static bool remap_scalar(remapper *r, const tw_item *item, place at)
{
    const tw_token token = item->form == TW_FORM_BIGINT ? (tw_token){TW_INT, .u = 0} : item->token;
    const tw_type *owner = at.ours->owner[token.family];
    const bool would_be_member = owner && owner->kind == TW_KIND_ENUM;
    if (would_be_member && !item->form)
        tw_write_form(r->out, TW_FORM_ANY, 1);
    tw_write_raw(r->out, item->head);
    const bool fits = item->form == TW_FORM_BYTEARRAY || item->form == TW_FORM_PICKLE ||
                      tw_admits_plain(at.ours, &token);
    return check_fit(r, at, fits, tw_span_of(tw_family_name(token.family)));
}

static bool remap_item(remapper *r, tw_item *item, place at)
{
    const tw_type *owner = item->undeclared ? NULL : at.theirs->owner[item->token.family];
    const tw_kind kind = owner ? owner->kind : TW_KIND_ANY;
    if (item->form == TW_FORM_MESSAGE && item->fingerprint)
        return remap_message(r, item, at);
    if (item->form == TW_FORM_OBJECT)
        return remap_object(r, item, at);
    if (item->form == TW_FORM_MESSAGE || item->form == TW_FORM_POOLED)
        return TW_FAIL(r->out->error, TW_ERR_MALFORMED, 0, "this form cannot stand for a value");
    if (kind == TW_KIND_RECORD || kind == TW_KIND_UNION)
        return remap_declared(r, item, owner, at);
    if (kind == TW_KIND_ENUM)
        return remap_member(r, owner, item, at);
    const bool is_buffer = kind >= TW_KIND_ARRAY && kind <= TW_KIND_NDARRAY;
    if (is_buffer || tw_item_buffer_kind(item))
        return remap_buffer(r, item,
                            is_buffer ? tw_buffer_of_kind(kind) : tw_item_buffer_kind(item), at);
    if (kind == TW_KIND_FIXED_TUPLE && item->inside.left != owner->count)
        return tw_fail_mismatch(r->out->error, 0, owner, tw_span_of("another number of items"));
    return item->token.family == TW_ARRAY || item->token.family == TW_MAP
               ? remap_container(r, item, owner, at)
               : remap_scalar(r, item, at);
}

static bool remap(remapper *r, tw_wire_cursor *c, place at)
{
    tw_item item;
    return tw_enter(c, &item) && remap_item(r, &item, at) && r->out->error->status == TW_OK &&
           tw_leave(c, &item);
}

static bool remap_root(remapper *r, tw_wire_cursor *c)
{
    tw_item root, value, state;
    if (!tw_enter(c, &root))
        return false;
    if (root.fingerprint)
        return remap_message(r, &root, undeclared(r)) && tw_leave(c, &root);

    /* A dataclass that came as an object and becomes a record gets a header of its own. */
    tw_wire_cursor ahead = root.inside;
    if (!tw_enter(&ahead, &value))
        return false;
    const named_class *class =
        value.form == TW_FORM_OBJECT ? find_class(r, value.name, undeclared(r)) : NULL;
    if (!(class && class->mapping && class->type->kind == TW_KIND_RECORD &&
          tw_enter(&value.inside, &state) && state.token.family == TW_MAP &&
          !stays_an_object(class->type, state.inside)))
        tw_write_header(r->out, 0, 1);
    return remap(r, &root.inside, undeclared(r)) && tw_leave(c, &root);
}

void tw_remap_frame(const tw_schema *schema, tw_span frame, tw_writer *w)
{
    remapper r = {schema, tw_frame_layout(frame), w, .title = tw_span_of("frame")};
    tw_index index;
    bool ok = tw_index_frame(&index, frame, schema->limits, &r.arena, w->error) &&
              tw_check_expansion(index.size, frame.size, w->error);
    tw_wire_cursor c = tw_cursor_at(&index, frame.data, 1, w->error);
    if (!(ok && remap_root(&r, &c) && tw_expect_end(&c.in)))
        tw_path_blame(&r.path, r.title, false, w->error);
    for (const named_class *class = r.classes; class; class = class->next)
        tw_mapping_free(class->own);
    tw_names_reset(&r.by_name);
    tw_arena_reset(&r.arena);
}
