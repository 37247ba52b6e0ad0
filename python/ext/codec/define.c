/* Turns the nodes that tokenwire/_codec/_compile.py makes of annotations into type tables. */
#include "codec/core.h"

typedef struct node {
    const char *kind;
    PyObject *members, *name, *user, *fields, *tag, *tag_field, *choices;
    int as_map, forbids_unknown, is_flag, has_own_state;
} node;

static bool parse_node(PyObject *tuple, node *n)
{
    return PyArg_Parse(tuple, "(sO!UOO!pUUpO!pp)", &n->kind, &PyTuple_Type, &n->members, &n->name,
                       &n->user, &PyTuple_Type, &n->fields, &n->as_map, &n->tag, &n->tag_field,
                       &n->forbids_unknown, &PyTuple_Type, &n->choices, &n->is_flag,
                       &n->has_own_state);
}

static bool copy_name(codec_core *self, PyObject *text, tw_span *name)
{
    tw_span span;
    return span_of_str(text, &span) &&
           (tw_types_name(&self->types, span, name) || PyErr_NoMemory());
}

/* The rest of the extension trusts a type's `user` to be what its kind implies. */
static bool is_consistent(const codec_core *self, tw_kind kind, const node *n)
{
    const binding *b = Py_IS_TYPE(n->user, self->state->binding_type) ? (binding *)n->user : NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(n->members), named = PyTuple_GET_SIZE(n->fields);
    switch (kind) {
    case TW_KIND_RECORD:
        return b && b->fields && !b->record && PyTuple_GET_SIZE(b->fields) == count &&
               named == count && (b->to_state || !n->has_own_state);
    case TW_KIND_CONTENTS:
        return PyType_Check(n->user) && (named == count || (named == 0 && count <= 2));
    case TW_KIND_ENUM:
        return b && b->to_state;
    case TW_KIND_TENSOR:
    case TW_KIND_NDARRAY:
        return b && b->to_buffer;
    case TW_KIND_LITERAL:
        return PyTuple_Check(n->user);
    default:
        return true;
    }
}

static bool name_fields(codec_core *self, tw_type *type, PyObject *fields)
{
    for (size_t i = 0; i < type->count && i < (size_t)PyTuple_GET_SIZE(fields); i++) {
        PyObject *name;
        int optional;
        if (!PyArg_Parse(PyTuple_GET_ITEM(fields, i), "(Up)", &name, &optional) ||
            !copy_name(self, name, &type->members[i].name))
            return false;
        type->members[i].optional = optional;
    }
    return true;
}

/* The node owns the name, the value and the member, which is the choice's `user`. */
static bool read_choice(PyObject *entry, tw_choice *choice)
{
    PyObject *value;
    if (!PyArg_Parse(entry, "(sOO)", &choice->name, &value, &choice->user))
        return false;
    if (PyBytes_Check(value))
        choice->value = (tw_token){TW_EXT, .bytes = span_of_bytes(value)};
    return PyBytes_Check(value) || token_of_key(value, &choice->value) ||
           PyErr_Format(PyExc_TypeError, "not a valid member of an enum: %R", entry);
}

static bool add_choices(codec_core *self, tw_type *type, PyObject *choices)
{
    type->choice_count = (size_t)PyTuple_GET_SIZE(choices);
    type->choices = tw_arena_alloc(&self->types.arena, type->choice_count, sizeof(tw_choice));
    bool ok = type->choices || PyErr_NoMemory();
    for (size_t i = 0; ok && i < type->choice_count; i++)
        ok = read_choice(PyTuple_GET_ITEM(choices, i), &type->choices[i]);
    return ok;
}

