#include "sglang/protocol/protocol.h"

static const char *const label_names[TW_LABEL_COUNT] = {
    [TW_LABEL_NONE] = "",
    [TW_LABEL_RID] = "rid",
    [TW_LABEL_ROUTE] = "http_worker_ipc",
    [TW_LABEL_RIDS] = "rids",
    [TW_LABEL_ROUTES] = "http_worker_ipcs",
    [TW_LABEL_BATCH] = "batch",
    [TW_LABEL_INPUT_IDS] = "input_ids",
    [TW_LABEL_INPUT_EMBEDS] = "input_embeds",
    [TW_LABEL_ROOM] = "bootstrap_room",
    [TW_LABEL_RANK] = "routed_dp_rank",
    [TW_LABEL_STATUS] = "status",
    [TW_LABEL_SLOT_OFFSET] = "slot_offset",
    [TW_LABEL_SLOT_COUNT] = "slot_count",
    [TW_LABEL_DIRECTION] = "direction",
    [TW_LABEL_NEW_SIZE] = "new_ep_size",
    [TW_LABEL_WORKER] = "worker_ipc_name",
    [TW_LABEL_MODE] = "mode",
    [TW_LABEL_CONTROL_ID] = "control_id",
    [TW_LABEL_IS_PAUSE] = "is_pause",
    [TW_LABEL_FROM_NON_OWNER] = "from_non_owner",
    [TW_LABEL_REASON] = "abort_message",
    [TW_LABEL_FINISH] = "finished_reason",
    [TW_LABEL_FLAT] = "output_ids_flat",
    [TW_LABEL_OFFSETS] = "output_ids_offsets",
    [TW_LABEL_STACKED] = "pooled_hidden_states",
};

typedef struct role_entry {
    const char *name;
    tw_role role;
    tw_label needs[4];
} role_entry;

static const role_entry roles[] = {
    {"TokenizedGenerateReqInput", TW_ROLE_REQUEST, {TW_LABEL_RID, TW_LABEL_RANK, TW_LABEL_ROOM}},
    {"TokenizedEmbeddingReqInput", TW_ROLE_REQUEST, {TW_LABEL_RID, TW_LABEL_RANK}},
    {"BatchTokenizedGenerateReqInput", TW_ROLE_REQUEST_BATCH, {TW_LABEL_BATCH}},
    {"BatchTokenizedEmbeddingReqInput", TW_ROLE_REQUEST_BATCH, {TW_LABEL_BATCH}},
    {"AbortReq", TW_ROLE_ABORT, {TW_LABEL_RID, TW_LABEL_ROUTE, TW_LABEL_REASON, TW_LABEL_FINISH}},
    {"BlockReqInput", TW_ROLE_FOR_EVERY_RANK, {0}},
    {"ProfileReq", TW_ROLE_FOR_EVERY_RANK, {0}},
    {"ActiveRanksOutput", TW_ROLE_RANK_STATUS, {TW_LABEL_STATUS}},
    {"ScaleElasticEPReqInput", TW_ROLE_SCALE_REQUEST, {TW_LABEL_NEW_SIZE}},
    {"ElasticScaleUpdateReq", TW_ROLE_SCALE_UPDATE, {TW_LABEL_SLOT_OFFSET, TW_LABEL_SLOT_COUNT}},
    {"ElasticDrainClearReq", TW_ROLE_DRAIN_CLEAR, {0}},
    {"TokenizerWorkerRegistrationReq", TW_ROLE_REGISTRATION, {TW_LABEL_WORKER}},
    {"PauseGenerationReqInput", TW_ROLE_PAUSE, {TW_LABEL_MODE}},
    {"ContinueGenerationReqInput", TW_ROLE_CONTINUE, {0}},
    {"PauseContinueBroadcastReq", TW_ROLE_PAUSE_NOTICE, {TW_LABEL_IS_PAUSE}},
    {"FreezeGCReq", TW_ROLE_FREEZE_GC, {0}},
    {"ConfigureLoggingReq", TW_ROLE_CONFIGURE_LOGGING, {0}},
};

const char *tw_label_name(tw_label label)
{
    return label_names[label];
}

const tw_message_info *tw_message_named(const tw_protocol *protocol, const char *name)
{
    const tw_named *entry = tw_names_find(&protocol->by_name, tw_span_of(name));
    return entry ? entry->pointer : NULL;
}

size_t tw_field_named(const tw_message_info *info, const char *name)
{
    for (size_t i = 0; info->type && i < info->type->count; i++) {
        if (tw_span_is(info->type->members[i].name, name))
            return i;
    }
    return TW_SPLIT_NO_FIELD;
}

static void label_fields(tw_message_info *info)
{
    for (tw_label label = 0; label < TW_LABEL_COUNT; label++) {
        const size_t field = info->field[label] = tw_field_named(info, label_names[label]);
        if (field != TW_SPLIT_NO_FIELD)
            info->labels[field] = label;
    }
}

