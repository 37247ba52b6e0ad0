/* Times a builder beside msgpack-c's packer. Both make the same native frame, byte for byte, from
 * the same C arrays, in memory that they allocate and free each time.
 *
 *   build_bench SCHEMA < FRAMES */
#include <msgpack.h>
#include <stdlib.h>

#include "batch.h"
#include "frames.h"
#include "rounds.h"

typedef struct workload {
    tw_schema *schema;
    batch *batches[MOST_FRAMES];
    tw_error error;
} workload;

/* tokenwire */

static void put_numbers(tw_builder *b, const column *c, size_t row)
{
    for (size_t i = 1; i < c->nesting; i++)
        tw_begin_list(b, NULL);
    if (c->kind == COLUMN_INT_LISTS)
        tw_put_ints(b, NULL, c->ints + row * c->width, c->width);
    else
        tw_put_floats(b, NULL, c->floats + row * c->width, c->width);
    for (size_t i = 1; i < c->nesting; i++)
        tw_end(b);
}

static void put_object(tw_builder *b, const column *c, size_t row)
{
    tw_begin_object(b, NULL, c->class->name);
    for (size_t i = 0; i < c->width; i++) {
        if (c->class->attributes[i].is_flag)
            tw_put_bool(b, c->class->attributes[i].name, c->floats[row * c->width + i] != 0);
        else
            tw_put_float(b, c->class->attributes[i].name, c->floats[row * c->width + i]);
    }
    tw_end(b);
}

static inline void put_rows(tw_builder *b, const column *c,
                            void (*put_row)(tw_builder *, const column *, size_t))
{
    tw_begin_list(b, c->field->name);
    for (size_t row = 0; row < c->count; row++)
        put_row(b, c, row);
    tw_end(b);
}

static void put_column(tw_builder *b, const column *c)
{
    const char *name = c->field->name;
    /* clang-format off */
    switch (c->kind) {
    case COLUMN_NONE:        if (c->field->required) tw_put_none(b, name); break;
    case COLUMN_TOKENS:      tw_put_tokens(b, name, c->tokens[0]); break;
    case COLUMN_NONES:       tw_put_nones(b, name, c->count); break;
    case COLUMN_BOOLS:       tw_put_bools(b, name, c->bools, c->count); break;
    case COLUMN_INTS:        tw_put_ints(b, name, c->ints, c->count); break;
    case COLUMN_TEXTS:       tw_put_texts(b, name, c->texts, c->count); break;
    case COLUMN_TOKEN_LISTS: tw_put_token_lists(b, name, c->tokens, c->count); break;
    case COLUMN_INT_LISTS:
    case COLUMN_FLOAT_LISTS: put_rows(b, c, put_numbers); break;
    case COLUMN_OBJECTS:     put_rows(b, c, put_object); break;
    case COLUMN_STATS:
        tw_put_structs(b, name, tw_request_output_stats_layout(), c->stats, c->count);
    }
    /* clang-format on */
}

static tw_message *build(workload *w, const batch *values)
{
    tw_builder *b = tw_builder_new(w->schema, tw_type_name(tw_message_type(values->source)));
    for (size_t i = 0; i < values->count; i++)
        put_column(b, &values->columns[i]);
    return tw_builder_finish(b, &w->error);
}

static bool by_tokenwire(void *context, size_t index)
{
    workload *w = context;
    tw_message_free(build(w, w->batches[index]));
    return w->error.status == TW_OK;
}

/* msgpack-c, which is told the layout and checks nothing */

static void pack_text(msgpack_packer *p, const char *text, size_t size)
{
    msgpack_pack_str(p, size);
    msgpack_pack_str_body(p, text, size);
}

static void pack_bool(msgpack_packer *p, bool value)
{
    (value ? msgpack_pack_true : msgpack_pack_false)(p);
}

static void pack_tokens(msgpack_packer *p, tw_tokens tokens)
{
    msgpack_pack_array(p, 2);
    pack_text(p, "q", 1);
    msgpack_pack_bin(p, tokens.count * sizeof(int64_t));
    msgpack_pack_bin_body(p, tokens.data, tokens.count * sizeof(int64_t));
}

static void pack_numbers(msgpack_packer *p, const column *c, size_t row)
{
    for (size_t i = 1; i < c->nesting; i++)
        msgpack_pack_array(p, 1);
    msgpack_pack_array(p, c->width);
    for (size_t i = row * c->width; i < (row + 1) * c->width; i++) {
        if (c->kind == COLUMN_INT_LISTS)
            msgpack_pack_int64(p, c->ints[i]);
        else
            msgpack_pack_double(p, c->floats[i]);
    }
}

static void pack_object(msgpack_packer *p, const column *c, size_t row)
{
    msgpack_pack_array(p, 3);
    msgpack_pack_ext(p, 1, 'T');
    msgpack_pack_ext_body(p, "\x0b", 1);
    pack_text(p, c->class->name, strlen(c->class->name));
    msgpack_pack_map(p, c->width);
    for (size_t i = 0; i < c->width; i++) {
        pack_text(p, c->class->attributes[i].name, strlen(c->class->attributes[i].name));
        if (c->class->attributes[i].is_flag)
            pack_bool(p, c->floats[row * c->width + i] != 0);
        else
            msgpack_pack_double(p, c->floats[row * c->width + i]);
    }
}

