#include "wire/buffer.h"

#include <inttypes.h>
#include <stdlib.h>

static size_t array_item_size(tw_span typecode)
{
    /* clang-format off */
    switch (typecode.size == 1 ? typecode.data[0] : 0) {
    case 'b': case 'B':                               return 1;
    case 'h': case 'H':                               return 2;
    case 'i': case 'I': case 'f': case 'u': case 'w': return 4;
    case 'l': case 'L': case 'q': case 'Q': case 'd': return 8;
    default:                                          return 0;
    }
    /* clang-format on */
}

/* The first run of digits in `text`, or 0 if there is none or it is absurd. */
static size_t first_number(tw_span text)
{
    size_t i = 0, number = 0;
    while (i < text.size && (text.data[i] < '0' || text.data[i] > '9'))
        i++;
    for (; i < text.size && text.data[i] >= '0' && text.data[i] <= '9'; i++) {
        number = 10 * number + (size_t)(text.data[i] - '0');
        if (number > UINT32_MAX)
            return 0;
    }
    return number;
}

/* PyTorch names a dtype by its bits, and packs those under eight into one byte. */
static size_t tensor_item_size(tw_span name)
{
    return tw_span_is(name, "bool") ? 1 : (first_number(name) + 7) / 8;
}

static bool has_byte_order(tw_span text)
{
    return text.size > 0 && text.data[0] && strchr("<>|", text.data[0]);
}

/* numpy writes byte order, kind and size. The size counts bytes, or for 'U' code points. */
static size_t ndarray_item_size(tw_span text)
{
    if (text.size < 3 || !has_byte_order(text))
        return 0;
    return first_number(text) * (text.data[1] == 'U' ? 4 : 1);
}

size_t tw_item_size(tw_buffer_kind kind, tw_span dtype)
{
    if (kind == TW_BUFFER_ARRAY)
        return array_item_size(dtype);
    return kind == TW_BUFFER_TENSOR ? tensor_item_size(dtype) : ndarray_item_size(dtype);
}

#define NUMBERS "b1 i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 f16 c8 c16 c32"

bool tw_is_number_dtype(tw_span dtype)
{
    return has_byte_order(dtype) &&
           tw_span_among((tw_span){dtype.data + 1, dtype.size - 1}, NUMBERS);
}

bool tw_is_dtype(tw_buffer_kind kind, tw_span dtype)
{
    if (kind == TW_BUFFER_ARRAY)
        return array_item_size(dtype) > 0;
    if (tw_span_among(dtype,
                      "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 "
                      "float64 complex64 complex128 half float double short int long"))
        return true;
    if (kind == TW_BUFFER_TENSOR)
        return tw_span_among(dtype,
                             "bfloat16 complex32 float8_e4m3fn float8_e4m3fnuz float8_e5m2 "
                             "float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2 bits8 bits16 "
                             "bits1x8 bits2x4 bits4x2 int1 int2 int3 int4 int5 int6 int7 uint1 "
                             "uint2 uint3 uint4 uint5 uint6 uint7");
    /* Text, raw bytes or a time; a structure, which is JSON; or another library's class. */
    bool is_sized = has_byte_order(dtype) && dtype.size > 2 && strchr("SUVMm", dtype.data[1]);
    return is_sized || tw_is_number_dtype(dtype) || tw_span_among(dtype, NUMBERS) ||
           tw_span_starts(dtype, "{") || (dtype.size > 0 && memchr(dtype.data, '.', dtype.size));
}

static bool read_typecode(tw_reader *r, tw_buffer *buffer)
{
    tw_token token;
    if (!tw_expect(r, TW_STR, "a typecode", &token))
        return false;
    buffer->dtype = token.bytes;
    return true;
}

static bool read_shape(tw_reader *r, tw_buffer *buffer)
{
    tw_token token;
    if (!tw_expect(r, TW_ARRAY, "a shape", &token))
        return false;
    if (token.count > TW_MAX_DIMS)
        return TW_READER_FAIL(r, TW_ERR_LIMIT, "a shape has %zu dimensions; the limit is %d",
                              token.count, TW_MAX_DIMS);
    buffer->ndim = token.count;
    for (size_t i = 0; i < buffer->ndim; i++) {
        if (!tw_expect_uint(r, INT64_MAX, "a dimension", &buffer->shape[i]))
            return false;
    }
    return true;
}

