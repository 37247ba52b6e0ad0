/* What the native format adds to msgpack: the frame header, and forms for the values that
 * msgpack lacks. Both are arrays that open with an extension. See docs/wire-format.md. */
#ifndef TW_WIRE_NATIVE_H
#define TW_WIRE_NATIVE_H

#include "wire/reader.h"
#include "wire/writer.h"

enum {
    TW_NATIVE_EXT = 'T',
    TW_NATIVE_VERSION = 1,
    TW_HEADER_SIZE = 10, /* fixext8, type, version, flags, six bytes of fingerprint */
};

/* The numbers are the wire format. */
typedef enum tw_form {
    TW_FORM_NONE = 0,      /* a plain array; never written */
    TW_FORM_ANY = 1,       /* value: read it with no regard to the declared type */
    TW_FORM_TUPLE = 2,     /* items... */
    TW_FORM_SET = 3,       /* items... */
    TW_FORM_FROZENSET = 4, /* items... */
    TW_FORM_BIGINT = 5,    /* bin: two's complement, little-endian */
    TW_FORM_TEXT = 6,      /* bin: UTF-8 with lone surrogates */
    TW_FORM_BYTEARRAY = 7, /* bin */
    TW_FORM_ARRAY = 8,     /* the items of the tuple dialect: see wire/buffer.h */
    TW_FORM_TENSOR = 9,
    TW_FORM_NDARRAY = 10,
    TW_FORM_OBJECT = 11, /* class name, state */
    TW_FORM_TABLE = 12,  /* class name, keys, rows...: a list of objects of one class */
    TW_FORM_SHARED = 13, /* id, value */
    TW_FORM_REF = 14,    /* id of a TW_FORM_SHARED that ended earlier */
    TW_FORM_PICKLE = 15, /* bin */
    TW_FORM_POOLED = 16, /* the fields of a tw_slot_part, in place of a buffer's bin */
    TW_FORM_MESSAGE,     /* not a marker but a header: name, fields... */
} tw_form;

/* What a frame holds anywhere within it, so that a router need not look. */
enum {
    TW_FLAG_SHARED = 1,
    TW_FLAG_POOLED = 2,
};

enum {
    TW_FLAG_LAYOUT = 4, /* a bin follows the header; readers see it as tw_form_head.layout */
};

#define TW_FINGERPRINT_MASK (((uint64_t)1 << 48) - 1)

typedef struct tw_form_head {
    tw_form form;
    size_t count;         /* the items after the marker or header */
    unsigned flags;       /* TW_FORM_MESSAGE */
    uint64_t fingerprint; /* TW_FORM_MESSAGE; 0 if one untyped value follows, and no name */
    tw_span layout;       /* TW_FORM_MESSAGE: see schema/layout.h; no data if it has none */
} tw_form_head;

/* With the head of an array of `count` items just read: is it a form? */
TW_INLINE bool tw_at_form(const tw_reader *r, size_t count)
{
    return count > 0 && tw_reader_left(r) >= 2 && r->pos[1] == TW_NATIVE_EXT &&
           (r->pos[0] == TW_MP_FIXEXT1 || r->pos[0] == TW_MP_FIXEXT8);
}

/* Where tw_at_form holds, reads the marker or header, and checks that the form is known and has
 * a number of items that it may have. */
bool tw_read_form(tw_reader *r, size_t count, tw_form_head *head);

/* Reads a token and, if it opens a form, that too. Otherwise the form is TW_FORM_NONE. */
static inline bool tw_read_head(tw_reader *r, tw_token *token, tw_form_head *head)
{
    head->form = TW_FORM_NONE;
    return tw_read(r, token) && (token->family != TW_ARRAY || !tw_at_form(r, token->count) ||
                                 tw_read_form(r, token->count, head));
}

/* The same without moving, and without recording an error. */
bool tw_peek_head(const tw_reader *r, tw_token *token, tw_form_head *head);

/* Where the next value starts, inside any `any` and `shared` forms that wrap it. */
tw_reader tw_past_wrappers(const tw_reader *r);

/* Whether the next value is a map, which may be wrapped in that way. */
bool tw_at_map(const tw_reader *r);

static inline bool tw_form_holds_bytes(tw_form form)
{
    return (form >= TW_FORM_BIGINT && form <= TW_FORM_BYTEARRAY) || form == TW_FORM_PICKLE;
}

/* Reads on, at any depth, through the marker of the next such form, and returns where that form
 * starts. NULL at the end of the input or on an error. */
const uint8_t *tw_find_form(tw_reader *r, tw_form form);

/* The flags in a frame's header, and its layout; 0 and empty if it has none. */
unsigned tw_frame_flags(tw_span frame);
tw_span tw_frame_layout(tw_span frame);

/* Opens a form. The caller writes `count` items. */
void tw_write_form(tw_writer *w, tw_form form, size_t count);

/* Writes a scalar that is no extension. */
void tw_write_token(tw_writer *w, const tw_token *token);

/* Writes a form for which tw_form_holds_bytes holds. */
void tw_write_bytes_form(tw_writer *w, tw_form form, tw_span bytes);

/* Writes an integer of eight or more bytes of two's complement, as a plain one if it fits. */
void tw_write_bigint(tw_writer *w, tw_span number);

/* Opens an `object` form. The caller writes its state. */
void tw_write_object(tw_writer *w, tw_span class_name);

/* Opens a message with no flags set. The caller writes `count` items. */
void tw_write_header(tw_writer *w, uint64_t fingerprint, size_t count);

/* The same with a layout, unless that is empty. */
void tw_write_described_header(tw_writer *w, uint64_t fingerprint, tw_span layout, size_t count);

/* Adds to the layout of the frame that is the writer's output. What follows it has to move. */
void tw_add_to_layout(tw_writer *w, tw_span entries);

/* Adds flags to the header that opens the writer's output. */
void tw_set_frame_flags(tw_writer *w, unsigned flags);

/* A value that turned out to be referenced again after it was written. */
typedef struct tw_share {
    size_t offset;
    uint32_t id;
    tw_form form; /* that a declared buffer must become, since no type applies to what is shared */
} tw_share;

/* Puts each of those values in a TW_FORM_SHARED, in one pass, and flags the frame. Nothing in a
 * native frame counts the bytes of a container, so the rest only has to move. Sorts `shares`. */
void tw_insert_shares(tw_writer *w, tw_share *shares, size_t count);

#endif
