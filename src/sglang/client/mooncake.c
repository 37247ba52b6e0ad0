/* Lists the media of a request and deals them out to encoders, as <tokenwire/mooncake.h>
 * describes. */
#include <tokenwire/mooncake.h>

#include <stdlib.h>

#include "message/validate.h"
#include "schema/schema.h"
#include "sglang/protocol/profile.h"
#include "wire/copy.h"

enum {
    IMAGE,
    HASHES = TW_MODALITIES,
};

/* A value, and the cursor that was about to read it. A zeroed one is nil. */
typedef struct place {
    tw_wire_cursor at;
    tw_item is;
} place;

/* The media are walked twice: to count, with no writer, and then to write. */
typedef struct walk {
    tw_profile profile;
    tw_writer *out;
    size_t modality, *counts;
    tw_wire_cursor hashes;
} walk;

static bool next(tw_wire_cursor *c, place *value)
{
    value->at = *c;
    return tw_take(c, &value->is);
}

static bool is_nil(const place *value)
{
    return value->is.token.family == TW_NIL;
}

static bool is_text(const place *value, const char *text)
{
    return value->is.token.family == TW_STR && tw_span_is(value->is.token.bytes, text);
}

/* Python's `not value`, for what a request may hold. */
static bool is_empty(const place *value)
{
    const tw_token *token = &value->is.token;
    if (token->family == TW_STR || token->family == TW_BIN)
        return token->bytes.size == 0;
    return is_nil(value) ||
           ((token->family == TW_ARRAY || token->family == TW_MAP) && value->is.inside.left == 0);
}

static bool copy(const place *value, tw_writer *w)
{
    tw_wire_cursor c = value->at;
    if (is_nil(value))
        tw_write_nil(w);
    return is_nil(value) || tw_copy_to_excerpt(&c, w);
}

/* One item */

typedef struct item {
    place url, content_hash;
    tw_wire_cursor entries; /* of a dict, or the attributes of an ImageData or a VideoData */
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
    return !is_nil(value) && !(value->is.token.family == TW_MAP && is_empty(value)) &&
           !(is_text(key, "detail") && is_text(value, "auto"));
}

static bool is_object_of(const place *value, const char *suffix)
{
    const tw_span name = value->is.name;
    const size_t size = strlen(suffix);
    return value->is.form == TW_FORM_OBJECT && name.size > size &&
           memcmp(name.data + name.size - size, suffix, size) == 0;
}

static bool read_item(const walk *k, const place *source, item *it)
{
    *it = (item){.url = *source};
    const bool is_video = is_object_of(source, ".VideoData");
    place state = *source, key, value;
    tw_wire_cursor inside = source->is.inside;
    if ((is_video || is_object_of(source, ".ImageData")) && !next(&inside, &state))
        return false;
    if (state.is.token.family == TW_MAP)
        it->entries = state.is.inside;

    for (tw_wire_cursor c = it->entries; c.left > 0;) {
        if (!next(&c, &key) || !next(&c, &value))
            return false;
        it->option_count += is_option(&key, &value);
        if (is_text(&key, "url") && (!is_video || k->profile.video_object_gives_its_url))
            it->url = value;
        else if (is_text(&key, "content_hash"))
            it->content_hash = value;
    }
    return true;
}

static bool write_item(walk *k, const item *it)
{
    tw_write_length(k->out, TW_ARRAY, 3);
    if (!copy(&it->url, k->out))
        return false;
    tw_write_uint(k->out, TW_IMAGE + k->modality);

    tw_write_length(k->out, TW_MAP, it->option_count + (k->modality == IMAGE));
    place key, value, listed = {0};
    for (tw_wire_cursor c = it->entries; c.left > 0;) {
        if (!next(&c, &key) || !next(&c, &value) ||
            (is_option(&key, &value) && !(copy(&key, k->out) && copy(&value, k->out))))
            return false;
    }
    if (k->modality != IMAGE)
        return true;
    tw_write_str(k->out, tw_span_of("content_hash"));
    return (k->hashes.left == 0 || next(&k->hashes, &listed)) &&
           copy(is_empty(&listed) ? &it->content_hash : &listed, k->out);
}

