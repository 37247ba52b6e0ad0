#include "sglang/mooncake.h"

#include <stdlib.h>

#include "message/split_shares.h"

enum {
    IMAGE,
};

/* The media are walked twice: to count, with no writer, and then to write. */
typedef struct walk {
    tw_shares shares;
    tw_release release;
    tw_error *error;
    tw_writer *out;
    uint64_t visits_left; /* since shared lists can stand for more than could ever be walked */
    size_t modality, *counts;
    tw_reader hashes;
    size_t hash_count;
} walk;

/* A value, with a reader at the first one inside it. */
typedef struct place {
    const uint8_t *start; /* NULL for a value that is not there */
    tw_unwrapped head;
    tw_reader inside;
} place;

/* Reads the head of the next value, and moves on past all of it. */
static bool next(walk *k, tw_reader *r, place *value)
{
    value->start = r->pos;
    value->inside = *r;
    if (!tw_unwrap(&k->shares, &value->inside, &value->head) || !tw_skip(r, 1))
        return false;
    size_t cost = (size_t)(r->pos - value->start);
    if (cost > k->visits_left)
        return TW_READER_FAIL(r, TW_ERR_LIMIT, "the media repeat themselves too often");
    k->visits_left -= cost;
    return true;
}

static bool is_nil(const place *value)
{
    return !value->start || value->head.token.family == TW_NIL;
}

static bool is_list(const place *value)
{
    return value->head.token.family == TW_ARRAY && value->head.form == TW_FORM_NONE;
}

static bool is_text(const place *value, const char *text)
{
    return value->head.token.family == TW_STR && tw_span_is(value->head.token.bytes, text);
}

/* Python's `not value`, for what a request may hold. */
static bool is_empty(const place *value)
{
    if (is_nil(value))
        return true;
    tw_family family = value->head.token.family;
    if (family == TW_STR || family == TW_BIN)
        return value->head.token.bytes.size == 0;
    return (family == TW_ARRAY || family == TW_MAP) && value->head.count == 0;
}

static bool copy(walk *k, const place *value)
{
    if (!value->start) {
        tw_write_nil(k->out);
        return true;
    }
    tw_reader r = tw_shares_reader(&k->shares, value->start, k->error);
    return tw_excerpt_copy(&k->shares, &r, NULL, k->out);
}

/* One item */

typedef struct item {
    place url, content_hash;
    place entries; /* a dict, or the attributes of an ImageData or a VideoData */
    size_t option_count;
} item;

static bool is_option(const place *key, const place *value)
{
    static const char *const reserved[] = {"type",  "format", "url",         "image",
                                           "video", "audio",  "content_hash"};
    for (size_t i = 0; i < TW_COUNT(reserved); i++) {
        if (is_text(key, reserved[i]))
            return false;
    }
    return !is_nil(value) && !(value->head.token.family == TW_MAP && is_empty(value)) &&
           !(is_text(key, "detail") && is_text(value, "auto"));
}

static bool is_class(tw_span name, const char *suffix)
{
    size_t size = strlen(suffix);
    return name.size > size && memcmp(name.data + name.size - size, suffix, size) == 0;
}

static bool read_item(walk *k, const place *source, item *it)
{
    *it = (item){.url = *source};
    bool opens_url = true;
    if (source->head.token.family == TW_MAP) {
        it->entries = *source;
    } else if (source->head.form == TW_FORM_OBJECT) {
        tw_reader r = source->inside;
        tw_token name;
        if (!tw_expect(&r, TW_STR, "a class's name", &name))
            return false;
        bool video = is_class(name.bytes, ".VideoData");
        if ((video || is_class(name.bytes, ".ImageData")) && !next(k, &r, &it->entries))
            return false;
        opens_url = !video || k->release >= TW_RELEASE_1_0;
    }

    tw_reader r = it->entries.inside;
    for (size_t i = 0; i < it->entries.head.count; i += 2) {
        place key, value;
        if (!next(k, &r, &key) || !next(k, &r, &value))
            return false;
        it->option_count += is_option(&key, &value);
        if (is_text(&key, "url") && opens_url)
            it->url = value;
        else if (is_text(&key, "content_hash"))
            it->content_hash = value;
    }
    return true;
}

static bool write_item(walk *k, const item *it)
{
    tw_write_length(k->out, TW_ARRAY, 3);
    if (!copy(k, &it->url))
        return false;
    tw_write_uint(k->out, k->modality + 1);

    tw_write_length(k->out, TW_MAP, it->option_count + (k->modality == IMAGE));
    tw_reader r = it->entries.inside;
    for (size_t i = 0; i < it->entries.head.count; i += 2) {
        place key, value;
        if (!next(k, &r, &key) || !next(k, &r, &value) ||
            (is_option(&key, &value) && !(copy(k, &key) && copy(k, &value))))
            return false;
    }
    if (k->modality != IMAGE)
        return true;
    place listed = {0};
    if (k->hash_count > 0 && !next(k, &k->hashes, &listed))
        return false;
    tw_write_str(k->out, tw_span_of("content_hash"));
    return copy(k, is_empty(&listed) ? &it->content_hash : &listed);
}

