#include "transport/channel/audit.h"

#include "message/view.h"

typedef struct auditor {
    const char *verb;
    tw_log_fn *log;
    void *user;
} auditor;

static void report(const auditor *a, const tw_path *path, tw_value value, size_t size)
{
    tw_view view = tw_look(value);
    bool is_list = view.kind == TW_VALUE_LIST && view.token.count > 0;
    if (is_list)
        view = tw_look(tw_at(value, 0));
    tw_span title = view.kind ? tw_view_title(&view) : tw_span_of("unreadable");

    /* It is put together as an error is, which keeps the peer's control characters out of it. */
    tw_error line = {0};
    tw_error_set(&line, TW_ERR_TYPE, 0, "%s a pickle of %s%.*s, %zu bytes", a->verb,
                 is_list ? "a list of " : "", TW_SHOW(title), size);
    tw_path_blame(path, tw_message_title(value.message), false, &line);
    a->log(a->user, line.message);
}

void tw_audit(tw_message *message, const char *verb, tw_log_fn *log, void *user)
{
    const auditor a = {verb, log, user};
    const tw_error before = message->error;
    if (message->pickle.size > 0)
        report(&a, &(tw_path){0}, message->root, message->pickle.size);
    const tw_path *paths = message->embedded.count > 0 ? tw_embedded_paths(message) : NULL;
    for (size_t i = 0; paths && i < message->embedded.count; i++) {
        const tw_embedded *embedded = &message->embedded.items[i];
        const tw_value value = {message, message->schema->any, embedded->at, message->root.end};
        if (tw_is_pickled(embedded))
            report(&a, &paths[i], value, embedded->content.size);
    }
    message->error = before; /* a pickle that nobody reads is no error */
}
