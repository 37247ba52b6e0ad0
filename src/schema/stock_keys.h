/* A stock frame has no tuples. But a list cannot be a dict's key or a set's item, so an array that
 * is undeclared there, or within a tuple there, is read as a tuple. */
#ifndef TW_SCHEMA_STOCK_KEYS_H
#define TW_SCHEMA_STOCK_KEYS_H

#include "schema/schema.h"

/* Sets the schema's `stock_key`, and the `stock_keys` of each set and dict in its sealed table: the
 * type of its keys, with `stock_key` in place of `any`. False if out of memory. */
bool tw_add_stock_keys(tw_schema *schema);

#endif
