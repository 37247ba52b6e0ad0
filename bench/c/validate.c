/* Times tw_decode beside msgpack-c's unpack, by turns, on the same stock frames.
 *
 *   validate_bench SCHEMA < FRAMES
 *
 * Each frame follows its length as a little-endian u32. Prints a line for each round: nanoseconds
 * per frame for tokenwire, then for msgpack-c. */
#include <msgpack.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tokenwire/message.h>

enum {
    MOST_FRAMES = 256,
    MOST_INPUT = 64 << 20,
    ROUNDS = 41,
    PASSES = 20, /* over all the frames, in a round */
    ZONE_SIZE = 4 << 20,
};

typedef struct workload {
    tw_schema *schema;
    msgpack_zone zone;
    tw_span frames[MOST_FRAMES];
    size_t count;
    tw_error error;
} workload;

static bool by_tokenwire(workload *w, tw_span frame)
{
    tw_message_free(tw_decode(w->schema, frame.data, frame.size, &w->error));
    return w->error.status == TW_OK;
}

/* At its best: with one zone that is large enough and reused, so that it never allocates. */
static bool by_msgpack_c(workload *w, tw_span frame)
{
    msgpack_object root;
    msgpack_zone_clear(&w->zone);
    return msgpack_unpack((const char *)frame.data, frame.size, NULL, &w->zone, &root) ==
           MSGPACK_UNPACK_SUCCESS;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return 1e9 * (double)time.tv_sec + (double)time.tv_nsec;
}

/* Negative if a frame was refused. */
static double time_round(workload *w, bool (*decode)(workload *, tw_span))
{
    double start = now();
    for (size_t i = 0; i < PASSES * w->count; i++) {
        if (!decode(w, w->frames[i % w->count]))
            return -1;
    }
    return (now() - start) / (double)(PASSES * w->count);
}

static void read_frames(workload *w)
{
    static uint8_t input[MOST_INPUT];
    size_t left = fread(input, 1, sizeof input, stdin);
    uint32_t size;
    for (const uint8_t *p = input; w->count < MOST_FRAMES && left >= sizeof size; p += size) {
        memcpy(&size, p, sizeof size);
        p += sizeof size;
        left -= sizeof size;
        if (size > left)
            break;
        left -= size;
        w->frames[w->count++] = (tw_span){p, size};
    }
}

int main(int argc, char **argv)
{
    static workload w;
    if (argc != 2 || !msgpack_zone_init(&w.zone, ZONE_SIZE))
        return 2;
    w.schema = tw_schema_load(argv[1], &w.error);
    read_frames(&w);

    bool ok = w.count > 0;
    for (int round = 0; ok && round < ROUNDS; round++) {
        double ours = time_round(&w, by_tokenwire), theirs = time_round(&w, by_msgpack_c);
        ok = ours >= 0 && theirs >= 0;
        printf("%.1f %.1f\n", ours, theirs);
    }
    if (!ok)
        (void)fprintf(stderr, "validate_bench: no frames, or a bad one. %s\n", w.error.message);
    msgpack_zone_destroy(&w.zone);
    tw_schema_free(w.schema);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
