#include "sglang/detokenizer/token_batch.h"

static const char *const column_names[TW_COLUMN_COUNT] = {
    [TW_COLUMN_RIDS] = "rids",
    [TW_COLUMN_FINISHED] = "finished_reasons",
    [TW_COLUMN_BEAMS] = "beam_search_output",
    [TW_COLUMN_HEADERS] = "detokenize_headers",
    [TW_COLUMN_ROUTES] = "http_worker_ipcs",
    [TW_COLUMN_OFFSETS] = "output_ids_offsets",
    [TW_COLUMN_TOTALS] = "completion_tokens",
    [TW_COLUMN_FLAT_IDS] = "output_ids_flat",
    [TW_COLUMN_IDS] = "decode_ids",
    [TW_COLUMN_CONTEXT_SIZES] = "read_offsets",
    [TW_COLUMN_SKIPS_SPECIAL] = "skip_special_tokens",
    [TW_COLUMN_KEEPS_STOP] = "no_stop_trim",
};

/* spaces_between_special_tokens is not read: it changes nothing for the tokenizers that we take. */
static const char *const header_fields[] = {"prompt_tail_ids", "skip_special_tokens",
                                            "spaces_between_special_tokens", "no_stop_trim",
                                            "http_worker_ipc"};

static bool is_read(const tw_token_layout *layout, tw_token_column column)
{
    return column < TW_COLUMN_HEADERS || (column < TW_COLUMN_IDS) == (layout->header != NULL);
}

static const tw_type *find_header(const tw_type *column)
{
    const tw_type *list = column->owner[TW_ARRAY];
    const tw_type *header =
        list && list->kind == TW_KIND_LIST ? list->members[0].type->owner[TW_ARRAY] : NULL;
    if (!header || header->kind != TW_KIND_RECORD || header->tag.size > 0 ||
        header->count != TW_COUNT(header_fields))
        return NULL;
    for (size_t i = 0; i < header->count; i++) {
        if (!tw_span_is(header->members[i].name, header_fields[i]))
            return NULL;
    }
    return header;
}

bool tw_token_layout_init(tw_token_layout *layout, const tw_message_info *info,
                          size_t vocabulary_size, tw_error *error)
{
    *layout = (tw_token_layout){.info = info, .vocabulary_size = vocabulary_size};
    for (tw_token_column column = 0; column < TW_COLUMN_COUNT; column++) {
        const size_t field = tw_field_named(info, column_names[column]);
        if (column == TW_COLUMN_HEADERS && field != TW_SPLIT_NO_FIELD)
            layout->header = find_header(info->type->members[field].type);
        if (is_read(layout, column) && column != TW_COLUMN_BEAMS && field == TW_SPLIT_NO_FIELD)
            return TW_FAIL(error, TW_ERR_UNSUPPORTED, 0,
                           "%s has no field %s, which detokenizing needs", info->name,
                           column_names[column]);
        layout->field[column] = field;
    }
    return true;
}

/* Cells. The frame is known to be whole, so the first byte of one that is left can be looked at.
 * A value may break its annotation. What is not read here is made plain by the host. */

static TW_COLD bool malformed(const tw_token_batch *b, size_t field, const char *rule)
{
    const tw_message_info *info = b->layout->info;
    return TW_FAIL(b->error, TW_ERR_MALFORMED, (size_t)(b->fields[field] - b->index->frame.data),
                   "%s.%s must %s", info->name, info->type->members[field].name.data, rule);
}

/* Passes over the next cell if it is nil. A column that has ended has only those. */
TW_INLINE bool takes_nil(tw_wire_cursor *c)
{
    if (c->left == 0)
        return true;
    if (*c->in.pos != TW_MP_NIL)
        return false;
    c->in.pos++;
    c->left--;
    return true;
}

/* An error ends the column, since the cursor is then at no cell. */
static bool take_item(tw_wire_cursor *c, tw_item *item)
{
    if (c->left > 0 && tw_take(c, item))
        return true;
    c->left = 0;
    return false;
}

