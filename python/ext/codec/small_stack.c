#include "codec/small_stack.h"

#include <pthread.h>

/* What a thread has by default on Linux, so that a callback can even import a large library. */
#define USUAL_STACK ((size_t)8 << 20)

typedef struct errand {
    codec_core *core;
    job_fn *run;
    const void *job;
    PyInterpreterState *interpreter;
    PyObject *context; /* a copy of the caller's context variables */
    PyObject *result, *error_type, *error, *traceback;
} errand;

static void *run_errand(void *argument)
{
    errand *e = argument;
    PyThreadState *thread = PyThreadState_New(e->interpreter);
    if (!thread)
        return NULL;
    PyEval_RestoreThread(thread);
    if (PyContext_Enter(e->context) == 0)
        e->result = e->run(e->core, e->job, NULL);
    PyErr_Fetch(&e->error_type, &e->error, &e->traceback);
    PyThreadState_Clear(thread); /* which leaves the context too */
    PyThreadState_DeleteCurrent();
    return NULL;
}

/* Returns 0, or the number of an error. */
static int wait_for(errand *e)
{
    pthread_attr_t attributes;
    pthread_t helper;
    (void)pthread_attr_init(&attributes);
    (void)pthread_attr_setstacksize(&attributes, USUAL_STACK + stack_needed(e->core));
    const int failure = pthread_create(&helper, &attributes, run_errand, e);
    (void)pthread_attr_destroy(&attributes);
    return failure ? failure : pthread_join(helper, NULL);
}

static PyObject *run_on_helper(codec_core *core, job_fn *run, const void *job)
{
    errand e = {core, run, job, PyInterpreterState_Get(), .context = PyContext_CopyCurrent()};
    if (!e.context)
        return NULL;
    PyThreadState *caller = PyEval_SaveThread();
    const int failure = wait_for(&e);
    PyEval_RestoreThread(caller);
    Py_DECREF(e.context);

    if (failure)
        return PyErr_Format(PyExc_RuntimeError,
                            "this thread's stack is too small for the value, and a thread with a "
                            "larger one could not be started: %s",
                            strerror(failure));
    PyErr_Restore(e.error_type, e.error, e.traceback);
    return e.result || e.error_type ? e.result : PyErr_NoMemory();
}

PyObject *run_with_small_stack(codec_core *core, job_fn *run, const void *job)
{
    const size_t left = tw_stack_left();
    if (left >= STACK_FOR_A_CALL + STACK_FOR_A_LEVEL) {
        const size_t levels = (left - STACK_FOR_A_CALL) / STACK_FOR_A_LEVEL;
        depth_trial trial = {(unsigned)Py_MIN(levels, core->limits.max_depth), false};
        PyObject *result = run(core, job, &trial);
        /* An interrupt is no outcome of the trial, and must not be lost. */
        if (!trial.gave_up || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)))
            return result;
        PyErr_Clear();
        Py_XDECREF(result);
    }
    return run_on_helper(core, run, job);
}
