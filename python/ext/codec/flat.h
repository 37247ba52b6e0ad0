/* Messages whose every field is None, a flag, a number, a short string, a short list of those or an
 * enum's member, as most control messages are. Setting up an encoder or a decoder would cost as
 * much as all the rest.
 *
 * Encoding and decoding give NULL, with no exception, for whatever is not such a
 * message, which is then for the usual way, as is every error. */
#ifndef TW_EXT_CODEC_FLAT_H
#define TW_EXT_CODEC_FLAT_H

#include "codec/decode_next.h"
#include "codec/encode_run.h"

enum {
    LONGEST_FLAT = 2048,
    FLAT_PAUSE = 32, /* messages of a class that are not tried, after one that was not flat */
};

TW_INLINE bool has_room_for_flat(const codec_core *core)
{
    return core->limits.max_frame >= LONGEST_FLAT && core->limits.max_depth >= 2;
}

TW_INLINE bool is_worth_trying(uint8_t *pause)
{
    if (TW_LIKELY(*pause == 0))
        return true;
    --*pause;
    return false;
}

TW_INLINE PyObject *encode_flat(codec_core *core, PyObject *value)
{
    binding *b = *core_recent_class(core, Py_TYPE(value));
    if (!b || b->cls != Py_TYPE(value) || !b->may_be_flat || !is_worth_trying(&b->flat_pause))
        return NULL;
    uint8_t frame[LONGEST_FLAT];
    const size_t count = b->record->count;
    uint8_t *p = copy_bytes(frame, b->opening);
    if (pack_fields(&p, frame + sizeof frame, b, value, 0, count, WITH_LISTS) < count) {
        b->flat_pause = FLAT_PAUSE;
        return NULL;
    }
    PyObject *bytes = new_bytes((tw_span){frame, (size_t)(p - frame)});
    if (TW_UNLIKELY(!bytes))
        PyErr_Clear();
    return bytes;
}

TW_INLINE bool is_worth_decoding_flat(const codec_core *core, opening *known, tw_span frame)
{
    const binding *b = binding_of(known->type);
    return !known->type->match && b->slots && !b->post_init && !b->cls->tp_finalize &&
           has_room_for_flat(core) && frame.size <= LONGEST_FLAT &&
           is_worth_trying(&known->flat_pause);
}

TW_INLINE PyObject *decode_flat(codec_core *core, opening *known, tw_span frame)
{
    const tw_type *type = known->type;
    const binding *b = binding_of(type);
    const uint8_t *p = frame.data + PyBytes_GET_SIZE(known->bytes), *end = frame.data + frame.size;
    known->flat_pause = FLAT_PAUSE;
    PyObject *record = b->cls->tp_alloc(b->cls, 0);
    if (TW_LIKELY(record &&
                  unpack_fields(core, &p, end, b, record, 0, type->count, WITH_LISTS) ==
                      type->count &&
                  p == end)) {
        known->flat_pause = 0;
        return record;
    }
    PyErr_Clear();
    Py_XDECREF(record);
    return NULL;
}

#endif
