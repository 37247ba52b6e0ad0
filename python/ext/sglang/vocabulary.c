#include "sglang/vocabulary.h"

#define CAPSULE_NAME "tokenwire.vocabulary"

int to_vocabulary(PyObject *capsule, void *vocabulary)
{
    void *pointer = PyCapsule_GetPointer(capsule, CAPSULE_NAME);
    *(tw_vocabulary **)vocabulary = pointer;
    return pointer != NULL;
}

static void free_vocabulary(PyObject *capsule)
{
    tw_vocabulary_free(PyCapsule_GetPointer(capsule, CAPSULE_NAME));
}

static bool read_entries(PyObject *tokens, PyObject *special, tw_vocabulary_entry *entries)
{
    for (Py_ssize_t id = 0; id < PyTuple_GET_SIZE(tokens); id++) {
        PyObject *token = PyTuple_GET_ITEM(tokens, id), *number = PyLong_FromSsize_t(id);
        const int is_special = number ? PySequence_Contains(special, number) : -1;
        Py_XDECREF(number);
        entries[id] = (tw_vocabulary_entry){.special = is_special > 0};
        if (PyBytes_Check(token))
            entries[id].token = span_of_bytes(token);
        else if (is_special >= 0 && token != Py_None)
            (void)span_of_str(token, &entries[id].token);
        if (PyErr_Occurred())
            return false;
    }
    return true;
}

static PyObject *make_vocabulary(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *tokens, *special;
    int spelling, opening, cleans_up_spaces;
    if (!PyArg_ParseTuple(args, "O!Oiip", &PyTuple_Type, &tokens, &special, &spelling, &opening,
                          &cleans_up_spaces))
        return NULL;
    const size_t count = (size_t)PyTuple_GET_SIZE(tokens);
    tw_vocabulary_entry *entries = PyMem_New(tw_vocabulary_entry, count);
    if (!entries)
        return PyErr_NoMemory();

    const tw_decoding decoding = {(tw_spelling)spelling, (tw_opening)opening, cleans_up_spaces};
    tw_error error = {0};
    tw_vocabulary *vocabulary = read_entries(tokens, special, entries)
                                    ? tw_vocabulary_create(decoding, entries, count, &error)
                                    : NULL;
    PyMem_Free(entries);
    PyObject *capsule =
        vocabulary ? PyCapsule_New(vocabulary, CAPSULE_NAME, free_vocabulary) : NULL;
    if (!capsule)
        tw_vocabulary_free(vocabulary);
    return error.status == TW_OK ? capsule : raise_core_error(PyExc_ValueError, &error);
}

static PyObject *decode_tokens(PyObject *Py_UNUSED(module), PyObject *args)
{
    const tw_vocabulary *vocabulary;
    Py_buffer ids;
    int skips_special;
    if (!PyArg_ParseTuple(args, "O&y*p", to_vocabulary, &vocabulary, &ids, &skips_special))
        return NULL;
    tw_error error = {0};
    tw_text_stream *stream = tw_text_stream_create(vocabulary, NULL, 0, skips_special, &error);
    const tw_text text = tw_text_stream_finish(stream, ids.buf, (size_t)ids.len / sizeof(int64_t),
                                               (tw_stop){0}, &error);
    PyObject *result = error.status == TW_OK
                           ? PyUnicode_FromStringAndSize(text.data, (Py_ssize_t)text.size)
                           : raise_core_error(PyExc_ValueError, &error);
    tw_text_stream_free(stream);
    PyBuffer_Release(&ids);
    return result;
}

PyMethodDef vocabulary_functions[] = {
    {"vocabulary", make_vocabulary, METH_VARARGS, "A table of tokens, for detokenizing."},
    {"decode_tokens", decode_tokens, METH_VARARGS, "The text of some token ids."},
    {0},
};
