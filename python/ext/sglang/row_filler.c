#include "sglang/row_filler.h"

static const char *const attribute_names[REQ_ATTRIBUTES] = {
    [REQ_RETURN_HIDDEN_STATES] = "return_hidden_states",
    [REQ_RETURN_ROUTED_EXPERTS] = "return_routed_experts",
    [REQ_RETURN_INDEXER_TOPK] = "return_indexer_topk",
    [REQ_RETURN_SAMPLING_MASK] = "return_sampling_mask",
    [REQ_FINISHED_REASON] = "finished_reason",
    [REQ_BEAM_GROUP] = "beam_group",
    [REQ_STREAM] = "stream",
    [REQ_SAMPLING_PARAMS] = "sampling_params",
    [REQ_OUTPUT_IDS] = "output_ids",
    [REQ_SEND_TOKEN_OFFSET] = "send_token_offset",
    [REQ_FINISHED_LEN] = "finished_len",
    [REQ_RETURN_LOGPROB] = "return_logprob",
    [REQ_CUSTOMIZED_INFO] = "customized_info",
    [REQ_REASONING_TOKENS] = "reasoning_tokens",
    [REQ_DETOKENIZE_HEADER_SENT] = "detokenize_header_sent",
    [REQ_RETRACTION_COUNT] = "retraction_count",
    [REQ_STATS_RETRACTION_COUNT] = "request_stats_retraction_count",
    [REQ_ORIGIN_INPUT_IDS] = "origin_input_ids",
    [REQ_MULTIMODAL_INPUTS] = "multimodal_inputs",
    [REQ_MM_TOKEN_COUNTS_READY] = "mm_token_counts_ready",
    [REQ_CACHED_TOKENS_DEVICE] = "cached_tokens_device",
    [REQ_CACHED_TOKENS_HOST] = "cached_tokens_host",
    [REQ_CACHED_TOKENS_STORAGE] = "cached_tokens_storage",
};

static const char *const other_names[ROW_NAMES] = {
    [NAME_OUTPUT_REQS] = "output_reqs",
    [NAME_OUTPUT_IDS_OFFSETS] = "output_ids_offsets",
    [NAME_REASONING_TOKENS] = "reasoning_tokens",
    [NAME_COMPLETION_TOKENS] = "completion_tokens",
    [NAME_PROMPT_TOKENS] = "prompt_tokens",
    [NAME_CACHED_TOKENS_SPLIT] = "cached_tokens_split",
    [NAME_OUTPUT_IDS_FLAT] = "output_ids_flat",
    [NAME_CUSTOMIZED_INFO] = "customized_info",
    [NAME_IS_REQUEST_LEVEL_KEY] = "is_request_level_customized_info_key",
    [NAME_DEFAULT_STREAM_INTERVAL] = "default_stream_interval",
    [NAME_DEFAULT_FORCE_STREAM_INTERVAL] = "default_force_stream_interval",
    [NAME_STREAM_INTERVAL] = "stream_interval",
    [NAME_STOP_STRS] = "stop_strs",
    [NAME_CHECK_STOP_PREFIX] = "check_match_stop_str_prefix",
};

static const char *const sink_names[ROW_SINKS] = {
    [SINK_DETOKENIZER] = "DETOKENIZER", [SINK_TOKENIZER] = "TOKENIZER", [SINK_RUST] = "RUST"};

/* Grouping */

/* Whether a request is unfinished, is in no beam search, and adds no column to the batch. */
static bool may_join_run(row_filler *self, PyObject *dict)
{
    for (size_t i = 0; i < REQ_BATCH_OPTIONS; i++) {
        if (!is_off(attribute_in(&self->attributes[i], dict)))
            return false;
    }
    return attribute_in(&self->attributes[REQ_FINISHED_REASON], dict) == Py_None &&
           attribute_in(&self->attributes[REQ_BEAM_GROUP], dict) == Py_None;
}

/* Appends `req` to `items`, or to `*run`. That is the last of `items` if it is a run, or NULL. */
static bool group_request(row_filler *self, PyObject *req, PyObject *items, PyObject **run)
{
    bool joins = false;
    if (Py_IS_TYPE(req, self->req_class)) {
        PyObject *dict = PyObject_GenericGetDict(req, NULL);
        if (!dict)
            return false;
        joins = may_join_run(self, dict);
        Py_DECREF(dict);
    }
    if (!joins) {
        Py_CLEAR(*run);
        return PyList_Append(items, req) == 0;
    }
    if (!*run) {
        *run = PyObject_CallOneArg(self->new_run, (PyObject *)self);
        if (!*run || PyList_Append(items, *run) < 0)
            return false;
    }
    return PyList_Append(*run, req) == 0;
}

