#include "shm/senders.h"

#include <stdlib.h>

typedef struct tw_sender {
    struct tw_sender *next;
    uint64_t token;
    tw_attachment *attachment;
} sender;

static void remove_at(sender **link)
{
    sender *gone = *link;
    *link = gone->next;
    tw_detach(gone->attachment);
    free(gone);
}

void tw_senders_reset(tw_senders *senders)
{
    while (senders->first)
        remove_at(&senders->first);
}

static tw_attachment *add(tw_senders *senders, const tw_slot_ref *ref, tw_error *error)
{
    tw_attachment *attachment = tw_attach(ref, error);
    sender *added = attachment ? malloc(sizeof *added) : NULL;
    if (!added) {
        tw_error_set(error, TW_ERR_MEMORY, 0, "no memory to attach to a pool");
        tw_detach(attachment);
        return NULL;
    }
    *added = (sender){senders->first, ref->token, attachment};
    senders->first = added;
    return attachment;
}

tw_attachment *tw_senders_find(tw_senders *senders, const tw_slot_ref *ref, tw_error *error)
{
    tw_attachment *found = NULL;
    for (sender **link = &senders->first; *link;) {
        sender *s = *link;
        if (s->token == ref->token)
            found = s->attachment;
        if (s->token == ref->token || tw_sender_is_alive(s->attachment))
            link = &s->next;
        else
            remove_at(link);
    }
    return found ? found : add(senders, ref, error);
}
