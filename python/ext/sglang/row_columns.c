/* The steady case of `_GenerationStreamAccumulator.accept`, which adds a request's row to a batch.
 *
 * Nothing is changed for a request until all that it needs has been read and has the usual types.
 * Otherwise `accept` gets the request, and does with it whatever it would have done. */
#include "sglang/row_filler.h"

#include "wire/writer.h"

typedef enum row_verdict {
    ROW_FAILED, /* with an exception */
    ROW_NONE,   /* the request sends nothing in this step */
    ROW_STEADY,
    ROW_FOR_SGLANG,
} row_verdict;

/* The accumulator, while a run is written to it. Cells that differ from row to row are appended at
 * once. Tokens and blank cells are pending until `flush` appends them in bulk. */
typedef struct batch {
    row_filler *filler;
    PyObject *accumulator;
    PyObject *computed[COMPUTED_COLUMNS], *copied[MAX_COPIED_COLUMNS]; /* NULL until it is open */
    PyObject *flat_tokens;
    Py_ssize_t stream_interval, whole_interval;
    Py_ssize_t token_count; /* with those that are pending */
    Py_ssize_t pending_rows;
    tw_writer pending_tokens;
    tw_error error;
} batch;

/* A steady row. What it points to is borrowed, and lasts until Python code runs. */
typedef struct row {
    tw_span new_tokens;
    Py_ssize_t length, reasoning_tokens, prompt_tokens;
    PyObject *copied[MAX_COPIED_COLUMNS];
    PyObject *cached_by_tier[3];
} row;

TW_INLINE PyObject *get(const batch *b, PyObject *dict, req_attribute attribute)
{
    return attribute_in(&b->filler->attributes[attribute], dict);
}

static PyObject *member(const batch *b, row_name name)
{
    return PyObject_GetAttr(b->accumulator, b->filler->names[name]);
}

/* Deciding */

/* The number of the request's tokens, or -1 if they are not in an array of the usual kind. */
TW_INLINE Py_ssize_t output_length(const batch *b, PyObject *dict, tw_span *tokens)
{
    PyObject *ids = get(b, dict, REQ_OUTPUT_IDS);
    const bool is_usual = ids && token_array_data(&b->filler->arrays, ids, tokens);
    return is_usual ? (Py_ssize_t)(tokens->size / sizeof(int64_t)) : -1;
}

/* Whether a row that is due would have nothing in it but tokens and counts. */
static bool has_only_tokens(const batch *b, PyObject *dict)
{
    if (!is_off(get(b, dict, REQ_RETURN_LOGPROB)) || get(b, dict, REQ_FINISHED_LEN) != Py_None ||
        get(b, dict, REQ_CUSTOMIZED_INFO) != Py_None)
        return false;
    if (b->filler->sink == SINK_RUST)
        return get(b, dict, REQ_MULTIMODAL_INPUTS) == Py_None ||
               get(b, dict, REQ_MM_TOKEN_COUNTS_READY) == Py_True;
    if (b->filler->sink == SINK_DETOKENIZER && get(b, dict, REQ_DETOKENIZE_HEADER_SENT) != Py_True)
        return false;
    /* Statistics go with the first row, and with the first after each retraction. */
    const Py_ssize_t retractions = count_of(get(b, dict, REQ_RETRACTION_COUNT));
    return retractions >= 0 && retractions == count_of(get(b, dict, REQ_STATS_RETRACTION_COUNT));
}

/* A stream holds its tokens back while their text may be the start of a stop string. Only SGLang's
 * method can tell, since it needs the tokenizer. */
static row_verdict judge_stop_strings(const batch *b, PyObject *req, PyObject *params)
{
    PyObject *stops = PyObject_GetAttr(params, b->filler->names[NAME_STOP_STRS]);
    if (!stops)
        return ROW_FAILED;
    const bool has_none = stops == Py_None || (PyList_CheckExact(stops) && Py_SIZE(stops) == 0);
    Py_DECREF(stops);
    if (has_none)
        return ROW_STEADY;
    PyObject *result = PyObject_CallMethodNoArgs(req, b->filler->names[NAME_CHECK_STOP_PREFIX]);
    const int holds_back = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    if (holds_back < 0)
        return ROW_FAILED;
    return holds_back ? ROW_NONE : ROW_STEADY;
}

