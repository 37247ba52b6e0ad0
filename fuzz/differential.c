/* A frame of any kind, which the library reads. differential.py compares that with Python. */
#include "interpreter.h"
#include "support.h"

/* A few bytes can stand for millions of values, which would take minutes to compare. So the fuzzers
 * set a small frame limit, and an input that is spelled out past it is not tried. */
static bool is_over_budget(const tw_error *error)
{
    char budget[sizeof "of 18446744073709551615 bytes"];
    (void)snprintf(budget, sizeof budget, "of %d bytes", MAX_FRAME);
    return error->status == TW_ERR_LIMIT && strstr(error->message, budget);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PyObject *module = module_named("fuzz.differential");
    tw_error error = {0};
    size_t native_size;
    tw_message *message = tw_decode(schema_numbered(0), data, size, &error);
    char *native = tw_encode(message, TW_FORMAT_NATIVE, &native_size, &error);
    const bool is_too_large = is_over_budget(&error);
    if (!is_too_large) {
        PyObject *refusal =
            require(PyUnicode_DecodeLatin1(error.message, (Py_ssize_t)strlen(error.message), NULL));
        Py_DECREF(require(PyObject_CallMethod(module, "compare", "y#y#N", data, (Py_ssize_t)size,
                                              native, (Py_ssize_t)native_size, refusal)));
    }
    tw_free(native);
    tw_message_free(message);
    return is_too_large ? -1 : 0; /* libFuzzer does not keep such an input */
}
