/* What generated structs, such as those of <tokenwire/sglang.h>, are made of.
 *
 * A struct's members are matched with the schema's fields by name as it is read or built. So one
 * struct serves several releases, and its layout is no part of the library's ABI. */
#ifndef TOKENWIRE_STRUCTS_H
#define TOKENWIRE_STRUCTS_H

#include <tokenwire/builder.h>

typedef enum tw_presence {
    TW_UNSET, /* to build: take the schema's default. After a read: this release lacks the field */
    TW_NONE,  /* Python's None */
    TW_SET,
} tw_presence;

typedef struct tw_opt_bool {
    tw_presence presence;
    bool value;
} tw_opt_bool;

typedef struct tw_opt_int {
    tw_presence presence;
    int64_t value;
} tw_opt_int;

typedef struct tw_opt_float {
    tw_presence presence;
    double value;
} tw_opt_float;

typedef struct tw_opt_str {
    tw_presence presence;
    tw_text value;
} tw_opt_str;

typedef struct tw_opt_tokens {
    tw_presence presence;
    tw_tokens value;
} tw_opt_tokens;

static inline tw_opt_bool tw_bool(bool value)
{
    tw_opt_bool member = {TW_SET, value};
    return member;
}

static inline tw_opt_int tw_int(int64_t value)
{
    tw_opt_int member = {TW_SET, value};
    return member;
}

static inline tw_opt_float tw_float(double value)
{
    tw_opt_float member = {TW_SET, value};
    return member;
}

/* Borrows `value`. NULL is None. */
static inline tw_opt_str tw_str(const char *value)
{
    tw_opt_str member = {value ? TW_SET : TW_NONE, {value, value ? strlen(value) : 0}};
    return member;
}

/* Borrows `ids`. */
static inline tw_opt_tokens tw_ids(const int64_t *ids, size_t count)
{
    tw_opt_tokens member = {TW_SET, {ids, count}};
    return member;
}

/* Each makes a list for a tw_value member, such as stop_token_ids or stop, and borrows `values`.
 * The result is only for building a struct: to a read it is absent. */
TW_API tw_value tw_int_list(const int64_t *values, size_t count);
TW_API tw_value tw_str_list(const char *const *values, size_t count);

/* The rest is for generated code. */

typedef enum tw_slot_kind {
    TW_SLOT_VALUE, /* tw_value */
    TW_SLOT_BOOL,
    TW_SLOT_INT,
    TW_SLOT_FLOAT,
    TW_SLOT_STR,
    TW_SLOT_TOKENS,
    TW_SLOT_STRUCT, /* a pointer, which is NULL if unset or None */
} tw_slot_kind;

typedef struct tw_layout tw_layout;

typedef struct tw_slot {
    const char *name;
    tw_slot_kind kind;
    size_t offset;
    const tw_layout *(*layout)(void); /* of a TW_SLOT_STRUCT */
} tw_slot;

struct tw_layout {
    const char *name;
    size_t size;
    const tw_slot *slots;
    size_t count;
};

/* Fills in `out`, whose members then point into the message. If the value is of another type, or a
 * field does not suit its member, it is false and leaves an error for tw_message_check. A tw_value
 * for a field that this release lacks is absent, and reading it is an error that says so. */
TW_API bool tw_struct_read(const tw_layout *layout, tw_value value, void *out);

/* Puts the members of `in` that are not unset into the struct that is being built. A required
 * field that is unset becomes None, if it may be. So put any other fields after this. */
TW_API void tw_struct_put(const tw_layout *layout, tw_builder *builder, const void *in);

/* A whole message from `in`, as tw_builder_finish returns it. */
TW_API tw_message *tw_struct_build(const tw_layout *layout, const tw_schema *schema, const void *in,
                                   tw_error *error);

#endif
