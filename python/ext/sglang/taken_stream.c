#include "sglang/taken_stream.h"

#include "base/clock.h"

static const module_state *state_of(taken_stream *self)
{
    return PyType_GetModuleState(Py_TYPE(self));
}

/* Deciding */

static bool has_trigger(PyObject *text, PyObject *triggers)
{
    for (Py_ssize_t t = 0; t < PyUnicode_GET_LENGTH(triggers); t++) {
        const Py_UCS4 trigger = PyUnicode_READ_CHAR(triggers, t);
        if (PyUnicode_FindChar(text, trigger, 0, PyUnicode_GET_LENGTH(text), 1) >= 0)
            return true;
    }
    return false;
}

/* Whether the transport's method of this name gives a true value. -1 with an exception set. */
static int transport_says(taken_stream *self, PyObject *method)
{
    PyObject *answer = PyObject_CallMethodNoArgs(self->transport, method);
    const int is_true = answer ? PyObject_IsTrue(answer) : -1;
    Py_XDECREF(answer);
    return is_true;
}

/* A client that has not read what it was sent goes back to SGLang, which merges its events. */
static int is_ready(taken_stream *self)
{
    if (!self->may_have_backlog)
        return 1;
    const int has_backlog = transport_says(self, state_of(self)->str_get_write_buffer_size);
    self->may_have_backlog = has_backlog != 0;
    return has_backlog < 0 ? -1 : !has_backlog;
}

static int can_take(taken_stream *self, const steady_row *row)
{
    if (self->is_handed_back || PyList_GET_SIZE(self->out_list) > 0 ||
        has_trigger(row->text, self->triggers) ||
        !tw_template_fits(self->template->template, &row->step))
        return 0;
    int can = PyObject_RichCompareBool(row->weight_version, self->weight_version, Py_EQ);
    if (can > 0)
        can = PyObject_RichCompareBool(row->dp_rank, self->dp_rank, Py_EQ);
    return can > 0 ? is_ready(self) : can;
}

/* Taking */

static bool add_to_state(taken_stream *self, const steady_row *row)
{
    bool ok = row->step.text.size == 0 || PyList_Append(self->text_chunks, row->text) == 0;
    for (size_t i = 0; ok && i < row->step.token_count; i++) {
        PyObject *token = PyLong_FromLongLong(row->step.tokens[i]);
        ok = token && PyList_Append(self->output_ids, token) == 0;
        Py_XDECREF(token);
    }
    self->rows++;
    self->characters += PyUnicode_GET_LENGTH(row->text);
    self->tokens += (Py_ssize_t)row->step.token_count;
    memcpy(self->counts, row->step.counts, sizeof self->counts);
    return ok;
}

/* As TokenizerManager.collect_metrics does it. The clock is that of time.perf_counter. */
static void observe_interval(taken_stream *self)
{
    const uint32_t count = self->counts[COMPLETION_TOKENS];
    if (count == self->last_counted)
        return;
    const double now = (double)tw_now() / 1e9;
    if (count > self->last_counted)
        intervals_observe(self->intervals, now - self->last_time, count - self->last_counted);
    self->last_time = now;
    self->last_counted = count;
}

/* The transport encrypts, waits for a slow client, and notices one that has gone. */
static bool give_to_transport(taken_stream *self, tw_span bytes)
{
    self->may_have_backlog = true;
    const int is_closing = transport_says(self, state_of(self)->str_is_closing);
    if (is_closing != 0)
        return is_closing > 0;
    PyObject *data = bytes_of_span(bytes);
    PyObject *result =
        data ? PyObject_CallMethodOneArg(self->transport, state_of(self)->str_write, data) : NULL;
    Py_XDECREF(data);
    Py_XDECREF(result);
    return result != NULL;
}

static bool send_event(taken_stream *self, const tw_step *step, tw_writer *scratch)
{
    const tw_span chunk = tw_template_render(self->template->template, step, scratch);
    if (chunk.size == 0)
        return PyErr_NoMemory();
    const tw_span rest = tw_connection_write(self->connection, chunk);
    return rest.size == 0 || give_to_transport(self, rest);
}

row_outcome stream_take(taken_stream *self, const steady_row *row, tw_writer *scratch)
{
    const int can = can_take(self, row);
    if (can <= 0)
        return can < 0 ? ROW_FAILED : ROW_LEFT;
    if (!add_to_state(self, row))
        return ROW_FAILED;
    if (self->intervals)
        observe_interval(self);
    const bool has_event = row->step.text.size > 0 || self->writes_empty;
    return !has_event || send_event(self, &row->step, scratch) ? ROW_TAKEN : ROW_FAILED;
}

