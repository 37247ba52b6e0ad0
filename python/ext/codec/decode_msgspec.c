/* What only msgspec knows how to read in its frames: a UUID or a date as text, a named tuple as an
 * array, a Struct with a number for its tag, a union of maps. */
#include "codec/decoder.h"

#include "codec/check.h"
#include "codec/collisions.h"

static bool has_number_tag(const tw_type *type)
{
    return type->kind == TW_KIND_RECORD && binding_of(type)->has_number_tag;
}

static bool is_for_msgspec(const tw_type *type, tw_family family)
{
    if (type->kind == TW_KIND_CHECKED)
        return family != TW_NIL && type->members[1].type != tw_wire_type(type);
    const tw_type *owner = type->owner[family];
    if (owner || type->open || family == TW_EXT)
        return owner && has_number_tag(owner);
    return family == TW_ARRAY || family == TW_MAP || tw_has_option(type, TW_KIND_CLASS);
}

/* msgspec fills a set or a dict without a thought for collisions. The callbacks look for them in
 * the container that the reader has just passed, by the keys that `type` can make of its `content`.
 */
static TW_NOINLINE bool check_container(decoder *d, const tw_type *type, const tw_token *head,
                                        const uint8_t *content)
{
    PyObject *result =
        PyObject_CallMethod(d->walk.core->callbacks, "check_stock_keys", "nOny#",
                            core_index_of(type), head->family == TW_MAP ? Py_True : Py_False,
                            (Py_ssize_t)head->count, content, d->in.pos - content);
    Py_XDECREF(result);
    return result || walk_fail_from_callback(&d->walk);
}

/* Passes over a value within one of `type`, and holds it to the limits. Inner containers are
 * checked first, since making the keys of an outer one may fill them. */
static bool pass_value(decoder *d, const tw_type *type)
{
    tw_token token;
    if (!tw_read(&d->in, &token))
        return decoder_fail(d);
    if ((token.family != TW_ARRAY && token.family != TW_MAP) || token.count == 0)
        return true;
    const uint8_t *content = d->in.pos;
    size_t left = token.count << (token.family == TW_MAP);
    step s;
    if (!walk_enter(&d->walk, &s, NULL, left))
        return false;
    while (left > 0 && pass_value(d, type))
        left--;
    walk_leave(&d->walk);
    return left == 0 && (token.count <= FEW_KEYS || check_container(d, type, &token, content));
}

bool try_msgspec(decoder *d, const tw_type *type, PyObject **value)
{
    const tw_family family = next_family(d);
    if (!is_for_msgspec(type, family))
        return false;
    const tw_reader start = d->in;
    const bool is_key = d->in_key && (family == TW_ARRAY || family == TW_MAP);
    *value = pass_value(d, type)
                 ? decoder_result(d, PyObject_CallMethod(d->walk.core->callbacks, "from_stock",
                                                         "nOy#", core_index_of(type),
                                                         is_key ? Py_True : Py_False, start.pos,
                                                         d->in.pos - start.pos))
                 : NULL;
    if (*value == Py_NotImplemented) {
        Py_DECREF(*value);
        d->in = start;
        return false;
    }
    if (*value && !check_value(&d->walk, type, *value))
        Py_CLEAR(*value);
    return true;
}