bool tw_read_shape_and_dtype(tw_reader *r, tw_buffer *buffer)
{
    return read_shape(r, buffer) && tw_expect_name(r, "a dtype", &buffer->dtype);
}

/* Reads what comes first in every dialect: the typecode, or the shape and the dtype. */
static bool read_layout(tw_reader *r, tw_buffer_kind kind, tw_buffer *buffer)
{
    buffer->kind = kind;
    buffer->device = buffer->data = (tw_span){0};
    buffer->pooled = false;
    return kind == TW_BUFFER_ARRAY ? read_typecode(r, buffer) : tw_read_shape_and_dtype(r, buffer);
}

bool tw_read_slot_part(tw_reader *r, tw_slot_part *part)
{
    return tw_expect_uint(r, UINT64_MAX, "a slot's token", &part->token) &&
           tw_expect_uint(r, INT64_MAX, "an offset", &part->offset) &&
           tw_expect_uint(r, INT64_MAX, "a size", &part->size);
}

bool tw_next_slot_part(tw_reader *r, tw_slot_part *part)
{
    return tw_find_form(r, TW_FORM_POOLED) && tw_read_slot_part(r, part);
}

static bool read_data(tw_reader *r, tw_buffer *buffer)
{
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(r, &token, &head))
        return false;
    if (token.family == TW_BIN) {
        buffer->data = token.bytes;
        return true;
    }
    if (head.form != TW_FORM_POOLED || buffer->kind == TW_BUFFER_ARRAY)
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "a buffer's data must be bytes, not %s",
                              tw_family_name(token.family));
    buffer->pooled = true;
    return tw_read_slot_part(r, &buffer->part);
}

static bool check_array(const tw_reader *r, tw_buffer *buffer)
{
    size_t item_size = array_item_size(buffer->dtype);
    if (item_size == 0)
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "an array has an unknown typecode");
    if (buffer->data.size & (item_size - 1))
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "%zu bytes are not whole items of %zu bytes",
                              buffer->data.size, item_size);
    buffer->ndim = 1;
    buffer->shape[0] = buffer->data.size >> __builtin_ctzl(item_size);
    return true;
}

static bool check_size(const tw_reader *r, tw_buffer *buffer)
{
    if (buffer->kind == TW_BUFFER_ARRAY)
        return check_array(r, buffer);

    uint64_t elements = 1;
    for (size_t i = 0; i < buffer->ndim; i++) {
        if (__builtin_mul_overflow(elements, buffer->shape[i], &elements))
            return TW_READER_FAIL(r, TW_ERR_LIMIT, "the product of a shape overflows");
    }
    uint64_t size = buffer->pooled ? buffer->part.size : buffer->data.size;
    size_t item_size = tw_item_size(buffer->kind, buffer->dtype);
    bool fits = elements == 0 ? size == 0
                              : size >= elements && size % elements == 0 &&
                                    (item_size == 0 || size / elements == item_size);
    return fits || TW_READER_FAIL(r, TW_ERR_MALFORMED,
                                  "%" PRIu64 " bytes do not fit a shape of %" PRIu64
                                  " elements and its dtype",
                                  size, elements);
}

bool tw_read_buffer(tw_reader *r, tw_buffer_kind kind, size_t count, tw_buffer *buffer)
{
    bool has_device = kind == TW_BUFFER_TENSOR && count == 4;
    if (!has_device && count != (kind == TW_BUFFER_ARRAY ? 2 : 3))
        return TW_READER_FAIL(r, TW_ERR_MALFORMED, "a buffer cannot be an array of %zu items",
                              count);
    return read_layout(r, kind, buffer) && read_data(r, buffer) &&
           (!has_device || tw_expect_name(r, "a device", &buffer->device)) && check_size(r, buffer);
}

