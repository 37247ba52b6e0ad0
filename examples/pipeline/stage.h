/* What the three processes share: each pulls from one endpoint and pushes to the next. */
#ifndef STAGE_H
#define STAGE_H

#include <stdio.h>
#include <stdlib.h>
#include <tokenwire/tokenwire.h>

enum {
    PATIENCE_MS = 10000,
};

typedef struct stage {
    tw_schema *schema;
    tw_channel *in, *out;
    tw_error error;
} stage;

static inline void stage_send(stage *s, tw_message *message)
{
    tw_channel_send(s->out, message, PATIENCE_MS, &s->error);
    tw_message_free(message);
}

/* Hands each message to `handle` until a ShutdownReq comes, which it passes on. */
static inline void stage_serve(stage *s, void (*handle)(stage *s, tw_value message))
{
    tw_message *message = tw_channel_recv(s->in, PATIENCE_MS, &s->error);
    while (message && !tw_message_is(message, "ShutdownReq")) {
        handle(s, tw_root(message));
        tw_message_check(message, &s->error);
        tw_message_free(message);
        message = tw_channel_recv(s->in, PATIENCE_MS, &s->error);
    }
    stage_send(s, message);
}

static inline int stage_main(int argc, char **argv, void (*run)(stage *s))
{
    if (argc != 3) {
        (void)fprintf(stderr, "usage: %s FROM_ENDPOINT TO_ENDPOINT\n", argv[0]);
        return 2;
    }
    stage s = {0};
    s.schema = tw_schema_load("1.0.1", &s.error);
    s.in = tw_channel_open(s.schema, TW_PULL, NULL, &s.error);
    s.out = tw_channel_open(s.schema, TW_PUSH, NULL, &s.error);
    tw_channel_bind(s.in, argv[1], &s.error);
    if (tw_channel_connect(s.out, argv[2], &s.error))
        run(&s);

    tw_channel_close(s.in);
    tw_channel_close(s.out);
    tw_schema_free(s.schema);
    if (s.error.status != TW_OK)
        (void)fprintf(stderr, "%s: %s\n", argv[0], s.error.message);
    return s.error.status != TW_OK;
}

#endif
