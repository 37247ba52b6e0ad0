#include "libzmq/libzmq.h"

#include <dlfcn.h>

#include "module.h"
#include "transport/zmq/libzmq.h"

tw_libzmq tw_zmq;

static bool find(void *library, const char *name, void *function_pointer)
{
    void *address = dlsym(library, name);
    memcpy(function_pointer, &address, sizeof address);
    return address != NULL;
}

#define FIND(result, name, parameters) &&find(library, "zmq_" #name, (void *)&found.name)

static PyObject *use_libzmq(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *path = PyUnicode_AsUTF8(argument);
    if (!path)
        return NULL;
    /* Python never unloads an extension module, so the handle need not be kept. */
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    tw_libzmq found;
    bool ok = library TW_LIBZMQ_FUNCTIONS(FIND);
    if (library)
        dlclose(library);
    if (ok && !tw_zmq.send)
        tw_zmq = found;
    return PyBool_FromLong(ok);
}

bool check_libzmq(void)
{
    return tw_zmq.send || PyErr_Format(PyExc_OSError, "this pyzmq hides its libzmq from tokenwire");
}

int to_handle(PyObject *address, void *handle)
{
    *(void **)handle = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred() && check_libzmq();
}

PyMethodDef libzmq_functions[] = {{"use_libzmq", use_libzmq, METH_O, NULL}, {0}};