static row_verdict judge_stream(const batch *b, PyObject *req, PyObject *dict, PyObject *params)
{
    PyObject *asked = PyObject_GetAttr(params, b->filler->names[NAME_STREAM_INTERVAL]);
    if (!asked)
        return ROW_FAILED;
    Py_ssize_t interval = asked == Py_None ? 0 : count_of(asked);
    Py_DECREF(asked);
    if (interval == 0)
        interval = b->stream_interval;
    if (interval != 1) {
        tw_span tokens;
        const Py_ssize_t length = output_length(b, dict, &tokens);
        const Py_ssize_t sent = count_of(get(b, dict, REQ_SEND_TOKEN_OFFSET));
        if (interval < 1 || length < 0 || sent < 0)
            return ROW_FOR_SGLANG;
        const bool is_first = sent == 0 && length > 0;
        if (length - sent < interval && !is_first)
            return ROW_NONE;
    }
    return has_only_tokens(b, dict) ? judge_stop_strings(b, req, params) : ROW_FOR_SGLANG;
}

static row_verdict judge_whole_answer(const batch *b, PyObject *dict)
{
    tw_span tokens;
    const Py_ssize_t length = output_length(b, dict, &tokens);
    if (length < 0 || b->whole_interval < 1)
        return ROW_FOR_SGLANG;
    if (length % b->whole_interval != 0)
        return ROW_NONE;
    return has_only_tokens(b, dict) ? ROW_STEADY : ROW_FOR_SGLANG;
}

static row_verdict judge(const batch *b, PyObject *req, PyObject *dict)
{
    const PyObject *is_streamed = get(b, dict, REQ_STREAM);
    if (is_off(is_streamed))
        return judge_whole_answer(b, dict);
    PyObject *params = get(b, dict, REQ_SAMPLING_PARAMS);
    if (is_streamed != Py_True || !params)
        return ROW_FOR_SGLANG;
    Py_INCREF(params);
    const row_verdict verdict = judge_stream(b, req, dict, params);
    Py_DECREF(params);
    return verdict;
}

/* Reading and writing a row */

/* The Rust front end gets the sizes of the prompt with every row. */
static bool read_prompt_sizes(const batch *b, PyObject *dict, row *r)
{
    PyObject *prompt = get(b, dict, REQ_ORIGIN_INPUT_IDS);
    if (!prompt || !(PyList_CheckExact(prompt) || Py_IS_TYPE(prompt, b->filler->arrays.cls)))
        return false;
    r->prompt_tokens = Py_SIZE(prompt);
    r->cached_by_tier[0] = get(b, dict, REQ_CACHED_TOKENS_DEVICE);
    r->cached_by_tier[1] = get(b, dict, REQ_CACHED_TOKENS_HOST);
    r->cached_by_tier[2] = get(b, dict, REQ_CACHED_TOKENS_STORAGE);
    for (size_t i = 0; i < TW_COUNT(r->cached_by_tier); i++) {
        if (!r->cached_by_tier[i])
            return false;
    }
    return true;
}

/* False if the request has a value of an unusual kind. */
static bool read_row(const batch *b, PyObject *dict, row *r)
{
    tw_span tokens = {0};
    r->length = output_length(b, dict, &tokens);
    r->reasoning_tokens = count_of(get(b, dict, REQ_REASONING_TOKENS));
    const Py_ssize_t sent = count_of(get(b, dict, REQ_SEND_TOKEN_OFFSET));
    if (sent < 0 || sent > r->length || r->reasoning_tokens < 0)
        return false;
    const size_t skipped = (size_t)sent * sizeof(int64_t);
    r->new_tokens = (tw_span){skipped ? tokens.data + skipped : tokens.data, tokens.size - skipped};
    for (size_t i = 0; i < b->filler->copied_count; i++) {
        r->copied[i] = attribute_in(&b->filler->copied[i].source, dict);
        if (!r->copied[i])
            return false;
    }
    return b->filler->sink != SINK_RUST || read_prompt_sizes(b, dict, r);
}

/* Takes over the reference to `cell`, which may be NULL. */
TW_INLINE bool append_new(PyObject *column, PyObject *cell)
{
    const bool ok = cell && PyList_Append(column, cell) == 0;
    Py_XDECREF(cell);
    return ok;
}

static bool write_prompt_sizes(const batch *b, const row *r)
{
    if (!append_new(b->computed[NAME_PROMPT_TOKENS], PyLong_FromSsize_t(r->prompt_tokens)))
        return false;
    if (b->computed[NAME_CACHED_TOKENS_SPLIT] == Py_None)
        return true;
    /* Making a tuple may start the garbage collector, and so run Python code. */
    PyObject *device = Py_NewRef(r->cached_by_tier[0]), *host = Py_NewRef(r->cached_by_tier[1]),
             *storage = Py_NewRef(r->cached_by_tier[2]);
    return append_new(b->computed[NAME_CACHED_TOKENS_SPLIT],
                      Py_BuildValue("(NNN)", device, host, storage));
}

