#include "convert/json/textual.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "convert/datetime.h"
#include "convert/json/json.h"

enum {
    LONGEST_DECIMAL = 4096, /* that Python's side takes */
    UUID_SIZE = 16,
};

static const char digits[] = "0123456789";

typedef struct textual textual;
struct textual {
    const char *class_name, *tag, *example;
    json_t *(*print)(const textual *kind, const tw_view *object);
    /* False for a bad text, before it writes anything. So is a key of `json` that it does not know.
     */
    bool (*draft)(const textual *kind, const char *text, json_t *json, tw_writer *w);
};

/* Scanning. Each moves the text past what it takes. */

static bool take(const char **text, const char *any_of)
{
    const bool found = **text && strchr(any_of, **text);
    *text += found;
    return found;
}

static size_t take_digits(const char **text)
{
    const size_t count = strspn(*text, digits);
    *text += count;
    return count;
}

static bool take_number(const char **text, size_t width, int *number)
{
    for (*number = 0; width > 0 && take(text, digits); width--)
        *number = 10 * *number + ((*text)[-1] - '0');
    return width == 0;
}

/* Takes one if it is there. A digit that Python would lose is left, and so is refused. */
static int take_fraction(const char **text)
{
    int microseconds = 0;
    if (!isdigit((unsigned char)(*text)[**text != '\0']) || !take(text, ".,"))
        return 0;
    for (int unit = TW_MICROSECONDS / 10; take(text, unit ? digits : "0"); unit /= 10)
        microseconds += unit * ((*text)[-1] - '0');
    return microseconds;
}

/* Dates and times, in ISO 8601 */

static json_t *print_datetime(const textual *kind, const tw_view *object)
{
    tw_datetime t;
    if (!tw_view_datetime(object, &t))
        return NULL;
    char text[96], *end = text;
    const int offset = abs(t.offset);
    if (t.has_date)
        end += sprintf(end, "%04d-%02d-%02d%s", t.year, t.month, t.day, t.has_time ? "T" : "");
    if (t.has_time)
        end += sprintf(end, "%02d:%02d:%02d", t.hour, t.minute, t.second);
    if (t.microsecond)
        end += sprintf(end, ".%06d", t.microsecond);
    if (offset)
        end +=
            sprintf(end, "%c%02d:%02d", t.offset < 0 ? '-' : '+', offset / 3600, offset / 60 % 60);
    if (offset % 60)
        (void)sprintf(end, ":%02d", offset % 60);

    json_t *zone = t.zone.data ? json_stringn((const char *)t.zone.data, t.zone.size) : NULL;
    if (t.zone.data && !zone)
        return NULL;
    return json_pack("{ss+ so* so*}", kind->tag, text, t.has_offset && !offset ? "Z" : "", "zone",
                     zone, "fold", t.fold ? json_true() : NULL);
}

static bool take_offset(const char **text, tw_datetime *t)
{
    const int sign = **text == '-' ? -1 : 1;
    int hours, minutes = 0, seconds = 0;
    t->has_offset = **text != '\0';
    if (!t->has_offset || take(text, "Zz"))
        return true;
    if (!take(text, "+-") || !take_number(text, 2, &hours) ||
        ((take(text, ":") || **text) && !take_number(text, 2, &minutes)) ||
        (take(text, ":") && !take_number(text, 2, &seconds)))
        return false;
    t->offset = sign * ((hours * 60 + minutes) * 60 + seconds);
    return minutes < 60 && seconds < 60;
}

static bool take_time(const char **text, tw_datetime *t)
{
    if (!take_number(text, 2, &t->hour) || !take(text, ":") || !take_number(text, 2, &t->minute))
        return false;
    if (take(text, ":")) {
        if (!take_number(text, 2, &t->second))
            return false;
        t->microsecond = take_fraction(text);
    }
    return take_offset(text, t);
}

static bool draft_datetime(const textual *kind, const char *text, json_t *json, tw_writer *w)
{
    json_t *zone = json_object_get(json, "zone"), *fold = json_object_get(json, "fold");
    tw_datetime t = {.has_date = strcmp(kind->tag, "$time") != 0,
                     .has_time = strcmp(kind->tag, "$date") != 0,
                     .fold = json_is_true(fold),
                     .zone = tw_json_text(zone)};
    if (t.has_date &&
        !(take_number(&text, 4, &t.year) && take(&text, "-") && take_number(&text, 2, &t.month) &&
          take(&text, "-") && take_number(&text, 2, &t.day) && (!t.has_time || take(&text, "Tt "))))
        return false;
    if ((t.has_time ? !take_time(&text, &t) : zone || fold) || *text || !tw_is_datetime(&t) ||
        json_object_size(json) > 1U + json_is_string(zone) + json_is_boolean(fold))
        return false;
    tw_write_datetime(w, &t);
    return true;
}

/* Durations, in ISO 8601 */

