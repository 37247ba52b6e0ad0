/* The hash of a record's layout, which lets two peers notice that they disagree. */
#ifndef TW_SCHEMA_FINGERPRINT_H
#define TW_SCHEMA_FINGERPRINT_H

#include "schema/type.h"

/* Covers the record and every record that it can contain, by the method of docs/wire-format.md.
 * The members of them all must be valid. False if out of memory. */
bool tw_fingerprint(const tw_types *types, const tw_type *record, uint64_t *fingerprint);

/* The one check that a sender lays `record` out as we do: with `count` fields and this fingerprint,
 * which is 0 if the frame has none. `schema` is the name of ours for the error, or NULL. */
bool tw_check_layout(const tw_type *record, size_t count, uint64_t fingerprint, const char *schema,
                     size_t offset, tw_error *error);

#endif
