#include "message/layouts.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "schema/layout.h"

/* Writing */

static const tw_span *entry_of(const tw_schema *schema, const tw_type *type, tw_error *error)
{
    tw_detail *detail = type->user;
    tw_span *entry = detail->entry, *known = NULL;
    if (entry)
        return entry;
    /* One block: the span, and then its bytes. */
    tw_writer w = tw_writer_on_heap(TW_MAX_LAYOUT_SIZE, error);
    tw_write_raw(&w, (tw_span){(const uint8_t *)&(tw_span){0}, sizeof *entry});
    tw_write_layout_entry(&w, &schema->table, type, tw_wire_name(type));
    if (tw_writer_finish(&w)) {
        entry = (tw_span *)(void *)w.start;
        *entry = (tw_span){w.start + sizeof *entry, tw_writer_size(&w) - sizeof *entry};
        if (atomic_compare_exchange_strong(&detail->entry, &known, entry))
            return entry;
    }
    free(w.start);
    return known;
}

static void add_entry(const tw_schema *schema, tw_span source, tw_span name, tw_writer *layout)
{
    if (tw_find_description(tw_written(layout), name).data)
        return;
    const tw_type *type = tw_schema_named(schema, name);
    const tw_span *entry = type ? entry_of(schema, type, layout->error) : NULL;
    /* A message that stands as an object may have its qualified name, which its entry has not. */
    const tw_span description =
        entry ? tw_find_description(*entry, tw_wire_name(type)) : tw_find_description(source, name);
    if (description.data) {
        tw_write_str(layout, name);
        tw_write_bin(layout, description);
    }
}

void tw_describe_frame(const tw_schema *schema, tw_span source, tw_writer *w)
{
    if (!schema->describes || w->error->status != TW_OK)
        return;
    tw_writer layout = tw_writer_on_heap(SIZE_MAX / 2, w->error);
    tw_reader r = tw_reader_of(tw_written(w), w->error);
    tw_token token;
    tw_form_head head;
    tw_span latest = tw_span_of("");
    while (tw_reader_left(&r) > 0 && tw_read_head(&r, &token, &head)) {
        const bool has_name = head.form == TW_FORM_OBJECT || head.form == TW_FORM_TABLE ||
                              (head.form == TW_FORM_MESSAGE && head.fingerprint);
        if (has_name && tw_expect(&r, TW_STR, "a class's name", &token) &&
            !tw_span_equal(token.bytes, latest))
            add_entry(schema, source, latest = token.bytes, &layout);
    }
    if (tw_check_layout_entries(tw_written(&layout), w->error))
        tw_add_to_layout(w, tw_written(&layout));
    free(layout.start);
}

/* Reading */

const tw_mapping *tw_schema_mapping(const tw_schema *schema, tw_span description,
                                    const tw_type *ours, tw_mapping **own, tw_error *error)
{
    size_t i = 0;
    for (; i < TW_MAPPINGS_KEPT && schema->mappings[i]; i++) {
        if (tw_mapping_is_of(schema->mappings[i], description, ours))
            return schema->mappings[i];
    }
    tw_mapping *made = tw_mapping_new(description, &schema->table, ours, error);
    for (; made && i < TW_MAPPINGS_KEPT; i++) {
        tw_mapping *none = NULL;
        if (atomic_compare_exchange_strong(&schema->mappings[i], &none, made))
            return made;
    }
    return *own = made;
}

const tw_type *tw_find_moved(const tw_schema *schema, tw_span qualified)
{
    static const tw_kind kinds[] = {TW_KIND_RECORD, TW_KIND_ENUM, TW_KIND_CONTENTS};
    const tw_type *type = NULL;
    for (size_t i = 0; !type && i < TW_COUNT(kinds); i++)
        type = tw_types_find(&schema->table, kinds[i], tw_short_name(qualified));
    return type;
}

bool tw_layout_agrees(const tw_schema *schema, tw_span layout, tw_error *error)
{
    bool agrees = tw_check_layout_entries(layout, error);
    tw_reader r = tw_reader_of(layout, error);
    tw_layout_entry entry;
    while (agrees && tw_reader_left(&r) > 0 && tw_read_layout_entry(&r, &entry)) {
        const tw_type *ours = tw_schema_named(schema, entry.name);
        if (!ours) {
            agrees = !tw_find_moved(schema, entry.name);
            continue;
        }
        /* If it cannot be mapped, that is an error only where a value of it is read. */
        tw_error ignored;
        tw_error_clear(&ignored);
        tw_mapping *own = NULL;
        const tw_mapping *mapping =
            tw_schema_mapping(schema, entry.description, ours, &own, &ignored);
        agrees = mapping && mapping->read_as == ours;
        tw_mapping_free(own);
    }
    return agrees;
}