static tw_token take_token(tw_wire_cursor *c)
{
    tw_item item;
    return takes_nil(c) || !take_item(c, &item) ? (tw_token){.family = TW_NIL} : item.token;
}

static TW_NOINLINE tw_span take_any_text(tw_wire_cursor *c)
{
    const tw_token token = take_token(c);
    return token.family == TW_STR ? token.bytes : (tw_span){0};
}

TW_INLINE tw_span take_text(tw_wire_cursor *c)
{
    if (takes_nil(c))
        return (tw_span){0};
    const uint8_t *cell = c->in.pos;
    if (*cell != TW_MP_STR8)
        return take_any_text(c);
    c->in.pos += 2 + cell[1];
    c->left--;
    return (tw_span){cell + 2, cell[1]};
}

static TW_NOINLINE bool take_any_count(tw_wire_cursor *c, uint64_t *count)
{
    tw_item item;
    if (!take_item(c, &item) || !tw_as_integer(&item) || item.token.negative)
        return false;
    *count = item.token.u;
    return true;
}

/* Returns false, with no error, for a cell that is not a number from 0 up. */
TW_INLINE bool take_count(tw_wire_cursor *c, uint64_t *count)
{
    const uint8_t *cell = c->in.pos, first = c->left > 0 ? *cell : TW_MP_NIL;
    if (first >= TW_MP_FIXMAP && first != TW_MP_UINT8 && first != TW_MP_UINT16)
        return take_any_count(c, count);
    /* This has no branch, since the requests of a batch are at counts of every width. */
    const size_t width = first < TW_MP_FIXMAP ? 0 : 1U + (first == TW_MP_UINT16);
    *count = (uint64_t)(cell[width >> 1] * (width >> 1)) << 8 | cell[width];
    c->in.pos += 1 + width;
    c->left--;
    return true;
}

static TW_COLD bool take_odd_flag(const tw_token_batch *b, tw_wire_cursor *c)
{
    const tw_wire_cursor value = *c;
    tw_item item;
    if (!take_item(c, &item))
        return false;
    if (item.token.family == TW_INT)
        return item.token.u != 0;
    return tw_plain_value(&b->odd, TW_USE_AS_FLAG, value, &item) && item.token.boolean;
}

/* Returns what Python's `bool` makes of the cell. */
TW_INLINE bool take_flag(const tw_token_batch *b, tw_wire_cursor *c)
{
    if (takes_nil(c))
        return false;
    if (*c->in.pos != TW_MP_TRUE && *c->in.pos != TW_MP_FALSE)
        return take_odd_flag(b, c);
    c->left--;
    return *c->in.pos++ == TW_MP_TRUE;
}

static int64_t *allocate_ids(tw_token_batch *b, size_t count, tw_id_run *ids)
{
    int64_t *at = tw_arena_alloc(b->odd.arena, count, sizeof *at);
    *ids = (tw_id_run){at, count};
    if (!at)
        (void)TW_NO_MEMORY(b->error);
    return at;
}

static int64_t known_id(const tw_token_batch *b, uint64_t id)
{
    return id < b->layout->vocabulary_size ? (int64_t)id : 0;
}

/* Returns false, perhaps with no error, if an item is not a number from 0 up. */
static bool read_id_list(tw_token_batch *b, tw_wire_cursor *items, tw_id_run *ids)
{
    int64_t *at = allocate_ids(b, items->left, ids);
    for (size_t i = 0; at && i < ids->count; i++) {
        uint64_t id;
        if (!take_count(items, &id))
            return false;
        at[i] = known_id(b, id);
    }
    return at != NULL;
}

TW_INLINE bool read_id_array(tw_token_batch *b, tw_span data, size_t width, tw_id_run *ids)
{
    int64_t *at = allocate_ids(b, data.size / width, ids);
    for (size_t i = 0; at && i < ids->count; i++) {
        uint64_t id = 0; /* A negative one reads as larger than any vocabulary. */
        memcpy(&id, data.data + i * width, width);
        at[i] = known_id(b, id);
    }
    return at != NULL;
}

