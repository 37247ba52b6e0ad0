/* Everything that may hold text from a frame or a file is printed through here, so that none of it
 * can give orders to a terminal. */
#ifndef TW_CLI_OUTPUT_H
#define TW_CLI_OUTPUT_H

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"

/* Prints text on one line, with control characters as \u001b and bytes that are not UTF-8 as \xff.
 * Returns its width in characters. With a NULL `out` it only measures. */
size_t print_text(FILE *out, tw_span text);

/* A JSON string of any bytes. Those that are not UTF-8 become question marks. */
json_t *json_of_text(tw_span text);

/* Both end the line, on standard output. The first drops the reference. */
void print_json(json_t *json);
void print_json_text(const char *json);

/* A line on standard error. */
void complain(const char *format, ...) TW_PRINTF(1, 2);

/* The same for input that is left unread. Only the first few are shown, and the rest counted. */
#define report_unread(...) (count_unread() ? complain(__VA_ARGS__) : (void)0)
bool count_unread(void);
bool has_unread(void);

/* Passes on the result of an allocation, or ends the program if that failed. */
void *present(void *memory);

/* Zeroed memory, or the same. */
static inline void *allocate(size_t count, size_t item_size)
{
    return present(calloc(count ? count : 1, item_size));
}

/* How much of the input has been read, on the last line of a terminal. `total` may be 0. */
void show_progress(uint64_t done, uint64_t total);
void clear_progress(void);

/* Whether all of standard output has been written so far. */
bool flush_output(void);

/* Flushes standard output. Returns `status`, or EXIT_FAILURE if some of it was not written, or if
 * `status` is a success and input was left unread. */
int finish_output(int status);

#endif
