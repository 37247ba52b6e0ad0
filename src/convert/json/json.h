/* Values as JSON, in the format of docs/schemas.md. Where the declared type says what a piece of
 * JSON means it is plain. Elsewhere, what JSON lacks is an object with a key such as "$bytes". */
#ifndef TW_CONVERT_JSON_JSON_H
#define TW_CONVERT_JSON_JSON_H

#include <jansson.h>
#include <tokenwire/json.h>

#include "message/message.h"
#include "message/path.h"

/* A new reference, or NULL on an error. `flags` are those of tw_to_json. */
json_t *tw_json_of(tw_value value, unsigned flags, tw_error *error);

/* Writes a draft (see message/converter.h) of JSON that is to become a `type`. On an error, which
 * is the writer's, it adds to `path`. */
bool tw_json_to_draft(const tw_schema *schema, const tw_type *type, json_t *json, tw_writer *w,
                      tw_path *path);

/* tw_from_json, of JSON that has been parsed. */
tw_message *tw_message_of_json(const tw_schema *schema, const char *type, json_t *json,
                               tw_error *error);

/* Parses JSON, which may open with a byte-order mark. A new reference, or NULL on an error. */
json_t *tw_json_parse(tw_span text, tw_error *error);

/* Prints JSON and drops the reference to it. A NULL with no error yet means that memory ran out. */
char *tw_json_print(json_t *json, unsigned flags, tw_error *error);

/* Each takes `item` in any case, and gives `container`, or drops that too and gives NULL. Either
 * may be the NULL of an earlier failure, so one check at the end is enough. */
json_t *tw_json_add(json_t *container, json_t *item);
json_t *tw_json_set(json_t *container, tw_span key, json_t *item);

/* The scalars that JSON and msgpack share. A string's token borrows its text, and any other JSON
 * makes a TW_EXT. */
json_t *tw_json_of_token(const tw_token *token);
tw_token tw_token_of_json(const json_t *json);

static inline json_t *tw_json_string(tw_span text)
{
    return json_stringn(text.size ? (const char *)text.data : "", text.size);
}

static inline tw_span tw_json_text(const json_t *string)
{
    return (tw_span){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

/* What the two directions must agree on. */

/* The key that stands for each form that has one. That of no form is plain bytes'. */
extern const char *const tw_json_tags[TW_FORM_OBJECT + 1];

/* Whether a plain string stands for base64 here. */
static inline bool tw_json_has_bytes(const tw_type *type)
{
    return type->owner[TW_BIN] && !type->owner[TW_STR] && !tw_has_option(type, TW_KIND_LITERAL);
}

/* Whether the keys of a plain object stand for integers in a dict with these keys. */
static inline bool tw_json_has_int_keys(const tw_type *keys)
{
    return keys->owner[TW_INT] && !keys->owner[TW_STR];
}

/* The declared type of an item in a plain array, or `any`. */
static inline const tw_type *tw_json_item_type(const tw_type *type, size_t index,
                                               const tw_type *any)
{
    const tw_type *owner = type->owner[TW_ARRAY];
    if (!owner || owner->kind < TW_KIND_LIST || owner->kind > TW_KIND_FIXED_TUPLE)
        return any;
    size_t member = owner->kind == TW_KIND_FIXED_TUPLE ? index : 0;
    return member < owner->count ? owner->members[member].type : any;
}

/* The declared type of a dict's keys (0) or values (1), or `any`. */
static inline const tw_type *tw_json_dict_type(const tw_type *type, size_t member,
                                               const tw_type *any)
{
    const tw_type *owner = type->owner[TW_MAP];
    return owner && owner->kind == TW_KIND_DICT ? owner->members[member].type : any;
}

/* The record that a plain object stands for here, or NULL. */
static inline const tw_type *tw_json_record(const tw_type *type)
{
    bool may_be_dict = type->open || tw_has_option(type, TW_KIND_DICT);
    return may_be_dict ? NULL : tw_sole_option(type, TW_KIND_RECORD);
}

#endif
