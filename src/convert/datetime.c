#include "convert/datetime.h"

size_t tw_view_call(const tw_view *view, const char *class_name, tw_view *arguments, size_t most)
{
    if (view->kind != TW_VALUE_OBJECT || !tw_span_is(view->name, class_name))
        return 0;
    const tw_view state = tw_look(view->inner), list = tw_look(tw_view_item(&state, "call"));
    if (list.kind != TW_VALUE_LIST || state.token.count != 1 || list.token.count > most)
        return 0;
    for (tw_cursor c = tw_view_items(&list); tw_next(&c);)
        arguments[c.index] = tw_look(c.value);
    return list.token.count;
}

static bool is_between(const tw_view *number, int64_t least, int64_t most)
{
    return number->kind == TW_VALUE_INT && (number->token.negative || number->token.i >= 0) &&
           number->token.i >= least && number->token.i <= most;
}

bool tw_view_timedelta(const tw_view *view, int64_t *seconds, int *microseconds)
{
    tw_view parts[3];
    if (tw_view_call(view, "datetime.timedelta", parts, 3) != 3 ||
        !is_between(&parts[0], -TW_MOST_DAYS, TW_MOST_DAYS) ||
        !is_between(&parts[1], 0, TW_DAY - 1) || !is_between(&parts[2], 0, TW_MICROSECONDS - 1))
        return false;
    *seconds = parts[0].token.i * TW_DAY + parts[1].token.i;
    *microseconds = (int)parts[2].token.i;
    return true;
}

static bool take_zone(const tw_view *name, tw_datetime *t)
{
    t->zone = name->token.bytes;
    return name->kind == TW_VALUE_STR && !name->form;
}

static bool view_zone(const tw_view *zone, tw_datetime *t)
{
    tw_view parts[2];
    if (zone->kind == TW_VALUE_OBJECT && tw_span_is(zone->name, "zoneinfo.ZoneInfo")) {
        parts[0] = tw_look(zone->inner);
        return take_zone(&parts[0], t);
    }
    const size_t count = tw_view_call(zone, "datetime.timezone", parts, 2);
    int64_t seconds;
    int microseconds;
    if (count == 0 || !tw_view_timedelta(&parts[0], &seconds, &microseconds) || microseconds != 0 ||
        seconds <= -TW_DAY || seconds >= TW_DAY)
        return false;
    t->has_offset = true;
    t->offset = (int)seconds;
    return count == 1 || take_zone(&parts[1], t);
}

bool tw_view_datetime(const tw_view *view, tw_datetime *t)
{
    static const char *const classes[] = {"datetime.datetime", "datetime.date", "datetime.time"};
    tw_view parts[2];
    size_t count = 0;
    for (size_t i = 0; count == 0 && i < TW_COUNT(classes); i++)
        count = tw_view_call(view, classes[i], parts, 2);
    return count > 0 && parts[0].kind == TW_VALUE_BYTES &&
           tw_unpack_datetime(parts[0].token.bytes, t) &&
           tw_span_is(view->name, tw_datetime_class(t)) &&
           (count == 1 || (t->has_time && view_zone(&parts[1], t)));
}
