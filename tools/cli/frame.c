#include "cli/frame.h"

#include <inttypes.h>
#include <time.h>

#include "cli/command.h"
#include "convert/json/json.h"
#include "message/view.h"

const char *direction_name(tw_entry_kind kind)
{
    return kind == TW_ENTRY_SENT ? "sent" : "received";
}

tw_span type_name_of(tw_message *message)
{
    static const char *const names[] = {
        [TW_VALUE_ABSENT] = "unreadable", [TW_VALUE_NONE] = "None",
        [TW_VALUE_BOOL] = "bool",         [TW_VALUE_INT] = "int",
        [TW_VALUE_BIGINT] = "int",        [TW_VALUE_FLOAT] = "float",
        [TW_VALUE_STR] = "str",           [TW_VALUE_BYTES] = "bytes",
        [TW_VALUE_LIST] = "list",         [TW_VALUE_TUPLE] = "tuple",
        [TW_VALUE_SET] = "set",           [TW_VALUE_DICT] = "dict",
        [TW_VALUE_ARRAY] = "array",       [TW_VALUE_TENSOR] = "tensor",
        [TW_VALUE_NDARRAY] = "ndarray",
    };
    tw_view view = tw_look(tw_root(message));
    bool has_class = view.kind == TW_VALUE_STRUCT || view.kind == TW_VALUE_OBJECT;
    return has_class ? tw_view_title(&view) : tw_span_of(names[view.kind]);
}

/* As text, since a JSON number would lose the nanoseconds in most readers. */
static json_t *json_of_time(uint64_t time)
{
    const time_t seconds = (time_t)(time / 1000000000);
    struct tm parts;
    char text[32] = "";
    if (gmtime_r(&seconds, &parts))
        (void)strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    return json_sprintf("%s.%09" PRIu64 "Z", text, time % 1000000000);
}

static json_t *meta_of(const frame *f)
{
    json_t *meta = json_pack("{so sI sI sI ss}", "file", json_of_text(tw_span_of(f->file)), "index",
                             (json_int_t)f->index, "offset", (json_int_t)f->offset, "bytes",
                             (json_int_t)f->entry.data.size, "transport",
                             transport_name(tw_message_format(f->message)));
    if (f->process)
        json_object_update_new(
            meta,
            json_pack("{so so sI ss so}", "time", json_of_time(f->entry.time), "process",
                      json_of_text(tw_span_of(f->process)), "pid", (json_int_t)f->pid, "direction",
                      direction_name(f->entry.kind), "endpoint", json_of_text(f->entry.label)));
    return meta;
}

/* Every frame is an object that opens with "$type", even if it holds no struct. */
static json_t *object_of(tw_message *message, tw_error *error)
{
    tw_value root = tw_root(message);
    json_t *json = tw_json_of(root, TW_JSON_TYPE, error);
    if (!json || tw_kind_of(root) == TW_VALUE_STRUCT)
        return json;
    json_t *state = json_object_get(json, "$state");
    json_t *object = json_pack("{so sO}", "$type", json_of_text(type_name_of(message)),
                               state ? "$state" : "$value", state ? state : json);
    json_decref(json);
    return object;
}

bool print_frame(const frame *f, bool with_meta, tw_error *error)
{
    json_t *object = object_of(f->message, error);
    if (!object)
        return false;
    if (with_meta)
        json_object_set_new(object, "$meta", meta_of(f));
    print_json(object);
    return true;
}

tw_message *message_from_json(const tw_schema *schema, json_t *object, tw_error *error)
{
    json_t *name = json_object_get(object, "$type");
    if (!json_is_string(name)) {
        tw_error_set(error, TW_ERR_MALFORMED, 0, "a message must be an object with a \"$type\"");
        return NULL;
    }
    json_object_del(object, "$meta");

    /* With any other key beside them, these two are left to be refused as fields. */
    bool is_pair = json_object_size(object) == 2;
    json_t *state = json_object_get(object, "$state"), *value = json_object_get(object, "$value");
    json_t *json = is_pair && state ? json_pack("{sO sO}", "$class", name, "$state", state)
                                    : json_incref(is_pair && value ? value : object);
    tw_message *message = tw_message_of_json(schema, NULL, json, error);
    json_decref(json);
    return message;
}

void complain_of_frame(const frame *f, const char *what)
{
    report_unread("%s: frame %" PRIu64 " at offset %" PRIu64 ": %s", f->file, f->index, f->offset,
                  what);
}
