/* The generations of SGLang's routing rules. docs/routers.md lists how they differ. */
#ifndef TW_SGLANG_RELEASE_H
#define TW_SGLANG_RELEASE_H

typedef enum tw_release {
    TW_RELEASE_0_5,
    TW_RELEASE_1_0,
} tw_release;

/* Schemas carry no rules, but this message came in together with the newer ones. */
#define TW_SIGN_OF_1_0 "ElasticDrainClearReq"

#endif
