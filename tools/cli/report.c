#include "cli/report.h"

#include <ctype.h>

#include "cli/output.h"
#include "convert/json/json.h"

enum {
    MOST_COLUMNS = 12,
    GAP = 2,
    WIDEST_COLUMN = 200, /* a longer cell juts out, or every row would be padded to its length */
};

/* Tallies */

json_t *tally_row(json_t *tally, json_t *key)
{
    char *name = json_dumps(key, JSON_COMPACT);
    json_t *row = json_object_get(tally, name);
    if (!row)
        json_object_set(tally, name, row = key);
    json_decref(key);
    free(name);
    return row;
}

json_int_t tally_get(const json_t *row, const char *column)
{
    return json_integer_value(json_object_get(row, column));
}

void tally_add(json_t *row, const char *column, json_int_t amount)
{
    json_object_set_new(row, column, json_integer(tally_get(row, column) + amount));
}

typedef struct ranked {
    json_int_t weight;
    size_t arrival;
    json_t *row;
} ranked;

static int by_rank(const void *left, const void *right)
{
    const ranked *a = left, *b = right;
    if (a->weight != b->weight)
        return a->weight > b->weight ? -1 : 1;
    return (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

json_t *tally_ranking(json_t *tally, const char *column, size_t most)
{
    ranked *rows = allocate(json_object_size(tally), sizeof *rows);
    size_t count = 0;
    const char *name;
    json_t *row, *table = json_array();
    json_object_foreach (tally, name, row) {
        rows[count] = (ranked){tally_get(row, column), count, row};
        count++;
    }
    qsort(rows, count, sizeof *rows, by_rank);
    for (size_t i = 0; i < count && i < most; i++)
        json_array_append(table, rows[i].row);
    free(rows);
    return table;
}

/* Tables */

typedef struct column {
    const char *name;
    size_t width;
    bool is_numeric; /* and so set to the right */
} column;

/* As print_text does, it returns the width, and only measures if `out` is NULL. */
static size_t print_cell(FILE *out, const json_t *cell)
{
    if (json_is_string(cell))
        return print_text(out, tw_json_text(cell));
    size_t width = 0;
    for (size_t i = 0; i < json_array_size(cell); i++) {
        width += print_text(out, tw_span_of(i ? ", " : ""));
        width += print_cell(out, json_array_get(cell, i));
    }
    char text[48] = "-";
    if (json_is_integer(cell))
        (void)snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(cell));
    else if (json_is_real(cell))
        (void)snprintf(text, sizeof text, "%.3f", json_real_value(cell));
    else if (json_is_boolean(cell))
        (void)snprintf(text, sizeof text, "%s", json_is_true(cell) ? "yes" : "no");
    return width ? width : print_text(out, tw_span_of(text));
}

static size_t measure_columns(const json_t *table, column *columns)
{
    size_t count = 0;
    const char *name;
    json_t *cell;
    json_object_foreach (json_array_get(table, 0), name, cell) {
        if (count < MOST_COLUMNS)
            columns[count++] = (column){name, strlen(name), false};
    }
    for (size_t i = 0; i < json_array_size(table); i++) {
        for (column *c = columns; c < columns + count; c++) {
            cell = json_object_get(json_array_get(table, i), c->name);
            size_t width = print_cell(NULL, cell);
            c->width = width > c->width && width <= WIDEST_COLUMN ? width : c->width;
            c->is_numeric |= json_is_number(cell);
        }
    }
    return count;
}

/* A NULL row stands for the headings. */
static void print_row(const json_t *row, const column *columns, size_t count)
{
    size_t owed = 0; /* spaces, which are printed only if something follows */
    for (const column *c = columns; c < columns + count; c++) {
        const json_t *cell = json_object_get(row, c->name);
        size_t width = row ? print_cell(NULL, cell) : strlen(c->name);
        size_t slack = width < c->width ? c->width - width : 0;
        printf("%*s", (int)(owed + (c->is_numeric ? slack : 0)), "");
        if (row)
            print_cell(stdout, cell);
        for (const char *letter = c->name; !row && *letter; letter++)
            (void)putchar(toupper((unsigned char)*letter));
        owed = GAP + (c->is_numeric ? 0 : slack);
    }
    (void)putchar('\n');
}

static void print_table(const json_t *table)
{
    column columns[MOST_COLUMNS];
    size_t count = measure_columns(table, columns);
    print_row(NULL, columns, count);
    for (size_t i = 0; i < json_array_size(table); i++)
        print_row(json_array_get(table, i), columns, count);
}

static void print_plainly(json_t *report)
{
    const char *name, *gap = "";
    json_t *part;
    json_object_foreach (report, name, part) {
        bool is_table = json_is_object(json_array_get(part, 0));
        if (is_table) {
            (void)fputs(gap, stdout);
            print_table(part);
        } else if (!json_is_array(part)) {
            printf("%s%s: ", gap, name);
            print_cell(stdout, part);
            (void)putchar('\n');
        } else {
            continue;
        }
        gap = "\n";
    }
}

void print_report(json_t *report, bool as_json)
{
    if (as_json)
        print_json(json_incref(report));
    else
        print_plainly(report);
    json_decref(report);
}
