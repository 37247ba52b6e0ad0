#include "structgen/names.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static const char reserved[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl "
    "concept const const_cast consteval constexpr constinit continue decltype default delete do "
    "double dynamic_cast else enum errno explicit export extern false float for friend goto if "
    "inline int linux long mutable namespace new noexcept not not_eq nullptr operator or or_eq "
    "private protected public register reinterpret_cast requires restrict return short signed "
    "sizeof static static_assert static_cast stderr stdin stdout struct switch template this "
    "thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual "
    "void volatile wchar_t while xor xor_eq ";

static void append(tw_identifier *out, int c)
{
    size_t size = strlen(out->text);
    if (size + 1 < sizeof out->text)
        out->text[size] = (char)(isalnum(c) ? c : '_');
}

/* In "TokenIDOutput" the words start at T, I and O. */
static bool starts_word(const unsigned char *c)
{
    return isupper(c[0]) && (!isupper(c[-1]) || islower(c[1]));
}

tw_identifier tw_snake_case(const char *prefix, const char *name)
{
    static const char one_word[] = "LoRA"; /* its capitals would make it two */
    tw_identifier out = {{0}};
    (void)snprintf(out.text, sizeof out.text, "%s_", prefix);
    const char *word_end = name;
    for (const char *c = name; *c; c++) {
        if (c > name && c >= word_end && starts_word((const unsigned char *)c))
            append(&out, '_');
        if (strncmp(c, one_word, strlen(one_word)) == 0)
            word_end = c + strlen(one_word);
        append(&out, tolower((unsigned char)*c));
    }
    return out;
}

tw_identifier tw_upper_case(const char *text)
{
    tw_identifier out = {{0}};
    for (; *text; text++)
        append(&out, toupper((unsigned char)*text));
    return out;
}

tw_identifier tw_member_name(const char *field)
{
    tw_identifier out = {{0}};
    if (isdigit((unsigned char)*field))
        append(&out, '_');
    for (; *field; field++)
        append(&out, (unsigned char)*field);

    char word[sizeof out.text + 2];
    (void)snprintf(word, sizeof word, " %s ", out.text);
    if (strstr(reserved, word))
        append(&out, '_');
    return out;
}