static void negate(int64_t *seconds, int *microseconds)
{
    *seconds = -*seconds - (*microseconds > 0);
    *microseconds = (TW_MICROSECONDS - *microseconds) % TW_MICROSECONDS;
}

static json_t *print_timedelta(const textual *kind, const tw_view *object)
{
    int64_t seconds;
    int microseconds;
    if (!tw_view_timedelta(object, &seconds, &microseconds))
        return NULL;
    char text[96], *end = text + sprintf(text, seconds < 0 ? "-P" : "P");
    if (seconds < 0)
        negate(&seconds, &microseconds);
    if (seconds >= TW_DAY)
        end += sprintf(end, "%" PRId64 "D", seconds / TW_DAY);
    end = stpcpy(end, "T");
    if (seconds % TW_DAY >= 3600)
        end += sprintf(end, "%dH", (int)(seconds % TW_DAY / 3600));
    if (seconds % 3600 >= 60)
        end += sprintf(end, "%dM", (int)(seconds % 3600 / 60));
    end += sprintf(end, "%d", (int)(seconds % 60));
    if (microseconds)
        (void)sprintf(end, ".%06d", microseconds);
    return json_pack("{ss+}", kind->tag, text, "S");
}

static bool draft_timedelta(const textual *kind, const char *text, json_t *json, tw_writer *w)
{
    /* A year is as pydantic writes it. A month has no length. */
    static const struct {
        const char *letter;
        int seconds;
    } units[] = {{"Y", 365 * TW_DAY}, {"W", 7 * TW_DAY}, {"D", TW_DAY},
                 {"H", 3600},         {"M", 60},         {"S", 1}};
    (void)kind;
    const bool is_negative = take(&text, "-");
    int64_t seconds = 0;
    int microseconds = 0;
    bool has_amount = false;
    if (!take(&text, "P") || json_object_size(json) > 1)
        return false;
    for (size_t i = 0; i < TW_COUNT(units); i++) {
        if (units[i].seconds == 3600 && !take(&text, "T"))
            break;
        const char *rest = text;
        const size_t count = take_digits(&rest);
        const int fraction = units[i].seconds == 1 ? take_fraction(&rest) : 0;
        if (count == 0 || !take(&rest, units[i].letter))
            continue;
        const int64_t amount = strtoll(text, NULL, 10);
        if (amount > (TW_MOST_DAYS + INT64_C(1)) * TW_DAY / units[i].seconds)
            return false;
        seconds += amount * units[i].seconds;
        microseconds = fraction;
        has_amount = true;
        text = rest;
    }
    if (is_negative)
        negate(&seconds, &microseconds);
    if (*text || !has_amount || seconds < -(int64_t)TW_MOST_DAYS * TW_DAY ||
        seconds / TW_DAY > TW_MOST_DAYS)
        return false;
    tw_write_timedelta(w, seconds, microseconds);
    return true;
}

/* UUIDs, whose state is their number and perhaps how it was made */

static bool has_hyphen_after(size_t byte)
{
    return byte == 12 || byte == 10 || byte == 8 || byte == 6;
}

static json_t *print_uuid(const textual *kind, const tw_view *object)
{
    const tw_view state = tw_look(object->inner), number = tw_look(tw_view_item(&state, "int"));
    const tw_view safety = tw_look(tw_view_item(&state, "is_safe"));
    const bool has_safety =
        safety.kind == TW_VALUE_INT && (safety.token.negative || safety.token.u == 0);
    const tw_span big = number.token.bytes;
    uint8_t bytes[UUID_SIZE + 1] = {0};
    if (number.kind == TW_VALUE_INT && !number.token.negative)
        memcpy(bytes, &number.token.u, sizeof number.token.u);
    else if (number.kind == TW_VALUE_BIGINT && big.size > 0 && big.size <= sizeof bytes &&
             big.data[big.size - 1] < 0x80)
        memcpy(bytes, big.data, big.size);
    else
        return NULL;
    if (bytes[UUID_SIZE] || state.token.count != 1U + has_safety)
        return NULL;

    char text[40], *end = text;
    for (size_t i = UUID_SIZE; i-- > 0;)
        end += sprintf(end, "%02x%s", bytes[i], has_hyphen_after(i) ? "-" : "");
    if (has_safety)
        return json_pack("{ss sI}", kind->tag, text, "is_safe", (json_int_t)safety.token.i);
    return json_pack("{ss}", kind->tag, text);
}