/* Reads the array of 64-bit ids that the host has made. */
static bool read_plain_ids(tw_token_batch *b, const tw_item *plain, tw_id_run *ids)
{
    tw_buffer array;
    return tw_item_buffer(plain, TW_BUFFER_ARRAY, &array, b->error) &&
           read_id_array(b, array.data, sizeof(int64_t), ids);
}

/* Reads the next cell of `c`, which is within `column` and is declared to be an array. */
static bool take_ids(tw_token_batch *b, tw_token_column column, tw_wire_cursor *c, tw_id_run *ids)
{
    const tw_wire_cursor value = *c;
    tw_item item;
    if (!take_item(c, &item) || item.token.family == TW_NIL)
        return malformed(b, b->layout->field[column], "have token ids");
    if (item.token.family == TW_ARRAY && (!item.undeclared || item.form == TW_FORM_ARRAY)) {
        tw_buffer array;
        if (!tw_item_buffer(&item, TW_BUFFER_ARRAY, &array, b->error))
            return false;
        if (tw_span_among(array.dtype, "q Q l L"))
            return read_id_array(b, array.data, sizeof(int64_t), ids);
        if (tw_span_among(array.dtype, "i I"))
            return read_id_array(b, array.data, sizeof(int32_t), ids);
        return tw_plain_buffer(&b->odd, TW_USE_AS_IDS, &array, &item, b->error) &&
               read_plain_ids(b, &item, ids);
    }
    if (tw_item_is_sequence(&item) && read_id_list(b, &item.inside, ids))
        return true;
    return tw_plain_value(&b->odd, TW_USE_AS_IDS, value, &item) && read_plain_ids(b, &item, ids);
}

/* The batch */

/* Returns the size of a cell that is nil, a flag, a small number or an id, as most of a batch is,
 * and 0 for any other. The first two bytes of the cell must be readable. */
TW_INLINE size_t size_of_common(const uint8_t *cell)
{
    static const uint8_t sizes[UINT8_MAX + 1] = {[TW_MP_NIL] = 1,
                                                 [TW_MP_FALSE] = 1,
                                                 [TW_MP_TRUE] = 1,
                                                 [TW_MP_UINT8] = 2,
                                                 [TW_MP_UINT16] = 3};
    return *cell == TW_MP_STR8 ? 2U + cell[1] : sizes[*cell] + (size_t)(*cell < TW_MP_FIXMAP);
}

static bool skip_cells(tw_reader *r, size_t count)
{
    static const uint64_t each_byte = UINT64_MAX / UINT8_MAX;
    const uint8_t *pos = r->pos;
    for (uint64_t word; count >= sizeof word && (size_t)(r->end - pos) >= sizeof word;) {
        memcpy(&word, pos, sizeof word);
        const bool has_eight = word == TW_MP_NIL * each_byte || !(word & 0x80 * each_byte);
        const size_t size = has_eight ? sizeof word : size_of_common(pos);
        if (size == 0 || size > (size_t)(r->end - pos)) {
            r->pos = pos;
            if (!tw_skip(r, 1))
                return false;
            pos = r->pos;
        } else {
            pos += size;
        }
        count -= has_eight ? sizeof word : 1;
    }
    r->pos = pos;
    return tw_skip(r, count);
}

static bool skip_field(tw_reader *r)
{
    tw_token head;
    if (!tw_read(r, &head))
        return false;
    return head.family == TW_ARRAY ? skip_cells(r, head.count)
                                   : head.family != TW_MAP || tw_skip(r, 2 * head.count);
}

