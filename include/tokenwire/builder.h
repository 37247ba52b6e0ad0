/* Builds messages, field by field and by name. */
#ifndef TOKENWIRE_BUILDER_H
#define TOKENWIRE_BUILDER_H

#include <tokenwire/message.h>

/* A builder copies what it is given. It keeps its first error and ignores the calls after that,
 * so only tw_builder_finish needs a check. That holds for a NULL builder too. */
typedef struct tw_builder tw_builder;

/* Starts a message of the named type. Its fields may come in any order; one that is left out takes
 * the schema's default, and one that is put twice takes the later value. With a NULL `type` it
 * starts a single value of any kind instead. Returns NULL only if `schema` is, or memory is out. */
TW_API tw_builder *tw_builder_new(const tw_schema *schema, const char *type);

/* Checks the values against the schema, frees the builder in any case, and returns the message or
 * NULL. A field that the schema lacks, a required one left out and a wrong type are all errors. */
TW_API tw_message *tw_builder_finish(tw_builder *builder, tw_error *error);

/* Gives up on a message. NULL is fine. */
TW_API void tw_builder_free(tw_builder *builder);

/* `name` is the field or the dict key to set. In a list it is NULL. For a key that is no string,
 * put the key and then the value, each with a NULL name. An enum is put as its value. */
TW_API void tw_put_none(tw_builder *builder, const char *name);
TW_API void tw_put_bool(tw_builder *builder, const char *name, bool value);
TW_API void tw_put_int(tw_builder *builder, const char *name, int64_t value);
TW_API void tw_put_uint(tw_builder *builder, const char *name, uint64_t value);
TW_API void tw_put_float(tw_builder *builder, const char *name, double value);
TW_API void tw_put_str(tw_builder *builder, const char *name, const char *value); /* NULL: None */
TW_API void tw_put_text(tw_builder *builder, const char *name, tw_text value);
TW_API void tw_put_bytes(tw_builder *builder, const char *name, const void *data, size_t size);
TW_API void tw_put_tokens(tw_builder *builder, const char *name, tw_tokens value);
TW_API void tw_put_tensor(tw_builder *builder, const char *name, const tw_tensor *value);

/* Each puts a list of `count` values, as a loop between tw_begin_list and tw_end would, but faster.
 * A text whose data is NULL is None. */
TW_API void tw_put_nones(tw_builder *builder, const char *name, size_t count);
TW_API void tw_put_bools(tw_builder *builder, const char *name, const bool *values, size_t count);
TW_API void tw_put_ints(tw_builder *builder, const char *name, const int64_t *values, size_t count);
TW_API void tw_put_floats(tw_builder *builder, const char *name, const double *values,
                          size_t count);
TW_API void tw_put_texts(tw_builder *builder, const char *name, const tw_text *values,
                         size_t count);
TW_API void tw_put_token_lists(tw_builder *builder, const char *name, const tw_tokens *values,
                               size_t count);

/* The same for an array of generated structs, such as tw_request_output_stats, whose layout is then
 * tw_request_output_stats_layout(). Each is put as tw_struct_put would put it in a dict. */
struct tw_layout;
TW_API void tw_put_structs(tw_builder *builder, const char *name, const struct tw_layout *layout,
                           const void *values, size_t count);

/* Copies a value of any message, even one of another schema. */
TW_API void tw_put_value(tw_builder *builder, const char *name, tw_value value);

/* Copies every field of a struct, or every item of a dict, into the one being built. */
TW_API void tw_put_all(tw_builder *builder, tw_value value);

/* Each opens a container, which takes the values that follow until tw_end. A list also serves for
 * a declared tuple or set, and a dict for a declared struct. */
TW_API void tw_begin_list(tw_builder *builder, const char *name);
TW_API void tw_begin_tuple(tw_builder *builder, const char *name);
TW_API void tw_begin_dict(tw_builder *builder, const char *name);

/* Opens the attributes of an object of the class "module.Class", or the fields of a struct where
 * the declared type does not say which struct. */
TW_API void tw_begin_object(tw_builder *builder, const char *name, const char *class_name);

TW_API void tw_end(tw_builder *builder);

#endif
