#include "pickle/buffers.h"

#include <stdlib.h>

#include "pickle/writer.h"

/* Pushes a function and opens its arguments. */
static void begin_call(tw_writer *w, const char *function)
{
    tw_pickle_name(w, tw_span_of(function));
    tw_pickle_op(w, TW_OP_MARK);
}

static void end_call(tw_writer *w)
{
    tw_pickle_op(w, TW_OP_TUPLE);
    tw_pickle_op(w, TW_OP_REDUCE);
}

static void write_numbers(tw_writer *w, const uint64_t *numbers, size_t count)
{
    tw_pickle_op(w, TW_OP_MARK);
    for (size_t i = 0; i < count; i++)
        tw_pickle_uint(w, numbers[i]);
    tw_pickle_op(w, TW_OP_TUPLE);
}

int tw_machine_format(tw_span typecode)
{
    static const uint8_t machine_formats[UINT8_MAX + 1] = {
        ['B'] = 0,  ['b'] = 1,  ['H'] = 2,  ['h'] = 4,  ['I'] = 6,  ['i'] = 8,  ['L'] = 10,
        ['Q'] = 10, ['l'] = 12, ['q'] = 12, ['f'] = 14, ['d'] = 16, ['u'] = 20, ['w'] = 20,
    };
    return typecode.size == 1 ? machine_formats[typecode.data[0]] : -1;
}

static void write_array(tw_writer *w, const tw_buffer *buffer)
{
    begin_call(w, "array._array_reconstructor");
    tw_pickle_name(w, tw_span_of("array.array"));
    tw_pickle_str(w, buffer->dtype);
    tw_pickle_int(w, tw_machine_format(buffer->dtype));
    tw_pickle_bytes(w, buffer->data);
    end_call(w);
}

bool tw_pickle_dtype(tw_writer *w, tw_buffer_kind kind, tw_span dtype)
{
    if (kind == TW_BUFFER_TENSOR ? !tw_is_dtype(kind, dtype) : !tw_is_number_dtype(dtype))
        return TW_FAIL(w->error, TW_ERR_UNSUPPORTED, 0, "the dtype \"%.*s\" cannot be pickled",
                       TW_SHOW(dtype));
    if (kind == TW_BUFFER_TENSOR) {
        tw_pickle_str(w, tw_span_of("torch"));
        tw_pickle_str(w, dtype);
        tw_pickle_op(w, TW_OP_STACK_GLOBAL);
        return true;
    }
    begin_call(w, "numpy.dtype");
    tw_pickle_str(w, (tw_span){dtype.data + 1, dtype.size - 1});
    tw_pickle_op(w, TW_OP_NEWFALSE);
    tw_pickle_op(w, TW_OP_NEWTRUE);
    end_call(w);

    /* version, byte order, subarray, names, fields, size, alignment, flags */
    tw_pickle_op(w, TW_OP_MARK);
    tw_pickle_int(w, 3);
    tw_pickle_str(w, (tw_span){dtype.data, 1});
    for (int i = 0; i < 3; i++)
        tw_pickle_op(w, TW_OP_NONE);
    tw_pickle_int(w, -1);
    tw_pickle_int(w, -1);
    tw_pickle_int(w, 0);
    tw_pickle_op(w, TW_OP_TUPLE);
    tw_pickle_op(w, TW_OP_BUILD);
    return true;
}

static void write_ndarray(tw_writer *w, const tw_buffer *buffer)
{
    begin_call(w, "numpy._core.numeric._frombuffer");
    tw_pickle_bytearray(w, buffer->data);
    tw_pickle_dtype(w, buffer->kind, buffer->dtype);
    write_numbers(w, buffer->shape, buffer->ndim);
    tw_pickle_str(w, tw_span_of("C"));
    end_call(w);
}

/* What torch.save puts before a storage's data: five pickles and the number of elements. */
static void write_storage_head(tw_writer *w, const tw_buffer *buffer)
{
    static const uint8_t magic[] = {0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19};
    const int version = 1001;
    const tw_span key = tw_span_of("0");
    const uint64_t size = buffer->data.size;

    tw_pickle_begin(w);
    tw_pickle_bigint(w, (tw_span){magic, sizeof magic});
    tw_pickle_op(w, TW_OP_STOP);

    tw_pickle_begin(w);
    tw_pickle_int(w, version);
    tw_pickle_op(w, TW_OP_STOP);

    tw_pickle_begin(w);
    tw_pickle_op(w, TW_OP_EMPTY_DICT); /* facts about the system, which nothing reads */
    tw_pickle_op(w, TW_OP_STOP);

    tw_pickle_begin(w);
    tw_pickle_op(w, TW_OP_MARK);
    tw_pickle_str(w, tw_span_of("storage"));
    tw_pickle_name(w, tw_span_of("torch.ByteStorage"));
    tw_pickle_str(w, key);
    tw_pickle_str(w, buffer->device.size ? buffer->device : tw_span_of("cpu"));
    tw_pickle_uint(w, size);
    tw_pickle_op(w, TW_OP_NONE);
    tw_pickle_op(w, TW_OP_TUPLE);
    tw_pickle_op(w, TW_OP_BINPERSID);
    tw_pickle_op(w, TW_OP_STOP);

    tw_pickle_begin(w);
    tw_pickle_op(w, TW_OP_EMPTY_LIST);
    tw_pickle_str(w, key);
    tw_pickle_op(w, TW_OP_APPEND);
    tw_pickle_op(w, TW_OP_STOP);

    tw_write_raw(w, (tw_span){(const uint8_t *)&size, sizeof size});
}

static void write_storage(tw_writer *w, const tw_buffer *buffer)
{
    tw_writer head = tw_writer_on_heap(w->max_size, w->error);
    write_storage_head(&head, buffer);
    begin_call(w, "torch.storage._load_from_bytes");
    tw_pickle_bytes_head(w, tw_writer_size(&head) + buffer->data.size);
    tw_write_raw(w, (tw_span){head.start, tw_writer_size(&head)});
    tw_write_raw(w, buffer->data);
    end_call(w);
    free(head.start);
}

/* Version 3 takes the dtype apart from the storage, so bytes serve for every dtype. */
static void write_tensor(tw_writer *w, const tw_buffer *buffer)
{
    uint64_t strides[TW_MAX_DIMS], stride = 1;
    for (size_t i = buffer->ndim; i > 0; i--) {
        strides[i - 1] = stride;
        stride *= buffer->shape[i - 1] ? buffer->shape[i - 1] : 1;
    }
    begin_call(w, "torch._utils._rebuild_tensor_v3");
    write_storage(w, buffer);
    tw_pickle_int(w, 0); /* offset */
    write_numbers(w, buffer->shape, buffer->ndim);
    write_numbers(w, strides, buffer->ndim);
    tw_pickle_op(w, TW_OP_NEWFALSE);          /* requires_grad */
    begin_call(w, "collections.OrderedDict"); /* hooks */
    end_call(w);
    tw_pickle_dtype(w, buffer->kind, buffer->dtype);
    end_call(w);
}

bool tw_pickle_buffer(tw_writer *w, const tw_buffer *buffer)
{
    if (buffer->kind == TW_BUFFER_NDARRAY)
        write_ndarray(w, buffer);
    else if (buffer->kind == TW_BUFFER_ARRAY)
        write_array(w, buffer);
    else
        write_tensor(w, buffer);
    return w->error->status == TW_OK;
}
