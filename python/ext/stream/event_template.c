#include "stream/event_template.h"

enum {
    MAX_KEYS = 16,
};

/* An "O&" converter from (text, tokens, first count, second count), where the text is UTF-8 and the
 * tokens are the bytes of 64-bit integers. The step lives as long as the tuple does. */
static int step_of(PyObject *tuple, void *address)
{
    tw_step *step = address;
    PyObject *text, *tokens;
    if (!PyArg_Parse(tuple, "(SSII)", &text, &tokens, &step->counts[0], &step->counts[1]))
        return 0;
    step->text = span_of_bytes(text);
    step->tokens = (const int64_t *)(const void *)PyBytes_AS_STRING(tokens);
    step->token_count = span_of_bytes(tokens).size / sizeof *step->tokens;
    return 1;
}

/* The names live as long as `keys` does. */
static bool read_keys(PyObject *keys, tw_hole_key read[MAX_KEYS])
{
    if (PyTuple_GET_SIZE(keys) > MAX_KEYS)
        return PyErr_Format(PyExc_ValueError, "a style has at most %d keys", MAX_KEYS);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(keys); i++) {
        PyObject *name;
        unsigned kind;
        if (!PyArg_Parse(PyTuple_GET_ITEM(keys, i), "(SII)", &name, &kind, &read[i].count))
            return false;
        read[i].name = span_of_bytes(name);
        read[i].kind = (tw_hole_kind)kind;
    }
    return true;
}

static PyObject *template_learn(PyTypeObject *type, PyObject *args)
{
    PyObject *keys, *chunk;
    int is_cumulative;
    tw_step step;
    tw_hole_key read[MAX_KEYS];
    if (!PyArg_ParseTuple(args, "O!pSO&", &PyTuple_Type, &keys, &is_cumulative, &chunk, step_of,
                          &step) ||
        !read_keys(keys, read))
        return NULL;

    const tw_event_style style = {read, (size_t)PyTuple_GET_SIZE(keys), is_cumulative};
    tw_error error;
    tw_error_clear(&error);
    tw_template *template = tw_template_learn(&style, span_of_bytes(chunk), &step, &error);
    if (!template)
        return error.status == TW_OK ? Py_NewRef(Py_None) : PyErr_NoMemory();
    template_object *self = (template_object *)type->tp_alloc(type, 0);
    if (self)
        self->template = template;
    else
        tw_template_destroy(template);
    return (PyObject *)self;
}

static PyObject *template_render(template_object *self, PyObject *argument)
{
    tw_step step;
    if (!step_of(argument, &step))
        return NULL;
    tw_error error;
    tw_error_clear(&error);
    tw_writer out = tw_writer_on_heap(PTRDIFF_MAX, &error);
    tw_template_rewind(self->template);
    const tw_span chunk = tw_template_render(self->template, &step, &out);
    tw_template_rewind(self->template);
    PyObject *bytes = chunk.size > 0 ? bytes_of_span(chunk) : PyErr_NoMemory();
    free(out.start);
    return bytes;
}

static void template_dealloc(template_object *self)
{
    tw_template_destroy(self->template);
    free_instance(self);
}

static PyMethodDef template_methods[] = {
    {"learn", AS_METHOD(template_learn), METH_VARARGS | METH_CLASS, NULL},
    {"render", AS_METHOD(template_render), METH_O, NULL},
    {0},
};

static PyType_Slot template_slots[] = {
    {Py_tp_dealloc, template_dealloc}, {Py_tp_methods, template_methods}, {0}};

PyType_Spec event_template_spec = {"tokenwire._core.EventTemplate", sizeof(template_object), 0,
                                   FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, template_slots};