static bool check_has(const tw_message_info *info, tw_label label, tw_error *error)
{
    return label == TW_LABEL_NONE || info->field[label] != TW_SPLIT_NO_FIELD ||
           TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "%s has no field %s, which routing needs",
                   info->name, label_names[label]);
}

/* Types do not say what their fields' defaults are. So in a message that we write, every field that
 * we do not know must accept nil or false. */
static bool check_composable(const tw_message_info *info, tw_error *error)
{
    for (size_t i = 0; info && i < info->type->count; i++) {
        const tw_member *field = &info->type->members[i];
        if (!info->labels[i] && !(field->type->plain & (TW_BIT(TW_NIL) | TW_BIT(TW_BOOL))))
            return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0, "a router has no value for %s.%s",
                           info->name, field->name.data);
    }
    return true;
}

static bool assign_role(tw_protocol *protocol, tw_message_info *info, tw_error *error)
{
    for (const role_entry *entry = roles; entry < roles + TW_COUNT(roles); entry++) {
        if (strcmp(entry->name, info->name) != 0)
            continue;
        info->role = entry->role;
        protocol->by_role[entry->role] = info;
        for (size_t i = 0; i < TW_COUNT(entry->needs); i++) {
            if (!check_has(info, entry->needs[i], error))
                return false;
        }
    }
    if (info->field[TW_LABEL_FLAT] == info->field[TW_LABEL_OFFSETS]) /* It has neither. */
        return true;
    return check_has(info, TW_LABEL_FLAT, error) && check_has(info, TW_LABEL_OFFSETS, error);
}

static bool add_message(tw_protocol *protocol, const tw_type *type, tw_error *error)
{
    tw_named *entry = tw_names_add(&protocol->by_name, type->tag.size ? type->tag : type->name);
    tw_message_info *info = tw_arena_alloc(&protocol->arena, 1, sizeof *info);
    tw_label *labels = tw_arena_alloc(&protocol->arena, type->count, sizeof *labels);
    if (!entry || !info || !labels)
        return TW_FAIL(error, TW_ERR_MEMORY, 0, "no memory for the routing rules");
    *info =
        (tw_message_info){.type = type, .name = (const char *)entry->name.data, .labels = labels};
    entry->pointer = info;
    label_fields(info);
    return assign_role(protocol, info, error);
}

bool tw_protocol_init(tw_protocol *protocol, const char *release, const tw_type *const *messages,
                      size_t count, tw_error *error)
{
    *protocol = (tw_protocol){.untyped.name = "a plain value"};
    label_fields(&protocol->untyped);
    for (size_t i = 0; i < count; i++) {
        if (!add_message(protocol, messages[i], error))
            return false;
    }
    return tw_profile_init(&protocol->profile, release, messages, count, error) &&
           check_composable(protocol->by_role[TW_ROLE_ABORT], error) &&
           check_composable(protocol->by_role[TW_ROLE_PAUSE_NOTICE], error);
}

void tw_protocol_reset(tw_protocol *protocol)
{
    tw_names_reset(&protocol->by_name);
    tw_arena_reset(&protocol->arena);
}

tw_split_layout tw_layout_of_rows(const tw_message_info *info)
{
    return (tw_split_layout){
        .type = info->type,
        .ids = info->field[TW_LABEL_RIDS],
        .flat = info->field[TW_LABEL_FLAT],
        .offsets = info->field[TW_LABEL_OFFSETS],
        .stacked = info->field[TW_LABEL_STACKED],
    };
}

void tw_write_text(tw_writer *w, tw_span text)
{
    for (size_t i = 0; i + 1 < text.size; i++) {
        if (text.data[i] == 0xed && text.data[i + 1] >= 0xa0) {
            tw_write_form(w, TW_FORM_TEXT, 1);
            tw_write_bin(w, text);
            return;
        }
    }
    tw_write_str(w, text);
}

bool tw_compose(const tw_message_info *info, const tw_span *texts, tw_label set, tw_writer *w)
{
    const tw_type *type = info->type;
    tw_write_header(w, type->fingerprint, 1 + type->count);
    tw_write_str(w, tw_span_of(info->name));
    for (size_t i = 0; i < type->count; i++) {
        tw_label label = info->labels[i];
        bool is_set = label != TW_LABEL_NONE && label == set;
        if (texts[label].data && label == TW_LABEL_FINISH)
            tw_write_raw(w, texts[label]);
        else if (texts[label].data)
            tw_write_text(w, texts[label]);
        else if (is_set || !(type->members[i].type->plain & TW_BIT(TW_NIL)))
            tw_write_bool(w, is_set);
        else
            tw_write_nil(w);
    }
    return tw_writer_finish(w);
}
