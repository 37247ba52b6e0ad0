/* Writes text and numbers as they stand inside JSON. */
#ifndef TW_STREAM_JSON_TEXT_H
#define TW_STREAM_JSON_TEXT_H

#include "wire/writer.h"

/* Writes the UTF-8 `text` as the inside of a JSON string, without the quotes around it. Only what
 * JSON requires is escaped, in its shortest form and in lower case. That is how msgspec, pydantic
 * and orjson write it. */
void tw_write_escaped(tw_writer *w, tw_span text);

void tw_write_decimal(tw_writer *w, int64_t value);

/* Writes the numbers with a comma between each two. If `w` is not empty, one also goes first. */
void tw_write_decimals(tw_writer *w, const int64_t *values, size_t count);

#endif
