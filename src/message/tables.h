/* The tables of a message. Each is validated where it lies, and spelled out as a list of objects
 * when it is first read, so a program that never looks at `time_stats` never pays for that. */
#ifndef TW_MESSAGE_TABLES_H
#define TW_MESSAGE_TABLES_H

#include <tokenwire/message.h>

/* A zeroed set is empty and ready. */
typedef struct tw_tables {
    struct tw_lazy_table *items; /* in the order of their places */
    size_t count, capacity;
} tw_tables;

/* Notes a valid table that holds no table, pickle or shared value. */
bool tw_tables_add(tw_tables *tables, tw_span form, tw_error *error);

/* The list that such a table stands for. If memory is out, it is absent and the message has the
 * error. */
tw_value tw_table_rows(tw_value table);

void tw_tables_reset(tw_tables *tables);

#endif