static PyObject *filler_group(row_filler *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "group() needs the requests, and the one to skip");
    PyObject *reqs = PySequence_Fast(args[0], "the requests must be iterable");
    PyObject *items = reqs ? PyList_New(0) : NULL;
    PyObject *run = NULL;
    for (Py_ssize_t i = 0; items && i < PySequence_Fast_GET_SIZE(reqs); i++) {
        PyObject *req = Py_NewRef(PySequence_Fast_GET_ITEM(reqs, i));
        if (req != args[1] && !group_request(self, req, items, &run))
            Py_CLEAR(items);
        Py_DECREF(req);
    }
    Py_XDECREF(run);
    Py_XDECREF(reqs);
    return items;
}

static PyObject *filler_fill(row_filler *self, PyObject *const *args, Py_ssize_t count)
{
    if (count != 3 || !PyList_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "fill() needs an accumulator, a list and a function");
    return fill_rows(self, args[0], args[1], args[2]) ? Py_NewRef(Py_None) : NULL;
}

/* The type */

static bool set_names(row_filler *self)
{
    for (size_t i = 0; i < ROW_NAMES; i++) {
        self->names[i] = PyUnicode_InternFromString(other_names[i]);
        if (!self->names[i])
            return false;
    }
    for (size_t i = 0; i < REQ_ATTRIBUTES; i++) {
        PyObject *name = PyUnicode_FromString(attribute_names[i]);
        const bool ok = name && attribute_init(&self->attributes[i], self->req_class, name);
        Py_XDECREF(name);
        if (!ok)
            return false;
    }
    self->req_keyword = Py_BuildValue("(N)", PyUnicode_InternFromString("req"));
    return self->req_keyword != NULL;
}

static bool set_sink(row_filler *self, const char *name)
{
    for (self->sink = 0; self->sink < ROW_SINKS; self->sink++) {
        if (strcmp(name, sink_names[self->sink]) == 0)
            return true;
    }
    PyErr_Format(PyExc_TypeError, "the output sink %s is unknown", name);
    return false;
}

static bool set_copied_columns(row_filler *self, PyObject *sources)
{
    PyObject *name, *source;
    for (Py_ssize_t position = 0; PyDict_Next(sources, &position, &name, &source);) {
        if (self->copied_count == MAX_COPIED_COLUMNS) {
            PyErr_Format(PyExc_ValueError, "at most %d columns can be copied", MAX_COPIED_COLUMNS);
            return false;
        }
        copied_column *column = &self->copied[self->copied_count++];
        column->name = Py_NewRef(name);
        if (!attribute_init(&column->source, self->req_class, source))
            return false;
    }
    return true;
}

static PyObject *filler_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs))
{
    PyObject *req_class, *new_run, *copied, *nones, *empties;
    const char *sink;
    if (!PyArg_ParseTuple(args, "O!OsO!O!O!", &PyType_Type, &req_class, &new_run, &sink,
                          &PyDict_Type, &copied, &PyTuple_Type, &nones, &PyTuple_Type, &empties))
        return NULL;
    row_filler *self = (row_filler *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->req_class = (PyTypeObject *)Py_NewRef(req_class);
    self->new_run = Py_NewRef(new_run);
    self->none_columns = Py_NewRef(nones);
    self->empty_columns = Py_NewRef(empties);
    const module_state *state = PyType_GetModuleState(type);
    if (!set_names(self) || !set_sink(self, sink) || !set_copied_columns(self, copied) ||
        !token_arrays_probe(&self->arrays, state->array_type))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void filler_dealloc(row_filler *self)
{
    for (size_t i = 0; i < ROW_NAMES; i++)
        Py_XDECREF(self->names[i]);
    for (size_t i = 0; i < REQ_ATTRIBUTES; i++)
        Py_XDECREF(self->attributes[i].name);
    for (size_t i = 0; i < self->copied_count; i++) {
        Py_DECREF(self->copied[i].name);
        Py_XDECREF(self->copied[i].source.name);
    }
    Py_XDECREF(self->req_keyword);
    Py_DECREF(self->req_class);
    Py_DECREF(self->new_run);
    Py_DECREF(self->none_columns);
    Py_DECREF(self->empty_columns);
    free_instance(self);
}

static PyMethodDef filler_methods[] = {
    {"group", AS_METHOD(filler_group), METH_FASTCALL, NULL},
    {"fill", AS_METHOD(filler_fill), METH_FASTCALL, NULL},
    {0},
};

static PyType_Slot filler_slots[] = {
    {Py_tp_new, filler_new}, {Py_tp_dealloc, filler_dealloc}, {Py_tp_methods, filler_methods}, {0}};

PyType_Spec row_filler_spec = {"tokenwire._core.RowFiller", sizeof(row_filler), 0, FINAL_TYPE,
                               filler_slots};
