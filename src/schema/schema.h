/* A schema: a type table, and what a C program must know of each class that Python would simply
 * ask the class. src/convert fills one in from a schema file. */
#ifndef TW_SCHEMA_SCHEMA_H
#define TW_SCHEMA_SCHEMA_H

#include <tokenwire/schema.h>

#include "schema/mapping.h"
#include "wire/buffer.h"

enum {
    TW_MAX_FIELDS = 1024, /* of one record */
    TW_MAPPINGS_KEPT = 128,
};

typedef struct tw_field_detail {
    tw_field info;
    tw_span attribute; /* its name in a pickle */
    tw_span fallback;  /* its default as a native value of its type; empty if there is none */
    tw_span dtype;     /* of its bytes in a call of the record's `maker` */
    bool computed;     /* it has a default, which only Python can work out */
} tw_field_detail;

/* The `user` of a schema's records, enums and named tuples. */
typedef struct tw_detail {
    tw_span qualified; /* "module.Class" */
    size_t module_size;
    bool is_message;
    bool pickled_by_state; /* as a dataclass is, where a Struct is called with its fields */
    bool pickles_objects;  /* in a stock frame, what msgpack would change in it is pickled */
    tw_span maker;         /* a function that a pickle may call with each field's raw bytes */
    bool has_number_tag;   /* in a stock frame, which only msgspec can then read or write */
    tw_field_detail *fields;
    _Atomic(tw_span *) entry; /* in a frame's layout, from its first use on; on the heap */
} tw_detail;

/* How a pickle builds an object from the state that a native frame has for it. */
typedef enum tw_pickled_as {
    TW_PICKLED_NEVER,    /* the class is not known, so no pickle that we write may name it */
    TW_PICKLED_AS_NAME,  /* it only travels as a value itself */
    TW_PICKLED_BY_STATE, /* a blank object is given the state */
    TW_PICKLED_BY_PARTS, /* the state is a map with `new` or `call` */
    TW_PICKLED_BY_VALUE, /* class(state) */
    TW_PICKLED_BY_ITEMS, /* class(*state) */
    TW_PICKLED_BY_TUPLE, /* class(tuple(state)) */
} tw_pickled_as;

/* A class that messages may hold where no annotation names it. */
typedef struct tw_class {
    tw_span qualified;
    size_t module_size;
    tw_pickled_as as;
} tw_class;

/* The rest of the stock dialect: the tag of an array that holds a pickle, and two extensions. */
#define TW_WRAPPER_TAG "PickleWrapper"

enum {
    TW_EXT_HANDLE = 4, /* the state of a handle of shared memory */
    TW_EXT_PICKLED_VALUE = 6,
};

struct tw_message;
struct tw_embedded;

struct tw_schema {
    tw_types table; /* its arena holds all the rest */
    const char *name;
    tw_dialect dialect;   /* of buffers in stock frames */
    tw_span handle_class; /* what TW_EXT_HANDLE stands for in them; may be empty */
    tw_limits limits;
    /* Reads a pickle or an extension of its stock dialect for a view. See convert/embedded.h. */
    void (*open_embedded)(struct tw_message *message, struct tw_embedded *embedded,
                          tw_error *error);
    const tw_type *any;
    const tw_type *stock_key; /* like `any`, but an array is a tuple, as it must be to be a key */
    const tw_type **records, **enums, **tuples;
    tw_class *classes;
    size_t record_count, enum_count, tuple_count, class_count;
    bool describes; /* its native frames carry their layouts */
    /* The first senders' layouts that it meets. Threads add to these, and only the end frees them.
     */
    _Atomic(tw_mapping *) *mappings;
};

static inline const tw_detail *tw_detail_of(const tw_type *type)
{
    return type->user;
}

/* "Class" of "module.Class". */
tw_span tw_short_name(tw_span qualified);

/* What a native frame calls a record. */
tw_span tw_wire_name(const tw_type *record);

/* The record with this wire name, qualified name or class name, in that order; or NULL. */
const tw_type *tw_schema_record(const tw_schema *schema, tw_span name);

/* The same, with an error if there is none. */
const tw_type *tw_schema_require(const tw_schema *schema, tw_span name, tw_error *error);

/* The enum with this qualified name, or NULL. */
const tw_type *tw_schema_enum(const tw_schema *schema, tw_span qualified);

/* The record, enum or named tuple that a native frame calls `name`, or NULL. */
const tw_type *tw_schema_named(const tw_schema *schema, tw_span name);

/* Whether its stock frames use TW_EXT_PICKLED_VALUE. Elsewhere that number is the program's own. */
bool tw_has_pickled_values(const tw_schema *schema);

/* Whether an option is a class with one of these names, which have a space between them. */
bool tw_has_class(const tw_type *type, const char *names);

/* Whether an extension in a stock frame stands for itself here, whatever its number. It does if the
 * type has msgspec's Ext for an option, and not the buffer or the datetime that the number means.
 */
bool tw_declares_extension(const tw_type *type, const tw_token *ext);

/* The only option of this kind, or NULL if there are none or several. */
const tw_type *tw_sole_option(const tw_type *type, tw_kind kind);

/* The option that is a record or an enum of the class with this name, short or qualified. */
const tw_type *tw_named_option(const tw_type *type, tw_span name);

/* Whether a scalar is one of the choices of an enum or a literal. */
bool tw_is_choice(const tw_type *type, const tw_token *token);

/* Whether a type admits a token whose family it has no owner for. For a container that is as far as
 * the check goes: several options could have written it. */
bool tw_admits_unowned(const tw_type *type, const tw_token *token);

/* Whether a scalar that stands for itself, and for no member of an enum, fits a type. */
bool tw_admits_plain(const tw_type *type, const tw_token *token);

/* The three kinds of buffer come in the same order in each enumeration. */

static inline tw_kind tw_kind_of_buffer(tw_buffer_kind kind)
{
    return (tw_kind)(TW_KIND_ARRAY + (kind - TW_BUFFER_ARRAY));
}

static inline tw_buffer_kind tw_buffer_of_kind(tw_kind kind)
{
    return (tw_buffer_kind)(TW_BUFFER_ARRAY + (kind - TW_KIND_ARRAY));
}

#endif
