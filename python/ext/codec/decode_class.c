#include "codec/decoder.h"

#include "schema/fingerprint.h"
#include "schema/layout.h"
#include "schema/schema.h"

enum {
    SEARCH_BUDGET = 1024, /* types, which may refer to each other */
};

/* A record that the caller expects need not be one of the codec's messages. */
static binding *find_expected(const decoder *d, tw_span name)
{
    const tw_type *type = tw_wire_type(d->expected);
    for (size_t i = 0; i < tw_option_count(type); i++) {
        const tw_type *option = tw_option(type, i);
        if (option->kind == TW_KIND_RECORD &&
            tw_span_equal(option->tag.size ? option->tag : option->name, name))
            return binding_of(option);
    }
    return NULL;
}

/* The nearest class called `name` that an annotation names, or NULL. */
static PyTypeObject *find_declared(const tw_type *annotation, tw_span name)
{
    const tw_type *queue[SEARCH_BUDGET] = {annotation};
    for (size_t next = 0, count = 1; next < count; next++) {
        const tw_type *type = queue[next];
        if (tw_span_equal(type->name, name) && type->kind == TW_KIND_CLASS)
            return PyType_Check(type->user) ? type->user : NULL;
        if (tw_span_equal(type->name, name) &&
            (type->kind == TW_KIND_RECORD || type->kind == TW_KIND_ENUM))
            return binding_of(type)->cls;
        for (size_t i = 0; type->kind != TW_KIND_RECORD && i < type->count; i++) {
            if (count < SEARCH_BUDGET)
                queue[count++] = type->members[i].type;
        }
    }
    return NULL;
}

/* A module is no part of a layout. So a class that the sender has in a module that we do not know
 * is the one of its name that the field declares. This leaves the current error if there is none.
 */
static TW_NOINLINE binding *find_moved(const decoder *d, tw_span name)
{
    codec_core *core = d->walk.core;
    const step *s = d->walk.at;
    while (s && !s->record)
        s = s->parent;
    const tw_type *annotation = s && s->index >= 0 ? s->record->members[s->index].type
                                : d->expected      ? d->expected
                                                   : core->stock_root;
    PyTypeObject *cls = PyErr_ExceptionMatches(d->walk.error_type)
                            ? find_declared(annotation, tw_short_name(name))
                            : NULL;
    if (!cls)
        return NULL;
    PyErr_Clear();
    return core_bind_class(core, cls);
}

/* Sets `*mapping` to a new reference, which keeps the type alive, unless the layout is ours. */
static bool find_type(decoder *d, named_class *class, tw_span description, PyObject **mapping)
{
    binding *b = class->binding;
    if (!core_describe(d->walk.core, b))
        return walk_fail_from_callback(&d->walk);
    class->type = b->layout;
    if (!b->layout || tw_span_equal(description, b->description))
        return true;
    tw_error *error = d->in.error;
    *mapping = core_mapping(d->walk.core, b, description, error);
    if (*mapping)
        class->type = mapping_in(*mapping)->read_as;
    else if (error->status != TW_OK)
        walk_fail(&d->walk, error->status == TW_ERR_SCHEMA ? "%s" : "in the frame's layout: %s",
                  error->message);
    return *mapping != NULL;
}

static bool look_up(decoder *d, PyObject *name, uint64_t fingerprint, named_class *class,
                    PyObject **mapping)
{
    tw_span text;
    if (!span_of_str(name, &text))
        return false;
    const tw_span description = tw_find_description(d->layout, text);
    binding *b = d->expected ? find_expected(d, text) : NULL;
    if (!b)
        b = core_bind_name(d->walk.core, name, fingerprint);
    if (!b && description.size)
        b = find_moved(d, text);
    *class = (named_class){b, NULL};
    if (!b)
        walk_fail_from_callback(&d->walk);
    return b && (!description.size || find_type(d, class, description, mapping));
}

/* Within a frame a name is looked up once, since comparing descriptions takes time. */
static bool look_up_once(decoder *d, PyObject *name, uint64_t fingerprint, named_class *class)
{
    PyObject *known = d->classes ? PyDict_GetItem(d->classes, name) : NULL, *mapping = NULL;
    if (known) {
        binding *b = (binding *)PyTuple_GET_ITEM(known, 0);
        mapping = PyTuple_GET_ITEM(known, 1);
        *class = (named_class){b, mapping == Py_None ? b->layout : mapping_in(mapping)->read_as};
        return true;
    }
    bool ok = look_up(d, name, fingerprint, class, &mapping);
    if (ok && class->type) {
        if (!d->classes)
            d->classes = PyDict_New();
        known = d->classes ? PyTuple_Pack(2, class->binding, mapping ? mapping : Py_None) : NULL;
        ok = known && PyDict_SetItem(d->classes, name, known) == 0;
        Py_XDECREF(known);
    }
    Py_XDECREF(mapping);
    return ok;
}

static bool read_class(decoder *d, uint64_t fingerprint, named_class *class, PyObject **mapping)
{
    PyObject *name = decode_name(d, "a class's name");
    if (!name)
        return false;
    bool ok = mapping ? look_up(d, name, fingerprint, class, mapping)
                      : look_up_once(d, name, fingerprint, class);
    if (ok && (fingerprint ? !class->binding->record : !class->binding->from_state))
        ok = walk_fail(&d->walk, "the layouts differ: only one side declares the fields of %U",
                       name);
    Py_DECREF(name);
    return ok;
}

bool decode_class(decoder *d, named_class *class)
{
    return read_class(d, 0, class, NULL);
}

const tw_type *decode_record_name(decoder *d, const tw_form_head *head, PyObject **mapping)
{
    named_class class;
    if (!read_class(d, head->fingerprint, &class, mapping))
        return NULL;
    const tw_type *ours = class.binding->record;
    if (class.type || TW_LIKELY(ours->fingerprint == head->fingerprint))
        return class.type ? class.type : ours;
    (void)tw_check_layout(ours, head->count - 1, head->fingerprint, NULL, 0, d->in.error);
    return walk_fail(&d->walk, "%s", d->in.error->message);
}
