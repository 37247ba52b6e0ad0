/* The EventTemplate type: src/stream/template.h as Python sees it. */
#ifndef TW_EXT_STREAM_EVENT_TEMPLATE_H
#define TW_EXT_STREAM_EVENT_TEMPLATE_H

#include "module.h"
#include "stream/template.h"

typedef struct template_object {
    PyObject_HEAD
    tw_template *template;
} template_object;

#endif
