/* The state codec for SGLang's time statistics.
 *
 * Every request, and in some releases every row of a batch, carries one of these objects, so their
 * __getstate__ and __setstate__ decide how fast the codec is.
 * tokenwire/sglang/_messages/_time_stats.py describes the class in a Layout and checks the result
 * against the live methods. Whatever that does not cover, such as an active trace, goes to those
 * methods. */
#include "codec/state_codec.h"

enum {
    MOST_CELLS = 15, /* so that a state's head is one byte */
    IS_REAL = -1,
};

/* What a key of the state holds. The numbers are those of Role in _time_stats.py. */
typedef enum role {
    CONSTANT, /* always the same */
    MODE,     /* one of a few objects */
    TRACE,    /* the one kind of trace context that is off */
    DURATION, /* a float or None */
    TIME,     /* a float of the sender's monotonic clock, or 0 */
    CLOCK,    /* that clock's offset from the real time */
} role;

/* All of its members are borrowed from the codec's `parts`. */
typedef struct cell {
    role role;
    PyObject *key;
    tw_span wire_key;
    PyObject *values; /* a tuple: the constant, the modes, or the trace's attributes */
    PyObject *wire;   /* a tuple of bytes: each of those as msgpack */
} cell;

typedef struct time_stats_codec {
    state_codec base;
    PyObject *parts; /* the Layout tuple, which keeps the rest alive */
    PyTypeObject *cls, *trace_class;
    PyObject *gates, *timers, *keys, *attributes, *clock_globals, *clock_name, *slow_to_state;
    extent size; /* of a full state */
    size_t count;
    cell cells[MOST_CELLS];
} time_stats_codec;

static tw_span wire_at(const cell *c, Py_ssize_t index)
{
    return span_of_bytes(PyTuple_GET_ITEM(c->wire, index));
}

/* The module rebinds its clock offset as it runs, so it is looked up each time. */
static bool get_clock(const time_stats_codec *self, double *offset)
{
    PyObject *value = PyDict_GetItem(self->clock_globals, self->clock_name);
    if (!value || !PyFloat_CheckExact(value))
        return false;
    *offset = PyFloat_AS_DOUBLE(value);
    return true;
}

static uint8_t head_of(state_shape shape, size_t count)
{
    return (uint8_t)((shape == STATE_MAP ? TW_MP_FIXMAP : TW_MP_FIXARRAY) + count);
}

/* Sending */

static int has_state(const time_stats_codec *self, PyObject *object)
{
    Py_ssize_t count = PyTuple_GET_SIZE(self->gates);
    int open = count == 0;
    for (Py_ssize_t i = 0; open == 0 && i < count; i++) {
        PyObject *gate = PyObject_GetAttr(object, PyTuple_GET_ITEM(self->gates, i));
        open = !gate ? -1 : gate == Py_False ? 0 : PyObject_IsTrue(gate);
        Py_XDECREF(gate);
    }
    return open;
}

static int has_no_timer(const time_stats_codec *self, PyObject *object)
{
    int none = 1;
    for (Py_ssize_t i = 0; none > 0 && i < PyTuple_GET_SIZE(self->timers); i++) {
        PyObject *timer = PyObject_GetAttr(object, PyTuple_GET_ITEM(self->timers, i));
        none = timer ? timer == Py_None : -1;
        Py_XDECREF(timer);
    }
    return none;
}

static PyObject *keys_of(const state_codec *base, PyObject *object)
{
    const time_stats_codec *self = (const time_stats_codec *)base;
    int open = has_state(self, object);
    return open < 0 ? NULL : open ? Py_NewRef(self->keys) : PyTuple_New(0);
}

static bool write_attribute(const time_stats_codec *self, const cell *c, PyObject *value,
                            tw_writer *out)
{
    if (c->role >= DURATION && PyFloat_CheckExact(value)) {
        tw_write_float(out, PyFloat_AS_DOUBLE(value));
        return true;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(c->values); i++) {
        if (c->role == TRACE ? Py_IS_TYPE(value, self->trace_class)
                             : value == PyTuple_GET_ITEM(c->values, i)) {
            tw_write_raw(out, wire_at(c, i));
            return true;
        }
    }
    return false;
}

static int write_cell(const time_stats_codec *self, const cell *c, PyObject *object, tw_writer *out)
{
    if (c->role == CONSTANT) {
        tw_write_raw(out, wire_at(c, 0));
        return 1;
    }
    if (c->role == CLOCK) {
        double offset;
        if (!get_clock(self, &offset))
            return 0;
        tw_write_float(out, offset);
        return 1;
    }
    PyObject *value = PyObject_GetAttr(object, c->key);
    int result = value ? write_attribute(self, c, value, out) : -1;
    Py_XDECREF(value);
    return result;
}

