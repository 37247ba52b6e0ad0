/* Times tw_decode beside msgpack-c's unpack, on the same frames.
 *
 *   validate_bench SCHEMA < FRAMES */
#include <msgpack.h>
#include <stdlib.h>
#include <tokenwire/message.h>

#include "frames.h"
#include "rounds.h"

enum {
    ZONE_SIZE = 4 << 20,
};

typedef struct workload {
    tw_schema *schema;
    msgpack_zone zone;
    tw_span frames[MOST_FRAMES];
    tw_error error;
} workload;

static bool by_tokenwire(void *context, size_t index)
{
    workload *w = context;
    tw_message_free(tw_decode(w->schema, w->frames[index].data, w->frames[index].size, &w->error));
    return w->error.status == TW_OK;
}

/* At its best: with one zone that is large enough and reused, so that it never allocates. */
static bool by_msgpack_c(void *context, size_t index)
{
    workload *w = context;
    msgpack_object root;
    msgpack_zone_clear(&w->zone);
    return msgpack_unpack((const char *)w->frames[index].data, w->frames[index].size, NULL,
                          &w->zone, &root) == MSGPACK_UNPACK_SUCCESS;
}

int main(int argc, char **argv)
{
    static workload w;
    if (argc != 2 || !msgpack_zone_init(&w.zone, ZONE_SIZE))
        return 2;
    w.schema = tw_schema_load(argv[1], &w.error);
    size_t count = read_frames(w.frames);

    bool ok = count > 0 && print_rounds(by_tokenwire, by_msgpack_c, &w, count);
    if (!ok)
        (void)fprintf(stderr, "validate_bench: no frames, or a bad one. %s\n", w.error.message);
    msgpack_zone_destroy(&w.zone);
    tw_schema_free(w.schema);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
