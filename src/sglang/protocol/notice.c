#include "sglang/protocol/notice.h"

#include <stdio.h>
#include <stdlib.h>

#include "router/log.h"

#define ERROR_TYPE "TransportError"

enum {
    INTERNAL_SERVER_ERROR = 500,
    MAX_TEXT = 600,
    MAX_NAME = 100,
};

bool tw_is_notice(const tw_protocol *protocol, tw_span message_name, tw_span frame)
{
    const tw_message_info *abort = protocol->by_role[TW_ROLE_ABORT];
    return abort && tw_span_is(message_name, abort->name) &&
           memmem(frame.data, frame.size, ERROR_TYPE, strlen(ERROR_TYPE));
}

static void write_entry(tw_writer *w, const char *key, const char *text)
{
    tw_write_str(w, tw_span_of(key));
    tw_write_str(w, tw_span_of(text));
}

bool tw_notice_write(const tw_message_info *abort, const tw_subject *subject, const char *reason,
                     tw_writer *w)
{
    char text[MAX_TEXT], name[MAX_NAME + 1];
    (void)snprintf(text, sizeof text, "tokenwire: %s", reason);
    (void)snprintf(name, sizeof name, "%.*s", TW_SHOW(subject->message));
    tw_make_printable(text);
    tw_make_printable(name);

    tw_writer finish = tw_writer_on_heap(w->max_size, w->error);
    tw_write_length(&finish, TW_MAP, 5);
    write_entry(&finish, "type", "abort");
    tw_write_str(&finish, tw_span_of("status_code"));
    tw_write_uint(&finish, INTERNAL_SERVER_ERROR);
    write_entry(&finish, "err_type", ERROR_TYPE);
    write_entry(&finish, "message", text);
    write_entry(&finish, "lost", name);
    const tw_span values[TW_LABEL_COUNT] = {
        [TW_LABEL_RID] = subject->rid.data ? subject->rid : tw_span_of(""),
        [TW_LABEL_ROUTE] = subject->route,
        [TW_LABEL_REASON] = tw_span_of(text),
        [TW_LABEL_FINISH] = {finish.start, tw_writer_size(&finish)},
    };
    bool ok = tw_writer_finish(&finish) && tw_compose(abort, values, TW_LABEL_NONE, w);
    free(finish.start);
    return ok;
}
