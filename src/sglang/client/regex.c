#include "sglang/client/regex.h"

#include <ctype.h>

#define NO_BOUND UINT64_MAX
#define CEILING ((uint64_t)1 << 62) /* lengths stop here, so that none overflows */

typedef struct scanner {
    const uint8_t *pos, *end;
    const char *fault;
} scanner;

static uint64_t scan_branches(scanner *s);

/* Gives up on the rest of the pattern. */
static uint64_t fail(scanner *s, const char *fault)
{
    if (!s->fault)
        s->fault = fault;
    s->pos = s->end;
    return 0;
}

static int peek(const scanner *s)
{
    return s->pos < s->end ? *s->pos : -1;
}

static bool take(scanner *s, int wanted)
{
    bool found = peek(s) == wanted;
    s->pos += found;
    return found;
}

static bool is_one_of(int c, const char *set)
{
    return c > 0 && strchr(set, c);
}

/* Takes one whole character, and returns its first byte. */
static int take_character(scanner *s)
{
    int first = peek(s);
    if (first >= 0)
        s->pos++;
    while (s->pos < s->end && (*s->pos & 0xc0) == 0x80)
        s->pos++;
    return first;
}

/* Atoms. Each returns its length. */

/* Returns the character that an escape stands for, or -1 for a class such as \d. */
static int scan_escaped(scanner *s)
{
    static const char letters[] = "abfnrtv", codes[] = "\a\b\f\n\r\t\v";
    int c = take_character(s), code = 0;
    if (is_one_of(c, "dDsSwW"))
        return -1;
    if (is_one_of(c, letters))
        return codes[strchr(letters, c) - letters];
    if (is_one_of(c, "xuU")) {
        for (int left = c == 'x' ? 2 : c == 'u' ? 4 : 8; left > 0; left--) {
            int digit = take_character(s);
            if (digit < 0 || !isxdigit(digit) || code > 0x10fff)
                return (int)fail(s, "has an incomplete escape");
            code = 16 * code + (isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10);
        }
        return code;
    }
    if (c < 0 || (c < 0x80 && isalnum(c)))
        fail(s, "has a backreference or an unknown escape");
    return c;
}

static int scan_set_member(scanner *s)
{
    return take(s, '\\') ? scan_escaped(s) : take_character(s);
}

static uint64_t scan_set(scanner *s)
{
    (void)take(s, '^');
    do {
        if (peek(s) < 0)
            return fail(s, "has a [ that is not closed");
        int low = scan_set_member(s);
        if (s->end - s->pos > 1 && s->pos[1] != ']' && take(s, '-')) {
            int high = scan_set_member(s);
            if (low < 0 || high < low)
                return fail(s, "has a bad character range");
        }
    } while (!take(s, ']'));
    return 1;
}

static uint64_t scan_group(scanner *s)
{
    if (take(s, '?') && !take(s, ':'))
        return fail(s, "has a (? group other than (?:");
    uint64_t length = scan_branches(s);
    return take(s, ')') ? length : fail(s, "has a ( that is not closed");
}

static bool take_anchor(scanner *s)
{
    if (s->end - s->pos > 1 && s->pos[0] == '\\' && is_one_of(s->pos[1], "AbBZ")) {
        s->pos += 2;
        return true;
    }
    return take(s, '^') || take(s, '$');
}

static uint64_t scan_atom(scanner *s)
{
    if (take(s, '('))
        return scan_group(s);
    if (take(s, '['))
        return scan_set(s);
    (void)scan_set_member(s);
    return 1;
}

/* Repeats */

static bool take_number(scanner *s, uint64_t *number)
{
    const uint8_t *start = s->pos;
    for (*number = 0; is_one_of(peek(s), "0123456789"); s->pos++) {
        if (*number < UINT32_MAX)
            *number = 10 * *number + (uint64_t)(*s->pos - '0');
    }
    return s->pos > start;
}

/* A brace that opens no well-formed count is an ordinary character. */
static bool take_count(scanner *s, uint64_t *most)
{
    scanner ahead = *s;
    uint64_t least;
    if (!take(&ahead, '{'))
        return false;
    bool has_least = take_number(&ahead, &least), has_comma = take(&ahead, ',');
    if (!has_comma || !take_number(&ahead, most))
        *most = has_comma ? NO_BOUND : least;
    if (!(has_least || has_comma) || !take(&ahead, '}'))
        return false;
    s->pos = ahead.pos;
    if (least > *most || least >= UINT32_MAX || (*most != NO_BOUND && *most >= UINT32_MAX))
        fail(s, "has a bad repeat count");
    return true;
}

static bool take_repeat(scanner *s, uint64_t *most)
{
    *most = peek(s) == '?' ? 1 : NO_BOUND;
    return take(s, '?') || take(s, '*') || take(s, '+') || take_count(s, most);
}

static uint64_t scan_piece(scanner *s)
{
    uint64_t most;
    if (take_anchor(s))
        return 0;
    if (take_repeat(s, &most))
        return fail(s, "has a repeat with nothing to repeat");
    uint64_t length = scan_atom(s);
    if (!take_repeat(s, &most))
        return length;
    (void)take(s, '?');
    if (most == NO_BOUND)
        return TW_REGEX_UNBOUNDED;
    return most > 0 && length > CEILING / most ? CEILING : length * most;
}

static uint64_t scan_branches(scanner *s)
{
    uint64_t longest = 0;
    do {
        uint64_t length = 0;
        while (peek(s) >= 0 && !is_one_of(peek(s), "|)")) {
            length += scan_piece(s);
            length = length < CEILING ? length : CEILING;
        }
        longest = length > longest ? length : longest;
    } while (take(s, '|'));
    return longest;
}

const char *tw_regex_max_length(tw_span pattern, uint64_t *length)
{
    const size_t longest_pattern = 256; /* SGLang's limit, which also bounds our recursion */
    if (pattern.size > longest_pattern)
        return "is longer than 256 bytes";
    scanner s = {pattern.data, pattern.data + pattern.size, NULL};
    *length = scan_branches(&s);
    if (s.pos < s.end)
        fail(&s, "has a ) that was not opened");
    return s.fault;
}
