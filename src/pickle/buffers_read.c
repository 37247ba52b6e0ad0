#include "pickle/buffers.h"

#include <stdio.h>
#include <stdlib.h>

#include "pickle/reader.h"

/* Elements that may lie in any order within their storage. Strides and offset count elements. */
typedef struct strided {
    tw_buffer buffer; /* its data is the storage */
    uint64_t strides[TW_MAX_DIMS], offset;
    char dtype[16]; /* an ndarray's, which no pickle has in one piece */
} strided;

/* Matching nodes. Each of these takes the NULL of an earlier mismatch. */

bool tw_node_names(const tw_node *node, const char *qualified)
{
    if (!node || node->kind != TW_NODE_GLOBAL)
        return false;
    tw_span module = node->items[0]->bytes;
    return strlen(qualified) > module.size && qualified[module.size] == '.' &&
           memcmp(qualified, module.data, module.size) == 0 &&
           tw_span_is(node->items[1]->bytes, qualified + module.size + 1);
}

static const tw_node *item(const tw_node *tuple, size_t index, tw_node_kind kind)
{
    if (!tuple || tuple->kind != TW_NODE_TUPLE || index >= tuple->count)
        return NULL;
    return tuple->items[index]->kind == kind ? tuple->items[index] : NULL;
}

static bool calls(const tw_node *call, const char *function)
{
    return call && tw_node_names(call->items[TW_CALL_CALLEE], function);
}

/* numpy 2 renamed its core. */
static bool calls_numpy(const tw_node *call, const char *in_version_1, const char *in_version_2)
{
    return calls(call, in_version_1) || calls(call, in_version_2);
}

static bool read_numbers(const tw_node *tuple, uint64_t *numbers, size_t *count)
{
    if (!tuple || tuple->count > TW_MAX_DIMS)
        return false;
    for (*count = 0; *count < tuple->count; ++*count) {
        const tw_node *number = item(tuple, *count, TW_NODE_INT);
        if (!number || number->integer < 0)
            return false;
        numbers[*count] = (uint64_t)number->integer;
    }
    return true;
}

/* Putting elements in C order */

