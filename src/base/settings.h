/* The environment variables that a channel obeys. They mean what they mean in Python. */
#ifndef TW_BASE_SETTINGS_H
#define TW_BASE_SETTINGS_H

#include <tokenwire/message.h>

typedef struct tw_settings {
    tw_format format;
    bool logs_pickles;
} tw_settings;

bool tw_read_settings(tw_settings *settings, tw_error *error);

#endif