static bool find_fields(tw_token_batch *b, tw_span fields)
{
    const size_t count = b->layout->info->type->count;
    b->fields = (const uint8_t **)tw_arena_alloc(b->odd.arena, count + 1, sizeof *b->fields);
    if (!b->fields)
        return TW_NO_MEMORY(b->error);
    tw_reader r = tw_cursor_at(b->index, fields.data, count, b->error).in;
    for (size_t i = 0; i < count; i++) {
        b->fields[i] = r.pos;
        if (!skip_field(&r))
            return false;
    }
    b->fields[count] = r.pos;
    return tw_expect_end(&r);
}

bool tw_token_batch_cells(const tw_token_batch *b, size_t field, tw_wire_cursor *cells)
{
    tw_item list;
    const bool exists = field != TW_SPLIT_NO_FIELD;
    *cells = tw_cursor_at(b->index, b->fields[exists ? field : 0], exists, b->error);
    if (takes_nil(cells))
        return true;
    if (!tw_enter(cells, &list))
        return false;
    if (!tw_item_is_sequence(&list) &&
        !tw_plain_value(&b->odd, TW_USE_AS_COLUMN,
                        tw_cursor_at(b->index, b->fields[field], 1, b->error), &list))
        return false;
    *cells = list.inside;
    return true;
}

/* Moves on to the end of the next row in the flat array. */
TW_INLINE bool take_offset(tw_token_batch *b)
{
    uint64_t offset;
    if (!take_count(&b->cells[TW_COLUMN_OFFSETS], &offset) || offset < b->offset ||
        offset > b->flat.count)
        return malformed(b, b->layout->field[TW_COLUMN_OFFSETS],
                         "rise from 0 to at most the number of tokens");
    b->offset = offset;
    return true;
}

bool tw_token_batch_open(tw_token_batch *b, const tw_token_layout *layout,
                         const tw_envelope *envelope, tw_index *index, tw_odd_values odd,
                         tw_error *error)
{
    b->layout = layout;
    b->index = index;
    b->odd = odd;
    b->error = error;
    b->offset = 0;
    if (!tw_check_expansion(index->size, index->frame.size, error) ||
        !find_fields(b, envelope->fields))
        return false;
    for (tw_token_column column = 0; column < TW_COLUMN_COUNT; column++) {
        if (is_read(layout, column) && column != TW_COLUMN_FLAT_IDS &&
            !tw_token_batch_cells(b, layout->field[column], &b->cells[column]))
            return false;
    }
    b->rows = b->cells[TW_COLUMN_RIDS].left;
    if (b->cells[TW_COLUMN_FINISHED].left < b->rows)
        return malformed(b, layout->field[TW_COLUMN_FINISHED], "have an item for each row");
    if (!layout->header || b->rows == 0)
        return true;
    tw_wire_cursor flat =
        tw_cursor_at(index, b->fields[layout->field[TW_COLUMN_FLAT_IDS]], 1, error);
    return take_ids(b, TW_COLUMN_FLAT_IDS, &flat, &b->flat) && take_offset(b);
}

/* Rows */

static TW_NOINLINE bool read_header(tw_token_batch *b, tw_token_header *header)
{
    const tw_type *type = b->layout->header;
    tw_item item;
    if (!tw_take(&b->cells[TW_COLUMN_HEADERS], &item) || item.token.family != TW_ARRAY ||
        item.inside.left != type->count ||
        (item.undeclared && item.fingerprint != type->fingerprint))
        return malformed(b, b->layout->field[TW_COLUMN_HEADERS], "have headers");
    if (!take_ids(b, TW_COLUMN_HEADERS, &item.inside, &header->context))
        return false;
    header->skips_special = take_flag(b, &item.inside);
    (void)take_token(&item.inside);
    header->keeps_stop = take_flag(b, &item.inside);
    header->route = take_any_text(&item.inside);
    return true;
}

/* Reads what stopped the request from its finish reason. Returns false for a reason that only
 * Python can judge: one that is no plain dict, or whose "matched" is an object. */