/* All of them */

static bool visit(walk *k, const place *value, unsigned nesting)
{
    if (nesting > k->shares.max_nesting)
        return TW_FAIL(k->error, TW_ERR_LIMIT, 0, "the media nest deeper than the limit");
    if (is_list(value) || (value->head.form == TW_FORM_TUPLE && nesting > 0)) {
        tw_reader r = value->inside;
        place child;
        for (size_t i = 0; i < value->head.count; i++) {
            if (!next(k, &r, &child) || !visit(k, &child, nesting + 1))
                return false;
        }
        return true;
    }
    item it;
    if (!read_item(k, value, &it))
        return false;
    if (is_nil(&it.url) && k->release >= TW_RELEASE_1_0)
        return true;
    k->counts[k->modality]++;
    return !k->out || write_item(k, &it);
}

static bool visit_all(walk *k, const place *inputs)
{
    k->visits_left = tw_expansion_limit(k->shares.frame.size);
    for (k->modality = 0; k->modality < TW_MODALITIES; k->modality++) {
        k->counts[k->modality] = 0;
        if (!is_empty(&inputs[k->modality]) && !visit(k, &inputs[k->modality], 0))
            return false;
    }
    return true;
}

/* Leaves `r` at the value of a frame. */
static bool open_frame(walk *k, tw_span frame, tw_limits limits, tw_arena *arena, tw_reader *r)
{
    *r = tw_reader_of(frame, k->error);
    tw_token token;
    tw_form_head head;
    if (!tw_read_head(r, &token, &head))
        return false;
    if (head.form != TW_FORM_MESSAGE || head.fingerprint != 0 || head.flags & TW_FLAG_POOLED)
        return TW_FAIL(k->error, TW_ERR_MALFORMED, 0, "the media must be a self-contained value");
    return tw_shares_index(&k->shares, frame, head.flags, limits, arena, k->error);
}

static bool write_items(walk *k, tw_reader *r, tw_writer *w)
{
    place all, inputs[TW_MODALITIES], hashes;
    k->visits_left = UINT64_MAX;
    if (!next(k, r, &all))
        return false;
    if (!is_list(&all) || all.head.count != TW_MODALITIES + 1)
        return TW_FAIL(k->error, TW_ERR_MALFORMED, 0, "the media must be a list of four values");
    for (size_t m = 0; m < TW_MODALITIES; m++) {
        if (!next(k, &all.inside, &inputs[m]))
            return false;
    }
    if (!next(k, &all.inside, &hashes) || !visit_all(k, inputs))
        return false;
    k->hashes = hashes.inside;
    k->hash_count = hashes.head.count;
    if (!is_nil(&hashes) && k->hash_count != k->counts[IMAGE])
        return TW_FAIL(k->error, TW_ERR_MALFORMED, 0, "there are %zu content hashes for %zu images",
                       k->hash_count, k->counts[IMAGE]);

    size_t total = 0;
    for (size_t m = 0; m < TW_MODALITIES; m++)
        total += k->counts[m];
    k->out = w;
    tw_excerpt_begin(&k->shares);
    tw_write_header(w, 0, 1);
    tw_write_length(w, TW_ARRAY, total);
    if (!visit_all(k, inputs))
        return false;
    tw_set_frame_flags(w, k->shares.used ? TW_FLAG_SHARED : 0);
    return tw_writer_finish(w);
}

/* A copy has lists of objects where the original has tables, which leaves one case to handle. */
static bool copy_without_tables(walk *k, tw_reader *r, tw_writer *w)
{
    tw_excerpt_begin(&k->shares);
    tw_write_header(w, 0, 1);
    if (!tw_excerpt_copy(&k->shares, r, NULL, w) || !tw_expect_end(r))
        return false;
    tw_set_frame_flags(w, k->shares.used ? TW_FLAG_SHARED : 0);
    return true;
}

bool tw_mooncake_items(tw_span media, tw_release release, tw_limits limits, tw_writer *w,
                       size_t counts[TW_MODALITIES])
{
    walk k = {.release = release, .error = w->error, .counts = counts};
    tw_arena arena = {0};
    tw_writer plain = tw_writer_on_heap(limits.max_frame, w->error);
    tw_reader r;
    bool ok = open_frame(&k, media, limits, &arena, &r) && copy_without_tables(&k, &r, &plain) &&
              open_frame(&k, (tw_span){plain.start, tw_writer_size(&plain)}, limits, &arena, &r) &&
              write_items(&k, &r, w);
    free(plain.start);
    tw_arena_reset(&arena);
    return ok;
}

void tw_mooncake_assign(const size_t counts[TW_MODALITIES], const size_t *order, size_t encoders,
                        size_t *shares)
{
    for (size_t m = 0, turn = 0; m < TW_MODALITIES; m++) {
        size_t left_over = counts[m] % encoders;
        for (size_t i = 0; i < encoders; i++)
            shares[m * encoders + order[(turn + i) % encoders]] =
                counts[m] / encoders + (i < left_over);
        turn = (turn + left_over) % encoders;
    }
}