/* All the items of a request */

static bool visit(walk *k, const place *value, bool is_nested)
{
    if (tw_item_is_sequence(&value->is) && (is_nested || value->is.form != TW_FORM_TUPLE)) {
        place child;
        for (tw_wire_cursor c = value->is.inside; c.left > 0;) {
            if (!next(&c, &child) || !visit(k, &child, true))
                return false;
        }
        return true;
    }
    item it;
    if (!read_item(k, value, &it))
        return false;
    if (is_nil(&it.url) && k->profile.media_without_url_is_skipped)
        return true;
    k->counts[k->modality]++;
    return !k->out || write_item(k, &it);
}

static bool visit_all(walk *k, const place *inputs)
{
    for (k->modality = 0; k->modality < TW_MODALITIES; k->modality++) {
        k->counts[k->modality] = 0;
        if (!is_empty(&inputs[k->modality]) && !visit(k, &inputs[k->modality], false))
            return false;
    }
    return true;
}

static bool find_inputs(const tw_index *index, place inputs[HASHES + 1], tw_error *error)
{
    static const char *const keys[] = {"image_data", "video_data", "audio_data",
                                       "mm_content_hashes"};
    tw_wire_cursor c = tw_cursor_at(index, index->frame.data, 1, error);
    tw_item frame, request;
    if (!tw_enter(&c, &frame) || !tw_enter(&frame.inside, &request))
        return false;
    if (frame.fingerprint || request.token.family != TW_MAP)
        return TW_FAIL(error, TW_ERR_TYPE, 0, "the request must be a dict");
    place key, value;
    while (request.inside.left > 0 && next(&request.inside, &key) &&
           next(&request.inside, &value)) {
        for (size_t i = 0; i < TW_COUNT(keys); i++) {
            if (is_text(&key, keys[i]))
                inputs[i] = value;
        }
    }
    return error->status == TW_OK;
}

static bool write_items(walk *k, tw_index *index, tw_writer *w)
{
    place inputs[HASHES + 1] = {0};
    if (!find_inputs(index, inputs, w->error) || !visit_all(k, inputs))
        return false;
    k->hashes = inputs[HASHES].is.inside;
    if (!is_nil(&inputs[HASHES]) && k->hashes.left != k->counts[IMAGE])
        return TW_FAIL(w->error, TW_ERR_MALFORMED, 0, "there are %zu content hashes for %zu images",
                       k->hashes.left, k->counts[IMAGE]);

    size_t total = 0;
    for (size_t m = 0; m < TW_MODALITIES; m++)
        total += k->counts[m];
    k->out = w;
    tw_begin_excerpt(index, 0, 1, w);
    tw_write_length(w, TW_ARRAY, total);
    return visit_all(k, inputs);
}

tw_message *tw_mooncake_items(tw_message *request, size_t counts[TW_MODALITIES], tw_error *error)
{
    tw_span frame;
    void *encoded = tw_encode(request, TW_FORMAT_NATIVE, &frame.size, error);
    if (!encoded)
        return NULL;
    frame.data = encoded;
    const tw_schema *schema = request->schema;
    walk k = {0};
    (void)tw_profile_init(&k.profile, NULL, schema->records, schema->record_count, error);
    k.counts = counts;
    tw_arena arena = {0};
    tw_index index;
    tw_writer w = tw_writer_on_heap(schema->limits.max_frame, error);
    (void)(tw_index_frame(&index, frame, schema->limits, &arena, error) &&
           tw_check_expansion(index.size, frame.size, error) && write_items(&k, &index, &w));
    tw_arena_reset(&arena);
    free(encoded);
    return tw_message_adopt(schema, &w);
}

void tw_mooncake_assign(const size_t counts[TW_MODALITIES], const size_t *order, size_t encoders,
                        size_t *shares)
{
    for (size_t m = 0, turn = 0; encoders > 0 && m < TW_MODALITIES; m++) {
        size_t left_over = counts[m] % encoders;
        for (size_t i = 0; i < encoders; i++)
            shares[m * encoders + order[(turn + i) % encoders]] =
                counts[m] / encoders + (i < left_over);
        turn = (turn + left_over) % encoders;
    }
}
