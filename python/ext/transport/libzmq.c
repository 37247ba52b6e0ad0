#include "transport/libzmq.h"

#include <dlfcn.h>

static bool find(void *library, const char *name, void *function_pointer)
{
    void *address = dlsym(library, name);
    memcpy(function_pointer, &address, sizeof address);
    return address != NULL;
}

#define FIND(name) find(library, "zmq_" #name, &zmq->name)

bool libzmq_find(libzmq *zmq, const char *path)
{
    /* Python never unloads an extension module, so the handle need not be kept. */
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    bool ok = library && FIND(msg_init) && FIND(msg_close) && FIND(msg_copy) && FIND(msg_recv) &&
              FIND(msg_send) && FIND(msg_data) && FIND(msg_size) && FIND(send) && FIND(poll) &&
              FIND(strerror);
    if (library)
        dlclose(library);
    if (!ok)
        PyErr_Format(PyExc_OSError, "libzmq cannot be reached through %s", path);
    return ok;
}