static int write_state(const state_codec *base, walk *w, tw_writer *out, state_shape shape,
                       PyObject *object)
{
    const time_stats_codec *self = (const time_stats_codec *)base;
    int open = has_state(self, object);
    if (open < 0)
        return -1;
    if (shape == (open ? STATE_EMPTY_ROW : STATE_ROW) || !walk_has_room(w, self->size.height) ||
        !tw_reserve(out, 1))
        return 0;
    size_t start = tw_writer_size(out), count = open ? self->count : 0;
    out->pos = tw_pack_byte(out->pos, head_of(shape, count));

    int result = open ? has_no_timer(self, object) : 1;
    for (size_t i = 0; result > 0 && i < count; i++) {
        if (shape == STATE_MAP)
            tw_write_raw(out, self->cells[i].wire_key);
        result = write_cell(self, &self->cells[i], object, out);
    }
    if (result <= 0)
        out->pos = out->start + start;
    else if (open)
        walk_pass(w, self->size);
    return result;
}

/* Receiving: the whole state is matched before anything is built. */

typedef struct matched_state {
    struct {
        Py_ssize_t choice; /* or IS_REAL */
        double real;
    } cells[MOST_CELLS];
    bool has_clock;
    double their_clock, our_clock;
} matched_state;

static bool has_keys(const state_codec *base, PyObject *keys)
{
    return PyObject_RichCompareBool(keys, ((const time_stats_codec *)base)->keys, Py_EQ) == 1;
}

static bool match_bytes(tw_reader *in, tw_span expected)
{
    if (tw_reader_left(in) < expected.size || memcmp(in->pos, expected.data, expected.size) != 0)
        return false;
    in->pos += expected.size;
    return true;
}

static bool match_float(tw_reader *in, double *real)
{
    if (tw_reader_left(in) < TW_MAX_HEAD || *in->pos != TW_MP_FLOAT64)
        return false;
    *real = load_float64(in->pos + 1);
    in->pos += TW_MAX_HEAD;
    return true;
}

static bool match_choice(tw_reader *in, const cell *c, Py_ssize_t *choice)
{
    for (*choice = 0; *choice < PyTuple_GET_SIZE(c->wire); ++*choice) {
        if (match_bytes(in, wire_at(c, *choice)))
            return true;
    }
    return false;
}

static bool match_cells(const time_stats_codec *self, tw_reader *in, state_shape shape,
                        matched_state *state)
{
    state->has_clock = false;
    for (size_t i = 0; i < self->count; i++) {
        const cell *c = &self->cells[i];
        if (shape == STATE_MAP && !match_bytes(in, c->wire_key))
            return false;
        state->cells[i].choice = IS_REAL;
        if (!(c->role >= DURATION && match_float(in, &state->cells[i].real)) &&
            !match_choice(in, c, &state->cells[i].choice))
            return false;
        if (c->role == CLOCK) {
            state->has_clock = true;
            state->their_clock = state->cells[i].real;
        }
    }
    return !state->has_clock || get_clock(self, &state->our_clock);
}

/* Steals `attributes`, which may be NULL after an error. */
static PyObject *instance_with(PyTypeObject *cls, PyObject *attributes)
{
    PyObject *instance = attributes ? cls->tp_alloc(cls, 0) : NULL;
    if (instance && PyObject_GenericSetDict(instance, attributes, NULL) < 0)
        Py_CLEAR(instance);
    Py_XDECREF(attributes);
    return instance;
}

static PyObject *build_cell(const time_stats_codec *self, const matched_state *state, size_t index)
{
    const cell *c = &self->cells[index];
    if (c->role == TRACE)
        return instance_with(self->trace_class, PyDict_Copy(PyTuple_GET_ITEM(c->values, 0)));
    if (state->cells[index].choice != IS_REAL)
        return Py_NewRef(PyTuple_GET_ITEM(c->values, state->cells[index].choice));
    double real = state->cells[index].real;
    bool moves = c->role == TIME && state->has_clock && real != 0;
    return PyFloat_FromDouble(moves ? real + state->their_clock - state->our_clock : real);
}

static PyObject *build_object(const time_stats_codec *self, const matched_state *state)
{
    PyObject *attributes = PyDict_Copy(self->attributes);
    for (size_t i = 0; attributes && i < self->count; i++) {
        const cell *c = &self->cells[i];
        if (c->role != TRACE && state->cells[i].choice == 0)
            continue; /* it is in the copy */
        PyObject *value = build_cell(self, state, i);
        if (!value || PyDict_SetItem(attributes, c->key, value) < 0)
            Py_CLEAR(attributes);
        Py_XDECREF(value);
    }
    return instance_with(self->cls, attributes);
}

