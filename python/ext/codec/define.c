/* Turns the nodes that tokenwire/_compile.py makes of annotations into type tables. */
#include "codec/core.h"

typedef struct node {
    const char *kind;
    PyObject *members, *field_names, *name, *tag, *tag_field, *user;
    int as_map;
} node;

static bool parse_node(PyObject *tuple, node *n)
{
    return PyArg_Parse(tuple, "(sO!UO!pUUO)", &n->kind, &PyTuple_Type, &n->members, &n->name,
                       &PyTuple_Type, &n->field_names, &n->as_map, &n->tag, &n->tag_field,
                       &n->user);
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
    Py_ssize_t count = PyTuple_GET_SIZE(n->members);
    switch (kind) {
    case TW_KIND_RECORD:
        return b && b->fields && !b->record && PyTuple_GET_SIZE(b->fields) == count &&
               PyTuple_GET_SIZE(n->field_names) == count;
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
    type->user = n.user;
    bool ok = copy_name(self, n.name, &type->name) && copy_name(self, n.tag, &type->tag) &&
              copy_name(self, n.tag_field, &type->tag_field);
    for (size_t i = 0; ok && kind == TW_KIND_RECORD && i < type->count; i++)
        ok = copy_name(self, PyTuple_GET_ITEM(n.field_names, i), &type->members[i].name);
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
            binding_set_record(binding_of(self->type_at[i]), self->type_at[i]);
    }
    Py_RETURN_NONE;
}

const tw_type *core_type_at(codec_core *self, Py_ssize_t index)
{
    return PyList_GetItem(self->defined, index) ? self->type_at[index] : NULL;
}

Py_ssize_t core_index_of(const codec_core *self, const tw_type *type)
{
    Py_ssize_t index = PyList_GET_SIZE(self->defined) - 1;
    while (index >= 0 && self->type_at[index] != type)
        index--;
    return index;
}
