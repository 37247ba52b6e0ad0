/* tokenwire._core: what its files share. */
#ifndef TW_EXT_MODULE_H
#define TW_EXT_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "base/error.h"
#include "bytes.h"
#include "wire/reader.h"

/* The pointers are strong references and come first, so module.c treats them as an array. */
typedef struct module_state {
    PyObject *encode_error, *decode_error;
    PyTypeObject *array_type; /* array.array */
    PyTypeObject *remote_error_type;
    PyTypeObject *binding_type, *core_type, *state_codec_type;
    PyTypeObject *slot_type, *frame_type, *piece_type, *link_type;
    PyTypeObject *event_template_type, *taken_stream_type, *token_intervals_type;
    PyObject *str_link, *str_typecode, *str_frombytes;
    PyObject *str_write, *str_is_closing, *str_get_write_buffer_size;
    bool collector_paused; /* by a decode in some thread */
} module_state;

void resume_collector(module_state *state);

/* What module.c puts in the module. */

extern PyType_Spec binding_spec, core_spec, time_stats_codec_spec;
extern PyType_Spec pool_spec, slot_spec, frame_spec, piece_spec, link_spec, recorder_spec;
extern PyType_Spec router_spec, detokenizer_spec, row_filler_spec;
extern PyType_Spec event_template_spec, taken_stream_spec, token_intervals_spec, stream_writer_spec;
extern PyMethodDef libzmq_functions[], socket_functions[], key_functions[];
extern PyMethodDef slot_functions[], frame_functions[], link_functions[];
extern PyMethodDef vocabulary_functions[];

bool add_assembly(PyObject *module);
bool add_stats(PyObject *module);
PyObject *read_setting(PyObject *module, PyObject *args);
PyObject *check_keys(PyObject *module, PyObject *args);
bool add_failures(PyObject *module);

/* Function pointers go into CPython's tables under other types. */
#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

#define FINAL_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

/* The last step of a heap type's tp_dealloc. */
static inline void free_instance(void *self)
{
    PyTypeObject *type = Py_TYPE(self);
    type->tp_free(self);
    Py_DECREF(type);
}

static inline tw_span span_of_view(const Py_buffer *view)
{
    return (tw_span){view->buf, (size_t)view->len};
}

/* The span lives as long as `bytes` does. */
static inline tw_span span_of_bytes(PyObject *bytes)
{
    return (tw_span){(uint8_t *)PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes)};
}

static inline PyObject *bytes_of_span(tw_span span)
{
    return PyBytes_FromStringAndSize((const char *)span.data, (Py_ssize_t)span.size);
}

/* The same for a few bytes, where an object's header is only its count and its type. */
#if PY_VERSION_HEX < 0x030d0000 && !defined(Py_REF_DEBUG)
TW_INLINE PyObject *new_bytes(tw_span span)
{
    const size_t head = offsetof(PyBytesObject, ob_sval);
    uint8_t *bytes = PyObject_Malloc(head + span.size + 1);
    if (!bytes)
        return PyErr_NoMemory();
    const struct {
        PyVarObject base;
        Py_hash_t hash;
    } fields = {{{.ob_refcnt = 1, .ob_type = &PyBytes_Type}, (Py_ssize_t)span.size}, -1};
    _Static_assert(sizeof fields == offsetof(PyBytesObject, ob_sval), "bytes have another layout");
    memcpy(bytes, &fields, head);
    *copy_bytes(bytes + head, span) = 0;
    return (PyObject *)(void *)bytes;
}
#else
#define new_bytes bytes_of_span
#endif

static inline PyObject *bytearray_of_span(tw_span span)
{
    return PyByteArray_FromStringAndSize((const char *)span.data, (Py_ssize_t)span.size);
}

static inline PyObject *tuple_of_numbers(const uint64_t *numbers, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(numbers[i]);
        if (number)
            PyTuple_SET_ITEM(tuple, (Py_ssize_t)i, number);
        else
            Py_CLEAR(tuple);
    }
    return tuple;
}

/* The characters of a string that is known to be compact ASCII. */
static inline const uint8_t *ascii_data(PyObject *text)
{
    return (uint8_t *)((PyASCIIObject *)text + 1);
}

/* The span lives as long as `text` does. */
static inline bool span_of_str(PyObject *text, tw_span *span)
{
    Py_ssize_t size = 0;
    span->data = (const uint8_t *)PyUnicode_AsUTF8AndSize(text, &size);
    span->size = (size_t)size;
    return span->data != NULL;
}

/* An int of up to 64 bits or a str without surrogates, as a token. False, with no exception, for
 * any other value. */
static inline bool token_of_key(PyObject *value, tw_token *token)
{
    int overflow = 0;
    if (PyUnicode_CheckExact(value)) {
        token->family = TW_STR;
        (void)span_of_str(value, &token->bytes);
    } else if (PyLong_CheckExact(value)) {
        *token = (tw_token){TW_INT, .i = PyLong_AsLongLongAndOverflow(value, &overflow)};
        token->negative = !overflow && token->i < 0;
        if (overflow)
            token->u = PyLong_AsUnsignedLongLong(value);
    } else {
        return false;
    }
    bool fits = !PyErr_Occurred();
    if (!fits)
        PyErr_Clear();
    return fits;
}

/* Raises `type` with the message of a core error, or MemoryError if it is that. Returns NULL. */
static inline void *raise_core_error(PyObject *type, const tw_error *error)
{
    return PyErr_Format(error->status == TW_ERR_MEMORY ? PyExc_MemoryError : type, "%s",
                        error->message);
}

#endif