static bool write_row(batch *b, PyObject *req, PyObject *dict, const row *r)
{
    const row_filler *filler = b->filler;
    tw_write_raw(&b->pending_tokens, r->new_tokens);
    b->token_count += (Py_ssize_t)(r->new_tokens.size / sizeof(int64_t));
    b->pending_rows++;
    for (size_t i = 0; i < filler->copied_count; i++) {
        if (PyList_Append(b->copied[i], r->copied[i]) < 0)
            return false;
    }
    PyObject *length = PyLong_FromSsize_t(r->length);
    const bool ok =
        length && PyList_Append(b->computed[NAME_OUTPUT_REQS], req) == 0 &&
        append_new(b->computed[NAME_OUTPUT_IDS_OFFSETS], PyLong_FromSsize_t(b->token_count)) &&
        append_new(b->computed[NAME_REASONING_TOKENS],
                   PyLong_FromSsize_t(Py_MIN(r->reasoning_tokens, r->length))) &&
        (filler->sink == SINK_RUST
             ? write_prompt_sizes(b, r)
             : PyList_Append(b->computed[NAME_COMPLETION_TOKENS], length) == 0) &&
        PyDict_SetItem(dict, filler->attributes[REQ_SEND_TOKEN_OFFSET].name, length) == 0;
    Py_XDECREF(length);
    return ok;
}

/* What is appended in bulk */

/* A list that has `cell` so many times. */
static PyObject *repeated(PyObject *cell, Py_ssize_t count)
{
    PyObject *cells = PyList_New(count);
    for (Py_ssize_t i = 0; cells && i < count; i++)
        PyList_SET_ITEM(cells, i, Py_NewRef(cell));
    return cells;
}

/* Gives the pending rows `blank` in each of the named columns that this batch has. */
static bool flush_blanks(const batch *b, PyObject *names, PyObject *blank)
{
    PyObject *cells = NULL;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *column = PyObject_GetAttr(b->accumulator, PyTuple_GET_ITEM(names, i));
        ok = column != NULL;
        if (ok && column != Py_None) {
            cells = cells ? cells : repeated(blank, b->pending_rows);
            ok = cells && PyList_SetSlice(column, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, cells) == 0;
        }
        Py_XDECREF(column);
    }
    Py_XDECREF(cells);
    return ok;
}

/* The number of tokens in a row of the batch, which is counted from the last, or -1 on error. */
static Py_ssize_t tokens_in_row(const batch *b, Py_ssize_t from_last)
{
    PyObject *offsets = b->computed[NAME_OUTPUT_IDS_OFFSETS];
    const Py_ssize_t last = PyList_GET_SIZE(offsets) - 1 - from_last;
    if (last >= 1) {
        const Py_ssize_t start = count_of(PyList_GET_ITEM(offsets, last - 1));
        const Py_ssize_t end = count_of(PyList_GET_ITEM(offsets, last));
        if (start >= 0 && end >= start)
            return end - start;
    }
    PyErr_SetString(PyExc_ValueError, "the batch's token offsets do not match its rows");
    return -1;
}

/* Under another request's key of `customized_info`, a row has None for each of its tokens. It has
 * an empty list if the key holds one value for a whole request. */
static bool flush_customized_key(const batch *b, PyObject *key, PyObject *column)
{
    PyObject *result =
        PyObject_CallMethodOneArg(b->accumulator, b->filler->names[NAME_IS_REQUEST_LEVEL_KEY], key);
    const int is_request_level = result ? PyObject_IsTrue(result) : -1;
    Py_XDECREF(result);
    bool ok = is_request_level >= 0;
    for (Py_ssize_t from_last = b->pending_rows - 1; ok && from_last >= 0; from_last--) {
        const Py_ssize_t count = is_request_level ? 0 : tokens_in_row(b, from_last);
        ok = count >= 0 && append_new(column, repeated(Py_None, count));
    }
    return ok;
}

static bool flush_customized_info(const batch *b)
{
    PyObject *info = member(b, NAME_CUSTOMIZED_INFO);
    PyObject *items = info ? PyDict_Items(info) : NULL;
    bool ok = items != NULL;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(items); i++) {
        PyObject *item = PyList_GET_ITEM(items, i);
        ok = flush_customized_key(b, PyTuple_GET_ITEM(item, 0), PyTuple_GET_ITEM(item, 1));
    }
    Py_XDECREF(items);
    Py_XDECREF(info);
    return ok;
}