static void pack_time(msgpack_packer *p, tw_opt_float time)
{
    if (time.presence == TW_SET)
        msgpack_pack_double(p, time.value);
    else
        msgpack_pack_nil(p);
}

static void pack_stats(msgpack_packer *p, const tw_request_output_stats *stats)
{
    msgpack_pack_array(p, 8);
    msgpack_pack_int64(p, stats->prompt_tokens.value);
    msgpack_pack_int64(p, stats->cached_tokens.value);
    msgpack_pack_nil(p);
    msgpack_pack_int64(p, stats->retraction_count.value);
    msgpack_pack_int64(p, stats->image_tokens.value);
    msgpack_pack_int64(p, stats->audio_tokens.value);
    msgpack_pack_int64(p, stats->video_tokens.value);
    const tw_scheduler_output_time_stats *times = stats->time_stats;
    if (!times) {
        msgpack_pack_nil(p);
        return;
    }
    msgpack_pack_array(p, 6);
    pack_time(p, times->storage_prefetch_wait);
    pack_time(p, times->storage_staging_wait);
    pack_time(p, times->forward_entry_time);
    pack_time(p, times->prefill_finished_time);
    pack_time(p, times->queue_time);
    pack_time(p, times->decode_prebuilt_finish_time);
}

#define PACK_ROWS(statement)                                                                       \
    msgpack_pack_array(p, c->count);                                                               \
    for (size_t row = 0; row < c->count; row++)                                                    \
    statement

static void pack_column(msgpack_packer *p, const column *c)
{
    /* clang-format off */
    switch (c->kind) {
    case COLUMN_NONE:        msgpack_pack_nil(p); break;
    case COLUMN_TOKENS:      pack_tokens(p, c->tokens[0]); break;
    case COLUMN_NONES:       PACK_ROWS(msgpack_pack_nil(p)); break;
    case COLUMN_BOOLS:       PACK_ROWS(pack_bool(p, c->bools[row])); break;
    case COLUMN_INTS:        PACK_ROWS(msgpack_pack_int64(p, c->ints[row])); break;
    case COLUMN_TEXTS:       PACK_ROWS(pack_text(p, c->texts[row].data, c->texts[row].size)); break;
    case COLUMN_TOKEN_LISTS: PACK_ROWS(pack_tokens(p, c->tokens[row])); break;
    case COLUMN_INT_LISTS:
    case COLUMN_FLOAT_LISTS: PACK_ROWS(pack_numbers(p, c, row)); break;
    case COLUMN_OBJECTS:     PACK_ROWS(pack_object(p, c, row)); break;
    case COLUMN_STATS:       PACK_ROWS(pack_stats(p, &c->stats[row])); break;
    }
    /* clang-format on */
}

static msgpack_sbuffer pack(const batch *values)
{
    const tw_type *type = tw_message_type(values->source);
    const uint64_t header = __builtin_bswap64(UINT64_C(1) << 56 | tw_type_fingerprint(type));
    msgpack_sbuffer buffer;
    msgpack_packer p;
    msgpack_sbuffer_init(&buffer);
    msgpack_packer_init(&p, &buffer, msgpack_sbuffer_write);
    msgpack_pack_array(&p, 2 + values->count);
    msgpack_pack_ext(&p, sizeof header, 'T');
    msgpack_pack_ext_body(&p, &header, sizeof header);
    pack_text(&p, tw_type_name(type), strlen(tw_type_name(type)));
    for (size_t i = 0; i < values->count; i++)
        pack_column(&p, &values->columns[i]);
    return buffer;
}

static bool by_msgpack_c(void *context, size_t index)
{
    msgpack_sbuffer buffer = pack(((workload *)context)->batches[index]);
    bool ok = buffer.size > 0;
    msgpack_sbuffer_destroy(&buffer);
    return ok;
}

/* Whether both make the frame that the batch was read from, in its native form. */
static bool all_agree(workload *w, const batch *values)
{
    size_t size;
    void *expected = tw_encode(values->source, TW_FORMAT_NATIVE, &size, &w->error);
    tw_message *ours = build(w, values);
    msgpack_sbuffer theirs = pack(values);
    bool agree = expected && ours && tw_message_frame(ours).size == size && theirs.size == size &&
                 memcmp(tw_message_frame(ours).data, expected, size) == 0 &&
                 memcmp(theirs.data, expected, size) == 0;
    msgpack_sbuffer_destroy(&theirs);
    tw_message_free(ours);
    tw_free(expected);
    return agree;
}

int main(int argc, char **argv)
{
    static workload w;
    static tw_span frames[MOST_FRAMES];
    if (argc != 2)
        return 2;
    w.schema = tw_schema_load(argv[1], &w.error);
    size_t count = read_frames(frames);

    bool ok = count > 0;
    for (size_t i = 0; ok && i < count; i++) {
        w.batches[i] = batch_read(w.schema, frames[i], &w.error);
        ok = w.batches[i] && all_agree(&w, w.batches[i]);
    }
    ok = ok && print_rounds(by_tokenwire, by_msgpack_c, &w, count);
    if (!ok)
        (void)fprintf(stderr, "build_bench: no frames, or they differ. %s\n", w.error.message);
    for (size_t i = 0; i < count; i++)
        batch_free(w.batches[i]);
    tw_schema_free(w.schema);
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
