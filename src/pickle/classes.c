#include "pickle/classes.h"

#include <fnmatch.h>

static const char *const standard[] = {
    [TW_PICKLED_AS_NAME] = "builtins.bool builtins.bytes builtins.dict builtins.float builtins.int "
                           "builtins.list builtins.set builtins.str builtins.tuple msgspec.UNSET",
    [TW_PICKLED_BY_STATE] = "uuid.UUID PIL.Image.Image PIL.TiffImagePlugin.IFDRational",
    [TW_PICKLED_BY_PARTS] =
        "array.array builtins.complex builtins.range builtins.slice collections.Counter "
        "collections.OrderedDict collections.defaultdict collections.deque datetime.date "
        "datetime.datetime datetime.time datetime.timedelta datetime.timezone decimal.Decimal "
        "pathlib.PosixPath pathlib.PurePosixPath types.SimpleNamespace "
        "torch._utils._rebuild_parameter PIL.PngImagePlugin.iTXt",
    [TW_PICKLED_BY_VALUE] = "http.HTTPStatus torch.device zoneinfo.ZoneInfo",
    [TW_PICKLED_BY_ITEMS] = "fractions.Fraction msgspec.msgpack.Ext",
    [TW_PICKLED_BY_TUPLE] = "torch.Size",
};

/* Pillow has a class for each format. */
static bool is_image_file(tw_span qualified)
{
    char name[64] = "";
    if (qualified.size >= sizeof name || !tw_span_starts(qualified, "PIL."))
        return false;
    memcpy(name, qualified.data, qualified.size);
    return strlen(name) == qualified.size &&
           !fnmatch("PIL.+([[:alnum:]])ImagePlugin.+([[:alnum:]])ImageFile", name, FNM_EXTMATCH);
}

tw_class tw_find_class(const tw_schema *schema, tw_span qualified)
{
    for (size_t i = 0; schema && i < schema->class_count; i++) {
        if (tw_span_equal(schema->classes[i].qualified, qualified))
            return schema->classes[i];
    }
    const tw_type *listed = schema ? tw_schema_enum(schema, qualified) : NULL;
    if (listed)
        return (tw_class){qualified, tw_detail_of(listed)->module_size, TW_PICKLED_BY_VALUE};
    const tw_type *record = schema ? tw_schema_record(schema, qualified) : NULL;
    const tw_detail *detail = record ? tw_detail_of(record) : NULL;
    if (detail && detail->pickled_by_state && tw_span_equal(detail->qualified, qualified))
        return (tw_class){qualified, detail->module_size, TW_PICKLED_BY_STATE};

    tw_pickled_as as = is_image_file(qualified) ? TW_PICKLED_BY_STATE : TW_PICKLED_NEVER;
    for (size_t i = TW_PICKLED_NEVER + 1; !as && i < TW_COUNT(standard); i++)
        as = tw_span_among(qualified, standard[i]) ? (tw_pickled_as)i : as;
    return (tw_class){qualified, qualified.size - tw_short_name(qualified).size - !!as, as};
}
