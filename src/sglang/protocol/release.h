/* The releases of SGLang in which a rule changed. docs/routers.md lists how they differ. */
#ifndef TW_SGLANG_PROTOCOL_RELEASE_H
#define TW_SGLANG_PROTOCOL_RELEASE_H

#include "schema/type.h"

typedef enum tw_release {
    TW_RELEASE_0_5,
    TW_RELEASE_0_5_19,
    TW_RELEASE_0_5_22,
    TW_RELEASE_0_5_23,
    TW_RELEASE_1_0,
} tw_release;

/* Schemas carry no rules, so this goes by the messages that came in together with them. */
tw_release tw_release_of(const tw_type *const *records, size_t count);

#endif
