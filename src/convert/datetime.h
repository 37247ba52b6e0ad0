/* Recognizes Python's dates and times among the objects of a message. */
#ifndef TW_CONVERT_DATETIME_H
#define TW_CONVERT_DATETIME_H

#include "message/view.h"
#include "wire/datetime.h"

/* Each is false for any other value, or one that Python would not have written so. */

/* If the value is a call of this class with at most `most` arguments and nothing else, stores those
 * and returns how many. Otherwise 0. */
size_t tw_view_call(const tw_view *view, const char *class_name, tw_view *arguments, size_t most);

bool tw_view_datetime(const tw_view *view, tw_datetime *t);
bool tw_view_timedelta(const tw_view *view, int64_t *seconds, int *microseconds);

#endif