static bool read_metadata(tw_reader *r, tw_buffer_kind kind, tw_buffer *buffer)
{
    if (kind != TW_BUFFER_ARRAY) {
        tw_token token;
        if (!tw_expect(r, TW_ARRAY, "a buffer's metadata", &token))
            return false;
        if (token.count != (kind == TW_BUFFER_TENSOR ? 3 : 2))
            return TW_READER_FAIL(r, TW_ERR_MALFORMED, "a buffer's metadata cannot have %zu items",
                                  token.count);
    }
    return read_layout(r, kind, buffer) &&
           (kind != TW_BUFFER_TENSOR || tw_expect_name(r, "a device", &buffer->device)) &&
           tw_expect_end(r);
}

bool tw_read_buffer_ext(const tw_reader *r, const tw_token *ext, tw_buffer *buffer)
{
    tw_reader inner = tw_reader_of(ext->bytes, r->error);
    inner.start = r->start; /* so that errors give offsets in the frame */
    uint64_t length;
    tw_span metadata;
    if (!tw_read_big_endian(&inner, 4, &length) || !tw_read_bytes(&inner, length, &metadata))
        return false;
    tw_span data = {inner.pos, tw_reader_left(&inner)};

    inner.pos = metadata.data;
    inner.end = data.data;
    if (!read_metadata(&inner, (tw_buffer_kind)ext->ext_type, buffer))
        return false;
    buffer->data = data;
    return check_size(&inner, buffer);
}

static void write_layout(tw_writer *w, const tw_buffer *buffer)
{
    if (buffer->kind != TW_BUFFER_ARRAY) {
        tw_write_length(w, TW_ARRAY, buffer->ndim);
        for (size_t i = 0; i < buffer->ndim; i++)
            tw_write_uint(w, buffer->shape[i]);
    }
    tw_write_str(w, buffer->dtype);
}

static void write_ext(tw_writer *w, const tw_buffer *buffer)
{
    tw_writer metadata = tw_writer_on_heap(w->max_size, w->error);
    if (buffer->kind != TW_BUFFER_ARRAY)
        tw_write_length(&metadata, TW_ARRAY, buffer->kind == TW_BUFFER_TENSOR ? 3 : 2);
    write_layout(&metadata, buffer);
    if (buffer->kind == TW_BUFFER_TENSOR)
        tw_write_str(&metadata, buffer->device.size ? buffer->device : tw_span_of("cpu"));

    size_t length = tw_writer_size(&metadata);
    uint32_t prefix = __builtin_bswap32((uint32_t)length);
    tw_write_ext_head(w, (int8_t)buffer->kind, sizeof prefix + length + buffer->data.size);
    tw_write_raw(w, (tw_span){(const uint8_t *)&prefix, sizeof prefix});
    tw_write_raw(w, (tw_span){metadata.start, length});
    tw_write_raw(w, buffer->data);
    free(metadata.start);
}

void tw_write_slot_part(tw_writer *w, tw_slot_part part)
{
    tw_write_form(w, TW_FORM_POOLED, 3);
    tw_write_uint(w, part.token);
    tw_write_uint(w, part.offset);
    tw_write_uint(w, part.size);
}

void tw_begin_buffer(tw_writer *w, tw_dialect dialect, const tw_buffer *buffer)
{
    size_t count = buffer->kind == TW_BUFFER_ARRAY ? 2 : buffer->device.size ? 4 : 3;
    if (dialect == TW_DIALECT_FORM)
        tw_write_form(w, tw_form_of_buffer(buffer->kind), count);
    else
        tw_write_length(w, TW_ARRAY, count);
    write_layout(w, buffer);
}

void tw_write_buffer(tw_writer *w, tw_dialect dialect, const tw_buffer *buffer)
{
    if (dialect == TW_DIALECT_EXT) {
        write_ext(w, buffer);
        return;
    }
    tw_begin_buffer(w, dialect, buffer);
    if (buffer->pooled)
        tw_write_slot_part(w, buffer->part);
    else
        tw_write_bin(w, buffer->data);
    if (buffer->kind != TW_BUFFER_ARRAY && buffer->device.size)
        tw_write_str(w, buffer->device);
}

void tw_write_token_array(tw_writer *w, tw_dialect dialect, const void *ids, size_t count)
{
    tw_write_buffer(w, dialect,
                    &(tw_buffer){TW_BUFFER_ARRAY, .dtype = tw_span_of("q"),
                                 .data = {ids, count * sizeof(int64_t)}});
}
