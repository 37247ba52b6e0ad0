/* Message types as tables: what an encoder or a decoder walks beside the data. */
#ifndef TW_SCHEMA_TYPE_H
#define TW_SCHEMA_TYPE_H

#include "base/arena.h"
#include "base/error.h"
#include "wire/reader.h"

/* The numbers go into fingerprints, so they are part of the wire format. */
typedef enum tw_kind {
    TW_KIND_NIL = TW_NIL,
    TW_KIND_BOOL = TW_BOOL,
    TW_KIND_INT = TW_INT,
    TW_KIND_FLOAT = TW_FLOAT,
    TW_KIND_STR = TW_STR,
    TW_KIND_BYTES = TW_BIN,
    TW_KIND_ANY,
    TW_KIND_LIST,        /* one member: the items' type */
    TW_KIND_SET,         /* the same */
    TW_KIND_FROZENSET,   /* the same */
    TW_KIND_TUPLE,       /* the same, for any length */
    TW_KIND_FIXED_TUPLE, /* a member per item */
    TW_KIND_DICT,        /* two members: keys and values */
    TW_KIND_UNION,       /* a member per choice, none of them a union */
    TW_KIND_LITERAL,     /* named for its values; a member per scalar kind among its values */
    TW_KIND_ENUM,        /* named; a member for int and for str, where it has such values */
    TW_KIND_RECORD,      /* named; a named member per field */
    TW_KIND_ARRAY,
    TW_KIND_TENSOR,
    TW_KIND_NDARRAY,
    TW_KIND_WRAPPED, /* any value, which a stock frame holds as a pickle */
    TW_KIND_CLASS,   /* named; an object that travels as its class and state */

    /* These only narrow what fits. No frame, fingerprint or schema file shows them. */
    TW_KIND_CHECKED,  /* two members: the type that a value travels as, and one that it must fit */
    TW_KIND_CONTENTS, /* of an object; named; a named member per field, or its items or its pairs */
} tw_kind;

enum {
    TW_KIND_COUNT = TW_KIND_CONTENTS + 1,
};

typedef struct tw_type tw_type;

typedef struct tw_member {
    const tw_type *type;
    tw_span name;  /* of a field */
    bool optional; /* the field has a default */
} tw_member;

/* A member of an enum, or a value of a literal. A value that is no exact scalar is of the family
 * TW_EXT, and its bytes are whatever text tells it from the others. */
typedef struct tw_choice {
    const char *name;
    tw_token value;
    void *user;
} tw_choice;

/* The table owns the spans, and each has a terminator after it. */
struct tw_type {
    /* Worked out by tw_types_seal, and first because every value consults them. */
    unsigned plain; /* a bit for each scalar family that means just itself here */
    bool open;      /* every value fits */
    /* The type that says what a value of each family means here, or NULL if none does. For a
     * union it is one of its members, or for arrays the union itself if tags tell them apart. */
    const tw_type *owner[TW_FAMILY_COUNT];
    uint64_t fingerprint; /* of a record: 48 bits, never 0 */

    /* Set by whoever builds the table. */
    tw_kind kind;
    size_t count;
    tw_member *members;
    tw_span name;
    bool as_map;          /* a record is a map by field name, not an array */
    tw_span tag;          /* if not empty, a record opens with this string */
    tw_span tag_field;    /* the tag's key in a map */
    bool forbids_unknown; /* fields that a sender's record has, and this one lacks */
    bool is_flag;         /* an enum whose values combine as bits */
    bool has_own_state;   /* its objects travel as the state that their class chooses */
    tw_choice *choices;
    size_t choice_count;
    void *user;
    const tw_type *stock_keys; /* of a set or a dict in a schema: see tw_add_stock_keys */
    struct tw_match *match;    /* of a sender's type that has a name: see schema/mapping.h */

    size_t index;  /* in the table */
    tw_type *next; /* the one added before it */
};

/* A growing set of types that refer to each other. A zeroed table is empty and ready. Types never
 * move, and sealed ones never change, so they can be read while more are added. */
typedef struct tw_types {
    tw_arena arena;
    size_t count;
    tw_type *newest, *newest_sealed;
} tw_types;

/* Adds a type with room for `count` members. The caller fills them in before the next seal, so
 * types can be recursive, as long as each cycle passes through a record. NULL if out of memory. */
tw_type *tw_types_add(tw_types *types, tw_kind kind, size_t count);

/* Copies `text` into the table for use as a name or a tag. False if out of memory. */
bool tw_types_name(tw_types *types, tw_span text, tw_span *name);

/* Checks the types added since the last seal, and makes them ready for use. If it fails, they
 * must be abandoned. */
bool tw_types_seal(tw_types *types, tw_error *error);

/* Gives up the types added since the last seal. */
static inline void tw_types_abandon(tw_types *types)
{
    types->newest = types->newest_sealed;
    types->count = types->newest ? types->newest->index + 1 : 0;
}

/* The only type of this kind and name, or NULL. */
const tw_type *tw_types_find(const tw_types *types, tw_kind kind, tw_span name);

/* Frees every type. */
void tw_types_reset(tw_types *types);

/* "list", "record": the same words as in docs/wire-format.md. */
const char *tw_kind_name(tw_kind kind);

/* The type that says how the values of `type` are written. */
static inline const tw_type *tw_wire_type(const tw_type *type)
{
    return type->kind == TW_KIND_CHECKED ? type->members[0].type : type;
}

/* The members of a union, or else the type itself. */
static inline size_t tw_option_count(const tw_type *type)
{
    return type->kind == TW_KIND_UNION ? type->count : 1;
}

static inline const tw_type *tw_option(const tw_type *type, size_t index)
{
    return type->kind == TW_KIND_UNION ? type->members[index].type : type;
}

bool tw_has_option(const tw_type *type, tw_kind kind);

/* The index of a record's field, looking first at `guess`; or its count if there is none. */
size_t tw_field_index(const tw_type *record, tw_span name, size_t guess);

static inline bool tw_is_tagged_array(const tw_type *type)
{
    return type->kind == TW_KIND_RECORD && !type->as_map && type->tag.size > 0;
}

/* The array-shaped record with this tag among the members of a union, or NULL. */
const tw_type *tw_union_find_tag(const tw_type *type, tw_span tag);

#endif
