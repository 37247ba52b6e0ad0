/* The StreamWriter type: takes the steady rows out of a batch of text, before SGLang sees it.
 *
 * A row is steady if it has nothing new but text, tokens and counts. Its stream writes it, and its
 * id in the batch is replaced by one that SGLang passes over. For any other row, the stream is
 * handed back first, so that SGLang finds the request's state up to date. */
#include "sglang/taken_stream.h"
#include "stats.h"

/* The fields of a BatchStrOutput that a steady row has values in. _core.pyi gives their order. */
typedef enum steady_field {
    RIDS,
    TEXTS,
    COMPLETION_COUNTS,
    REASONING_COUNTS,
    TOKEN_OFFSETS,
    TOKENS,
    DP_RANKS,
    STEADY_FIELDS,
} steady_field;

typedef struct stream_writer {
    PyObject_HEAD
    PyObject *streams; /* a dict: each TakenStream, by its request's id */
    PyObject *fields;  /* a tuple of names: the steady fields, and then those that must be None */
    PyObject *skipped_id; /* an id that SGLang passes over in silence */
    PyObject *str_obj, *str_stream;
    tw_error error;
    tw_writer scratch;
} stream_writer;

typedef struct text_batch {
    PyObject *columns; /* a list: the steady fields, and then the others that have any values */
    Py_ssize_t rows;
    Py_buffer tokens;
    bool
        is_regular; /* each column has the shape that SGLang declares; otherwise no row is steady */
    PyObject *states, *weight_version;
    PyObject *pending; /* a list of the TokenIntervals that have something to flush */
} text_batch;

/* Reading a batch */

static PyObject *column(const text_batch *batch, Py_ssize_t field)
{
    return PyList_GET_ITEM(batch->columns, field);
}

static PyObject *cell(const text_batch *batch, Py_ssize_t field, Py_ssize_t row)
{
    return PyList_GET_ITEM(column(batch, field), row);
}

static bool is_list_of(PyObject *value, Py_ssize_t size)
{
    return PyList_CheckExact(value) && PyList_GET_SIZE(value) == size;
}

static bool is_absent(PyObject *value)
{
    return value == Py_None || is_list_of(value, 0);
}

static bool has_regular_columns(const text_batch *batch)
{
    for (Py_ssize_t field = 0; field < PyList_GET_SIZE(batch->columns); field++) {
        PyObject *values = column(batch, field);
        if (field != TOKENS && !is_list_of(values, batch->rows + (field == TOKEN_OFFSETS)) &&
            !(field == DP_RANKS && is_absent(values)))
            return false;
    }
    return true;
}

static bool open_batch(stream_writer *self, PyObject *message, text_batch *batch)
{
    batch->columns = PyList_New(0);
    batch->pending = PyList_New(0);
    bool ok = batch->columns && batch->pending;
    for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(self->fields); i++) {
        PyObject *values = PyObject_GetAttr(message, PyTuple_GET_ITEM(self->fields, i));
        ok = values && ((i >= STEADY_FIELDS && is_absent(values)) ||
                        PyList_Append(batch->columns, values) == 0);
        Py_XDECREF(values);
    }
    if (!ok || !PyList_CheckExact(column(batch, RIDS)))
        return ok;

    batch->rows = PyList_GET_SIZE(column(batch, RIDS));
    const module_state *module = PyType_GetModuleState(Py_TYPE(self));
    if (!has_regular_columns(batch) || !Py_IS_TYPE(column(batch, TOKENS), module->array_type))
        return true;
    if (PyObject_GetBuffer(column(batch, TOKENS), &batch->tokens, PyBUF_FORMAT) < 0)
        return false;
    batch->is_regular = strcmp(batch->tokens.format, "q") == 0;
    return true;
}

static void close_batch(text_batch *batch)
{
    PyBuffer_Release(&batch->tokens);
    Py_XDECREF(batch->columns);
    Py_XDECREF(batch->pending);
}

static bool read_count(PyObject *value, uint32_t *count)
{
    int overflow;
    const long long number =
        PyLong_CheckExact(value) ? PyLong_AsLongLongAndOverflow(value, &overflow) : -1;
    *count = (uint32_t)number;
    return number >= 0 && number <= UINT32_MAX;
}

/* False, with no exception, for a row that is not steady. A text with a lone surrogate is not. */
static bool read_steady_row(const text_batch *batch, Py_ssize_t index, steady_row *row)
{
    if (!batch->is_regular)
        return false;
    for (Py_ssize_t field = STEADY_FIELDS; field < PyList_GET_SIZE(batch->columns); field++) {
        if (cell(batch, field, index) != Py_None)
            return false;
    }
    uint32_t first, end;
    row->text = cell(batch, TEXTS, index);
    if (!read_count(cell(batch, COMPLETION_COUNTS, index), &row->step.counts[COMPLETION_TOKENS]) ||
        !read_count(cell(batch, REASONING_COUNTS, index), &row->step.counts[REASONING_TOKENS]) ||
        !read_count(cell(batch, TOKEN_OFFSETS, index), &first) ||
        !read_count(cell(batch, TOKEN_OFFSETS, index + 1), &end) || first > end ||
        end > (size_t)batch->tokens.len / sizeof(int64_t) || !PyUnicode_CheckExact(row->text))
        return false;
    if (!span_of_str(row->text, &row->step.text)) {
        PyErr_Clear();
        return false;
    }
    row->step.tokens = (const int64_t *)batch->tokens.buf + first;
    row->step.token_count = end - first;
    row->dp_rank = is_absent(column(batch, DP_RANKS)) ? Py_Ellipsis : cell(batch, DP_RANKS, index);
    row->weight_version = batch->weight_version;
    return true;
}

