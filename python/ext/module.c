#include "module.h"

#include "wire/format.h"

enum {
    STATE_MEMBERS = offsetof(module_state, collector_paused) / sizeof(PyObject *),
};

static bool import_from(const char *module_name, const char *name, void *member)
{
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *value = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    *(PyObject **)member = value;
    return value != NULL;
}

/* `member` is NULL for a type that no other file needs. */
static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **member)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    bool ok = type && PyModule_AddType(module, type) == 0;
    if (member)
        *member = type;
    else
        Py_XDECREF(type);
    return ok;
}

static bool intern(const char *text, PyObject **member)
{
    *member = PyUnicode_InternFromString(text);
    return *member != NULL;
}

static bool add_streams(PyObject *module, module_state *state)
{
    return add_type(module, &event_template_spec, &state->event_template_type) &&
           add_type(module, &taken_stream_spec, &state->taken_stream_type) &&
           add_type(module, &token_intervals_spec, &state->token_intervals_type) &&
           add_type(module, &stream_writer_spec, NULL) && intern("write", &state->str_write) &&
           intern("is_closing", &state->str_is_closing) &&
           intern("get_write_buffer_size", &state->str_get_write_buffer_size);
}

static bool add_large_frames(PyObject *module, module_state *state)
{
    return add_type(module, &pool_spec, NULL) && add_type(module, &slot_spec, &state->slot_type) &&
           add_type(module, &frame_spec, &state->frame_type) &&
           add_type(module, &piece_spec, &state->piece_type) && add_assembly(module) &&
           PyModule_AddFunctions(module, slot_functions) == 0 &&
           PyModule_AddFunctions(module, frame_functions) == 0;
}

static int module_exec(PyObject *module)
{
    module_state *state = PyModule_GetState(module);
    bool ok = import_from("tokenwire._errors", "RemoteError", &state->remote_error_type) &&
              import_from("tokenwire._errors", "EncodeError", &state->encode_error) &&
              import_from("tokenwire._errors", "DecodeError", &state->decode_error) &&
              import_from("array", "array", &state->array_type) && add_stats(module) &&
              add_failures(module) && add_streams(module, state) &&
              PyModule_AddStringConstant(module, "__version__", TW_VERSION) == 0 &&
              add_type(module, &binding_spec, &state->binding_type) &&
              add_type(module, &core_spec, &state->core_type) &&
              add_type(module, &time_stats_codec_spec, &state->state_codec_type) &&
              add_type(module, &recorder_spec, NULL) &&
              PyModule_AddFunctions(module, libzmq_functions) == 0 &&
              PyModule_AddFunctions(module, socket_functions) == 0 &&
              PyModule_AddFunctions(module, key_functions) == 0 &&
              PyModule_AddFunctions(module, vocabulary_functions) == 0 &&
              add_large_frames(module, state) && add_type(module, &link_spec, &state->link_type) &&
              PyModule_AddFunctions(module, link_functions) == 0 &&
              add_type(module, &router_spec, NULL) && add_type(module, &detokenizer_spec, NULL) &&
              add_type(module, &row_filler_spec, NULL) && intern("link", &state->str_link) &&
              intern("typecode", &state->str_typecode) &&
              intern("frombytes", &state->str_frombytes);
    return ok ? 0 : -1;
}

static int module_traverse(PyObject *module, visitproc visit, void *arg)
{
    PyObject **members = PyModule_GetState(module);
    for (size_t i = 0; i < STATE_MEMBERS; i++)
        Py_VISIT(members[i]);
    return 0;
}

static int module_clear(PyObject *module)
{
    PyObject **members = PyModule_GetState(module);
    for (size_t i = 0; i < STATE_MEMBERS; i++)
        Py_CLEAR(members[i]);
    return 0;
}

static void module_free(void *module)
{
    module_clear(module);
}

static PyObject *after_fork(PyObject *module, PyObject *Py_UNUSED(unused))
{
    resume_collector(PyModule_GetState(module));
    Py_RETURN_NONE;
}

static PyObject *format_of(PyObject *Py_UNUSED(module), PyObject *frame)
{
    Py_buffer view;
    if (PyObject_GetBuffer(frame, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    const tw_format format = tw_format_of(span_of_view(&view));
    PyBuffer_Release(&view);
    return PyLong_FromLong(format);
}

static PyMethodDef functions[] = {
    {"format_of", format_of, METH_O, "The kind of a frame, by its first bytes."},
    {"check_keys", check_keys, METH_VARARGS, "Refuse keys that would be slow to store."},
    {"after_fork", after_fork, METH_NOARGS, "Undo what another thread's decode had paused."},
    {"setting", read_setting, METH_VARARGS, "The value of an environment variable."},
    {0},
};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, module_exec}, {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tokenwire._core",
    .m_doc = "The C half of tokenwire. Private: _core.pyi describes it.",
    .m_size = sizeof(module_state),
    .m_methods = functions,
    .m_slots = slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit__core(void) /* NOLINT(misc-use-internal-linkage) */
{
    return PyModuleDef_Init(&definition);
}