static bool read_stop(tw_item *reason, tw_token_row *row)
{
    row->ends_in_stop_token = row->stop_is_empty = false;
    row->stop = (tw_span){0};
    if (reason->token.family != TW_MAP)
        return false;
    for (tw_item value; reason->inside.left > 0;) {
        const tw_span key = take_any_text(&reason->inside);
        if (!take_item(&reason->inside, &value) || !tw_span_is(key, "matched"))
            continue;
        const tw_family family = value.token.family;
        row->ends_in_stop_token =
            family == TW_INT || family == TW_BOOL || value.form == TW_FORM_BIGINT;
        row->stop = family == TW_STR ? value.token.bytes : (tw_span){0};
        row->stop_is_empty = (family == TW_STR && row->stop.size == 0) ||
                             (family == TW_INT && value.token.u == 0) ||
                             (family == TW_BOOL && !value.token.boolean);
        return value.form != TW_FORM_OBJECT;
    }
    return true;
}

static TW_NOINLINE bool read_finish(tw_token_batch *b, tw_token_row *row)
{
    const tw_wire_cursor value = b->cells[TW_COLUMN_FINISHED];
    tw_item reason;
    if (!tw_take(&b->cells[TW_COLUMN_FINISHED], &reason))
        return false;
    if (read_stop(&reason, row))
        return true;
    if (!tw_plain_value(&b->odd, TW_USE_AS_FINISH, value, &reason))
        return false;
    (void)read_stop(&reason, row);
    return true;
}

TW_INLINE bool read_flat_row(tw_token_batch *b, tw_token_row *row)
{
    const size_t start = b->offset;
    row->route = take_text(&b->cells[TW_COLUMN_ROUTES]);
    row->has_total = take_count(&b->cells[TW_COLUMN_TOTALS], &row->total);
    row->is_first = !takes_nil(&b->cells[TW_COLUMN_HEADERS]);
    if ((row->is_first && !read_header(b, &row->header)) || !take_offset(b))
        return false;
    row->ids = (tw_id_run){b->flat.at + start, b->offset - start};
    return true;
}

static bool read_older_row(tw_token_batch *b, tw_token_row *row)
{
    uint64_t context_size;
    if (!take_ids(b, TW_COLUMN_IDS, &b->cells[TW_COLUMN_IDS], &row->ids))
        return false;
    if (!take_count(&b->cells[TW_COLUMN_CONTEXT_SIZES], &context_size))
        return malformed(b, b->layout->field[TW_COLUMN_CONTEXT_SIZES], "have a count for each row");
    row->route = row->header.route = (tw_span){0};
    row->has_total = false;
    /* Only the first row's ids are the whole context and all the output so far. */
    uint64_t total;
    row->is_first = !take_count(&b->cells[TW_COLUMN_TOTALS], &total) || row->is_beam ||
                    (row->ids.count >= context_size && row->ids.count - context_size >= total);
    row->header.context =
        (tw_id_run){row->ids.at, context_size < row->ids.count ? context_size : row->ids.count};
    row->header.skips_special = take_flag(b, &b->cells[TW_COLUMN_SKIPS_SPECIAL]);
    row->header.keeps_stop = take_flag(b, &b->cells[TW_COLUMN_KEEPS_STOP]);
    return true;
}

bool tw_token_batch_next(tw_token_batch *b, tw_token_row *row)
{
    tw_wire_cursor *rids = &b->cells[TW_COLUMN_RIDS], *beams = &b->cells[TW_COLUMN_BEAMS];
    const uint8_t *cell = rids->in.pos;
    row->rid = take_text(rids);
    if (!row->rid.data) /* SGLang takes any value as an id, so its encoding stands for it. */
        row->rid = (tw_span){cell, (size_t)(rids->in.pos - cell)};
    row->is_beam = !takes_nil(beams) && take_token(beams).family != TW_NIL;
    row->is_finished = !takes_nil(&b->cells[TW_COLUMN_FINISHED]);
    return (!row->is_finished || read_finish(b, row)) &&
           (b->layout->header ? read_flat_row(b, row) : read_older_row(b, row)) &&
           b->error->status == TW_OK;
}
