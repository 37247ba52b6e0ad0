#include "schema/nearest.h"

enum {
    LONGEST = 64, /* of a name, as far as it is compared */
};

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

/* Levenshtein's distance, a row at a time. */
static size_t distance(tw_span a, tw_span b)
{
    size_t row[LONGEST + 1], width = least(b.size, LONGEST);
    for (size_t j = 0; j <= width; j++)
        row[j] = j;
    for (size_t i = 0; i < least(a.size, LONGEST); i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < width; j++) {
            size_t replaced = diagonal + (a.data[i] != b.data[j]);
            diagonal = row[j + 1];
            row[j + 1] = least(replaced, 1 + least(row[j], row[j + 1]));
        }
    }
    return row[width];
}

const char *tw_nearest_field(const tw_type *record, tw_span name)
{
    const char *nearest = "none";
    size_t fewest = SIZE_MAX;
    for (size_t i = 0; i < record->count; i++) {
        size_t edits = distance(name, record->members[i].name);
        if (edits < fewest) {
            fewest = edits;
            nearest = (const char *)record->members[i].name.data;
        }
    }
    return nearest;
}
