/* Python's dates and times: as native objects, and as msgpack's timestamps. */
#ifndef TW_WIRE_DATETIME_H
#define TW_WIRE_DATETIME_H

#include "wire/native.h"

enum {
    TW_EXT_TIMESTAMP = -1,
    TW_DAY = 24 * 60 * 60,
    TW_MICROSECONDS = 1000000,
    TW_MOST_DAYS = 999999999, /* in a timedelta */
};

/* A date, a time, or with both a datetime. */
typedef struct tw_datetime {
    bool has_date, has_time, has_offset;
    bool fold; /* it is the second of two, on a night when the clocks go back */
    int year, month, day, hour, minute, second, microsecond;
    int offset;   /* seconds east of UTC */
    tw_span zone; /* the name of the offset; with none, a key of the time-zone database */
} tw_datetime;

/* Whether Python has such a value. */
bool tw_is_datetime(const tw_datetime *t);

/* Reads the bytes that Python rebuilds one from. False if they are none of the three. */
bool tw_unpack_datetime(tw_span state, tw_datetime *t);

/* Reads the content of a timestamp as msgspec does: in UTC, to the nearest microsecond. */
bool tw_unpack_timestamp(tw_span content, tw_datetime *t);

/* Whether it can be read so. */
bool tw_is_timestamp(tw_span content);

/* "datetime.date", "datetime.time" or "datetime.datetime". */
const char *tw_datetime_class(const tw_datetime *t);

/* Opens an object that is rebuilt by calling its class. The caller writes `count` arguments. */
void tw_write_call(tw_writer *w, const char *class_name, size_t count);

void tw_write_datetime(tw_writer *w, const tw_datetime *t);

/* `microseconds` is from 0 to 999,999, whatever the sign of `seconds`. */
void tw_write_timedelta(tw_writer *w, int64_t seconds, int microseconds);

/* For a datetime that has an offset. */
void tw_write_timestamp(tw_writer *w, const tw_datetime *t);

#endif
