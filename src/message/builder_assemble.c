/* From a builder's draft to a message. See message/builder.h. */
#include <stdlib.h>

#include "message/builder.h"
#include "message/converter.h"
#include "message/layouts.h"
#include "message/validate.h"

/* Validating a draft checks its text and its buffers. */
static bool open_draft(tw_message *source, tw_writer *draft)
{
    source->body = tw_written(draft);
    return tw_writer_finish(draft) &&
           tw_validate(source, TW_VALIDATE_QUICKLY, draft->error) == TW_VALID;
}

tw_message *tw_finish_draft(const tw_schema *schema, const tw_type *record, tw_writer *draft)
{
    tw_message source = {.schema = schema, .draft_of = record};
    tw_writer w = tw_writer_on_heap(schema->limits.max_frame, draft->error);
    if (open_draft(&source, draft))
        tw_convert_to_frame(schema, TW_CONVERT_STRICT, record, source.root, &w);
    tw_describe_frame(schema, (tw_span){0}, &w);
    tw_message_reset(&source);
    return tw_message_adopt(schema, &w);
}

/* Notes in `starts` where the first fields lie. `source` is the draft, unless all of it fits. */
static bool write_fields(tw_builder *b, tw_message *source, tw_writer *w, size_t *starts)
{
    const tw_type *record = b->record;
    tw_converter c = {b->schema, TW_CONVERT_STRICT, .out = w, .depth = 1,
                      .pickles_objects = tw_detail_of(record)->pickles_objects};
    tw_write_header(w, record->fingerprint, 1 + record->count);
    tw_write_str(w, tw_wire_name(record));
    for (size_t i = 0; i < record->count; i++) {
        const tw_place place = b->places[i];
        const uint8_t *start = b->draft.start + place.start, *end = b->draft.start + place.end;
        if (i < TW_INDEXED_FIELDS)
            starts[i] = tw_writer_size(w);
        bool ok = true;
        if (place.fits) {
            tw_write_raw(w, (tw_span){start, place.end - place.start});
        } else if (place.start > 0) {
            ok = tw_convert(&c, record->members[i].type,
                            (tw_value){source, b->schema->any, start, end});
        } else {
            ok = tw_write_default(&c, record, i, source);
            b->all_fit &= tw_has_plain_default(record, i);
        }
        if (!ok) {
            tw_path_name(&c.path, record->members[i].name);
            return tw_path_blame(&c.path, record->name, false, w->error);
        }
    }
    return tw_writer_finish(w);
}

/* What tw_message_adopt gives, for a frame whose every value has been checked already. */
static tw_message *adopt_checked(const tw_builder *b, tw_writer *w, const size_t *starts)
{
    tw_message *m = tw_message_of_written(b->schema, w);
    if (!m)
        return NULL;
    m->root = (tw_value){m, b->schema->any, w->start, w->pos};
    m->type = b->record;
    for (; m->indexed < b->record->count && m->indexed < TW_INDEXED_FIELDS; m->indexed++)
        m->fields[m->indexed] = w->start + starts[m->indexed];
    return m;
}

tw_message *tw_builder_assemble(tw_builder *b)
{
    tw_message source = {.schema = b->schema, .draft_of = b->record};
    tw_writer w = tw_writer_on_heap(b->schema->limits.max_frame, &b->error);
    size_t starts[TW_INDEXED_FIELDS] = {0};
    bool ok = (b->all_fit ? tw_writer_finish(&b->draft) : open_draft(&source, &b->draft)) &&
              tw_reserve(&w, tw_writer_size(&b->draft)) && write_fields(b, &source, &w, starts);
    tw_message_reset(&source);
    const size_t bare_size = tw_writer_size(&w);
    tw_describe_frame(b->schema, (tw_span){0}, &w);
    for (size_t i = 0; b->schema->describes && i < TW_INDEXED_FIELDS; i++)
        starts[i] += tw_writer_size(&w) - bare_size;
    return ok && b->all_fit ? adopt_checked(b, &w, starts) : tw_message_adopt(b->schema, &w);
}