static bool draft_uuid(const textual *kind, const char *text, json_t *json, tw_writer *w)
{
    uint8_t bytes[UUID_SIZE + 1] = {0};
    for (size_t i = UUID_SIZE; i-- > 0; text += has_hyphen_after(i) && text[2] == '-' ? 3 : 2) {
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
            return false;
        bytes[i] = (uint8_t)strtoul((char[]){text[0], text[1], '\0'}, NULL, 16);
    }
    json_t *safety = json_object_get(json, "is_safe");
    const json_int_t level = json_integer_value(safety);
    if (*text || json_object_size(json) > 1U + json_is_integer(safety) || level < -1 || level > 0)
        return false;
    tw_write_object(w, tw_span_of(kind->class_name));
    tw_write_length(w, TW_MAP, safety ? 2 : 1);
    tw_write_str(w, tw_span_of("int"));
    tw_write_bigint(w, (tw_span){bytes, sizeof bytes});
    if (safety) {
        tw_write_str(w, tw_span_of("is_safe"));
        tw_write_int(w, level);
    }
    return true;
}

/* Decimals */

static bool is_decimal(const char *text)
{
    if (strlen(text) > LONGEST_DECIMAL)
        return false;
    (void)take(&text, "+-");
    if (strcasecmp(text, "inf") == 0 || strcasecmp(text, "infinity") == 0)
        return true;
    const char *quiet = text + (*text == 's');
    if (strncasecmp(quiet, "nan", 3) == 0)
        return quiet[3 + strspn(quiet + 3, digits)] == '\0';
    size_t count = take_digits(&text), exponent = 1;
    count += take(&text, ".") ? take_digits(&text) : 0;
    if (take(&text, "Ee")) {
        (void)take(&text, "+-");
        exponent = take_digits(&text);
    }
    return count > 0 && exponent > 0 && exponent < 18 && !*text;
}

static json_t *print_decimal(const textual *kind, const tw_view *object)
{
    tw_view text;
    if (!tw_view_call(object, kind->class_name, &text, 1) || text.kind != TW_VALUE_STR)
        return NULL;
    json_t *json = json_pack("{ss%}", kind->tag, text.token.bytes.data, text.token.bytes.size);
    const char *copy = json_string_value(json_object_get(json, kind->tag));
    if (copy && strlen(copy) == text.token.bytes.size && is_decimal(copy))
        return json;
    json_decref(json);
    return NULL;
}

static bool draft_decimal(const textual *kind, const char *text, json_t *json, tw_writer *w)
{
    if (!is_decimal(text) || json_object_size(json) > 1)
        return false;
    tw_write_call(w, kind->class_name, 1);
    tw_write_str(w, tw_span_of(text));
    return true;
}

static const textual kinds[] = {
    {"datetime.datetime", "$datetime", "2026-01-02T03:04:05.678+02:00", print_datetime,
     draft_datetime},
    {"datetime.date", "$date", "2026-01-02", print_datetime, draft_datetime},
    {"datetime.time", "$time", "03:04:05.678", print_datetime, draft_datetime},
    {"datetime.timedelta", "$timedelta", "P1DT2H3M4.5S", print_timedelta, draft_timedelta},
    {"uuid.UUID", "$uuid", "01234567-89ab-cdef-0123-456789abcdef", print_uuid, draft_uuid},
    {"decimal.Decimal", "$decimal", "-1.10", print_decimal, draft_decimal},
};

/* Whether a plain string can stand for this class here. */
static bool is_declared(const tw_type *type, const textual *kind)
{
    if (type->open || type->owner[TW_STR] || type->owner[TW_BIN] ||
        tw_has_option(type, TW_KIND_LITERAL))
        return false;
    for (size_t i = 0; i < tw_option_count(type); i++) {
        const tw_type *option = tw_option(type, i);
        if (option->kind == TW_KIND_CLASS &&
            tw_span_is(option->name, strchr(kind->class_name, '.') + 1))
            return true;
    }
    return false;
}

json_t *tw_json_of_textual(const tw_type *type, const tw_view *object)
{
    for (const textual *kind = kinds; kind < kinds + TW_COUNT(kinds); kind++) {
        if (!tw_span_is(object->name, kind->class_name))
            continue;
        json_t *json = kind->print(kind, object);
        if (json_object_size(json) != 1 || !is_declared(type, kind))
            return json;
        json_t *text = json_incref(json_object_get(json, kind->tag));
        json_decref(json);
        return text;
    }
    return NULL;
}

bool tw_draft_textual(const tw_type *type, json_t *json, tw_writer *w)
{
    const textual *meant = NULL;
    for (const textual *kind = kinds; kind < kinds + TW_COUNT(kinds); kind++) {
        json_t *string = json_is_string(json) && is_declared(type, kind)
                             ? json
                             : json_object_get(json, kind->tag);
        const char *text = json_string_value(string);
        if (text && strlen(text) == json_string_length(string) && kind->draft(kind, text, json, w))
            return true;
        meant = string && !meant ? kind : meant;
    }
    if (meant)
        tw_error_set(w->error, TW_ERR_MALFORMED, 0, "expected a %s, such as {\"%s\": \"%s\"}",
                     meant->class_name, meant->tag, meant->example);
    return meant != NULL;
}
