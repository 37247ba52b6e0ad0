/* The environment variables, for C and Python alike. docs/settings.md describes each. */
#ifndef TW_BASE_SETTINGS_H
#define TW_BASE_SETTINGS_H

#include <tokenwire/message.h>

typedef enum tw_setting_kind {
    TW_SETTING_FLAG,   /* number */
    TW_SETTING_NUMBER, /* number */
    TW_SETTING_TEXT,   /* text */
    TW_SETTING_MODE,   /* text, in lower case */
    TW_SETTING_FOLDER, /* text, with a terminator; it exists */
} tw_setting_kind;

typedef struct tw_setting {
    tw_setting_kind kind;
    bool is_set;
    uint64_t number;
    tw_text text; /* valid until the environment changes */
} tw_setting;

/* Reads one variable, or gives its default. A value that makes no sense is an error. */
bool tw_read_setting(const char *name, tw_setting *setting, tw_error *error);

/* TOKENWIRE_MAX_FRAME and TOKENWIRE_MAX_DEPTH. Each leaves its limit alone if it is not set. */
bool tw_read_limits(tw_limits *limits, tw_error *error);

/* The kind of frame that a C program sends. */
bool tw_read_format(tw_format *format, tw_error *error);

#endif
