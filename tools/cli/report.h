/* A report is a JSON object of tables, and a table is an array of rows with the same keys. So what
 * a person reads and what --json gives cannot differ. */
#ifndef TW_CLI_REPORT_H
#define TW_CLI_REPORT_H

#include <jansson.h>
#include <stdbool.h>

/* A tally is an object of rows, by what tells them apart. This finds the row that opens with the
 * members of `key`, or makes it. It takes `key`, and the tally owns the row. */
json_t *tally_row(json_t *tally, json_t *key);

/* Adds to a column, which starts at 0. */
void tally_add(json_t *row, const char *column, json_int_t amount);

json_int_t tally_get(const json_t *row, const char *column);

/* A new table of at most `most` rows, those with the greatest `column` first. */
json_t *tally_ranking(json_t *tally, const char *column, size_t most);

/* Prints a report on standard output, and drops the reference to it. */
void print_report(json_t *report, bool as_json);

#endif
