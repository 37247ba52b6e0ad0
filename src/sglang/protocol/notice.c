#include "sglang/protocol/notice.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

enum {
    INTERNAL_SERVER_ERROR = 500,
    MAX_CAUSE = 1000,
    MAX_TEXT = MAX_CAUSE + 100, /* with the prefix and the remedy */
    MAX_NAME = 100,
};

bool tw_is_notice(tw_span frame)
{
    return tw_is_abort_with(frame, "err_type", TW_NOTICE_ERROR_TYPE);
}

/* The layers below cannot name a setting, since a program may give them its own limits. Inside
 * SGLang, the limits always come from the settings. */
static const char *remedy_for(const char *cause)
{
    if (strstr(cause, "deeper than the limit of"))
        return "; TOKENWIRE_MAX_DEPTH sets the limit";
    if (strstr(cause, "larger than the limit of") || strstr(cause, "bytes is over the limit of") ||
        strstr(cause, "it is over the limit of"))
        return "; TOKENWIRE_MAX_FRAME sets the limit";
    return "";
}

static void write_text(char text[MAX_TEXT], const char *cause)
{
    (void)snprintf(text, MAX_TEXT, TW_NOTICE_PREFIX "%.*s%s", MAX_CAUSE, cause, remedy_for(cause));
    tw_make_printable(text);
}

static void write_entry(tw_writer *w, const char *key, const char *text)
{
    tw_write_str(w, tw_span_of(key));
    tw_write_str(w, tw_span_of(text));
}

void tw_notice_write_reason(tw_span lost, const char *cause, tw_writer *w)
{
    char text[MAX_TEXT], name[MAX_NAME + 1];
    write_text(text, cause);
    (void)snprintf(name, sizeof name, "%.*s", TW_SHOW(lost));
    tw_make_printable(name);

    tw_write_length(w, TW_MAP, 5);
    write_entry(w, "type", "abort");
    tw_write_str(w, tw_span_of("status_code"));
    tw_write_uint(w, INTERNAL_SERVER_ERROR);
    write_entry(w, "err_type", TW_NOTICE_ERROR_TYPE);
    write_entry(w, "message", text);
    write_entry(w, "lost", name);
}

bool tw_notice_write(const tw_message_info *abort, const tw_lost_request *request,
                     const char *cause, tw_writer *w)
{
    char text[MAX_TEXT];
    write_text(text, cause);
    tw_writer reason = tw_writer_on_heap(w->max_size, w->error);
    tw_notice_write_reason(request->message, cause, &reason);
    const tw_span values[TW_LABEL_COUNT] = {
        [TW_LABEL_RID] = request->rid.data ? request->rid : tw_span_of(""),
        [TW_LABEL_ROUTE] = request->route,
        [TW_LABEL_REASON] = tw_span_of(text),
        [TW_LABEL_FINISH] = {reason.start, tw_writer_size(&reason)},
    };
    bool ok = tw_writer_finish(&reason) && tw_compose(abort, values, TW_LABEL_NONE, w);
    free(reason.start);
    return ok;
}
