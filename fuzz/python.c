/* Hands each input to decoder.py. */
#include "interpreter.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PyObject *decoder = module_named("fuzz.decoder");
    /* Not a copy, whose terminator would hide a read past the end. */
    PyObject *input = require(PyMemoryView_FromMemory((char *)data, (Py_ssize_t)size, PyBUF_READ));
    Py_DECREF(require(PyObject_CallMethod(decoder, "run", "N", input)));
    return 0;
}
