/* What the routers and the detokenizer know of SGLang's messages: which of them matter, and where
 * their fields are. Messages and fields are looked up by name, once, in the types of the release at
 * hand, so that nothing is compared by name while frames flow. */
#ifndef TW_SGLANG_PROTOCOL_PROTOCOL_H
#define TW_SGLANG_PROTOCOL_PROTOCOL_H

#include "base/names.h"
#include "sglang/protocol/profile.h"
#include "split/split.h"

/* What a message is for, as far as that decides where it goes. */
typedef enum tw_role {
    TW_ROLE_OTHER,
    TW_ROLE_REQUEST,
    TW_ROLE_REQUEST_BATCH,
    TW_ROLE_ABORT,
    TW_ROLE_FOR_EVERY_RANK,
    TW_ROLE_RANK_STATUS,
    TW_ROLE_SCALE_REQUEST,
    TW_ROLE_SCALE_UPDATE,
    TW_ROLE_DRAIN_CLEAR,
    TW_ROLE_REGISTRATION,
    TW_ROLE_PAUSE,
    TW_ROLE_CONTINUE,
    TW_ROLE_PAUSE_NOTICE,
    TW_ROLE_FREEZE_GC,
    TW_ROLE_CONFIGURE_LOGGING,
    TW_ROLE_COUNT,
} tw_role;

/* A label stands for a field that a stage reads or writes, in whichever message has it. A route is
 * the address of the tokenizer worker that waits for a request, which SGLang calls http_worker_ipc.
 */
typedef enum tw_label {
    TW_LABEL_NONE,
    TW_LABEL_RID,
    TW_LABEL_ROUTE,
    TW_LABEL_RIDS,
    TW_LABEL_ROUTES,
    TW_LABEL_BATCH,
    TW_LABEL_INPUT_IDS,
    TW_LABEL_INPUT_EMBEDS,
    TW_LABEL_ROOM,
    TW_LABEL_RANK,
    TW_LABEL_STATUS,
    TW_LABEL_SLOT_OFFSET,
    TW_LABEL_SLOT_COUNT,
    TW_LABEL_DIRECTION,
    TW_LABEL_NEW_SIZE,
    TW_LABEL_WORKER,
    TW_LABEL_MODE,
    TW_LABEL_CONTROL_ID,
    TW_LABEL_IS_PAUSE,
    TW_LABEL_FROM_NON_OWNER,
    TW_LABEL_REASON,
    TW_LABEL_FINISH,
    TW_LABEL_FLAT,
    TW_LABEL_OFFSETS,
    TW_LABEL_STACKED,
    TW_LABEL_COUNT,
} tw_label;

/* What is known of one type of message. */
typedef struct tw_message_info {
    const tw_type *type; /* NULL for a frame that holds a plain value */
    const char *name;    /* as it is written in a frame */
    tw_role role;
    size_t field[TW_LABEL_COUNT]; /* each label's field, or TW_SPLIT_NO_FIELD */
    tw_label *labels;             /* each field's label */
} tw_message_info;

typedef struct tw_protocol {
    tw_profile profile;
    tw_names by_name;
    const tw_message_info *by_role[TW_ROLE_COUNT]; /* NULL where the release has no such message */
    tw_message_info untyped;                       /* stands for a frame that holds no message */
    tw_arena arena;
} tw_protocol;

/* Borrows the types, which are records. `release` is as for tw_profile_init. It fails if a message
 * lacks a field that its role needs. Reset the protocol either way. */
bool tw_protocol_init(tw_protocol *protocol, const char *release, const tw_type *const *messages,
                      size_t count, tw_error *error);

void tw_protocol_reset(tw_protocol *protocol);

/* Returns NULL if the release has no message of this name. */
const tw_message_info *tw_message_named(const tw_protocol *protocol, const char *name);

const char *tw_label_name(tw_label label);

/* Returns the field's index, or TW_SPLIT_NO_FIELD. */
size_t tw_field_named(const tw_message_info *info, const char *name);

/* Whether the message is a batch of outputs, with a row for each request. */
static inline bool tw_has_rows(const tw_message_info *info)
{
    return info->field[TW_LABEL_RIDS] != TW_SPLIT_NO_FIELD &&
           info->field[TW_LABEL_ROUTES] != TW_SPLIT_NO_FIELD;
}

/* Describes such a batch for split/split.h, which cuts it. */
tw_split_layout tw_layout_of_rows(const tw_message_info *info);

/* Writes text that was read from a frame. If it has lone surrogates, which a msgpack string may
 * not have, it goes in a `text` form. */
void tw_write_text(tw_writer *w, tw_span text);

/* Writes an abort or a pause notice into an empty writer. `texts` has an entry for each label:
 * text, or for TW_LABEL_FINISH an encoded value. Other fields are nil or false, except the one
 * labelled `set`, which is true. */
bool tw_compose(const tw_message_info *info, const tw_span *texts, tw_label set, tw_writer *w);

#endif
