#include "schema/describe.h"

static void append(tw_description *out, const char *text)
{
    static const char cut[] = "...";
    size_t used = strlen(out->text), size = strlen(text), room = sizeof out->text - 1 - used;
    memcpy(out->text + used, text, size < room ? size : room);
    if (size > room)
        memcpy(out->text + sizeof out->text - sizeof cut, cut, sizeof cut);
}

static void describe(tw_description *out, const tw_type *type);

static void describe_members(tw_description *out, const tw_type *type, const char *separator)
{
    for (size_t i = 0; i < type->count; i++) {
        append(out, i > 0 ? separator : "");
        describe(out, type->members[i].type);
    }
}

static void describe(tw_description *out, const tw_type *type)
{
    if (type->kind == TW_KIND_CHECKED) {
        describe(out, type->members[1].type);
    } else if (type->name.size > 0) {
        append(out, (const char *)type->name.data);
    } else if (type->kind == TW_KIND_NIL) {
        append(out, "None");
    } else if (type->kind == TW_KIND_UNION) {
        append(out, type->count == 0 ? "a message" : "");
        describe_members(out, type, " | ");
    } else {
        append(out, tw_kind_name(type->kind == TW_KIND_FIXED_TUPLE ? TW_KIND_TUPLE : type->kind));
        if (type->count > 0) {
            append(out, "[");
            describe_members(out, type, ", ");
            append(out, type->kind == TW_KIND_TUPLE ? ", ...]" : "]");
        }
    }
}

tw_description tw_describe(const tw_type *type)
{
    tw_description out = {{0}};
    describe(&out, type);
    return out;
}
