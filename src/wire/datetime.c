#include "wire/datetime.h"

#include <time.h>

enum {
    DATE_SIZE = 4,     /* a year of two bytes, month, day */
    TIME_SIZE = 6,     /* hour, minute, second, and three bytes of microseconds */
    FOLD = 0x80,       /* is in a datetime's month, or a time's hour */
    SECONDS_BITS = 34, /* of a timestamp of eight bytes */
};

static uint64_t big_endian(const uint8_t *bytes, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

static uint8_t *put_big_endian(uint8_t *p, size_t size, uint64_t value)
{
    while (size-- > 0)
        *p++ = (uint8_t)(value >> 8 * size);
    return p;
}

static struct tm date_of(const tw_datetime *t)
{
    return (struct tm){.tm_year = t->year - 1900, .tm_mon = t->month - 1, .tm_mday = t->day};
}

bool tw_is_datetime(const tw_datetime *t)
{
    struct tm date = date_of(t);
    (void)timegm(&date); /* it carries a day that the month lacks into another */
    const bool is_date =
        t->year >= 1 && t->year <= 9999 && date.tm_mon == t->month - 1 && date.tm_mday == t->day;
    return (is_date || !t->has_date) && t->hour < 24 && t->minute < 60 && t->second < 60 &&
           t->microsecond < TW_MICROSECONDS && t->offset > -TW_DAY && t->offset < TW_DAY;
}

bool tw_unpack_datetime(tw_span state, tw_datetime *t)
{
    const bool has_both = state.size == DATE_SIZE + TIME_SIZE;
    *t = (tw_datetime){has_both || state.size == DATE_SIZE,
                       .has_time = has_both || state.size == TIME_SIZE};
    const uint8_t *p = state.data;
    if (t->has_date) {
        t->year = (int)big_endian(p, 2);
        t->month = p[2];
        t->day = p[3];
        p += DATE_SIZE;
    }
    if (t->has_time) {
        t->hour = p[0];
        t->minute = p[1];
        t->second = p[2];
        t->microsecond = (int)big_endian(p + 3, 3);
        int *folded = has_both ? &t->month : &t->hour;
        t->fold = *folded & FOLD;
        *folded &= ~FOLD;
    }
    return (t->has_date || t->has_time) && tw_is_datetime(t);
}

bool tw_unpack_timestamp(tw_span content, tw_datetime *t)
{
    if (content.size != 4 && content.size != 8 && content.size != 12)
        return false;
    const bool is_long = content.size == 12;
    const uint64_t last = big_endian(content.data + (is_long ? 4 : 0), is_long ? 8 : content.size);
    const uint64_t nanoseconds = is_long ? big_endian(content.data, 4) : last >> SECONDS_BITS;
    const uint64_t microseconds = (nanoseconds + 500) / 1000;
    const time_t seconds = (time_t)((is_long ? last : last & (((uint64_t)1 << SECONDS_BITS) - 1)) +
                                    microseconds / TW_MICROSECONDS);
    struct tm parts;
    if (nanoseconds / 1000 >= TW_MICROSECONDS || !gmtime_r(&seconds, &parts) ||
        parts.tm_year > 9999)
        return false;
    *t = (tw_datetime){true,
                       true,
                       true,
                       .year = parts.tm_year + 1900,
                       .month = parts.tm_mon + 1,
                       .day = parts.tm_mday,
                       .hour = parts.tm_hour,
                       .minute = parts.tm_min,
                       .second = parts.tm_sec,
                       .microsecond = (int)(microseconds % TW_MICROSECONDS)};
    return tw_is_datetime(t);
}

bool tw_is_timestamp(tw_span content)
{
    tw_datetime ignored;
    return tw_unpack_timestamp(content, &ignored);
}

const char *tw_datetime_class(const tw_datetime *t)
{
    return !t->has_time ? "datetime.date" : !t->has_date ? "datetime.time" : "datetime.datetime";
}

void tw_write_call(tw_writer *w, const char *class_name, size_t count)
{
    tw_write_object(w, tw_span_of(class_name));
    tw_write_length(w, TW_MAP, 1);
    tw_write_str(w, tw_span_of("call"));
    tw_write_length(w, TW_ARRAY, count);
}

void tw_write_datetime(tw_writer *w, const tw_datetime *t)
{
    uint8_t state[DATE_SIZE + TIME_SIZE], *p = state;
    if (t->has_date)
        p = put_big_endian(p, DATE_SIZE, (unsigned)(t->year << 16 | t->month << 8 | t->day));
    if (t->has_time) {
        p = put_big_endian(p, 3, (unsigned)(t->hour << 16 | t->minute << 8 | t->second));
        p = put_big_endian(p, 3, (unsigned)t->microsecond);
        state[t->has_date ? 2 : 0] |= t->fold ? FOLD : 0;
    }
    tw_write_call(w, tw_datetime_class(t), t->has_offset || t->zone.data ? 2 : 1);
    tw_write_bin(w, (tw_span){state, (size_t)(p - state)});
    if (t->has_offset) {
        tw_write_call(w, "datetime.timezone", t->zone.data ? 2 : 1);
        tw_write_timedelta(w, t->offset, 0);
    } else if (t->zone.data) {
        tw_write_object(w, tw_span_of("zoneinfo.ZoneInfo"));
    }
    if (t->zone.data)
        tw_write_str(w, t->zone);
}

void tw_write_timedelta(tw_writer *w, int64_t seconds, int microseconds)
{
    const int64_t days = seconds / TW_DAY - (seconds % TW_DAY < 0);
    tw_write_call(w, "datetime.timedelta", 3);
    tw_write_int(w, days);
    tw_write_int(w, seconds - days * TW_DAY);
    tw_write_int(w, microseconds);
}

void tw_write_timestamp(tw_writer *w, const tw_datetime *t)
{
    struct tm date = date_of(t);
    const uint64_t seconds =
        (uint64_t)(timegm(&date) + ((t->hour * 60 + t->minute) * 60 + t->second - t->offset));
    const uint64_t nanoseconds = 1000 * (uint64_t)t->microsecond;
    const uint64_t packed = nanoseconds << SECONDS_BITS | seconds;
    uint8_t content[12], *end;
    if (seconds >> SECONDS_BITS)
        end = put_big_endian(put_big_endian(content, 4, nanoseconds), 8, seconds);
    else
        end = put_big_endian(content, packed > UINT32_MAX ? 8 : 4, packed);
    tw_write_ext_head(w, TW_EXT_TIMESTAMP, (size_t)(end - content));
    tw_write_raw(w, (tw_span){content, (size_t)(end - content)});
}
