#include "wire/permuted.h"

#include "wire/strided.h"

tw_buffer_kind tw_buffer_of_class(tw_span name)
{
    if (tw_span_is(name, "torch.Tensor"))
        return TW_BUFFER_TENSOR;
    return tw_span_is(name, "numpy.ndarray") ? TW_BUFFER_NDARRAY : TW_BUFFER_NONE;
}

/* Takes the next pair of a map, which must have this key. */
static bool take_value(tw_wire_cursor *pairs, const char *key, tw_item *value)
{
    return tw_take(pairs, value) && value->token.family == TW_STR &&
           tw_span_is(value->token.bytes, key) && tw_take(pairs, value);
}

/* They must name each of `ndim` dimensions once. */
static bool read_axes(tw_item *list, size_t ndim, uint8_t *axes)
{
    if (!tw_item_is_sequence(list) || list->inside.left != ndim)
        return false;
    uint64_t seen = 0;
    for (size_t i = 0; i < ndim; i++) {
        tw_item axis;
        if (!tw_take(&list->inside, &axis) || axis.token.family != TW_INT || axis.token.u >= ndim ||
            (seen >> axis.token.u & 1))
            return false;
        seen |= (uint64_t)1 << axis.token.u;
        axes[i] = (uint8_t)axis.token.u;
    }
    return true;
}

/* The size of the data tells it, even for a dtype that we do not know. 0 if no size would fit. */
static size_t item_size_of(const tw_buffer *buffer)
{
    uint64_t size = buffer->pooled ? buffer->part.size : buffer->data.size;
    for (size_t i = 0; i < buffer->ndim; i++)
        size = buffer->shape[i] > 0 && size % buffer->shape[i] == 0 ? size / buffer->shape[i] : 0;
    return size;
}

bool tw_read_permuted(tw_wire_cursor state, tw_buffer_kind kind, tw_permuted *value)
{
    tw_error ignored;
    tw_error_clear(&ignored);
    state.in.error = &ignored;
    tw_item map, axes, data;
    return tw_enter(&state, &map) && map.token.family == TW_MAP && map.inside.left == 4 &&
           take_value(&map.inside, "axes", &axes) && take_value(&map.inside, "data", &data) &&
           tw_item_buffer_kind(&data) == kind &&
           tw_item_buffer(&data, kind, &value->data, &ignored) &&
           read_axes(&axes, value->data.ndim, value->axes) && item_size_of(&value->data) > 0;
}

bool tw_unpermute(const tw_permuted *value, tw_arena *arena, tw_buffer *buffer)
{
    const tw_buffer *data = &value->data;
    uint64_t data_strides[TW_MAX_DIMS], strides[TW_MAX_DIMS], count = 1;
    for (size_t i = data->ndim; i > 0; i--) {
        data_strides[i - 1] = count;
        count *= data->shape[i - 1];
    }
    *buffer = *data;
    for (size_t i = 0; i < data->ndim; i++) {
        buffer->shape[i] = data->shape[value->axes[i]];
        strides[i] = data_strides[value->axes[i]];
    }
    if (data->pooled)
        return true;

    uint8_t *copy = tw_arena_alloc(arena, data->data.size, 1);
    if (!copy)
        return false;
    const tw_strided elements = {
        .storage = data->data, .ndim = data->ndim, .shape = buffer->shape, .strides = strides};
    tw_gather(&elements, item_size_of(data), count, copy);
    buffer->data.data = copy;
    return true;
}
