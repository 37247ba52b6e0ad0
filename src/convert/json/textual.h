/* The classes that people write as text: dates, times, durations, UUIDs and decimals. */
#ifndef TW_CONVERT_JSON_TEXTUAL_H
#define TW_CONVERT_JSON_TEXTUAL_H

#include <jansson.h>

#include "message/view.h"

/* An object in a place of this type as {"$date": "2026-01-02"}, or as the plain string where the
 * type tells its class. NULL if no text stands for it exactly. */
json_t *tw_json_of_textual(const tw_type *type, const tw_view *object);

/* The reverse. False if the JSON stands for no such class here, and then it writes nothing. A bad
 * text is the writer's error. */
bool tw_draft_textual(const tw_type *type, json_t *json, tw_writer *w);

#endif
