#include "codec/binding.h"

#include "wire/native.h"

enum {
    LONGEST_CONSTANT = 64,
};

/* Where `cls` keeps the attribute `name`, if that is a plain slot; else 0, or -1 on an error. */
static Py_ssize_t slot_offset(PyTypeObject *cls, PyObject *name)
{
    PyObject *descriptor = PyObject_GetAttr((PyObject *)cls, name);
    if (!descriptor) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError))
            return -1;
        PyErr_Clear();
        return 0;
    }
    Py_ssize_t offset = 0;
    if (Py_IS_TYPE(descriptor, &PyMemberDescr_Type) &&
        PyType_IsSubtype(cls, PyDescr_TYPE(descriptor))) {
        const PyMemberDef *member = ((PyMemberDescrObject *)descriptor)->d_member;
        offset = member->type == T_OBJECT_EX ? member->offset : 0;
    }
    Py_DECREF(descriptor);
    return offset;
}

static bool find_slots(binding *self)
{
    Py_ssize_t count = PyTuple_GET_SIZE(self->fields);
    self->slots = PyMem_New(field_slot, (size_t)count);
    if (!self->slots)
        return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_ssize_t offset = slot_offset(self->cls, PyTuple_GET_ITEM(self->fields, i));
        if (offset <= 0) {
            PyMem_Free(self->slots);
            self->slots = NULL;
            return offset == 0;
        }
        self->slots[i] = (field_slot){.offset = (uint32_t)offset};
    }
    return true;
}

/* Empty if memory is out. */
static tw_span keep_written(tw_types *types, tw_writer *w)
{
    tw_span kept = {0};
    if (!tw_writer_finish(w) || !tw_types_name(types, tw_written(w), &kept))
        kept.size = 0;
    free(w->start);
    return kept;
}

/* Adds a value of `option`, if a reader of `type` takes the bare token for it. */
static void add_constant(tw_types *types, const tw_type *type, const tw_type *option,
                         PyObject *value, const tw_token *token, constant **next)
{
    const tw_type *owner = token->family == TW_EXT ? NULL : type->owner[token->family];
    if (option->kind == TW_KIND_ENUM ? owner != option : owner != NULL)
        return;
    tw_writer w = tw_writer_on_heap(LONGEST_CONSTANT, &(tw_error){0});
    tw_write_token(&w, token);
    const tw_span bytes = keep_written(types, &w);
    if (bytes.size > 0)
        *(*next)++ = (constant){value, bytes};
}

static const constant *constants_of(tw_types *types, const tw_type *type)
{
    constant found[FEW_MEMBERS], *next = found, *end = found + FEW_MEMBERS;
    for (size_t i = 0; i < tw_option_count(type); i++) {
        const tw_type *option = tw_option(type, i);
        for (size_t k = 0; k < option->choice_count && next < end; k++)
            add_constant(types, type, option, option->choices[k].user, &option->choices[k].value,
                         &next);
        const Py_ssize_t literals = option->kind == TW_KIND_LITERAL ? Py_SIZE(option->user) : 0;
        for (Py_ssize_t k = 0; k < literals && next < end; k++) {
            PyObject *value = PyTuple_GET_ITEM(option->user, k);
            tw_token token;
            if (token_of_key(value, &token))
                add_constant(types, type, option, value, &token, &next);
        }
    }
    const size_t count = (size_t)(next - found);
    constant *kept = count > 0 ? tw_arena_alloc(&types->arena, count + 1, sizeof *kept) : NULL;
    return kept ? memcpy(kept, found, count * sizeof *kept) : NULL;
}

void binding_set_record(binding *self, tw_types *types, const tw_type *record)
{
    self->record = record;
    for (size_t i = 0; self->slots && i < record->count; i++) {
        const tw_type *type = record->members[i].type;
        self->slots[i].plain = type->plain;
        self->slots[i].constants = constants_of(types, type);
    }
    if (record->as_map)
        return;
    tw_writer w = tw_writer_on_heap(UINT32_MAX, &(tw_error){0});
    tw_write_length(&w, TW_ARRAY, record->count + (record->tag.size > 0));
    if (record->tag.size > 0)
        tw_write_str(&w, record->tag);
    self->head = keep_written(types, &w);
}

static bool parse_arguments(binding *self, PyObject *args, PyObject *kwargs)
{
    static char *keywords[] = {"",
                               "",
                               "root",
                               "fields",
                               "defaults",
                               "post_init",
                               "has_number_tag",
                               "other_slots",
                               "to_state",
                               "from_state",
                               "to_buffer",
                               "from_buffer",
                               "buffer_kind",
                               "empty",
                               "plain_dtypes",
                               NULL};
    if (!PyArg_ParseTupleAndKeywords(
            args, kwargs, "O!U|$pO!O!OpO!OOOOiOO!", keywords, &PyType_Type, &self->cls, &self->name,
            &self->root, &PyTuple_Type, &self->fields, &PyTuple_Type, &self->defaults,
            &self->post_init, &self->has_number_tag, &PyTuple_Type, &self->other_slots,
            &self->to_state, &self->from_state, &self->to_buffer, &self->from_buffer,
            &self->buffer_kind, &self->empty, &PyDict_Type, &self->plain_dtypes))
        return false;
    if (self->fields
            ? !self->to_state != !self->from_state || (self->other_slots && !self->to_state) ||
                  !self->defaults || Py_SIZE(self->defaults) != Py_SIZE(self->fields)
            : !self->to_state || !self->from_state || !self->to_buffer != !self->from_buffer ||
                  !self->empty != !self->plain_dtypes)
        return PyErr_Format(PyExc_TypeError, "the binding of %U is incomplete", self->name);

    const module_state *state = PyType_GetModuleState(Py_TYPE(self));
    if (self->to_state && Py_IS_TYPE(self->to_state, state->state_codec_type))
        self->state_codec = (struct state_codec *)self->to_state;
    if (self->post_init == Py_None)
        self->post_init = NULL;
    self->arguments = Py_BuildValue("ON", args, PyDict_Copy(kwargs));
    return self->arguments && span_of_str(self->name, &self->wire_name) &&
           (!self->fields || find_slots(self));
}

static PyObject *binding_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    binding *self = (binding *)type->tp_alloc(type, 0);
    if (self && !parse_arguments(self, args, kwargs))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* A binding's objects never change, so like a tuple it leaves the breaking of cycles to others. */
static int binding_traverse(binding *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->arguments);
    return 0;
}

static void binding_dealloc(binding *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->arguments);
    PyMem_Free(self->slots);
    free_instance(self);
}

static PyObject *binding_fingerprint(binding *self, void *Py_UNUSED(closure))
{
    return PyLong_FromUnsignedLongLong(self->record ? self->record->fingerprint : 0);
}

static PyMemberDef members[] = {
    {"cls", T_OBJECT, offsetof(binding, cls), READONLY, NULL},
    {"from_state", T_OBJECT, offsetof(binding, from_state), READONLY, NULL},
    {"name", T_OBJECT, offsetof(binding, name), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {{"fingerprint", (getter)binding_fingerprint, NULL, NULL, NULL},
                                   {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, binding_new}, {Py_tp_traverse, binding_traverse}, {Py_tp_dealloc, binding_dealloc},
    {Py_tp_members, members}, {Py_tp_getset, properties},         {0},
};

PyType_Spec binding_spec = {
    .name = "tokenwire._core.Binding",
    .basicsize = sizeof(binding),
    .flags = FINAL_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