/* Taking its rows */

static row_outcome offer(stream_writer *self, text_batch *batch, Py_ssize_t index,
                         taken_stream *stream)
{
    steady_row row;
    const bool was_pending = stream->intervals && stream->intervals->is_pending;
    const row_outcome outcome =
        read_steady_row(batch, index, &row) ? stream_take(stream, &row, &self->scratch) : ROW_LEFT;
    if (outcome != ROW_TAKEN)
        return outcome == ROW_LEFT && stream_hand_back(stream) ? ROW_LEFT : ROW_FAILED;
    if (stream->intervals && stream->intervals->is_pending && !was_pending &&
        PyList_Append(batch->pending, (PyObject *)stream->intervals) < 0)
        return ROW_FAILED;
    return PyList_SetItem(column(batch, RIDS), index, Py_NewRef(self->skipped_id)) < 0 ? ROW_FAILED
                                                                                       : ROW_TAKEN;
}

/* Counts a row that SGLang will write, if its request is streamed. */
static bool count_left_row(stream_writer *self, PyObject *state)
{
    PyObject *request = PyObject_GetAttr(state, self->str_obj);
    PyObject *is_streamed = request ? PyObject_GetAttr(request, self->str_stream) : NULL;
    if (is_streamed == Py_True)
        tw_count(&process_stats->python_events, 1);
    Py_XDECREF(request);
    Py_XDECREF(is_streamed);
    return is_streamed != NULL;
}

static row_outcome take_row(stream_writer *self, text_batch *batch, Py_ssize_t index)
{
    PyObject *rid = cell(batch, RIDS, index);
    PyObject *state = PyDict_GetItemWithError(batch->states, rid);
    PyObject *stream = state ? PyDict_GetItemWithError(self->streams, rid) : NULL;
    if (!state || (!stream && PyErr_Occurred()))
        return PyErr_Occurred() ? ROW_FAILED : ROW_LEFT;

    /* A stream outlives its state for a moment, in which another request may take the id. */
    const module_state *module = PyType_GetModuleState(Py_TYPE(self));
    const bool is_taken = stream && Py_IS_TYPE(stream, module->taken_stream_type) &&
                          ((taken_stream *)stream)->state == state;
    Py_INCREF(state);
    Py_XINCREF(stream);
    row_outcome outcome = is_taken ? offer(self, batch, index, (taken_stream *)stream) : ROW_LEFT;
    if (outcome == ROW_LEFT && !count_left_row(self, state))
        outcome = ROW_FAILED;
    Py_DECREF(state);
    Py_XDECREF(stream);
    return outcome;
}

static PyObject *writer_take(stream_writer *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyDict_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "take() needs a batch, a dict and a weight version");
    text_batch batch = {.states = args[1], .weight_version = args[2]};
    bool ok = open_batch(self, args[0], &batch);
    Py_ssize_t taken = 0;
    tw_error_clear(&self->error);
    for (Py_ssize_t index = 0; ok && index < batch.rows; index++) {
        const row_outcome outcome = take_row(self, &batch, index);
        ok = outcome != ROW_FAILED;
        taken += outcome == ROW_TAKEN;
    }
    tw_count(&process_stats->native_events, (uint64_t)taken);
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(batch.pending); i++)
        ok = intervals_flush((token_intervals *)PyList_GET_ITEM(batch.pending, i));
    close_batch(&batch);
    return ok ? PyLong_FromSsize_t(taken) : NULL;
}

/* The type */

static PyObject *writer_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *streams, *fields, *skipped_id;
    if (!PyArg_ParseTuple(args, "O!O!U", &PyDict_Type, &streams, &PyTuple_Type, &fields,
                          &skipped_id))
        return NULL;
    if (PyTuple_GET_SIZE(fields) < STEADY_FIELDS)
        return PyErr_Format(PyExc_ValueError, "a steady row has %d fields", STEADY_FIELDS);
    stream_writer *self = (stream_writer *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->streams = Py_NewRef(streams);
    self->fields = Py_NewRef(fields);
    self->skipped_id = Py_NewRef(skipped_id);
    self->scratch = tw_writer_on_heap(PTRDIFF_MAX, &self->error);
    self->str_obj = PyUnicode_InternFromString("obj");
    self->str_stream = PyUnicode_InternFromString("stream");
    if (!self->str_obj || !self->str_stream)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void writer_dealloc(stream_writer *self)
{
    free(self->scratch.start);
    Py_DECREF(self->streams);
    Py_DECREF(self->fields);
    Py_DECREF(self->skipped_id);
    Py_XDECREF(self->str_obj);
    Py_XDECREF(self->str_stream);
    free_instance(self);
}

static PyMethodDef writer_methods[] = {{"take", AS_METHOD(writer_take), METH_FASTCALL, NULL}, {0}};

static PyType_Slot writer_slots[] = {
    {Py_tp_new, writer_new}, {Py_tp_dealloc, writer_dealloc}, {Py_tp_methods, writer_methods}, {0}};

PyType_Spec stream_writer_spec = {"tokenwire._core.StreamWriter", sizeof(stream_writer), 0,
                                  FINAL_TYPE, writer_slots};