static tw_type *add_type(codec_core *self, PyObject *tuple)
{
    node n;
    if (!parse_node(tuple, &n))
        return NULL;
    int kind = 0;
    while (kind < TW_KIND_COUNT && strcmp(n.kind, tw_kind_name((tw_kind)kind)) != 0)
        kind++;
    if (kind == TW_KIND_COUNT || !is_consistent(self, (tw_kind)kind, &n))
        return (tw_type *)PyErr_Format(PyExc_TypeError, "not a valid type node: %R", tuple);

    tw_type *type = tw_types_add(&self->types, (tw_kind)kind, (size_t)PyTuple_GET_SIZE(n.members));
    if (!type)
        return (tw_type *)PyErr_NoMemory();
    type->as_map = n.as_map;
    type->forbids_unknown = n.forbids_unknown;
    type->is_flag = n.is_flag;
    type->has_own_state = n.has_own_state;
    type->user = n.user;
    bool ok = copy_name(self, n.name, &type->name) && copy_name(self, n.tag, &type->tag) &&
              copy_name(self, n.tag_field, &type->tag_field) && name_fields(self, type, n.fields) &&
              add_choices(self, type, n.choices);
    return ok ? type : NULL;
}

static bool link_members(codec_core *self, tw_type *type, PyObject *tuple, size_t total)
{
    node n;
    if (!parse_node(tuple, &n))
        return false;
    for (size_t i = 0; i < type->count; i++) {
        size_t index = PyLong_AsSize_t(PyTuple_GET_ITEM(n.members, i));
        if (index >= total)
            return PyErr_Format(PyExc_IndexError, "a member of %R names no type", tuple);
        type->members[i].type = self->type_at[index];
    }
    return true;
}

static bool add_types(codec_core *self, PyObject *nodes, size_t first, size_t count)
{
    tw_type **grown = PyMem_Realloc(self->type_at, (first + count) * sizeof(tw_type *));
    if (!grown)
        return PyErr_NoMemory();
    self->type_at = grown;
    for (size_t i = 0; i < count; i++) {
        grown[first + i] = add_type(self, PyTuple_GET_ITEM(nodes, i));
        if (!grown[first + i])
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (!link_members(self, grown[first + i], PyTuple_GET_ITEM(nodes, i), first + count))
            return false;
    }
    tw_error error = {0};
    return tw_types_seal(&self->types, &error) || raise_core_error(PyExc_TypeError, &error);
}

PyObject *core_define(codec_core *self, PyObject *nodes)
{
    if (!PyTuple_Check(nodes))
        return PyErr_Format(PyExc_TypeError, "the nodes must be a tuple");
    Py_ssize_t first = PyList_GET_SIZE(self->defined), count = PyTuple_GET_SIZE(nodes);
    if (!add_types(self, nodes, (size_t)first, (size_t)count)) {
        tw_types_abandon(&self->types);
        return NULL;
    }
    if (PyList_SetSlice(self->defined, first, first, nodes) < 0)
        return NULL;
    for (Py_ssize_t i = first; i < first + count; i++) {
        if (self->type_at[i]->kind == TW_KIND_RECORD)
            binding_set_record(binding_of(self->type_at[i]), &self->types, self->type_at[i]);
    }
    Py_RETURN_NONE;
}

const tw_type *core_type_at(codec_core *self, Py_ssize_t index)
{
    return PyList_GetItem(self->defined, index) ? self->type_at[index] : NULL;
}

const tw_type *core_type_of(codec_core *self, PyObject *annotation)
{
    PyObject *index = PyDict_GetItemWithError(self->by_annotation, annotation);
    if (TW_LIKELY(index))
        return self->type_at[PyLong_AsSsize_t(index)];
    bool is_hashable = !PyErr_Occurred(); /* the metadata of `Annotated` need not be */
    PyErr_Clear();
    index = PyObject_CallMethod(self->callbacks, "compile", "(O)", annotation);
    const tw_type *type = index ? core_type_at(self, PyLong_AsSsize_t(index)) : NULL;
    if (type && is_hashable && PyDict_SetItem(self->by_annotation, annotation, index) < 0)
        type = NULL;
    Py_XDECREF(index);
    return type;
}
