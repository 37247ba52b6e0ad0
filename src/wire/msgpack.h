/* The vocabulary of msgpack. */
#ifndef TW_WIRE_MSGPACK_H
#define TW_WIRE_MSGPACK_H

/* What a value is, whichever of its encodings was used. */
typedef enum tw_family {
    TW_NIL,
    TW_BOOL,
    TW_INT,
    TW_FLOAT,
    TW_STR,
    TW_BIN,
    TW_ARRAY,
    TW_MAP,
    TW_EXT,
} tw_family;

/* A family's place in a set of them. */
#define TW_BIT(family) (1U << (family))

enum {
    TW_FAMILY_COUNT = TW_EXT + 1,
    TW_MAX_HEAD = 9, /* the most bytes that a number, or the head of any other value, takes */
};

/* First bytes. Those below TW_MP_FIXMAP and from TW_MP_NEGATIVE up are integers themselves. */
enum {
    TW_MP_FIXMAP = 0x80,
    TW_MP_FIXARRAY = 0x90,
    TW_MP_FIXSTR = 0xa0,
    TW_MP_NIL = 0xc0,
    TW_MP_FALSE = 0xc2,
    TW_MP_TRUE,
    TW_MP_BIN8,
    TW_MP_BIN16,
    TW_MP_BIN32,
    TW_MP_EXT8,
    TW_MP_EXT16,
    TW_MP_EXT32,
    TW_MP_FLOAT32,
    TW_MP_FLOAT64,
    TW_MP_UINT8,
    TW_MP_UINT16,
    TW_MP_UINT32,
    TW_MP_UINT64,
    TW_MP_INT8,
    TW_MP_INT16,
    TW_MP_INT32,
    TW_MP_INT64,
    TW_MP_FIXEXT1,
    TW_MP_FIXEXT2,
    TW_MP_FIXEXT4,
    TW_MP_FIXEXT8,
    TW_MP_FIXEXT16,
    TW_MP_STR8,
    TW_MP_STR16,
    TW_MP_STR32,
    TW_MP_ARRAY16,
    TW_MP_ARRAY32,
    TW_MP_MAP16,
    TW_MP_MAP32,
    TW_MP_NEGATIVE,
};

#endif