/* False if an element lies outside the storage. */
static bool count_elements(const strided *s, size_t item_size, uint64_t *count)
{
    uint64_t last = s->offset, reach;
    *count = 1;
    for (size_t i = 0; i < s->buffer.ndim; i++) {
        if (__builtin_mul_overflow(*count, s->buffer.shape[i], count))
            return false;
    }
    for (size_t i = 0; *count > 0 && i < s->buffer.ndim; i++) {
        if (__builtin_mul_overflow(s->buffer.shape[i] - 1, s->strides[i], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    }
    return *count == 0 || last < s->buffer.data.size / item_size;
}

static bool is_contiguous(const strided *s)
{
    uint64_t expected = 1;
    for (size_t i = s->buffer.ndim; i > 0; i--) {
        if (s->buffer.shape[i - 1] > 1 && s->strides[i - 1] != expected)
            return false;
        expected *= s->buffer.shape[i - 1];
    }
    return true;
}

static void gather(const strided *s, size_t item_size, uint64_t count, uint8_t *out)
{
    uint64_t index[TW_MAX_DIMS] = {0}, at = s->offset;
    for (uint64_t n = 0; n < count; n++) {
        memcpy(out + n * item_size, s->buffer.data.data + at * item_size, item_size);
        for (size_t i = s->buffer.ndim; i > 0; i--) {
            at += s->strides[i - 1];
            if (++index[i - 1] < s->buffer.shape[i - 1])
                break;
            at -= index[i - 1] * s->strides[i - 1];
            index[i - 1] = 0;
        }
    }
}

static bool write_strided(tw_writer *w, const strided *s)
{
    tw_buffer buffer = s->buffer;
    size_t item_size = tw_item_size(buffer.kind, buffer.dtype);
    uint64_t count;
    if (item_size == 0 || !count_elements(s, item_size, &count) || count > w->max_size / item_size)
        return false;

    uint8_t *copy = NULL;
    buffer.data.size = count * item_size;
    if (count > 0 && is_contiguous(s)) {
        buffer.data.data += s->offset * item_size;
    } else if (count > 0 && tw_reserve(w, buffer.data.size)) {
        buffer.data.data = copy = malloc(buffer.data.size);
        if (!copy)
            return TW_NO_MEMORY(w->error);
        gather(s, item_size, count, copy);
    }
    if (w->error->status == TW_OK)
        tw_write_buffer(w, TW_DIALECT_FORM, &buffer);
    free(copy);
    return true;
}

/* array */

static bool write_array(tw_writer *w, const tw_node *args)
{
    const tw_node *typecode = item(args, 1, TW_NODE_STR), *data = item(args, 3, TW_NODE_BYTES);
    size_t item_size = typecode && data ? tw_item_size(TW_BUFFER_ARRAY, typecode->bytes) : 0;
    if (item_size == 0 || data->bytes.size % item_size != 0)
        return false;
    tw_buffer buffer = {.kind = TW_BUFFER_ARRAY, .dtype = typecode->bytes, .data = data->bytes};
    tw_write_buffer(w, TW_DIALECT_FORM, &buffer);
    return true;
}

/* PyTorch */

static const char *storage_dtype(const tw_node *storage_class)
{
    static const char *const dtypes[][2] = {
        {"torch.FloatStorage", "float32"},
        {"torch.BFloat16Storage", "bfloat16"},
        {"torch.HalfStorage", "float16"},
        {"torch.DoubleStorage", "float64"},
        {"torch.LongStorage", "int64"},
        {"torch.IntStorage", "int32"},
        {"torch.ShortStorage", "int16"},
        {"torch.CharStorage", "int8"},
        {"torch.ByteStorage", "uint8"},
        {"torch.BoolStorage", "bool"},
        {"torch.ComplexFloatStorage", "complex64"},
        {"torch.ComplexDoubleStorage", "complex128"},
    };
    for (size_t i = 0; i < TW_COUNT(dtypes); i++) {
        if (tw_node_names(storage_class, dtypes[i][0]))
            return dtypes[i][1];
    }
    return "";
}

/* Five pickles, of which the fourth names the storage; a 64-bit count; the data. */
static bool read_storage(tw_span blob, tw_limits limits, tw_buffer *buffer, tw_error *failure)
{
    tw_error error = {0};
    for (int i = 0; i < 5 && error.status == TW_OK; i++) {
        tw_unpickler u;
        tw_unpickler_init(&u, blob, limits, &error);
        const tw_node *root = tw_unpickle(&u);
        if (root && root->kind == TW_NODE_PERSISTENT) {
            const tw_node *device = item(root->items[0], 3, TW_NODE_STR);
            buffer->dtype = tw_span_of(storage_dtype(item(root->items[0], 1, TW_NODE_GLOBAL)));
            if (device && !tw_span_is(device->bytes, "cpu"))
                buffer->device = device->bytes;
        }
        blob = (tw_span){u.input.pos, tw_reader_left(&u.input)};
        tw_unpickler_reset(&u);
    }
    if (error.status == TW_ERR_MEMORY)
        return TW_NO_MEMORY(failure);
    if (error.status != TW_OK || blob.size < sizeof(uint64_t))
        return false;
    buffer->data = (tw_span){blob.data + sizeof(uint64_t), blob.size - sizeof(uint64_t)};
    return true;
}

/* The arguments are storage, offset, shape, strides, requires_grad, hooks and in version 3 a dtype.
 * One more would be flags that change what the elements mean. */
static bool write_tensor(tw_writer *w, const tw_node *args, bool has_dtype, tw_limits limits)
{
    const tw_node *storage = item(args, 0, TW_NODE_CALL), *offset = item(args, 1, TW_NODE_INT);
    const tw_node *dtype = item(args, 6, TW_NODE_GLOBAL);
    if (args->count != (has_dtype ? 7 : 6) || (has_dtype && !dtype) || !offset ||
        !calls(storage, "torch.storage._load_from_bytes"))
        return false;

    const tw_node *blob = item(storage->items[TW_CALL_ARGS], 0, TW_NODE_BYTES);
    strided s = {.buffer.kind = TW_BUFFER_TENSOR, .offset = (uint64_t)offset->integer};
    size_t stride_count;
    if (!blob || !read_storage(blob->bytes, limits, &s.buffer, w->error) ||
        !read_numbers(item(args, 2, TW_NODE_TUPLE), s.buffer.shape, &s.buffer.ndim) ||
        !read_numbers(item(args, 3, TW_NODE_TUPLE), s.strides, &stride_count) ||
        stride_count != s.buffer.ndim)
        return false;
    if (has_dtype)
        s.buffer.dtype = dtype->items[1]->bytes;
    return write_strided(w, &s);
}

/* numpy */

/* Only the dtypes of numbers, which are all in a code and a byte order. */
static bool read_dtype(const tw_node *call, strided *s)
{
    if (!calls(call, "numpy.dtype"))
        return false;
    const tw_node *code = item(call->items[TW_CALL_ARGS], 0, TW_NODE_STR);
    const tw_node *order = item(call->items[TW_CALL_STATE], 1, TW_NODE_STR);
    if (!code || !order || order->bytes.size != 1 || code->bytes.size < 2 ||
        code->bytes.size >= sizeof s->dtype || !tw_is_number_kind(code->bytes.data[0]))
        return false;
    s->dtype[0] = (char)order->bytes.data[0];
    memcpy(s->dtype + 1, code->bytes.data, code->bytes.size);
    s->buffer.kind = TW_BUFFER_NDARRAY;
    s->buffer.dtype = (tw_span){(const uint8_t *)s->dtype, 1 + code->bytes.size};
    return true;
}

static bool write_ndarray(tw_writer *w, const tw_node *data, const tw_node *dtype,
                          const tw_node *shape, bool fortran)
{
    strided s = {.buffer.kind = TW_BUFFER_NDARRAY};
    if (!data || !read_dtype(dtype, &s) || !read_numbers(shape, s.buffer.shape, &s.buffer.ndim))
        return false;
    s.buffer.data = data->bytes;
    uint64_t stride = 1;
    for (size_t n = 0; n < s.buffer.ndim; n++) {
        size_t i = fortran ? n : s.buffer.ndim - 1 - n;
        s.strides[i] = stride;
        stride *= s.buffer.shape[i];
    }
    return write_strided(w, &s);
}

/* data, dtype, shape, order */
static bool write_from_buffer(tw_writer *w, const tw_node *args)
{
    const tw_node *data = item(args, 0, TW_NODE_BYTEARRAY), *order = item(args, 3, TW_NODE_STR);
    return order && args->count == 4 &&
           write_ndarray(w, data ? data : item(args, 0, TW_NODE_BYTES), item(args, 1, TW_NODE_CALL),
                         item(args, 2, TW_NODE_TUPLE), tw_span_is(order->bytes, "F"));
}

/* version, shape, dtype, whether in Fortran order, data */
static bool write_reconstructed(tw_writer *w, const tw_node *state)
{
    const tw_node *fortran = item(state, 3, TW_NODE_BOOL);
    return fortran && write_ndarray(w, item(state, 4, TW_NODE_BYTES), item(state, 2, TW_NODE_CALL),
                                    item(state, 1, TW_NODE_TUPLE), fortran->integer);
}

/* As a native frame has it: an object such as numpy.float32, whose state is the number. */
static bool write_scalar(tw_writer *w, const tw_node *args)
{
    const tw_node *data = item(args, 1, TW_NODE_BYTES);
    strided s;
    union {
        uint64_t bits;
        float narrow;
        double wide;
    } value = {0};
    if (!data || !read_dtype(item(args, 0, TW_NODE_CALL), &s))
        return false;
    char kind = s.dtype[1], name[32] = "numpy.bool";
    size_t size = data->bytes.size;
    if (s.dtype[0] == '>' || kind == 'c' || size > sizeof value || __builtin_popcountl(size) != 1 ||
        (kind == 'f' && size < sizeof(float)))
        return false;

    memcpy(&value, data->bytes.data, size);
    const char *family = kind == 'f' ? "float" : kind == 'u' ? "uint" : "int";
    if (kind != 'b')
        (void)snprintf(name, sizeof name, "numpy.%s%zu", family, 8 * size);
    tw_write_form(w, TW_FORM_OBJECT, 2);
    tw_write_str(w, tw_span_of(name));

    uint64_t sign = (uint64_t)1 << (8 * size - 1);
    if (kind == 'b')
        tw_write_bool(w, value.bits != 0);
    else if (kind == 'f')
        tw_write_float(w, size == sizeof(float) ? (double)value.narrow : value.wide);
    else if (kind == 'u')
        tw_write_uint(w, value.bits);
    else
        tw_write_int(w, (int64_t)((value.bits ^ sign) - sign));
    return true;
}

static bool write_dtype(tw_writer *w, const tw_node *call)
{
    strided s;
    if (!read_dtype(call, &s))
        return false;
    tw_write_form(w, TW_FORM_OBJECT, 2);
    tw_write_str(w, tw_span_of("numpy.dtype"));
    tw_write_str(w, s.buffer.dtype);
    return true;
}

bool tw_write_pickled_buffer(tw_writer *w, const tw_node *call, tw_limits limits)
{
    const tw_node *args = call->items[TW_CALL_ARGS];
    if (calls(call, "array._array_reconstructor"))
        return write_array(w, args);
    if (calls(call, "torch._utils._rebuild_tensor_v2"))
        return write_tensor(w, args, false, limits);
    if (calls(call, "torch._utils._rebuild_tensor_v3"))
        return write_tensor(w, args, true, limits);
    if (calls_numpy(call, "numpy.core.numeric._frombuffer", "numpy._core.numeric._frombuffer"))
        return write_from_buffer(w, args);
    if (calls_numpy(call, "numpy.core.multiarray._reconstruct",
                    "numpy._core.multiarray._reconstruct"))
        return write_reconstructed(w, call->items[TW_CALL_STATE]);
    if (calls_numpy(call, "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"))
        return write_scalar(w, args);
    return write_dtype(w, call);
}