static int read_state(const state_codec *base, walk *w, tw_reader *in, state_shape shape,
                      PyObject **object)
{
    const time_stats_codec *self = (const time_stats_codec *)base;
    if (tw_reader_left(in) == 0 || !walk_has_room(w, self->size.height))
        return 0;
    if (shape != STATE_ROW && *in->pos == head_of(shape, 0)) {
        in->pos++;
        *object = self->cls->tp_alloc(self->cls, 0);
        return *object ? 1 : -1;
    }
    tw_reader ahead = *in;
    matched_state state;
    if (shape == STATE_EMPTY_ROW || *ahead.pos++ != head_of(shape, self->count) ||
        !match_cells(self, &ahead, shape, &state))
        return 0;
    in->pos = ahead.pos;
    walk_pass(w, self->size);
    *object = build_object(self, &state);
    return *object ? 1 : -1;
}

/* The type */

static bool parse_cell(PyObject *tuple, cell *c)
{
    int number;
    PyObject *wire_key;
    if (!PyArg_Parse(tuple, "(iUSO!O!)", &number, &c->key, &wire_key, &PyTuple_Type, &c->values,
                     &PyTuple_Type, &c->wire))
        return false;
    c->role = (role)number;
    c->wire_key = span_of_bytes(wire_key);
    Py_ssize_t count = PyTuple_GET_SIZE(c->values);
    bool ok = PyTuple_Check(tuple) && c->role <= CLOCK && count == PyTuple_GET_SIZE(c->wire) &&
              (count == 0) == (c->role >= TIME);
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = PyBytes_Check(PyTuple_GET_ITEM(c->wire, i));
    return ok || PyErr_Format(PyExc_TypeError, "not a cell of a codec: %R", tuple);
}

static bool parse_layout(time_stats_codec *self)
{
    PyObject *cells;
    unsigned long long values;
    if (!PyArg_ParseTuple(self->parts, "O!O!O!O!O!O!KIO!O!UO", &PyType_Type, &self->cls,
                          &PyTuple_Type, &self->gates, &PyTuple_Type, &self->timers, &PyTuple_Type,
                          &self->keys, &PyTuple_Type, &cells, &PyDict_Type, &self->attributes,
                          &values, &self->size.height, &PyType_Type, &self->trace_class,
                          &PyDict_Type, &self->clock_globals, &self->clock_name,
                          &self->slow_to_state))
        return false;
    self->size.values = values;
    self->count = (size_t)PyTuple_GET_SIZE(cells);
    if (self->count == 0 || self->count > MOST_CELLS)
        return PyErr_Format(PyExc_ValueError, "this state is empty, or too large for a codec");
    bool ok = true;
    for (size_t i = 0; ok && i < self->count; i++)
        ok = parse_cell(PyTuple_GET_ITEM(cells, i), &self->cells[i]);
    return ok;
}

static PyObject *time_stats_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    time_stats_codec *self = (time_stats_codec *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->base = (state_codec){self->base.ob_base, keys_of, has_keys, write_state, read_state};
    self->parts = Py_NewRef(args);
    if (!parse_layout(self))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *time_stats_call(time_stats_codec *self, PyObject *args, PyObject *kwargs)
{
    return PyObject_Call(self->slow_to_state, args, kwargs);
}

static PyObject *time_stats_dumps(time_stats_codec *self, PyObject *object)
{
    tw_error error = {0};
    tw_writer out = tw_writer_on_heap(TW_DEFAULT_LIMITS.max_frame, &error);
    int result = write_state(&self->base, &(walk){.max_depth = UINT_MAX}, &out, STATE_MAP, object);
    PyObject *state = result < 0                ? NULL
                      : !tw_writer_finish(&out) ? raise_core_error(PyExc_ValueError, &error)
                      : result == 0 ? Py_NewRef(Py_None)
                                    : bytes_of_span((tw_span){out.start, tw_writer_size(&out)});
    free(out.start);
    return state;
}

static PyObject *time_stats_loads(time_stats_codec *self, PyObject *state)
{
    if (!PyBytes_Check(state))
        return PyErr_Format(PyExc_TypeError, "a state must be bytes");
    tw_reader in = tw_reader_of(span_of_bytes(state), NULL);
    PyObject *object = NULL;
    int result = read_state(&self->base, &(walk){.max_depth = UINT_MAX}, &in, STATE_MAP, &object);
    return result == 0 ? Py_NewRef(Py_None) : object;
}

static int time_stats_traverse(time_stats_codec *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->parts);
    return 0;
}

static void time_stats_dealloc(time_stats_codec *self)
{
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->parts);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"dumps", AS_METHOD(time_stats_dumps), METH_O, NULL},
    {"loads", AS_METHOD(time_stats_loads), METH_O, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, time_stats_new},
    {Py_tp_call, time_stats_call},
    {Py_tp_traverse, time_stats_traverse},
    {Py_tp_dealloc, time_stats_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec time_stats_codec_spec = {
    .name = "tokenwire._core.TimeStatsCodec",
    .basicsize = sizeof(time_stats_codec),
    .flags = FINAL_TYPE | Py_TPFLAGS_HAVE_GC,
    .slots = slots,
};
