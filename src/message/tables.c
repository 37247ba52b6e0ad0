#include "message/tables.h"

#include <stdlib.h>

#include "message/message.h"
#include "wire/copy.h"

typedef struct tw_lazy_table {
    tw_span form;
    tw_span rows; /* in the arena; empty until they are needed */
} tw_lazy_table;

bool tw_tables_add(tw_tables *tables, tw_span form, tw_error *error)
{
    if (tables->count == tables->capacity) {
        size_t capacity = 2 * tables->capacity + 1;
        tw_lazy_table *grown = realloc(tables->items, capacity * sizeof *grown);
        if (!grown)
            return TW_NO_MEMORY(error);
        tables->items = grown;
        tables->capacity = capacity;
    }
    tables->items[tables->count++] = (tw_lazy_table){.form = form};
    return true;
}

static int by_place(const void *place, const void *table)
{
    uintptr_t wanted = (uintptr_t)place, at = (uintptr_t)((const tw_lazy_table *)table)->form.data;
    return (wanted > at) - (wanted < at);
}

static void spell_out(tw_message *m, tw_lazy_table *table)
{
    tw_error error = {0};
    tw_writer w = tw_writer_on_heap(m->schema->limits.max_frame, &error);
    const tw_index index = {table->form, .max_depth = m->schema->limits.max_depth};
    tw_wire_cursor c = tw_cursor_at(&index, table->form.data, 1, &error);
    (void)tw_copy_expanded(&c, &w);
    if (tw_writer_finish(&w)) {
        /* A frame may have thousands of small tables, and a writer takes room to spare. */
        const char *rows = tw_arena_copy(&m->arena, tw_written(&w));
        table->rows = (tw_span){(const uint8_t *)rows, rows ? tw_writer_size(&w) : 0};
    }
    free(w.start);
}

tw_value tw_table_rows(tw_value table)
{
    tw_message *m = table.message;
    tw_lazy_table *found =
        bsearch(table.at, m->tables.items, m->tables.count, sizeof *found, by_place);
    if (!found->rows.data)
        spell_out(m, found);
    if (found->rows.data)
        return (tw_value){m, m->schema->any, found->rows.data, found->rows.data + found->rows.size};
    (void)TW_NO_MEMORY(&m->error);
    return (tw_value){.message = m};
}

void tw_tables_reset(tw_tables *tables)
{
    free(tables->items);
}
