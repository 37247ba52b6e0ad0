#include "transport/assemble.h"

#include "base/bulk_copy.h"
#include "base/clock.h"
#include "transport/frame.h"
#include "wire/pooled.h"

static bool copy_from_buffer(PyObject *source, uint8_t *room, size_t size, size_t total)
{
    Py_buffer view;
    if (PyObject_GetBuffer(source, &view, PyBUF_SIMPLE) < 0)
        return false;
    const bool fits = (size_t)view.len == size;
    if (fits) {
        PyThreadState *thread = PyEval_SaveThread();
        tw_bulk_copy(room, view.buf, size, total);
        PyEval_RestoreThread(thread);
    }
    PyBuffer_Release(&view);
    return fits || PyErr_Format(PyExc_RuntimeError, "a buffer changed size while it was encoded");
}

bool copy_from_source(PyObject *source, uint8_t *room, size_t size, size_t total)
{
    if (PyObject_CheckBuffer(source))
        return copy_from_buffer(source, room, size, total);
    PyObject *view = PyMemoryView_FromMemory((char *)room, (Py_ssize_t)size, PyBUF_WRITE);
    PyObject *result = view ? PyObject_CallOneArg(source, view) : NULL;
    const bool ok = result && (result == Py_None || copy_from_buffer(result, room, size, total));
    Py_XDECREF(view);
    Py_XDECREF(result);
    return ok;
}

/* `place` is a token and an offset if the buffer has been put in a slot, and else its source. */
static bool put_buffer(tw_pooled_copy *copy, PyObject *place, tw_slot_part part)
{
    if (PyTuple_CheckExact(place)) {
        if (!PyArg_ParseTuple(place, "kk", &part.token, &part.offset))
            return false;
        tw_pooled_replace(copy, part);
        return true;
    }
    uint8_t *room = tw_pooled_make_room(copy, part.size);
    return !room ||
           copy_from_source(place, room, part.size, (size_t)(copy->out->end - copy->out->start));
}

/* The writer's errors are left for the caller. */
static bool write_frame(tw_span draft, PyObject *places, bool has_slots, tw_writer *out)
{
    tw_pooled_copy copy = tw_pooled_begin(draft, has_slots, out);
    for (tw_slot_part part; tw_pooled_next(&copy, &part);) {
        PyObject *place = PyTuple_GetItem(places, (Py_ssize_t)part.token);
        if (!place || !put_buffer(&copy, place, part))
            return false;
    }
    (void)tw_pooled_finish(&copy);
    return true;
}

/* The block is as large as the frame can be, or as it may be. */
static uint8_t *refuse_to_grow(tw_writer *Py_UNUSED(out), size_t Py_UNUSED(capacity))
{
    return NULL;
}

static bool are_slots(const module_state *state, PyObject *tuple)
{
    Py_ssize_t count = 0;
    while (count < PyTuple_GET_SIZE(tuple) &&
           Py_IS_TYPE(PyTuple_GET_ITEM(tuple, count), state->slot_type))
        count++;
    return (count == PyTuple_GET_SIZE(tuple) && count <= TW_MAX_SLOTS) ||
           PyErr_Format(PyExc_TypeError, "a frame has Slots, and at most %d", TW_MAX_SLOTS);
}

static PyObject *assemble(PyObject *module, PyObject *args)
{
    const module_state *state = PyModule_GetState(module);
    PyObject *draft, *places, *slots;
    unsigned long inlined, max_frame;
    if (!PyArg_ParseTuple(args, "SO!O!kk", &draft, &PyTuple_Type, &places, &PyTuple_Type, &slots,
                          &inlined, &max_frame) ||
        !are_slots(state, slots))
        return NULL;
    if (inlined > max_frame)
        return PyErr_Format(state->encode_error, "the frame is larger than the limit of %zu bytes",
                            max_frame);
    const size_t room = span_of_bytes(draft).size + inlined + TW_MAX_HEAD +
                        (size_t)PyTuple_GET_SIZE(places) * TW_MOST_GROWTH;
    tw_block *block = tw_block_new(room);
    if (!block)
        return PyErr_NoMemory();

    tw_error error;
    tw_error_clear(&error);
    uint8_t *start = tw_block_bytes(block);
    tw_writer out = {start, start, start + room, max_frame, refuse_to_grow, &error};
    const bool ok = write_frame(span_of_bytes(draft), places, PyTuple_GET_SIZE(slots) > 0, &out);
    if (ok && error.status == TW_OK)
        return wrap_block(state, block, tw_writer_size(&out), slots);
    tw_block_release(block);
    return ok ? raise_core_error(state->encode_error, &error) : NULL;
}

static PyObject *trim_blocks(PyObject *Py_UNUSED(module), PyObject *argument)
{
    unsigned milliseconds;
    if (!PyArg_Parse(argument, "I", &milliseconds))
        return NULL;
    return PyBool_FromLong(tw_blocks_trim(tw_now() - milliseconds * TW_MS));
}

static PyMethodDef functions[] = {
    {"assemble", assemble, METH_VARARGS, NULL},
    {"trim_blocks", trim_blocks, METH_O, NULL},
    {0},
};

bool add_assembly(PyObject *module)
{
    return PyModule_AddFunctions(module, functions) == 0 &&
           PyModule_AddIntConstant(module, "LARGE_BUFFER", TW_LARGE_BUFFER) == 0 &&
           PyModule_AddIntConstant(module, "MAX_SLOTS", TW_MAX_SLOTS) == 0 &&
           PyModule_AddIntConstant(module, "PART_ALIGNMENT", TW_PART_ALIGNMENT) == 0;
}
