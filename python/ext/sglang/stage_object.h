/* What the Router and Detokenizer types share. Each wraps a stage of src/sglang, which runs without
 * the interpreter lock. _core.pyi describes both. */
#ifndef TW_EXT_SGLANG_STAGE_OBJECT_H
#define TW_EXT_SGLANG_STAGE_OBJECT_H

#include "sglang/router_host.h"
#include "sglang/stage/stage.h"

/* Each of the two types makes this the first member of its object. */
typedef struct stage_object {
    PyObject_HEAD
    tw_sglang_stage *stage; /* the type sets it, and frees it */
    router_host host;
    bool busy;                /* some thread is running the stage */
    PyObject *setup;          /* keeps alive the message types, which the stage borrows */
    const tw_type **messages; /* what the options point to */
} stage_object;

/* Fills in the options from the tuple that is both types' first argument. Raises if it fails. Close
 * the object either way. */
bool stage_object_open(stage_object *self, PyObject *setup, tw_stage_options *options);

/* Call it after the stage has been freed. */
void stage_object_close(stage_object *self);

/* Lets go of the interpreter lock, until stage_object_leave. Raises and returns NULL if another
 * thread is running the stage. */
PyThreadState *stage_object_enter(stage_object *self);
void stage_object_leave(stage_object *self, PyThreadState *thread);

/* The methods that both types have. */
PyObject *stage_object_run(stage_object *self, PyObject *milliseconds);
PyObject *stage_object_counters(stage_object *self, PyObject *unused);
PyObject *stage_object_held_bytes(stage_object *self, PyObject *unused);

#endif
