/* A frame of any kind, which the library reads. differential.py compares that with Python. */
#include "interpreter.h"
#include "support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PyObject *module = module_named("fuzz.differential");
    tw_error error = {0};
    size_t native_size;
    tw_message *message = tw_decode(schema_numbered(0), data, size, &error);
    char *native = tw_encode(message, TW_FORMAT_NATIVE, &native_size, &error);
    PyObject *refusal =
        require(PyUnicode_DecodeLatin1(error.message, (Py_ssize_t)strlen(error.message), NULL));
    Py_DECREF(require(PyObject_CallMethod(module, "compare", "y#y#N", data, (Py_ssize_t)size,
                                          native, (Py_ssize_t)native_size, refusal)));
    tw_free(native);
    tw_message_free(message);
    return 0;
}
