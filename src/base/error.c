#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void tw_error_set(tw_error *error, tw_status status, size_t offset, const char *format, ...)
{
    if (error->status != TW_OK)
        return;
    error->status = status;
    error->offset = offset;

    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}
