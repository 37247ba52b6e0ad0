#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>

#include "base/utf8.h"
#include "convert/json/json.h"

enum {
    MOST_REPORTS = 20,
};

static uint64_t unread_count;
static bool progress_is_shown;
static int output_failure; /* the first errno */

/* Text */

/* Stores the first character and returns its size, or 0 if the text does not start with one. */
static size_t first_character(tw_span text, uint32_t *character)
{
    uint8_t lead = text.data[0];
    *character = lead;
    if (lead < 0x80)
        return 1;
    size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (size > text.size || !tw_is_utf8((tw_span){text.data, size}))
        return 0;
    *character &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++)
        *character = *character << 6 | (text.data[i] & 0x3fU);
    return size;
}

/* C0, DEL and C1; Unicode's line breaks; and the marks that reorder the text after them. */
static bool is_control(uint32_t c)
{
    return c < 0x20 || (c >= 0x7f && c <= 0x9f) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

static void put(FILE *out, const void *data, size_t size)
{
    if (out && size > 0)
        (void)fwrite(data, 1, size, out);
}

size_t print_text(FILE *out, tw_span text)
{
    size_t width = 0, printed = 0;
    for (size_t at = 0; at < text.size;) {
        uint32_t c;
        size_t size = first_character((tw_span){text.data + at, text.size - at}, &c);
        if (size > 0 && !is_control(c)) {
            at += size;
            width++;
            continue;
        }
        char escape[16];
        size_t length = (size_t)snprintf(escape, sizeof escape, size ? "\\u%04x" : "\\x%02x", c);
        put(out, text.data + printed, at - printed);
        put(out, escape, length);
        width += length;
        printed = at += size ? size : 1;
    }
    if (printed < text.size)
        put(out, text.data + printed, text.size - printed);
    return width;
}

/* JSON */

json_t *json_of_text(tw_span text)
{
    char *copy = present(malloc(text.size + 1));
    for (size_t at = 0, size; at < text.size; at += size ? size : 1) {
        uint32_t c;
        size = first_character((tw_span){text.data + at, text.size - at}, &c);
        memcpy(copy + at, size ? text.data + at : (const uint8_t *)"?", size ? size : 1);
    }
    json_t *json = json_stringn_nocheck(copy, text.size);
    free(copy);
    return json;
}

/* Apart from its line ends, JSON has controls only inside strings, where \u is its own escape. */
void print_json_text(const char *json)
{
    while (*json) {
        size_t size = strcspn(json, "\n");
        print_text(stdout, (tw_span){(const uint8_t *)json, size});
        (void)putchar('\n');
        json += size + (json[size] != '\0');
    }
}

void print_json(json_t *json)
{
    char *text = present(tw_json_print(json, 0, &(tw_error){0}));
    print_json_text(text);
    tw_free(text);
}

/* Standard error */

void complain(const char *format, ...)
{
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    clear_progress();
    (void)fputs("tokenwire: ", stderr);
    print_text(stderr, tw_span_of(line));
    (void)fputc('\n', stderr);
}

bool count_unread(void)
{
    return ++unread_count <= MOST_REPORTS;
}

bool has_unread(void)
{
    return unread_count > 0;
}

void *present(void *memory)
{
    if (!memory) {
        complain("out of memory");
        exit(EXIT_FAILURE);
    }
    return memory;
}

void show_progress(uint64_t done, uint64_t total)
{
    (void)fprintf(stderr, "\rtokenwire: read %" PRIu64 " MiB", done >> 20);
    if (total >= done)
        (void)fprintf(stderr, " of %" PRIu64, total >> 20);
    (void)fflush(stderr);
    progress_is_shown = true;
}

void clear_progress(void)
{
    if (progress_is_shown)
        (void)fprintf(stderr, "\r%48s\r", "");
    (void)fflush(stderr);
    progress_is_shown = false;
}

bool flush_output(void)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && !output_failure)
        output_failure = errno ? errno : EIO;
    return !output_failure;
}

int finish_output(int status)
{
    if (unread_count > MOST_REPORTS)
        complain("and %" PRIu64 " more errors", unread_count - MOST_REPORTS);
    if (flush_output() || output_failure == EPIPE)
        return status == EXIT_SUCCESS && has_unread() ? EXIT_FAILURE : status;
    complain("cannot write the output: %s", strerror(output_failure));
    return EXIT_FAILURE;
}
