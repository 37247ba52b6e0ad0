#include "base/settings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/error.h"

#define GIB ((uint64_t)1 << 30)
#define BAD_VALUE(error, name, text, expected)                                                     \
    TW_FAIL(error, TW_ERR_ARGUMENT, 0, "%s must %s, not '%.*s'", name, expected,                   \
            TW_SHOW(tw_span_of_text(text)))

typedef struct variable {
    const char *name;
    tw_setting_kind kind;
    uint64_t fallback, least, most;
} variable;

static const variable variables[] = {
    {"SGLANG_USE_PICKLE_IPC", TW_SETTING_FLAG, .fallback = true},
    {"SGLANG_LOG_PICKLE_IPC_OBJECTS", .kind = TW_SETTING_FLAG},
    {"TOKENWIRE", .kind = TW_SETTING_MODE},
    {"TOKENWIRE_ALLOW", .kind = TW_SETTING_TEXT},
    {"TOKENWIRE_CURVE", .kind = TW_SETTING_FOLDER},
    {"TOKENWIRE_DETOKENIZER", TW_SETTING_FLAG, .fallback = true},
    {"TOKENWIRE_LINK", TW_SETTING_FLAG, .fallback = true},
    {"TOKENWIRE_MAX_DEPTH", TW_SETTING_NUMBER, 256, 1, 1024},
    {"TOKENWIRE_MAX_FRAME", TW_SETTING_NUMBER, 2 * GIB, 0, INT64_MAX},
    {"TOKENWIRE_POOL_SIZE", TW_SETTING_NUMBER, GIB, 0, INT64_MAX},
    {"TOKENWIRE_RECORD", .kind = TW_SETTING_TEXT},
    {"TOKENWIRE_RECORD_SIZE", TW_SETTING_NUMBER, GIB, 0, INT64_MAX},
    {"TOKENWIRE_ROUTERS", TW_SETTING_FLAG, .fallback = true},
    {"TOKENWIRE_ROWS", TW_SETTING_FLAG, .fallback = true},
    {"TOKENWIRE_STATS", .kind = TW_SETTING_TEXT},
    {"TOKENWIRE_STREAMS", TW_SETTING_FLAG, .fallback = true},
    {"TOKENWIRE_TRUST_CODE", .kind = TW_SETTING_TEXT},
    {"TOKENWIRE_TRUST_PICKLE", .kind = TW_SETTING_FLAG},
};

static tw_text trimmed(tw_text text)
{
    static const char spaces[] = " \t\n\v\f\r";
    while (text.size > 0 && strchr(spaces, text.data[text.size - 1]))
        text.size--;
    while (text.size > 0 && strchr(spaces, *text.data))
        text = (tw_text){text.data + 1, text.size - 1};
    return text;
}

/* The word that `text` is, in any case, or NULL. */
static const char *among(tw_text text, const char *const *words)
{
    while (*words &&
           (strlen(*words) != text.size || strncasecmp(text.data, *words, text.size) != 0))
        words++;
    return *words;
}

static bool parse_number(const variable *v, tw_setting *s, tw_error *error)
{
    if (strspn(s->text.data, "0123456789") != s->text.size)
        return BAD_VALUE(error, v->name, s->text, "be a whole number");
    s->number = strtoull(s->text.data, NULL, 10);
    return (s->number >= v->least && s->number <= v->most) ||
           TW_FAIL(error, TW_ERR_ARGUMENT, 0,
                   "%s must be from %" PRIu64 " to %" PRIu64 ", not %.*s", v->name, v->least,
                   v->most, TW_SHOW(tw_span_of_text(s->text)));
}

static bool parse(const variable *v, tw_setting *s, tw_error *error)
{
    static const char *const yes[] = {"1", "true", "yes", "y", "on", NULL}; /* as SGLang has them */
    static const char *const no[] = {"0", "false", "no", "n", "off", NULL};
    static const char *const modes[] = {"native", "compat", "off", NULL};
    struct stat status;
    const char *mode;
    switch (v->kind) {
    case TW_SETTING_FLAG:
        s->number = among(s->text, yes) != NULL;
        return s->number || among(s->text, no) || BAD_VALUE(error, v->name, s->text, "be 1 or 0");
    case TW_SETTING_NUMBER:
        return parse_number(v, s, error);
    case TW_SETTING_MODE:
        mode = among(s->text, modes);
        if (mode)
            s->text.data = mode;
        return mode || BAD_VALUE(error, v->name, s->text, "be native, compat or off");
    case TW_SETTING_FOLDER:
        return (stat(s->text.data, &status) == 0 && S_ISDIR(status.st_mode)) ||
               BAD_VALUE(error, v->name, s->text, "name a key folder");
    default:
        return true;
    }
}

bool tw_read_setting(const char *name, tw_setting *setting, tw_error *error)
{
    const variable *v = variables;
    while (strcmp(v->name, name) != 0) {
        if (++v == variables + TW_COUNT(variables))
            return TW_FAIL(error, TW_ERR_ARGUMENT, 0, "%s is not a setting", name);
    }
    const char *value = getenv(name);
    tw_text text = {value ? value : "", value ? strlen(value) : 0};
    /* An empty key folder is more likely a slip in a script than a wish for plaintext. */
    bool is_exact = v->kind == TW_SETTING_FOLDER;
    text = is_exact ? text : trimmed(text);
    *setting = (tw_setting){v->kind, is_exact ? value != NULL : text.size > 0, v->fallback, text};
    return !setting->is_set || parse(v, setting, error);
}

bool tw_read_limits(tw_limits *limits, tw_error *error)
{
    tw_setting frame, depth;
    if (!tw_read_setting("TOKENWIRE_MAX_FRAME", &frame, error) ||
        !tw_read_setting("TOKENWIRE_MAX_DEPTH", &depth, error))
        return false;
    if (frame.is_set)
        limits->max_frame = frame.number;
    if (depth.is_set)
        limits->max_depth = (unsigned)depth.number;
    return true;
}

/* Unlike in Python, native is not the default: nothing says that the peer has tokenwire. */
bool tw_read_format(tw_format *format, tw_error *error)
{
    tw_setting pickle, mode = {0};
    if (!tw_read_setting("SGLANG_USE_PICKLE_IPC", &pickle, error) ||
        (!pickle.number && !tw_read_setting("TOKENWIRE", &mode, error)))
        return false;
    *format = pickle.number                     ? TW_FORMAT_PICKLE
              : tw_text_is(mode.text, "native") ? TW_FORMAT_NATIVE
                                                : TW_FORMAT_MSGPACK;
    return true;
}
