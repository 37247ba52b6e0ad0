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

/* msgspec may make a set of any list in a value. */
static bool check_lists(const decoder *d, PyObject *value)
{
    const bool is_list = PyList_CheckExact(value);
    if (!is_list && !PyDict_CheckExact(value))
        return true;
    PyObject *items = is_list ? Py_NewRef(value) : PyDict_Values(value);
    bool ok = items != NULL;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(items); i++)
        ok = check_lists(d, PyList_GET_ITEM(items, i));
    if (ok && is_list && PyList_GET_SIZE(items) > FEW_KEYS) {
        items = as_hashable(items);
        ok = items && check_set_items(&d->walk, items);
    }
    Py_XDECREF(items);
    return ok;
}

bool try_msgspec(decoder *d, const tw_type *type, PyObject **value)
{
    const tw_reader start = d->in;
    tw_token token;
    tw_form_head head;
    if (!tw_peek_head(&start, &token, &head) || !is_for_msgspec(type, token.family))
        return false;
    /* Reading it undeclared finds its end, and holds it to the limits. */
    *value = decode_value(d, d->walk.core->any);
    if (*value && !check_lists(d, *value))
        Py_CLEAR(*value);
    if (*value)
        Py_SETREF(*value,
                  decoder_result(d, PyObject_CallMethod(d->walk.core->callbacks, "from_stock",
                                                        "ny#", core_index_of(type), start.pos,
                                                        d->in.pos - start.pos)));
    if (*value == Py_NotImplemented) {
        Py_DECREF(*value);
        d->in = start;
        return false;
    }
    if (*value && !check_value(&d->walk, type, *value))
        Py_CLEAR(*value);
    return true;
}