static bool flush_tokens(batch *b)
{
    if (!tw_writer_finish(&b->pending_tokens))
        return raise_core_error(PyExc_MemoryError, &b->error) != NULL;
    const module_state *state = PyType_GetModuleState(Py_TYPE(b->filler));
    PyObject *bytes = bytes_of_span(tw_written(&b->pending_tokens));
    PyObject *result =
        bytes ? PyObject_CallMethodOneArg(b->flat_tokens, state->str_frombytes, bytes) : NULL;
    b->pending_tokens.pos = b->pending_tokens.start;
    Py_XDECREF(bytes);
    Py_XDECREF(result);
    return result != NULL;
}

static bool flush(batch *b)
{
    if (b->pending_rows == 0)
        return true;
    /* One empty list serves for every cell. Nothing changes a batch between here and its frame. */
    PyObject *empty = PyList_New(0);
    const bool ok = empty && flush_tokens(b) && flush_blanks(b, b->filler->none_columns, Py_None) &&
                    flush_blanks(b, b->filler->empty_columns, empty) && flush_customized_info(b);
    Py_XDECREF(empty);
    b->pending_rows = 0;
    return ok;
}

/* A run */

/* An interval that is no count becomes -1, which leaves the rows that it governs to SGLang. */
static bool read_interval(const batch *b, row_name name, Py_ssize_t *interval)
{
    PyObject *value = member(b, name);
    *interval = count_of(value);
    Py_XDECREF(value);
    return value != NULL;
}

static bool open_batch(batch *b)
{
    for (row_name name = 0; name < COMPUTED_COLUMNS; name++) {
        b->computed[name] = member(b, name);
        if (!b->computed[name])
            return false;
    }
    for (size_t i = 0; i < b->filler->copied_count; i++) {
        b->copied[i] = PyObject_GetAttr(b->accumulator, b->filler->copied[i].name);
        if (!b->copied[i])
            return false;
    }
    b->flat_tokens = member(b, NAME_OUTPUT_IDS_FLAT);
    b->token_count = b->flat_tokens ? PyObject_Length(b->flat_tokens) : -1;
    return b->token_count >= 0 &&
           read_interval(b, NAME_DEFAULT_STREAM_INTERVAL, &b->stream_interval) &&
           read_interval(b, NAME_DEFAULT_FORCE_STREAM_INTERVAL, &b->whole_interval);
}

static void close_batch(batch *b)
{
    for (size_t i = 0; i < COMPUTED_COLUMNS; i++)
        Py_XDECREF(b->computed[i]);
    for (size_t i = 0; i < b->filler->copied_count; i++)
        Py_XDECREF(b->copied[i]);
    Py_XDECREF(b->flat_tokens);
    free(b->pending_tokens.start);
}

static bool hand_to_sglang(batch *b, PyObject *req, PyObject *accept)
{
    PyObject *args[] = {b->accumulator, req};
    PyObject *result =
        flush(b) ? PyObject_Vectorcall(accept, args, 1, b->filler->req_keyword) : NULL;
    b->token_count = result ? PyObject_Length(b->flat_tokens) : -1;
    Py_XDECREF(result);
    return b->token_count >= 0;
}

static bool add_request(batch *b, PyObject *req, PyObject *accept)
{
    PyObject *dict = PyObject_GenericGetDict(req, NULL);
    const row_verdict verdict = dict ? judge(b, req, dict) : ROW_FAILED;
    bool ok = verdict == ROW_NONE;
    row r;
    if (verdict == ROW_STEADY && read_row(b, dict, &r))
        ok = write_row(b, req, dict, &r);
    else if (verdict == ROW_STEADY || verdict == ROW_FOR_SGLANG)
        ok = hand_to_sglang(b, req, accept);
    Py_XDECREF(dict);
    return ok;
}

bool fill_rows(row_filler *filler, PyObject *accumulator, PyObject *run, PyObject *accept)
{
    batch b = {.filler = filler, .accumulator = accumulator};
    tw_error_clear(&b.error);
    b.pending_tokens = tw_writer_on_heap(PTRDIFF_MAX, &b.error);
    bool ok = open_batch(&b);
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(run); i++) {
        PyObject *req = Py_NewRef(PyList_GET_ITEM(run, i));
        ok = add_request(&b, req, accept);
        Py_DECREF(req);
    }
    ok = ok && flush(&b);
    close_batch(&b);
    return ok;
}
