#include "base/settings.h"

#include <stdlib.h>
#include <strings.h>

#include "base/error.h"

static bool is_among(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

/* Leaves `value` alone if the variable is unset or empty. */
static bool read_flag(const char *name, bool *value, tw_error *error)
{
    static const char *const yes[] = {"1", "true", "yes", "y", "on", NULL};
    static const char *const no[] = {"0", "false", "no", "n", "off", NULL};
    const char *text = getenv(name);
    if (!text || !*text)
        return true;
    *value = is_among(text, yes);
    return *value || is_among(text, no) ||
           TW_FAIL(error, TW_ERR_ARGUMENT, 0, "%s must be 1 or 0, not \"%s\"", name, text);
}

/* Unlike in Python, native is not the default: nothing says that the peer has tokenwire. */
static bool read_msgpack_format(tw_format *format, tw_error *error)
{
    static const char *const stock[] = {"", "compat", "off", NULL};
    const char *text = getenv("TOKENWIRE");
    bool native = text && strcasecmp(text, "native") == 0;
    *format = native ? TW_FORMAT_NATIVE : TW_FORMAT_MSGPACK;
    return native || !text || is_among(text, stock) ||
           TW_FAIL(error, TW_ERR_ARGUMENT, 0, "TOKENWIRE must be native, compat or off, not \"%s\"",
                   text);
}

bool tw_read_settings(tw_settings *settings, tw_error *error)
{
    bool uses_pickle = true;
    *settings = (tw_settings){.format = TW_FORMAT_PICKLE};
    return read_flag("SGLANG_USE_PICKLE_IPC", &uses_pickle, error) &&
           read_flag("SGLANG_LOG_PICKLE_IPC_OBJECTS", &settings->logs_pickles, error) &&
           (uses_pickle || read_msgpack_format(&settings->format, error));
}