/* Handing back */

/* Takes over the reference to `value`, which may be NULL. */
static bool set(PyObject *owner, const char *name, PyObject *value)
{
    const bool ok = value && PyObject_SetAttrString(owner, name, value) == 0;
    Py_XDECREF(value);
    return ok;
}

static bool store_metrics(taken_stream *self)
{
    PyObject *time_stats = PyObject_GetAttrString(self->state, "time_stats");
    const bool ok = time_stats && set(time_stats, "last_time", PyFloat_FromDouble(self->last_time));
    Py_XDECREF(time_stats);
    return ok &&
           set(self->state, "last_completion_tokens", PyLong_FromUnsignedLong(self->last_counted));
}

bool stream_hand_back(taken_stream *self)
{
    const bool is_stale = !self->is_handed_back && self->rows > 0;
    self->is_handed_back = true;
    tw_connection_close(&self->connection);
    return !is_stale || (set(self->state, "last_output_offset",
                             PyLong_FromSsize_t(PyList_GET_SIZE(self->output_ids))) &&
                         (!self->intervals || store_metrics(self)));
}

/* The type */

static bool get_list(PyObject *state, const char *name, PyObject **list)
{
    *list = PyObject_GetAttrString(state, name);
    return *list && (PyList_CheckExact(*list) ||
                     PyErr_Format(PyExc_TypeError, "a request's %s must be a list", name));
}

static PyObject *stream_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    static char *names[] = {"template",     "state",          "transport", "socket",  "triggers",
                            "writes_empty", "weight_version", "dp_rank",   "metrics", NULL};
    const module_state *module = PyType_GetModuleState(type);
    PyObject *template, *state, *transport, *triggers, *weight_version, *dp_rank, *metrics;
    PyObject *intervals = NULL;
    int socket, writes_empty;
    double last_time = 0;
    unsigned last_counted = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!OOiUpOOO", names, module->event_template_type,
                                     &template, &state, &transport, &socket, &triggers,
                                     &writes_empty, &weight_version, &dp_rank, &metrics) ||
        (metrics != Py_None && !PyArg_Parse(metrics, "(O!dI)", module->token_intervals_type,
                                            &intervals, &last_time, &last_counted)))
        return NULL;

    taken_stream *self = (taken_stream *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->template = (template_object *)Py_NewRef(template);
    self->triggers = Py_NewRef(triggers);
    self->writes_empty = writes_empty;
    self->weight_version = Py_NewRef(weight_version);
    self->dp_rank = Py_NewRef(dp_rank);
    self->state = Py_NewRef(state);
    self->transport = Py_NewRef(transport);
    self->connection = socket < 0 ? TW_NO_CONNECTION : tw_connection_open(socket);
    self->may_have_backlog = true;
    self->intervals = (token_intervals *)Py_XNewRef(intervals);
    self->last_time = last_time;
    self->last_counted = last_counted;
    if (!get_list(state, "out_list", &self->out_list) ||
        !get_list(state, "text_chunks", &self->text_chunks) ||
        !get_list(state, "output_ids", &self->output_ids))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void stream_dealloc(taken_stream *self)
{
    tw_connection_close(&self->connection);
    Py_DECREF(self->template);
    Py_DECREF(self->triggers);
    Py_DECREF(self->weight_version);
    Py_DECREF(self->dp_rank);
    Py_DECREF(self->state);
    Py_DECREF(self->transport);
    Py_XDECREF(self->intervals);
    Py_XDECREF(self->out_list);
    Py_XDECREF(self->text_chunks);
    Py_XDECREF(self->output_ids);
    free_instance(self);
}

static PyObject *hand_back(taken_stream *self, PyObject *Py_UNUSED(unused))
{
    if (!stream_hand_back(self))
        return NULL;
    return Py_BuildValue("nnnII", self->rows, self->characters, self->tokens,
                         self->counts[COMPLETION_TOKENS], self->counts[REASONING_TOKENS]);
}

static PyMethodDef stream_methods[] = {{"hand_back", AS_METHOD(hand_back), METH_NOARGS, NULL}, {0}};

static PyType_Slot stream_slots[] = {
    {Py_tp_new, stream_new}, {Py_tp_dealloc, stream_dealloc}, {Py_tp_methods, stream_methods}, {0}};

PyType_Spec taken_stream_spec = {"tokenwire._core.TakenStream", sizeof(taken_stream), 0, FINAL_TYPE,
                                 stream_slots};
